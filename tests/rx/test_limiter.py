import asyncio
import gc
import multiprocessing
import os
import weakref

import pytest
from reactivex.testing import TestScheduler as Scheduler

from rxadk.rx import Flowable, Limiter, now


def start_times(limiters):
    """Each job takes 10 s under its limiter. Gives when each began."""
    clock, started = Scheduler(), {}
    for index, limiter in enumerate(limiters):
        job = Flowable.timer(10).do_on_subscribe(lambda index=index: started.update({index: now()}))
        job.pipe(limiter).subscribe(scheduler=clock)
    clock.advance_to(100)
    return [started[index] for index in range(len(limiters))]


async def enter(limiter):
    async with limiter:
        return True


def test_each_key_has_the_whole_cap():
    limiter = Limiter(2)
    assert start_times([limiter.for_key(key) for key in "aaabab"]) == [0, 0, 10, 0, 10, 0]


def test_keys_are_apart_from_their_limiter_and_from_other_limiters():
    one, other = Limiter(1), Limiter(1)
    keyed = [one, one.for_key(None), one.for_key(()), one.for_key("a").for_key("b"), one.for_key(("a", "b"))]
    assert start_times([*keyed, other.for_key(None)]) == [0] * 6


def test_a_kept_key_still_shares_its_cap_after_it_was_idle():
    limiter = Limiter(1)
    assert start_times([kept := limiter.for_key("a")]) == [0]
    assert start_times([kept, limiter.for_key("a")]) == [0, 10]


def test_an_idle_key_is_forgotten_however_its_work_ended():
    class Tenant:
        pass

    limiter, tenant = Limiter(1), Tenant()
    Flowable.just(1).pipe(limiter.for_key(tenant)).test().assert_complete()
    Flowable.error(KeyError()).pipe(limiter.for_key(tenant)).test().assert_error(KeyError)
    holder, waiter = (Flowable.never().pipe(limiter.for_key(tenant)).subscribe() for _ in range(2))
    assert limiter.held == 1
    waiter.dispose()
    holder.dispose()
    assert limiter.held == 0
    reference = weakref.ref(tenant)
    del tenant, holder, waiter
    gc.collect()
    assert reference() is None


def test_a_key_that_cannot_be_hashed_is_refused_at_once():
    with pytest.raises(TypeError, match="must be hashable, and this list is not"):
        Limiter(1).for_key(["ann"])


def test_a_closed_loop_gives_up_its_places_and_its_turns():
    limiter = Limiter(1)

    async def leave_work_behind():
        for _ in range(3):
            Flowable.just(1).delay(3600).pipe(limiter).subscribe(on_error=lambda _: None)

    asyncio.run(leave_work_behind())
    assert asyncio.run(asyncio.wait_for(enter(limiter), 30))
    gc.collect()
    assert start_times([limiter, limiter]) == [0, 10]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_holders():
    limiter = Limiter(1)
    holder = Flowable.never().pipe(limiter).subscribe()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(asyncio.wait_for(enter(limiter), 30))
    )
    child.start()
    child.join()
    holder.dispose()
    assert child.exitcode == 0
