"""A race that went one way in the recording goes that way in the replay, or does not matter."""

import asyncio
import time

import pytest
from google.genai.types import Part

from rxadk import AgentTool, App, BasePlugin, Completable, LlmAgent, LlmResponse, ParallelAgent, plugins
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import lines_of, record, write_edited


async def fail():
    """Fail."""
    await asyncio.sleep(0.02)
    raise ValueError("No.")


async def pay(request: str):
    """Pay."""
    return "paid"


def agent(name, *turns, **options):
    return LlmAgent(name, model=ScriptedLlm(turns), **options)


@pytest.mark.parametrize("sibling", ["pay", "child"])
def test_a_call_that_ended_just_after_its_sibling_failed_ends_again(tmp_path, sibling):
    def build():
        calls = [
            Part.from_function_call(name="fail", args={}),
            Part.from_function_call(name=sibling, args={"request": "7"}),
        ]
        child = agent("child", ScriptedLlm.call("pay", {"request": "7"}), "Paid.", tools=[pay])
        return App(
            name="shop",
            root_agent=agent(
                "clerk",
                LlmResponse(content={"role": "model", "parts": calls}),
                tools=[fail, pay, AgentTool(child)],
            ),
        )

    lines = lines_of(file := record(build(), tmp_path))
    for line in lines:  # As a process that stalls writes them.
        line.pop("turn", None)
        line.update({"wait": 0.5} if line.get("name") == "pay" else {})
    write_edited(file, lines)
    marbles.replay(file, build()).expect_same()


@pytest.mark.parametrize("first", ["made_up", "refuse"])
def test_the_failure_that_ended_a_run_ends_it_again(tmp_path, first):
    async def refuse():
        """Fail as soon as `fail` is about to."""
        await asyncio.sleep(0.02)
        raise KeyError("Never.")

    def build():
        calls = [Part.from_function_call(name=name, args={}) for name in (first, "fail")]
        reply = LlmResponse(content={"role": "model", "parts": calls})
        return App(name="shop", root_agent=agent("clerk", reply, tools=[refuse, fail]))

    marbles.replay(record(build(), tmp_path), build()).expect_same()


@pytest.mark.parametrize("is_late_then", [True, False])
def test_a_hedge_that_begins_as_the_answer_arrives_is_no_difference(tmp_path, is_late_then):
    class Hedges(BasePlugin):
        def __init__(self, is_late):
            super().__init__("hedges")
            self.is_late = is_late

        async def wrap_model(self, callback_context, llm_request, source):
            async def with_hedge(response):
                if self.is_late:
                    await source.ignore_elements().timeout(0.0005, Completable.complete())
                return response

            return source.concat_map(with_hedge)

    def build(is_late):
        turns = ["a|", "1h", "b|", "1h"] if is_late else ["a|", "b|"]
        model = marbles.model(*turns, values={"a": ScriptedLlm.call("pay", {"request": "7"})})
        return App(
            name="shop", root_agent=LlmAgent("clerk", model=model, tools=[pay]), plugins=[Hedges(is_late)]
        )

    marbles.replay(record(build(is_late_then), tmp_path), build(not is_late_then)).expect_same()


def test_branches_that_call_a_made_up_tool_do_so_in_their_recorded_order(tmp_path):
    class Delays(BasePlugin):
        async def before_tool_callback(self, tool, tool_args, tool_context):
            await asyncio.sleep(delays.get(tool_context.agent_name, 0))

    def build():
        branches = [agent(name, ScriptedLlm.call("made_up"), name) for name in "ab"]
        stack = [Delays("delays"), plugins.ReflectAndRetryToolPlugin()]
        return App(name="shop", root_agent=ParallelAgent("fan", sub_agents=branches), plugins=stack)

    delays = {"a": 0.02}
    file = record(build(), tmp_path)
    delays.clear()
    marbles.replay(file, build()).expect_same()


def test_a_call_that_outlasted_a_plugins_failure_beside_it_does_so_again(tmp_path):
    class Strict(BasePlugin):
        def on_tool_error_callback(self, tool, tool_args, tool_context, error):
            raise error

    def build():
        calls = [Part.from_function_call(name=name, args={}) for name in ("blocks", "fail")]
        reply = LlmResponse(content={"role": "model", "parts": calls})
        clerk = agent("clerk", reply, tools=[blocks, fail])
        return App(name="shop", root_agent=clerk, plugins=[Strict("strict")])

    def blocks():
        """Hold a thread for longer than `fail` takes."""
        time.sleep(0.06)

    marbles.replay(record(build(), tmp_path), build()).expect_same()
