import pytest
from google.genai.types import ModelContent

from rxadk import AgentTool, LlmResponse
from tests.support.core import Chat, agent, call, plugin


def state_after(root, *plugins, **state):
    chat = Chat(root, *plugins)
    chat.ask(state_delta=state)
    return chat.session.state


def test_an_agent_that_transfers_keeps_its_own_output():
    editor = agent("edited", name="editor", output_key="post")
    root = agent(call("transfer_to_agent", {"agent_name": "editor"}), sub_agents=[editor], output_key="plan")
    assert state_after(root, plan="outline") == {"plan": "outline", "post": "edited"}


def test_an_agent_that_is_handed_back_to_saves_its_reply():
    helper = agent(call("transfer_to_agent", {"agent_name": "a"}), name="helper", output_key="help")
    turns = [call("transfer_to_agent", {"agent_name": "helper"}), "mine"]
    assert state_after(agent(*turns, sub_agents=[helper], output_key="plan")) == {"plan": "mine"}


def test_an_ordinary_tool_that_ends_the_turn_saves_nothing():
    def finish(tool_context):
        tool_context.actions.skip_summarization = True
        return "result"

    assert state_after(agent(call("finish"), tools=[finish], output_key="out")) == {}


def refusing(hook, is_guard=True):
    marked = LlmResponse.from_text("No.", custom_metadata={"refused_by": "p"} if is_guard else None)
    answer = {"before_agent": ModelContent("No."), "before_model": LlmResponse.from_text("No.")}.get(
        hook, marked
    )

    def refuse(*arguments):
        context = arguments[hook == "before_agent"]
        return answer if context.agent_name == "writer" else None

    made = plugin(**{hook: refuse})
    made.is_guard = is_guard
    return made


def writer():
    return agent("draft", name="writer", output_key="out")


def writers_caller():
    tool = AgentTool(agent("draft", name="writer"), skip_summarization=True)
    return agent(call("writer", {"request": "go"}), tools=[tool], output_key="out")


@pytest.mark.parametrize("root", [writer, writers_caller])
@pytest.mark.parametrize("hook", ["before_agent", "before_model", "after_model"])
def test_a_guards_refusal_is_never_saved(root, hook):
    assert state_after(root(), refusing(hook), out="kept") == {"out": "kept"}
    assert state_after(root(), refusing(hook)) == {}
    assert state_after(root(), refusing(hook, is_guard=False), out="old") == {"out": "No."}
