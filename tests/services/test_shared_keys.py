"""`append_event_if`: no update of a `user:` or `app:` key is lost, between tasks, threads or processes."""

import asyncio
import enum
import math
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import event as sql_events

from rxadk import Completable, DatabaseSessionService, Event, EventActions, InMemorySessionService, State
from rxadk.data import StateConflictError
from rxadk.services import SessionStoreError
from rxadk.services._holding import stalls
from rxadk.services.internal import holding_keys

OWNER = {"app_name": "app", "user_id": "u"}


def writing(delta):
    return Event(author="agent", actions=EventActions(state_delta=delta))


async def stored(service):
    return (await service.create_session(**OWNER)).state


async def add_one(service, session, keys=("app:n",)):
    """Gives the number of tries."""
    seen = {key: session.state.get(key, State.REMOVED) for key in keys}

    async def succeeds():
        delta = {key: 1 if value == State.REMOVED else value + 1 for key, value in seen.items()}
        try:
            return await service.append_event_if(session, writing(delta), dict(seen))
        except StateConflictError as conflict:
            seen.update(conflict.current)

    tries = 1
    if not await succeeds():
        async with holding_keys(service, session, keys):
            while (tries := tries + 1) and not await succeeds():
                pass
    return tries


class Slow(InMemorySessionService):
    """Time passes between a check and its write, as with any store across a network."""

    def append_event(self, session, event):
        return Completable.timer(0.001).and_then(super().append_event(session, event))


async def test_many_writers_of_one_key_each_try_at_most_three_times(connect):
    for service in (Slow(), connect("sqlite://")):
        sessions = [await service.create_session(**OWNER) for _ in range(60)]
        tries = await asyncio.gather(*(add_one(service, each) for each in sessions))
        assert await stored(service) == {"app:n": 60}
        assert max(tries) > 1 and sum(tries) <= 3 * 60


def test_threads_with_loops_of_their_own_lose_no_update():
    async def work():
        session = await service.create_session(**OWNER)
        for _ in range(10):
            await add_one(service, session, ("user:n", "app:n"))

    service = Slow()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(work()), range(4)))
    assert asyncio.run(stored(service)) == {"app:n": 40, "user:n": 40}


async def test_a_write_with_no_condition_waits_for_one_that_has_been_checked():
    class Stalls(InMemorySessionService):
        def append_event(self, session, event):
            pause = 0.02 if event.actions.state_delta == {"app:n": "checked"} else 0
            return Completable.timer(pause).and_then(super().append_event(session, event))

    service = Stalls()
    first, second = [await service.create_session(**OWNER) for _ in range(2)]
    await asyncio.gather(
        service.append_event_if(first, writing({"app:n": "checked"}), {"app:n": State.REMOVED}),
        service.append_event_if(second, writing({"app:n": "later"}), {}),
    )
    assert await stored(service) == {"app:n": "later"}


def test_a_writer_whose_loop_stopped_after_its_check_overwrites_nothing(monkeypatch):
    class StopsAfterReading(InMemorySessionService):
        def get_session(self, **options):
            async def stop(session):
                loop.stop()
                await asyncio.sleep(0)
                return session

            return super().get_session(**options).flat_map(stop)

    monkeypatch.setattr(stalls, "GRACE", 0.0)
    service, loop = StopsAfterReading(), asyncio.new_event_loop()
    first, second = (service.create_session(**OWNER).blocking_get() for _ in range(2))
    late = asyncio.ensure_future(
        service.append_event_if(first, writing({"app:n": 1}), {"app:n": State.REMOVED}), loop=loop
    )
    loop.run_forever()
    service.append_event_if(second, writing({"app:n": 7}), {}).blocking_get()
    with closing(loop), pytest.raises(SessionStoreError, match="lost its hold on the state key 'app:n'"):
        loop.run_until_complete(late)
    assert asyncio.run(stored(service)) == {"app:n": 7}


async def test_services_that_share_a_database_lose_no_update_whatever_the_order_of_keys(url, connect):
    services, keys = [connect(url) for _ in range(3)], ("app:a", "user:b", "app:c")
    writers = [(each, await each.create_session(**OWNER)) for each in services for _ in range(4)]
    await asyncio.gather(*(add_one(*each, keys[:: n % 2 or -1]) for n, each in enumerate(writers)))
    assert await stored(services[0]) == dict.fromkeys(keys, 12)


@pytest.mark.parametrize("before", [State.REMOVED, 1], ids=["absent", "present"])
async def test_no_process_can_write_a_key_between_its_check_and_the_commit(before, url, connect):
    here, there = connect(url), DatabaseSessionService(url, timeout=0)
    session, other = (
        await here.create_session(**OWNER, state={"app:read": before}),
        await there.create_session(**OWNER),
    )
    outcomes = []

    def write_meanwhile(_connection, _cursor, statement, *_):
        if "INSERT INTO rxadk_events" in statement:
            rival = there.append_event(other, writing({"app:read": 2})).map(lambda _: "stored")
            outcomes.append(rival.on_error_return(lambda error: type(error).__name__).blocking_get())

    sql_events.listen(here._database.engine, "before_cursor_execute", write_meanwhile)
    await here.append_event_if(session, writing({"app:written": 1}), {"app:read": before})
    await there.close()
    assert outcomes == ["SessionBusyError"]
    assert await stored(here) == {"app:written": 1} | ({"app:read": 1} if before == 1 else {})


async def test_writers_of_one_key_never_meet_in_the_database(cluster, connect):
    service, open_now, most = connect(cluster.new_schema()), set(), []
    sessions = [await service.create_session(**OWNER) for _ in range(20)]
    engine = service._database.engine
    sql_events.listen(engine, "checkout", lambda each, *_: (open_now.add(each), most.append(len(open_now))))
    sql_events.listen(engine, "checkin", lambda each, *_: open_now.discard(each))
    await asyncio.gather(*(service.append_event(each, writing({"app:n": 1})) for each in sessions))
    assert max(most) == 1


async def test_a_write_that_blocks_the_loop_does_not_queue_behind_that_loops_writes(url, connect):
    service = connect(url)
    first, *others = [await service.create_session(**OWNER) for _ in range(5)]
    writes = asyncio.gather(*(service.append_event(each, writing({"app:n": 1})) for each in others))
    await asyncio.sleep(0)
    service.append_event(first, writing({"app:n": 1})).blocking_get()
    await writes
    assert first.state == {"app:n": 1}


class Encrypting(DatabaseSessionService):
    """Keeps each shared value as its negative, and notes the events that it is given."""

    def __init__(self, url, meanwhile=()):
        super().__init__(url)
        self.given, self.meanwhile = [], list(meanwhile)

    def append_event(self, session, event):
        self.given.append(event.actions.state_delta)
        hidden = EventActions(state_delta={key: -value for key, value in event.actions.state_delta.items()})
        append = super().append_event(session, event.model_copy(update={"actions": hidden}))
        return self.meanwhile.pop().ignore_element().and_then(append) if self.meanwhile else append

    def get_session(self, **options):
        def reveal(session):
            session.state.update({key: -value for key, value in session.state.items()})

        return super().get_session(**options).do_on_success(reveal)


async def test_a_subclass_sees_each_write_and_may_store_values_in_another_form(url):
    here, there = Encrypting(url), Encrypting(url)
    session, other = await here.create_session(**OWNER), await there.create_session(**OWNER)
    await here.append_event_if(session, writing({"app:n": 1}), {"app:n": State.REMOVED})
    await here.append_event_if(session, writing({"app:n": 2}), {"app:n": 1})
    with pytest.raises(StateConflictError):
        await here.append_event_if(session, writing({"app:n": 3}), {"app:n": 1})
    assert here.given == [{"app:n": 1}, {"app:n": 2}]
    here.meanwhile = [there.append_event(other, writing({"app:n": 7}))]
    with pytest.raises(StateConflictError) as failure:
        await here.append_event_if(session, writing({"app:n": 3}), {"app:n": 2})
    assert failure.value.current == {"app:n": 7}
    await asyncio.gather(here.close(), there.close())


class Size(enum.StrEnum):
    BIG = "big"


@pytest.mark.parametrize("store", [InMemorySessionService, lambda: DatabaseSessionService("sqlite://")])
async def test_a_value_equals_what_the_store_made_of_it_and_nothing_else(store):
    session = await (service := store()).create_session(**OWNER)
    for value in (Counter(a=1), Size.BIG, (1, [math.nan])):
        await service.append_event(session, writing({"app:k": value}))
        await service.append_event_if(session, writing({}), {"app:k": session.state["app:k"]})
    for other in ([1, [math.nan]], (1.0, [math.nan]), (True, [math.nan]), {1}):
        with pytest.raises(StateConflictError):
            await service.append_event_if(session, writing({}), {"app:k": other})
    with pytest.raises(ValueError, match="'own' is neither"):
        await service.append_event_if(session, writing({}), {"own": 1})
    await service.close()


def test_the_error_names_its_keys_and_the_fix_and_shows_no_value():
    error = pickle.loads(pickle.dumps(StateConflictError({"user:card": "4111", "app:n": 2})))
    assert "'user:card', 'app:n'" in str(error) and "state.modify('user:card', function)" in str(error)
    assert "4111" not in f"{error} {error!r}" and error.current["user:card"] == "4111"
