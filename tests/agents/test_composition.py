"""Workflow agents, transfer, custom agents and agents as tools."""

import threading

import pytest
import reactivex
from google.genai import types
from pydantic import BaseModel

from rxadk import (
    AgentTool,
    App,
    BaseAgent,
    Event,
    Flowable,
    LlmAgent,
    LoopAgent,
    Maybe,
    ParallelAgent,
    RunConfig,
    SequentialAgent,
    exit_loop,
)
from rxadk.context import LlmCallsLimitExceededError
from rxadk.testing import ScriptedLlm
from tests.support.core import Chat, agent, call, outline, plugin, results, say, spy, texts

BOOM = RuntimeError("boom")


def to(name):
    return call("transfer_to_agent", {"agent_name": name})


def test_a_later_agent_hears_an_earlier_one_as_context():
    second = agent("two", name="b")
    assert texts(Chat(SequentialAgent("s", sub_agents=[agent("one"), second])).ask()) == ["one", "two"]
    assert outline(second.model.requests[0]) == ["user: hi", "user: For context:, [a] said: one"]


def test_parallel_branches_overlap_and_do_not_hear_each_other():
    def work():
        return Maybe.just({}).delay(100)

    quick, slow = agent("quick"), agent(call("work"), "slow", name="ab", tools=[work])
    other = agent(call("work"), "other", name="c", tools=[work])
    assert Chat(ParallelAgent("p", sub_agents=[quick, slow, other])).timed()[-2:] == [
        (100, "slow"),
        (100, "other"),
    ]
    assert outline(slow.model.requests[1]) == ["user: hi", "model: call work", "user: result work {}"]


@pytest.mark.parametrize("arrangement", ["branches", "calls"])
def test_blocking_tools_overlap_even_for_a_caller_with_no_loop(arrangement):
    together = threading.Barrier(12)

    def work():
        return {"arrival": together.wait(30)}

    if arrangement == "calls":
        root = agent([call("work")] * 12, "done", tools=[work])
    else:
        root = ParallelAgent(
            "p", sub_agents=[agent(call("work"), "done", name=f"a{n}", tools=[work]) for n in range(12)]
        )
    assert len(results(Chat(root).run().blocking_iterable())) == 12


def test_a_failing_branch_cancels_its_siblings_before_the_run_ends():
    log = []
    hangs = agent(Flowable.never().do_on_dispose(lambda: log.append("cancelled")))
    fails = agent(Flowable.error(BOOM).delay_subscription(5), name="b")
    Chat(
        ParallelAgent("p", sub_agents=[hangs, fails]), spy(log, only=["on_run_end"])
    ).finish().assert_failure(BOOM)
    assert log == ["cancelled", "on_run_end:failed"]


def test_a_loop_ends_at_exit_loop_or_its_limit():
    writer, critic = agent("v1", "v2"), agent("again", call("exit_loop"), name="b", tools=[exit_loop])
    assert texts(Chat(LoopAgent("l", sub_agents=[writer, critic])).ask()) == ["v1", "again", "v2", "", ""]
    assert texts(Chat(LoopAgent("l", sub_agents=[agent(*"123")], max_iterations=2)).ask()) == ["1", "2"]


def test_a_loop_of_five_thousand_rounds():
    class Tick(BaseAgent):
        def run_async_impl(self, ctx):
            return Flowable.just(Event(author=self.name))

    assert len(Chat(LoopAgent("l", sub_agents=[Tick("t")], max_iterations=5000)).ask()) == 5000


@pytest.mark.parametrize(("may_hand_back", "next_author"), [(True, "billing"), (False, "a")])
def test_the_next_message_goes_to_the_agent_that_holds_the_conversation(may_hand_back, next_author):
    billing = agent(
        "paid", "more", name="billing", description="Bills.", disallow_transfer_to_parent=not may_hand_back
    )
    chat = Chat(agent(to("billing"), "more", sub_agents=[billing]))
    assert chat.ask()[-1].author == "billing"
    assert "billing: Bills." in chat.requests[0].instruction_text
    assert chat.ask()[-1].author == next_author


def test_a_transfer_is_followed_once_when_it_comes_back_through_the_same_agent():
    root = agent(to("b"), to("c"), sub_agents=[agent(to("a"), name="b"), agent("end", name="c")])
    assert [event.author for event in Chat(root).ask()] == [*"aabbaa", "c"]


def test_an_agent_whose_target_says_nothing_is_asked_again():
    assert (
        Chat(agent(to("b"), "then me", sub_agents=[agent(Flowable.empty(), name="b")])).ask()[-1].text
        == "then me"
    )


def test_endless_transfers_and_unknown_targets_are_explained():
    child = LlmAgent("b", model=ScriptedLlm([to("a")], repeat=True))
    root = LlmAgent("a", model=ScriptedLlm([to("b")], repeat=True), sub_agents=[child])
    assert "handed this run on 100 times" in str(Chat(root).finish().error)
    assert "There are: a, b" in str(Chat(agent(to("c"), sub_agents=[agent(name="b")])).finish().error)


class FromGenerator(BaseAgent):
    async def _run_async_impl(self, ctx):
        yield Event.from_text("mine", author=self.name)
        async for event in self.sub_agents[0].run_async(ctx):
            yield event


class FromObservable(BaseAgent):
    def run_async_impl(self, ctx):
        return reactivex.concat(
            reactivex.of(Event.from_text("mine", author=self.name)), self.sub_agents[0].run_async(ctx)
        )


@pytest.mark.parametrize("kind", [FromGenerator, FromObservable])
def test_a_custom_agent_is_one_method(kind):
    paths = []
    events = Chat(
        kind("c", sub_agents=[agent("theirs")]),
        plugin(before_agent=lambda _, ctx: paths.append(ctx.node_path)),
    ).ask()
    assert (texts(events), paths) == (["mine", "theirs"], ["c", "c/a"])
    assert events[0].invocation_id == events[1].invocation_id


def test_bad_trees_are_refused_when_built():
    with pytest.raises(ValueError, match="duplicate agents named 'a'"):
        SequentialAgent("s", sub_agents=[agent(), SequentialAgent("t", sub_agents=[agent()])])
    child = agent(name="child")
    root = agent(sub_agents=[child])
    with pytest.raises(ValueError, match="already belongs"):
        SequentialAgent("other", sub_agents=[child])
    child.tools.append(AgentTool(root))
    with pytest.raises(ValueError, match="a -> child -> a"):
        App(name="x", root_agent=root)


@pytest.mark.parametrize("include_plugins", [True, False])
def test_an_agent_tools_child_runs_under_the_callers_invocation(include_plugins):
    seen, log = [], []
    child = agent("four", name="maths", instruction="For {who}.", output_key="sum")
    root = agent(
        call("maths", {"request": "2+2"}), "done", tools=[AgentTool(child, include_plugins=include_plugins)]
    )
    watcher = plugin(before_model=lambda ctx, _: seen.append((ctx.node_path, ctx.invocation_id)))
    chat = Chat(root, watcher, spy(log, only=["before_run", "on_event"]))
    assert results(chat.ask(state_delta={"who": "me"})) == [{"result": "four"}]
    assert [path for path, _ in seen] == ["a", *["a/maths"] * include_plugins, "a"]
    assert len({invocation for _, invocation in seen}) == 1
    assert log == ["before_run"] + ["on_event"] * 3
    assert outline(child.model.requests[0]) == ["user: 2+2"]
    assert chat.session.state == {"who": "me", "sum": "four"}


def test_an_agent_tool_uses_its_childs_schemas_and_shares_the_call_limit():
    class Sum(BaseModel):
        value: int

    def root():
        child = agent('{"value": 4}', name="maths", input_schema=Sum, output_schema=Sum)
        return agent(
            call("maths", {"value": "x"}), call("maths", {"value": 2}), "done", tools=[AgentTool(child)]
        )

    invalid, valid = results(Chat(root()).ask())
    assert ("Invalid arguments" in invalid["error"], valid) == (True, {"value": 4})
    Chat(root()).finish(run_config=RunConfig(max_llm_calls=3)).assert_error(LlmCallsLimitExceededError)


def test_artifacts_and_memory_through_the_context():
    async def remember(tool_context):
        await tool_context.save_artifact("note", types.Part(text="old"))
        await tool_context.save_artifact("note", types.Part(text="new"))
        await tool_context.add_session_to_memory()
        found = await tool_context.search_memory("Lisbon?")
        first = await tool_context.load_artifact("note", version=0)
        return [await tool_context.list_artifacts(), first.text, found.memories[0].author]

    chat = Chat(agent(call("remember"), say("ok"), tools=[remember], instruction="Note: {artifact.note?}"))
    events = chat.ask("I live in Lisbon")
    assert (results(events), events[1].actions.artifact_delta) == (
        [{"result": [["note"], "old", "user"]}],
        {"note": 1},
    )
    assert chat.requests[1].instruction_text.startswith("Note: new")


def test_a_custom_agents_event_gets_its_branch_and_role():
    class Speaks(BaseAgent):
        async def run_async_impl(self, ctx):
            yield Event(
                author=self.name,
                invocation_id=ctx.invocation_id,
                content=types.Content(parts=[types.Part(text="mine")]),
            )

    (event,) = Chat(ParallelAgent("p", sub_agents=[Speaks("s")])).ask()
    assert (event.branch, event.content.role) == ("p.s", "model")
