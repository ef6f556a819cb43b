"""The contract of a session store, one rule to a function. A rule's name is what a failure reports."""

import asyncio
import threading
from datetime import date
from typing import Any

from google.genai import types

from rxadk.data import Event, EventActions, State, ToolConfirmation
from rxadk.services import SessionExistsError, SessionNotFoundError
from rxadk.testing._check_sessions_probe import Probe, fails, key_of, refusal, rule, said, same, texts

ODD_TEXT = "nul\x00 'quote\" %s :name \\u0041 \r\n é 漢 🙂 \u202e \uffff"


@rule
async def a_new_session_has_its_own_id_and_the_given_state(probe: Probe) -> None:
    first, second = await probe.create(state={"a": [1], "temp:t": 1}), await probe.create()
    same("the number of different ids", len({first.id, second.id, ""}), 3)
    for session in (first, await probe.get(first)):
        same("the session", (session.user_id, session.state, session.events), ("u", {"a": [1]}, []))


@rule
async def an_id_is_taken_once_for_each_app_and_user(probe: Probe) -> None:
    first = await probe.create(session_id="s", state={"a": 1})
    await fails(probe.create(session_id="s", state={"a": 2, "user:b": 2}), SessionExistsError)
    await probe.create("other", session_id="s", state={"a": 3})
    await probe.create(app="-other", session_id="s", state={"a": 4})
    same("the first session's state", (await probe.get(first)).state, {"a": 1})


@rule
async def names_are_only_text(probe: Probe) -> None:
    names = [
        ("a/b", "c"),
        ("a", "b/c"),
        ("A", "b/c"),
        ("%", "_"),
        ("..", "a "),
        ("..", "a"),
        (ODD_TEXT, ODD_TEXT),
    ]
    made = [await probe.create(user, session_id=id_, state={"n": n}) for n, (user, id_) in enumerate(names)]
    same("the states", [(await probe.get(each)).state["n"] for each in made], list(range(len(names))))
    same("the names", sorted((each.user_id, each.id) for each in await probe.listed()), sorted(names))
    same("the sessions of user '%'", [each.id for each in await probe.listed("%")], ["_"])


@rule
async def nothing_happens_before_subscription(probe: Probe) -> None:
    session = await probe.create()
    probe.service.create_session(app_name=probe.app, user_id="u")
    probe.service.append_event(session, said())
    probe.service.append_event_if(session, said(), {})
    probe.service.delete_session(**key_of(session))
    same("the number of sessions", len(await probe.listed()), 1)
    same("the events", texts(await probe.get(session)), [])


@rule
async def events_come_back_whole(probe: Probe) -> None:
    free_form = {"text": ODD_TEXT, "none": None, "raw": b"\x00\xff", "n": [2**70, 0.1, {"$bytes": "AA=="}]}
    parts = [
        types.Part(text=ODD_TEXT, thought=True, thought_signature=bytes(range(256))),
        types.Part.from_bytes(data=b"\x89PNG\x00\xfb\xff", mime_type="image/png"),
        types.Part(
            function_call=types.FunctionCall(id="1", name="f", args=free_form), thought_signature=b"\xfe"
        ),
        types.Part(function_response=types.FunctionResponse(id="1", name="f", response=free_form)),
        types.Part(text=""),
    ]
    event = Event(
        author=ODD_TEXT,
        invocation_id="e-1",
        branch="root.left",
        content=types.Content(role="model", parts=parts),
        finish_reason=types.FinishReason.STOP,
        usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=7),
        custom_metadata=free_form,
        long_running_tool_ids={"1"},
        timestamp=1_700_000_000.1234567,
        actions=EventActions(
            state_delta={ODD_TEXT: free_form},
            artifact_delta={"a.txt": 0},
            requested_tool_confirmations={"1": ToolConfirmation(hint="Sure?", payload=[1])},
            escalate=False,
        ),
    )
    await probe.append(session := await probe.create(), event)
    stored = await probe.get(session)
    for name, value in event:
        same(f"the event's {name}", [getattr(each, name) for each in stored.events], [value])
    same("the state", stored.state, {ODD_TEXT: free_form})


@rule
async def events_keep_the_order_of_appending_whatever_their_clocks(probe: Probe) -> None:
    session = await probe.create()
    for number in range(12):
        await probe.append(session, said(str(number), timestamp=1e9 - number // 2))
    same("the events", texts(await probe.get(session)), [str(number) for number in range(12)])


@rule
async def appending_brings_the_callers_session_up_to_date(probe: Probe) -> None:
    session, event = await probe.create(), said("a", {"k": 1, "temp:t": 2})
    same("what append_event gives", await probe.append(session, event), event)
    same("the caller's session", (texts(session), session.state), (["a"], {"k": 1, "temp:t": 2}))
    for each in (session, await probe.get(session)):
        same("last_update_time", each.last_update_time, event.timestamp)


@rule
async def partial_events_and_temp_keys_are_not_stored(probe: Probe) -> None:
    session = await probe.create()
    await probe.append(session, said("chunk", {"a": 1}, partial=True))
    await probe.append(session, said("whole", {"temp:lock": threading.Lock()}))
    stored = await probe.get(session)
    same("the session", (texts(stored), stored.state), (["whole"], {}))
    same("the stored delta", stored.events[0].actions.state_delta, {})


@rule
async def state_is_the_sum_of_the_deltas(probe: Probe) -> None:
    session = await probe.create(state={"kept": 1, "gone": 1, "user:gone": 1, "swapped": {"a": 1}})
    await probe.append(session, said(delta={"swapped": {"b": 2}, "none": None}))
    await probe.append(session, said(delta=dict.fromkeys(["gone", "user:gone", "absent"], State.REMOVED)))
    same("the state", (await probe.get(session)).state, {"kept": 1, "swapped": {"b": 2}, "none": None})


@rule
async def app_and_user_keys_are_shared_that_far_and_no_further(probe: Probe) -> None:
    others = [await probe.create(), await probe.create("other"), await probe.create(app="-other")]
    session = await probe.create(state={"app:a": 1})
    await probe.append(session, said(delta={"user:b": 2, "c": 3}))
    await probe.delete(session)
    states = [(await probe.get(each)).state for each in others]
    same("the other sessions' states", states, [{"app:a": 1, "user:b": 2}, {"app:a": 1}, {}])
    same("a new session's state", (await probe.create()).state, {"app:a": 1, "user:b": 2})


@rule
async def shared_keys_written_at_once_are_all_kept(probe: Probe) -> None:
    sessions = [await probe.create() for _ in range(12)]
    deltas = [{f"app:{number}": number, f"user:{number}": number} for number in range(12)]
    await asyncio.gather(*map(probe.append, sessions, (said(delta=delta) for delta in deltas)))
    expected = {key: value for delta in deltas for key, value in delta.items()}
    same("the state", (await probe.get(sessions[0])).state, expected)


@rule
async def a_state_value_comes_back_equal_or_is_refused_by_its_key(probe: Probe) -> None:
    loop: list[Any] = []
    loop.append(loop)
    for value in (
        (1, 2),
        {1},
        {1: "a"},
        date(2020, 1, 2),
        float("inf"),
        threading.Lock(),
        loop,
        "\ud800",
        10**5000,
    ):
        session, delta = await probe.create(), {"fine": 1, "awkward": value}
        error = await refusal(probe.append(session, said(delta=delta)))
        if error is not None and "awkward" not in str(error):
            raise AssertionError(f"the error for a {type(value).__name__} does not name its key: {error!r}")
        for each in (session, await probe.get(session)):
            if (texts(each), each.state) != (([], {}) if error else (["hi"], delta)):
                outcome = "refused, yet the session changed" if error else "accepted, and came back changed"
                raise AssertionError(f"a {type(value).__name__} was {outcome}")


@rule
async def edits_in_place_never_reach_the_store(probe: Probe) -> None:
    initial, event = {"a": [1], "app:b": [1]}, said("said", {"c": [1]})
    await probe.append(session := await probe.create(state=initial), event)
    copies = [session, await probe.get(session), *await probe.listed()]
    for values in (initial, event.actions.state_delta, *(each.state for each in copies)):
        for value in values.values():
            value.append("edited")
    for each in (event, *copies[0].events, *copies[1].events):
        each.content.parts[0].text = "edited"  # type: ignore[union-attr, index]
    stored = await probe.get(session)
    same("the session", (texts(stored), stored.state), (["said"], {"a": [1], "app:b": [1], "c": [1]}))


@rule
async def recent_events_can_be_loaded_alone_with_the_whole_state(probe: Probe) -> None:
    session = await probe.create()
    for number, text in enumerate("abcd"):
        await probe.append(session, said(text, {text: 1}, timestamp=1e9 + number))
    cases = [(2, None, "cd"), (0, None, ""), (9, None, "abcd"), (None, 1e9 + 1, "bcd"), (3, 1e9 + 2, "cd")]
    for count, after, expected in cases:
        stored = await probe.get(session, num_recent_events=count, after_timestamp=after)
        same(f"the last {count} events from time {after}", "".join(texts(stored)), expected)
        same("the state", stored.state, dict.fromkeys("abcd", 1))


@rule
async def a_list_has_state_but_no_events_and_is_oldest_first(probe: Probe) -> None:
    first, second, other = await probe.create(), await probe.create(), await probe.create("other")
    await probe.create(app="-other")
    for number, session in enumerate((second, other, first)):
        await probe.append(session, said(delta={"n": number, "app:a": 1}, timestamp=2e9 + number))
    same("the app's sessions", [each.id for each in await probe.listed()], [second.id, other.id, first.id])
    listed = [(each.state, each.events) for each in await probe.listed("u")]
    same("the user's sessions", listed, [({"n": 0, "app:a": 1}, []), ({"n": 2, "app:a": 1}, [])])


@rule
async def a_deleted_session_leaves_nothing(probe: Probe) -> None:
    await probe.append(session := await probe.create(session_id="s"), said(delta={"a": 1}))
    await probe.delete(session)
    await probe.delete(session)
    same("what get and list find", (await probe.find(session), await probe.listed()), (None, []))
    await fails(probe.append(session, said(delta={"user:late": 1})), SessionNotFoundError)
    again = await probe.get(await probe.create(session_id="s"))
    same("a new session with its id", (again.state, again.events), ({}, []))


@rule
async def a_session_made_again_shows_nothing_of_what_was_read_before(probe: Probe) -> None:
    last = said("last")
    for text in ("before", "after"):
        session = await probe.create(session_id="s")
        for event in (said(text), last):
            await probe.append(session, event)
        same("the events", texts(await probe.get(session)), [text, "last"])
        await probe.delete(session)
