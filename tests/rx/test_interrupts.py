"""Ctrl-C at any instant among an operator's children reaches the caller, and leaves no one waiting."""

import asyncio
import dis
import gc
import itertools
import sys
import threading

import pytest
from reactivex.scheduler import ThreadPoolScheduler

from rxadk.rx import Flowable, Single
from rxadk.rx._engine import children, fiber

pytestmark = [
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore:.*never awaited"),
]

POOL = ThreadPoolScheduler(2)
NEVER = Flowable.never()
CHAINS = {
    "nested": Flowable.just(1).flat_map(lambda n: NEVER.merge_with(Single.just(n)).timeout(3600)).take(1),
    "coroutine": NEVER.merge_with(Single.from_async(lambda: asyncio.sleep(0, 1))).timeout(3600).take(1),
    "timer": Flowable.amb([NEVER, Flowable.just(1).delay(0)]),
    "threads": Flowable.just(1).subscribe_on(POOL).merge_with(Flowable.just(2)).observe_on(POOL),
}


class Interrupter:
    """Python looks for signals as a function starts and as a C function returns. This raises at one such point."""

    def __init__(self, module, point):
        self.file, self.left = module.__file__, point + 1

    def __call__(self, frame, event, _):
        if frame.f_code.co_filename == self.file and (event == "c_return" or is_start(frame, event)):
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt


def is_start(frame, event):
    """A coroutine that goes on after an `await` does not look."""
    operation, where = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return event == "call" and operation == dis.opmap["RESUME"] and where & 3 < 2


def blocking(source):
    source.to_list().blocking_get()


def subscribed(source):
    ended = threading.Event()
    source.subscribe(None, lambda _: ended.set(), ended.set)
    assert ended.wait(30)


def awaited(source):
    asyncio.run(asyncio.wait_for(source.to_list(), 30))


def subscribed_on_a_loop(source):
    async def main():
        ended, loop = asyncio.Event(), asyncio.get_running_loop()

        def end(*_):
            loop.call_soon_threadsafe(ended.set)

        source.subscribe(None, end, end)
        await asyncio.wait_for(ended.wait(), 30)

    asyncio.run(main())


def try_every_point(module, read, source):
    gc.disable()  # Python drops an exception from a finalizer.
    try:
        for point in itertools.count():
            sys.setprofile(interrupter := Interrupter(module, point))
            try:
                read(source)
            except KeyboardInterrupt:
                continue
            finally:
                sys.setprofile(None)
            assert interrupter.left > 0, f"Ctrl-C at point {point} was lost."
            break
    finally:
        gc.enable()
        gc.collect(0)  # With the collector off, all that was made here is in the youngest generation.
    assert point > 10


@pytest.mark.parametrize("read", [blocking, subscribed, awaited, subscribed_on_a_loop])
@pytest.mark.parametrize("name", CHAINS)
def test_ctrl_c_reaches_the_caller(name, read):
    try_every_point(children, read, CHAINS[name])


def test_a_child_whose_wake_up_was_cut_short_is_not_waited_for():
    try_every_point(fiber, awaited, CHAINS["coroutine"])
