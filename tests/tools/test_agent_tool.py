import pytest
from google.genai import types
from pydantic import BaseModel

from rxadk import (
    AgentTool,
    LlmResponse,
    LongRunningFunctionTool,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
    exit_loop,
)
from tests.support.core import Chat, agent, call, plugin, results


class Trip(BaseModel):
    city: str


def caller(child, output_key=None, **options):
    tools = [AgentTool(child, **options)]
    return agent(call(child.name, {"request": "go"}), "done", tools=tools, output_key=output_key)


def reply_of(*parts):
    return LlmResponse(content=types.Content(role="model", parts=list(parts)))


@pytest.mark.parametrize("workflow", [SequentialAgent, LoopAgent, ParallelAgent])
def test_a_workflow_takes_what_its_first_step_takes(workflow):
    inner = SequentialAgent("inner", sub_agents=[agent(name="first", input_schema=Trip)])
    tool = AgentTool(workflow("trips", sub_agents=[inner, agent(name="other")]))
    assert list(tool.declaration().parameters_json_schema["properties"]) == ["city"]


def test_branches_that_want_different_inputs_are_refused():
    branches = [agent(name="x", input_schema=Trip), agent(name="y", input_schema=list[int])]
    with pytest.raises(ValueError, match="x, y differ in their input_schema"):
        AgentTool(ParallelAgent("both", sub_agents=branches))


def test_an_image_crosses_as_parts():
    parts, seen = [types.Part(text="Here."), types.Part.from_bytes(data=b"png", mime_type="image/png")], []
    child = agent(reply_of(types.Part(text="Hm.", thought=True), *parts), name="child")
    Chat(caller(child), plugin(after_tool=lambda *step: seen.append(step[-1]))).ask()
    assert seen == [{"result": parts}]


def test_the_output_of_code_crosses_as_text():
    output = types.Part(code_execution_result=types.CodeExecutionResult(output="42"))
    code = types.Part(executable_code=types.ExecutableCode(code="print(6 * 7)"))
    child = agent(reply_of(code, output, types.Part(text="Done.")), name="child")
    assert results(Chat(caller(child)).ask()) == [{"result": "```\nprint(6 * 7)\n```\n\n42\nDone."}]


def test_leaving_a_loop_does_not_hide_its_last_reply():
    steps = [agent("draft", name="writer"), agent(call("exit_loop"), name="critic", tools=[exit_loop])]
    assert results(Chat(caller(LoopAgent("child", sub_agents=steps))).ask()) == [{"result": "draft"}]


def test_a_pause_is_refused_before_the_next_step_runs():
    waits = agent(call("ask"), name="waits", tools=[LongRunningFunctionTool(lambda: None, name="ask")])
    after = agent("paid", name="after")
    error = Chat(caller(SequentialAgent("child", sub_agents=[waits, after]))).finish().error
    assert "'waits' inside AgentTool('child') waits for a long-running tool" in str(error)
    assert after.model.requests == []


def test_a_child_may_answer_from_an_interim_result():
    tool = LongRunningFunctionTool(lambda: {"ticket": 1}, name="ask")
    child = agent(call("ask"), "Filed.", name="child", tools=[tool])
    assert results(Chat(caller(child)).ask()) == [{"result": "Filed."}]


@pytest.mark.parametrize(
    ("said", "schema", "saved"),
    [
        ("Rome", None, "Rome"),
        ('{"city": "Rome"}', Trip, {"city": "Rome"}),
        ('{"result": 1}', dict[str, int], {"result": 1}),
        ("[1]", list[int], [1]),
    ],
)
def test_a_result_that_ends_the_turn_is_the_callers_output(said, schema, saved):
    child = agent(said, name="child", output_schema=schema, output_key="inner")
    chat = Chat(caller(child, "outer", skip_summarization=True))
    chat.ask()
    assert chat.session.state == {"inner": saved, "outer": saved}


def test_the_output_is_the_result_as_hooks_left_it():
    root = caller(agent("secret", name="child"), "outer", skip_summarization=True)
    chat = Chat(root, plugin(after_tool=lambda *_: {"result": "masked"}))
    chat.ask()
    assert chat.session.state == {"outer": "masked"}


def test_a_childs_error_is_no_output():
    chat = Chat(
        caller(agent(LlmResponse(error_code="SAFETY"), name="child"), "outer", skip_summarization=True)
    )
    chat.ask(state_delta={"outer": "kept"})
    assert chat.session.state == {"outer": "kept"}
