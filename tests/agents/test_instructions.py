import pytest
from google.genai.types import ThinkingConfig

from rxadk import Agent, LlmAgent
from rxadk.planners import BuiltInPlanner
from tests.support.core import Chat, agent, call


def test_a_dollar_placeholder_is_filled_only_if_state_has_it():
    chat = Chat(agent("ok", instruction="${price} in ${HOME}, ${{ matrix }} and ${tip?}."))
    chat.ask(state_delta={"price": 5})
    assert chat.requests[0].instruction_text.startswith("$5 in ${HOME}, ${{ matrix }} and $.")


@pytest.mark.parametrize("shared", ["Speak {tongue}.", lambda context: f"Speak {context.state['tongue']}."])
def test_the_roots_global_instruction_opens_every_agents_request(shared):
    child = agent("ok", name="child", instruction="Bill.", global_instruction="Ignored.")
    root = agent(
        call("transfer_to_agent", {"agent_name": "child"}), sub_agents=[child], global_instruction=shared
    )
    Chat(root).ask(state_delta={"tongue": "Welsh"})
    assert root.model.requests[0].instruction_text.startswith("Speak Welsh.\n\nYou are")
    assert child.model.requests[0].instruction_text.startswith("Speak Welsh.\n\nBill.\n\nYou are")


def test_a_planner_sets_the_thinking_config_and_keeps_the_rest():
    config = {"temperature": 0.5, "thinking_config": {"thinking_budget": 1}}
    planner = BuiltInPlanner(thinking_config=ThinkingConfig(include_thoughts=True))
    chat = Chat(agent("ok", planner=planner, generate_content_config=config))
    chat.ask()
    sent = chat.requests[0].config
    assert (sent.temperature, sent.thinking_config) == (0.5, ThinkingConfig(include_thoughts=True))


def test_another_kind_of_planner_is_refused():
    assert Agent is LlmAgent
    with pytest.raises(TypeError, match="BuiltInPlanner"):
        Agent("a", planner=object())
