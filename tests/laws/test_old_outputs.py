"""What an output key holds from earlier work never stands in for a step that gave no output."""

import pytest
from google.genai import types

from rxadk import AgentTool, Event, Flowable, LoopAgent, ParallelAgent, SequentialAgent, exit_loop
from tests.support.core import Chat, call, plugin
from tests.support.steps import BLOCKED, CUT, after, answer, custom, down, fail, flow, payer, step, told

ASK = call("writer", {"request": "Write."})
IMAGE = types.Part.from_bytes(data=b"x", mime_type="image/png")


def footer(callback_context):
    return types.ModelContent("(Made by a model.)")


def test_the_last_items_output_is_not_used_for_this_one():
    async def code(self, ctx):
        for ctx.state["item"] in ("cats", "dogs"):
            for each in self.sub_agents:
                async for event in each.run_async(ctx):
                    yield event

    send = step("send", "Sent.", instruction="{item}: {text?}")
    Chat(custom(code, step("writer", "On cats.", CUT, output_key="text"), send)).ask()
    assert told(send) == ["cats: On cats.", "dogs: "]


def test_nor_is_that_of_an_earlier_call_to_an_agent_tool():
    lead = step("lead", ASK, ASK, "Ok.", tools=[AgentTool(step("writer", "Old.", CUT, output_key="text"))])
    Chat(flow(lead, step("send", "Sent.", instruction="{text}"))).finish().assert_error(LookupError)


def never_reached():
    steps = [step("plan", "Plan.", CUT), step("write", "Old.", output_key="text")]
    return step("lead", ASK, "Ok.", tools=[AgentTool(SequentialAgent("writer", sub_agents=steps))])


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize(
    "first",
    [
        never_reached,
        lambda: step("writer", "Old.", IMAGE, output_key="text"),
        lambda: step("mended", "Old.", down(), output_key="text"),
    ],
)
def test_nor_is_last_turns(first, waits):
    def mend(agent, callback_context, source):
        sorry = Event.from_text("Sorry.", author="system")
        return source.on_error_return_item(sorry) if agent.name == "mended" else source

    send = step("send", "Sent.", instruction="Send {text?}")
    chat = Chat(flow(first(), payer([], confirm=waits), send), plugin(wrap_agent=mend))
    for message in ("One", "Two"):
        events = chat.ask(message)
        if waits:
            chat.ask(answer(events))
    assert told(send) == ["Send Old.", "Send "]


def test_a_workflow_that_is_tried_again_may_build_on_last_turns_output():
    plan = step("plan", "Plan.", down(), "Plan.", instruction="From {text?}")
    chat = Chat(flow(plan, step("write", "Old.", output_key="text")))
    chat.ask("One")
    fail(chat, "Two")
    chat.ask("Two")
    assert told(plan) == ["From ", "From Old.", "From Old."]


@pytest.mark.parametrize("waits", [False, True])
def test_a_step_that_is_skipped_leaves_this_turns_output_good(waits):
    revise = step("revise", output_key="text", before_agent_callback=lambda context: types.Content(parts=[]))
    send = step("send", "Sent.", instruction="{text}")
    chat = Chat(flow(step("write", "Essay.", output_key="text"), payer([], confirm=waits), revise, send))
    events = chat.ask()
    if waits:
        chat.ask(answer(events))
    assert told(send) == ["Essay."]


def test_after_agent_can_correct_an_agent_tools_value():
    writer = step(
        "writer", "9999", output_schema=int, after_agent_callback=lambda context: types.ModelContent("100")
    )
    events = Chat(step("lead", ASK, "Ok.", tools=[AgentTool(writer)])).ask()
    assert events[1].get_function_responses()[0].response == {"result": 100}


def test_a_branch_that_an_escalation_cancels_leaves_its_last_output_good():
    write = step("write", "First.", after(5, "Second."), output_key="text")
    check = step("check", "Not yet.", Flowable.just(call("exit_loop")).delay(1), tools=[exit_loop])
    send = step("send", "Sent.", instruction="{text}")
    Chat(flow(LoopAgent("loop", sub_agents=[ParallelAgent("both", sub_agents=[write, check])]), send)).ask()
    assert told(send) == ["First."]


def test_the_caller_of_an_agent_tool_is_told_that_it_failed():
    tool = AgentTool(step("writer", CUT, output_key="text"))
    lead = step("lead", ASK, "Sorry.", tools=[tool], instruction="{text}")
    assert Chat(lead).ask(state_delta={"text": "Old."})[-1].text == "Sorry."


def test_leaving_a_loop_lets_the_last_rounds_output_stand():
    refine = step("refine", "Better.", call("exit_loop"), tools=[exit_loop], output_key="text")
    send = step("send", "Sent.", instruction="{text}")
    Chat(flow(LoopAgent("loop", sub_agents=[refine]), send)).ask()
    assert told(send) == ["Better."]


def test_an_escalation_from_after_agent_does_not_make_a_blocked_step_done():
    def escalate(callback_context):
        callback_context.actions.escalate = True

    loop = LoopAgent("loop", sub_agents=[step("writer", BLOCKED, after_agent_callback=escalate)])
    send = step("send", "Sent.")
    Chat(flow(loop, send)).ask()
    assert told(send) == []


def test_nor_does_a_footer_inside_an_agent_tool():
    tool = AgentTool(step("writer", BLOCKED, after_agent_callback=footer), skip_summarization=True)
    send = step("send", "Sent.")
    chat = Chat(flow(step("lead", ASK, tools=[tool], output_key="text"), send))
    chat.ask()
    assert (told(send), chat.session.state) == ([], {})


@pytest.mark.parametrize(
    ("turn", "result"),
    [('{"fix": "None."}', {"fix": "None."}), (["Good.", call("exit_loop")], {"result": "Good."})],
)
def test_an_agent_tool_holds_only_the_reply_to_its_schema(turn, result):
    schema = {"type": "object", "required": ["fix"]}
    writer = step("writer", turn, tools=[exit_loop], output_schema=schema, after_agent_callback=footer)
    events = Chat(step("lead", ASK, "Ok.", tools=[AgentTool(writer)])).ask()
    assert events[1].get_function_responses()[0].response == result
