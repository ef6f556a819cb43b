"""Earlier code wrote the files in format_1/ and format_2/. They must go on replaying, so never record them again."""

import asyncio
from pathlib import Path

import pytest

import rxadk
from rxadk import App, FunctionTool, LlmAgent, plugins
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import record

FOLDER = Path(__file__).with_name("format_1")
CALLS = [
    {"function_call": {"name": "pay", "args": {"euros": 5}}},
    {"function_call": {"name": "fail", "args": {}}},
]
BOTH = rxadk.LlmResponse(content={"role": "model", "parts": CALLS})


def pay(euros: int, tool_context):
    """Pay."""
    tool_context.state["temp:paid"] = euros
    return "paid"


async def fail():
    """Fail."""
    await asyncio.sleep(0.05)
    raise ValueError("No.")


def agent(name, *turns, **options):
    return LlmAgent(name, model=ScriptedLlm(turns, repeat=True), output_key=f"{name}_said", **options)


def payer():
    tool = FunctionTool(pay, require_confirmation=True)
    return agent("payer", ScriptedLlm.call("pay", {"euros": 5}), "Paid.", tools=[tool])


def steps(*agents):
    return rxadk.SequentialAgent("steps", sub_agents=agents)


def front():
    transfer = ScriptedLlm.call("transfer_to_agent", {"agent_name": "expert"})
    return agent("front", transfer, sub_agents=[agent("expert", ["Card 41111111", "11111111 is ", "fine."])])


def loop():
    checker = agent("checker", "No.", ScriptedLlm.call("exit_loop"), tools=[rxadk.exit_loop])
    fan = rxadk.ParallelAgent("fan", sub_agents=[agent("a", "A."), agent("b", "B.")])
    return steps(
        fan, rxadk.LoopAgent("loop", sub_agents=[agent("writer", "Draft."), checker], max_iterations=3)
    )


APPS = {
    "transfer": lambda: (front(), plugins.RedactionPlugin(r"\d{16}", longest=20)),
    "workflow": lambda: (loop(),),
    "approval": lambda: (steps(agent("first", "One."), payer(), agent("last", "Three.")),),
    "refusals": lambda: (
        agent("clerk", "Hello.", "A bomb."),
        plugins.RateLimitPlugin("4/hour"),
        plugins.GuardrailPlugin(deny_input="hack", deny_output="bomb"),
    ),
    "refused_step": lambda: (
        steps(agent("first", "A bomb."), agent("last", "Two.")),
        plugins.GuardrailPlugin(deny_output="bomb"),
    ),
    "refused_call": lambda: (
        agent("clerk", ScriptedLlm.call("pay", {"euros": 5, "tip": 1}), "Paid.", tools=[pay]),
    ),
    "failed_sibling": lambda: (agent("clerk", BOTH, tools=[pay, fail]),),
    "cache": lambda: (agent("clerk", "Hello."), plugins.CachePlugin()),
}


def build(name, *more):
    root, *stack = APPS[name]()
    return App(name="shop", root_agent=root, plugins=[*stack, *more])


@pytest.mark.parametrize("name", APPS)
def test_an_unchanged_app_is_the_same_and_a_changed_one_is_not(name):
    file = FOLDER / f"{name}.jsonl"
    result = marbles.replay(file, build(name))
    result.expect_same()
    assert any("only up to a refused" in note for note in result.notes) == name.startswith("refused_")
    changed = marbles.replay(file, build(name, plugins.GlobalInstructionPlugin("Be brief.")))
    with pytest.raises(AssertionError, match="Caused by plugin 'global_instruction'"):
        changed.expect_same()


@pytest.mark.parametrize("name", ["approval", "transfer"])
def test_format_2_replays_and_is_written_on(tmp_path, name):
    new = record(build(name), tmp_path)
    new.write_bytes((FOLDER.with_name("format_2") / f"{name}.jsonl").read_bytes())
    result = marbles.replay(record(build(name), tmp_path), build(name))
    result.expect_same()
    assert (result.run_count, result.damaged_lines) == (5, [])
