"""The rules of a session store for writers that meet: holds, and writes with a condition."""

import asyncio
from contextlib import suppress
from typing import Any

from rxadk.data import Session, State, StateConflictError
from rxadk.services import SessionNotFoundError
from rxadk.testing._check_sessions_probe import Probe, fails, refusal, rule, said, same, texts


@rule
async def a_write_whose_condition_holds_is_stored_like_any_other(probe: Probe) -> None:
    state = {"app:n": 1, "user:rows": [{"a": None}], "user:none": None}
    session, event = await probe.create(state=state), said("a", {"app:n": 2, "own": 1})
    await probe.create("other", state={"user:absent": "another user's"})
    given = await probe.append_if(session, event, state | {"user:absent": State.REMOVED})
    same("what append_event_if gives", given, event)
    await probe.append_if(session, said("b", {"user:none": State.REMOVED}), {})
    for each in (session, await probe.get(session)):
        expected = {"app:n": 2, "user:rows": [{"a": None}], "own": 1}
        same("the session", (texts(each), each.state), (["a", "b"], expected))
    await probe.delete(session)
    await fails(probe.append_if(session, said(delta={"app:n": 3}), {"app:n": 2}), SessionNotFoundError)


@rule
async def a_write_whose_condition_fails_stores_nothing_and_gives_the_stored_values(probe: Probe) -> None:
    before = {"app:same": 1, "app:n": 1, "user:gone": None, "user:flag": 1}
    session, other = await probe.create(state=before), await probe.create()
    changes = {"app:n": 2, "user:gone": State.REMOVED, "user:flag": True, "user:new": None}
    await probe.append(other, said(delta=changes))
    after = (await probe.get(other)).state
    event = said(delta={"app:n": 9, "user:more": 9, "own": 9})
    error = await refusal(probe.append_if(session, event, before | {"user:new": State.REMOVED}))
    if not isinstance(error, StateConflictError):
        raise AssertionError(f"expected StateConflictError, got {error!r}")
    same("the error's current", error.current, changes)
    stored = await probe.get(session)
    same("the stored session", (texts(stored), stored.state), ([], after))
    same("the caller's session", (texts(session), session.state), ([], before))


@rule
async def a_value_that_was_kept_meets_a_condition_on_itself(probe: Probe) -> None:
    session = await probe.create()
    for value in ((1, [2]), float("nan"), {"a": float("nan")}, b"\xff", 2**70, 0.1, {"b": 1, "a": 2}):
        if await refusal(probe.append(session, said(delta={"user:value": value}))) is None:
            await probe.append_if(session, said(delta={"user:value": 0}), {"user:value": value})


@rule
async def of_the_writers_who_expect_one_value_only_one_succeeds(probe: Probe) -> None:
    sessions = [await probe.create() for _ in range(6)]

    async def wins(session: Session, key: str, seen: Any) -> bool:
        with suppress(StateConflictError):
            await probe.append_if(session, said(delta={key: [session.id, seen]}), {key: seen})
            return True
        return False

    for key in ("app:owner", "user:owner"):
        seen: Any = State.REMOVED
        for _ in range(2):  # An absent key, which may have no row to lock, and then a present one.
            won = await asyncio.gather(*(wins(each, key, seen) for each in sessions))
            same(f"the number of writers of {key!r} who succeeded", sum(won), 1)
            seen = [sessions[won.index(True)].id, seen]
            same(f"the value of {key!r}", (await probe.get(sessions[0])).state[key], seen)


@rule
async def holders_of_a_session_take_turns(probe: Probe) -> None:
    session = await probe.create(session_id="s", state={"count": 0})

    async def count() -> None:
        async with probe.hold():
            own = await probe.get(session)
            await asyncio.sleep(0)
            await probe.append(own, said(delta={"count": own.state["count"] + 1}))

    await asyncio.gather(*(count() for _ in range(20)))
    same("the count", (await probe.get(session)).state["count"], 20)


@rule
async def a_hold_ends_with_its_holder_and_delays_no_other_session(probe: Probe) -> None:
    async def hold_for_ever() -> None:
        async with probe.hold():
            held.set()
            await asyncio.Event().wait()

    held = asyncio.Event()
    tasks = [asyncio.create_task(hold_for_ever()) for _ in range(3)]
    try:
        await held.wait()
        async with probe.hold("other"):
            await probe.create("other")
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    with suppress(ZeroDivisionError):
        async with probe.hold():
            raise ZeroDivisionError
    async with probe.hold():
        await probe.create()
