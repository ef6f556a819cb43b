"""A reader leaves a run that still has closing work to await, and starts the next run at once."""

import asyncio
from functools import partial

import pytest

from rxadk import Completable, Flowable, InMemorySessionService
from rxadk.data import Event
from rxadk.services.internal import hold_for_run, read_run


@pytest.fixture(params=["memory", "sqlite"])
def start(request, tmp_path, connect):
    service = InMemorySessionService() if request.param == "memory" else connect(tmp_path / "s.db")

    async def run(name, hold):
        async with hold:
            start.log.append(f"{name} starts")
            try:
                yield Event(author=name)
            finally:
                await Completable.timer(0.02)
                hold.require_held()
                start.log.append(f"{name} ends")

    def start(name):
        return Flowable(
            partial(read_run, partial(hold_for_run, service, ("app", "u", "s")), partial(run, name))
        )

    start.log = []
    yield start
    assert start.log == ["first starts", "first ends", "next starts", "next ends"]


@pytest.mark.parametrize("wait", [lambda run: run, asyncio.ensure_future], ids=["await", "task"])
async def test_after_a_break(start, wait):
    async for _ in start("first"):
        break
    await wait(start("next").to_list())


async def test_after_first_element(start):
    await start("first").first_element()
    await start("next").to_list()


async def test_in_a_chain(start):
    await start("first").take(1).concat_map(lambda _: start("next")).to_list()


def test_after_a_break_from_a_blocking_loop(start):
    for _ in start("first").blocking_iterable():
        break
    start("next").to_list().blocking_get()
