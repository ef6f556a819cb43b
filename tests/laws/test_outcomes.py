"""A step has one outcome, and a workflow moves on only from done."""

import pytest
from pydantic import BaseModel

from rxadk import (
    AgentTool,
    BaseAgent,
    Event,
    Flowable,
    FunctionTool,
    LlmResponse,
    LongRunningFunctionTool,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
    exit_loop,
    step_outcomes,
)
from tests.support.core import Chat, agent, call, outline, plugin, reply, results, spy, texts

YES = {"confirmed": True}


class Verdict(BaseModel):
    approved: bool


class InTurn(BaseAgent):
    async def run_async_impl(self, ctx):
        yield Event.from_text("starting", author=self.name)
        for step in self.sub_agents:
            async for event in step.run_async(ctx):
                yield event
        yield Event.from_text("finished", author=self.name)


def outcomes(chat):
    return {address.partition("/")[2]: outcome for address, outcome in step_outcomes(chat.session).items()}


def said(events):
    return [text for text in texts(events) if text]


def asked(events):
    return events[-1].get_function_calls()[0]


def claim(*turns, kind=SequentialAgent):
    manager = LongRunningFunctionTool(lambda: None, name="ask")
    steps = [
        agent("filed", name="file"),
        agent(*turns, name="approve", tools=[manager]),
        agent("paid", name="pay"),
    ]
    return kind("claim", sub_agents=steps)


def test_a_message_during_a_wait_is_answered_and_moves_nothing():
    log = []
    chat = Chat(claim(call("ask"), "not yet", "approved"), spy(log, only=["on_run_end"]))
    question = asked(chat.ask())
    assert outcomes(chat) == {"claim": "waiting", "claim/file": "done", "claim/approve": "waiting"}
    assert said(chat.ask("any news?")) == ["not yet"]
    assert said(chat.ask(reply(question, {"ok": True}))) == ["approved", "paid"]
    assert set(outcomes(chat).values()) == {"done"}
    assert log == ["on_run_end:waiting", "on_run_end:waiting", "on_run_end:completed"]


async def test_a_handle_says_that_its_run_waits():
    run = Chat(claim(call("ask"))).runner.start(user_id="u", session_id="s", new_message="hi")
    await run.events().ignore_elements()
    assert run.outcome == "waiting"


def test_an_abandoned_wait_is_refused_and_the_next_message_starts_again():
    chat = Chat(root := claim(call("ask")))
    question = asked(chat.ask())
    chat.runner.abandon(user_id="u", session_id="s").blocking_await()
    assert outcomes(chat) == {"claim": "refused", "claim/file": "done", "claim/approve": "refused"}
    assert "was abandoned" in str(chat.finish(reply(question, {"ok": True})).error)
    for step in root.sub_agents:
        step.model = agent(step.name).model
    assert said(chat.ask()) == ["file", "approve", "pay"]


def test_a_custom_agent_stops_at_a_wait_and_goes_on_from_it():
    chat = Chat(claim(call("ask"), "approved", kind=InTurn))
    first = chat.ask()
    assert said(first) == ["starting", "filed"]
    assert said(chat.ask(reply(asked(first), {"ok": True}))) == ["approved", "paid", "finished"]


@pytest.mark.parametrize(
    ("bad", "outcome"),
    [
        (LlmResponse(error_code="SAFETY"), "refused"),
        (LlmResponse.from_text("no", custom_metadata={"refused_by": "guard"}), "refused"),
        (LlmResponse.from_text("Dear Bo, yo", finish_reason="MAX_TOKENS"), "failed"),
        (Flowable.just(LlmResponse.from_text("Dear", partial=True)), "failed"),
    ],
)
def test_a_bad_reply_is_no_output_and_stops_its_workflow(bad, outcome):
    steps = [
        agent("Dear Ann", bad, name="draft", output_key="mail"),
        agent("sent", name="send", instruction="{mail}"),
    ]
    chat = Chat(SequentialAgent("post", sub_agents=steps))
    chat.ask("Ann")
    assert "sent" not in texts(chat.ask("Bo"))
    assert (chat.session.state, outcomes(chat)["post/draft"]) == ({"mail": "Dear Ann"}, outcome)


@pytest.mark.parametrize("bad", [LlmResponse(error_code="SAFETY"), Flowable.empty()])
def test_last_turns_output_does_not_fill_an_instruction(bad):
    steps = [
        agent("Dear Ann", bad, name="draft", output_key="mail"),
        agent("sent", name="send", instruction="{mail}"),
    ]
    chat = Chat(InTurn("post", sub_agents=steps))
    chat.ask("Ann")
    assert "agent 'draft' gave no output in this turn" in str(chat.finish("Bo").error)


@pytest.mark.parametrize("schema", [Verdict, Verdict.model_json_schema()])
def test_a_reply_that_breaks_its_schema_is_asked_for_again(schema):
    chat = Chat(agent("no", "{}", '{"approved": false}', output_schema=schema, output_key="verdict"))
    assert (texts(chat.ask()), chat.session.state) == (
        ['{"approved": false}'],
        {"verdict": {"approved": False}},
    )
    assert "approved" in outline(chat.requests[2])[-1]
    chat = Chat(agent("a", "b", "c", output_schema=schema, output_key="verdict"))
    assert ("broke its output_schema 3 times" in str(chat.finish().error), chat.session.state) == (True, {})


def test_a_hooks_answer_that_breaks_the_schema_fails_the_step():
    root = agent(
        output_schema=Verdict,
        output_key="verdict",
        before_model_callback=lambda *_: LlmResponse.from_text("no"),
    )
    chat = Chat(root)
    assert ([event.error_code for event in chat.ask()], chat.session.state) == (["OUTPUT_SCHEMA"], {})


def test_an_agent_tool_reports_a_cut_reply_and_every_branch():
    cut = agent(LlmResponse.from_text("Safe, unless", error_code="MAX_TOKENS"), name="dose")
    both = ParallelAgent("search", sub_agents=[agent("Flight 12", name="flights"), cut])
    (result,) = results(Chat(agent(call("search", {"request": "go"}), "ok", tools=[AgentTool(both)])).ask())
    assert result == {
        "flights": "Flight 12",
        "dose": {"error": "MAX_TOKENS: no whole answer", "unfinished_reply": "Safe, unless"},
    }


def test_a_loop_keeps_its_count_across_pauses():
    sent = []
    tool = FunctionTool(lambda: sent.append(1), name="remind", require_confirmation=True)
    chat = Chat(
        LoopAgent("twice", sub_agents=[agent(*[call("remind"), "ok"] * 2, tools=[tool])], max_iterations=2)
    )
    second = asked(chat.ask(reply(asked(chat.ask()), YES)))
    assert (said(chat.ask(reply(second, YES))), sent) == (["ok"], [1, 1])


def asking_first():
    return plugin(
        before_tool=lambda _, __, context: (
            None if context.tool_confirmation else context.request_confirmation()
        )
    )


def test_a_transfer_that_was_held_for_approval_happens():
    desk = agent(call("transfer_to_agent", {"agent_name": "b"}), sub_agents=[agent("billing", name="b")])
    chat = Chat(desk, asking_first())
    assert said(chat.ask(reply(asked(chat.ask()), YES))) == ["billing"]


def test_a_final_answer_that_was_held_for_approval_is_given(monkeypatch):
    answer = call("set_model_response", {"approved": True})
    root = agent(answer, tools=[exit_loop], output_schema=Verdict, output_key="verdict")
    monkeypatch.setattr(type(root.model), "supports_schema_with_tools", False)
    chat = Chat(root, asking_first())
    chat.ask(reply(asked(chat.ask()), YES))
    assert chat.session.state == {"verdict": {"approved": True}}


def test_an_escalation_ends_only_the_nearest_loop():
    inner = LoopAgent("inner", sub_agents=[agent(call("exit_loop"), call("exit_loop"), tools=[exit_loop])])
    slow = agent(*[Flowable.just(LlmResponse.from_text("found")).delay_subscription(5)] * 2, name="slow")
    outer = LoopAgent("outer", sub_agents=[ParallelAgent("both", sub_agents=[inner, slow])], max_iterations=2)
    assert said(Chat(outer).ask()) == ["found", "found"]


def test_a_branch_sees_its_own_earlier_steps_and_not_its_siblings():
    steps = [agent("draft", name="write"), editor := agent("edited", name="edit")]
    Chat(
        ParallelAgent("all", sub_agents=[agent("other", name="x"), SequentialAgent("text", sub_agents=steps)])
    ).ask()
    assert outline(editor.model.requests[0]) == ["user: hi", "user: For context:, [write] said: draft"]


@pytest.mark.parametrize(
    ("flag", "target"), [("to_peers", "peer"), ("to_peers", "under_peer"), ("to_parent", "a")]
)
def test_a_disallowed_transfer_goes_back_to_the_model(flag, target):
    faq = agent(
        call("transfer_to_agent", {"agent_name": target}),
        "no",
        name="faq",
        **{f"disallow_transfer_{flag}": True},
    )
    peer = agent(name="peer", sub_agents=[agent(name="under_peer")])
    events = Chat(agent(call("transfer_to_agent", {"agent_name": "faq"}), sub_agents=[faq, peer])).ask()
    assert (f"may not transfer to {target}" in results(events)[-1]["error"], texts(events)[-1]) == (
        True,
        "no",
    )


def test_the_model_is_told_that_an_approved_long_running_call_is_still_running():
    export = LongRunningFunctionTool(lambda: None, name="export", require_confirmation=True)
    chat = Chat(agent(call("export"), "Not yet.", tools=[export]))
    (question,) = chat.ask()[-1].get_function_calls()
    chat.ask(reply(question, YES))
    chat.ask("Any news?")
    assert "still running" in outline(chat.requests[-1])[2]
