"""However a value was read, a write that builds on it loses no update, and a clash loses no result."""

import asyncio
import datetime

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    DatabaseSessionService,
    Flowable,
    ParallelAgent,
    SequentialAgent,
    StateConflictError,
)
from rxadk.context import inject_session_state
from tests.support.core import Chat, call, plugin, results
from tests.support.steps import DatabaseChat, after, instruction_in, paying, step, told

BOTH = [call("writer", {"request": "cats"}), call("writer", {"request": "dogs"})]


def writer():
    def draft(request):
        return "on " + request.contents[0].parts[0].text

    def refine(request):
        return after(
            len(instruction_in(request)) + ("cats" in instruction_in(request)), instruction_in(request)
        )

    steps = [
        step("draft", draft, instruction="Improve {text?}", output_key="text"),
        step("refine", refine, instruction="Essay {text}", output_key="text"),
        step("sign", instruction_in, instruction=lambda context: context.session.state["text"] + ", signed"),
    ]
    return AgentTool(SequentialAgent("writer", sub_agents=steps))


def test_calls_of_one_agent_tool_keep_their_drafts_apart():
    events = Chat(step("lead", BOTH, "Ok.", tools=[writer()])).ask()
    assert results(events) == [{"result": "Essay on cats, signed"}, {"result": "Essay on dogs, signed"}]


def test_also_when_one_is_stored_before_the_other_ends():
    tool = writer()
    branches = [step(f"lead{at}", ask, "Ok.", tools=[tool]) for at, ask in enumerate(BOTH)]
    events = Chat(ParallelAgent("both", sub_agents=branches)).ask()
    assert results(events) == [{"result": "Essay on dogs, signed"}, {"result": "Essay on cats, signed"}]


def test_they_share_a_count():
    def count(callback_context, llm_request):
        callback_context.state["calls"] = callback_context.state.get("calls", 0) + 1

    chat = Chat(step("lead", BOTH, "Ok.", tools=[writer()]), plugin(before_model=count))
    chat.ask()
    assert chat.session.state["calls"] == 8


def test_and_any_value_that_is_no_output():
    async def add(tool_context):
        tool_context.state["items"] = [*tool_context.state["items"], "inner"]

    async def beside(tool_context):
        await asyncio.sleep(1)
        tool_context.state.modify("items", lambda items: [*items, "beside"])

    slowly = Flowable.just(call("add")).delay(2)
    job = step(
        "job",
        slowly,
        "Done.",
        tools=[add],
        before_agent_callback=lambda context: context.state.update(items=[]),
    )
    chat = Chat(
        step("lead", [call("job", {"request": "Go."}), call("beside")], "Ok.", tools=[AgentTool(job), beside])
    )
    chat.ask()
    assert chat.session.state["items"] == ["beside", "inner"]


def test_a_call_that_goes_on_has_its_edited_draft_and_names_its_files(new_chat):
    async def clean(tool_context):
        tool_context.state["text"] = "clean"
        await tool_context.save_artifact("text", types.Part(text="clean"))

    send = step("send", ConnectionError(), "Sent.", instruction="{text}")
    steps = [step("write", "raw", output_key="text"), step("edit", call("clean"), "Ok.", tools=[clean]), send]
    tool = AgentTool(SequentialAgent("writer", sub_agents=steps))
    chat = new_chat(step("lead", BOTH[0], BOTH[0], "Ok.", tools=[tool]))
    chat.finish().assert_error(ConnectionError)
    chat.ask()
    assert told(send) == ["clean", "clean"]
    assert {"text": 0} in [event.actions.artifact_delta for event in chat.session.events]


def test_a_failed_attempt_saves_no_more_artifacts():
    kept = []

    async def export(tool_context):
        kept.append(tool_context)
        raise ConnectionError

    Chat(step("clerk", call("export"), tools=[export])).finish().assert_error(ConnectionError)
    with pytest.raises(RuntimeError, match="had failed"):
        kept[0].save_artifact("report", types.Part(text="late")).blocking_get()


def noting(name, key):
    def reply(request):
        return after(1, f"{instruction_in(request)} {name}")

    return step(name, reply, instruction=f"Notes: {{{key}?}}", output_key=key)


def test_branches_that_each_add_to_one_output_clash():
    both = ParallelAgent("both", sub_agents=[noting("one", "notes"), noting("two", "notes")])
    (chat := Chat(both)).finish().assert_error(StateConflictError)
    chat.ask()
    assert chat.session.state["notes"] == "Notes: Notes:  one two"


def test_so_do_sessions():
    chat = Chat(noting("one", "user:notes"))
    other = chat.runner.run_async(user_id="u", session_id="t", new_message="hi").test(chat.clock)
    chat.finish().assert_error(StateConflictError)
    other.assert_complete()
    chat.ask()
    assert chat.session.state["user:notes"] == "Notes: Notes:  one one"


@pytest.mark.parametrize(
    "holder",
    [
        lambda context: context.session,
        lambda context: context.invocation_context,
        lambda context: context.invocation_context.session,
    ],
)
def test_a_tool_can_clash_by_any_way_to_the_state(holder):
    async def add(tool_context):
        count = holder(tool_context).state["n"]
        await asyncio.sleep(1)
        tool_context.state["n"] = count + 1

    chat = Chat(step("shop", [call("add"), call("add")], "Ok.", tools=[add]))
    chat.finish(state_delta={"n": 0}).assert_error(StateConflictError)


def test_a_modify_that_cannot_follow_its_siblings_keeps_its_result():
    def take_one(stock):
        if stock < 1:
            raise ValueError("Sold out.")
        return stock - 1

    async def sell(tool_context):
        tool_context.state.modify("stock", take_one)
        await asyncio.sleep(1)
        return "charged"

    chat = Chat(step("shop", [call("sell"), call("sell")], "Ok.", tools=[sell]))
    chat.finish(state_delta={"stock": 1}).assert_error(ValueError)
    assert (results(chat.session.events), chat.session.state) == ([{"result": "charged"}] * 2, {"stock": 0})


def test_a_value_that_the_database_refuses_loses_no_result(tmp_path):
    async def log(tool_context):
        tool_context.state.update(at=datetime.date(2027, 1, 1), logged=True)

    async def count(tool_context):
        tool_context.state["count"] = 1

    store = DatabaseSessionService(tmp_path / "chat.db")
    clerk = step("clerk", [call("pay"), call("log"), call("count")], "Ok.", tools=[paying([]), log, count])
    chat = DatabaseChat(clerk, session_service=store)
    chat.finish().assert_error(TypeError)
    assert (results(chat.session.events), chat.session.state) == ([{"result": "ok"}, {}, {}], {"count": 1})
    store.close().blocking_await()


@pytest.mark.parametrize(
    ("hook", "seen"), [("before_run", "['hook', 'tool']"), ("on_event", "['hook', 'tool', 'hook']")]
)
def test_a_run_hooks_change_inside_a_value_is_seen_at_once(hook, seen):
    async def work(tool_context):
        tool_context.state["log"].append("tool")

    clerk = step("clerk", call("work"), "Ok.", tools=[work], instruction="{log}")
    noter = plugin(**{hook: lambda context, *_: context.state["log"].append("hook")})
    Chat(clerk, noter).ask(state_delta={"log": []})
    assert told(clerk) == ["['hook']" if hook == "before_run" else "[]", seen]


@pytest.mark.parametrize(
    "write",
    [
        lambda context: context.invocation_context.actions.state_delta.update(done=True),
        lambda context: context.state["queue"].sort(),
        lambda context: context.state["queue"].reverse(),
        lambda context: context.actions.state_delta.update(done=True),
        lambda context: context.session.state.update(done=True),
    ],
)
def test_a_late_write_raises_in_every_form(write):
    kept = []

    async def work(tool_context):
        kept.append(tool_context)

    Chat(step("clerk", call("work"), "Ok.", tools=[work])).ask(state_delta={"queue": [2, 1]})
    with pytest.raises(RuntimeError, match="had ended"):
        write(kept[0])


def test_a_tool_reads_its_own_write_by_any_way():
    async def work(tool_context):
        tool_context.state["n"] = 2
        return [await inject_session_state("{n}", tool_context), tool_context.session.model_dump()["state"]]

    events = Chat(step("clerk", call("work"), "Ok.", tools=[work])).ask(state_delta={"n": 1})
    assert results(events) == [{"result": ["2", {"n": 2}]}]


def test_a_tool_hooks_change_through_the_invocation_context_is_no_clash():
    async def work(tool_context):
        tool_context.state["log"].append("tool")

    noter = plugin(
        before_tool=lambda tool, args, context: context.invocation_context.state["log"].append("hook")
    )
    chat = Chat(step("clerk", call("work"), "Ok.", tools=[work]), noter)
    chat.ask(state_delta={"log": []})
    assert chat.session.state["log"] == ["hook", "tool"]
