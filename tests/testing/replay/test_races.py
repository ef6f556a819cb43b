"""A race that went one way in the recording goes that way in the replay, or does not matter."""

import asyncio
import time

import pytest
from google.genai.types import Part

from rxadk import AgentTool, App, BasePlugin, Completable, LlmAgent, LlmResponse, ParallelAgent, plugins
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import lines_of, record, record_virtually, write_edited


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


async def work(seconds: float, error: str = ""):
    """Work, and perhaps fail."""
    await asyncio.sleep(seconds)
    if error:
        raise ValueError(error)
    return {"done": True}


class Audit(BasePlugin):
    """A stalled process makes its wait longer in a recording than in a replay."""

    def __init__(self, seconds, mark="checked"):
        super().__init__("audit")
        self.seconds, self.mark = seconds, mark

    async def after_tool_callback(self, tool, tool_args, tool_context, result):
        await asyncio.sleep(self.seconds)
        result[self.mark] = True


def beside_each_other(calls, *stack):
    """Each call is the arguments of `work`, or None for a tool that the model made up."""
    parts = [Part.from_function_call(name="work" if args else "made_up", args=args or {}) for args in calls]
    reply = LlmResponse(content={"role": "model", "parts": parts})
    return App(name="shop", root_agent=agent("clerk", reply, "Done.", tools=[work]), plugins=stack)


FAILS = {"seconds": 0.005, "error": "No."}


@pytest.mark.parametrize(
    ("calls", "then", "now"),
    [
        pytest.param([None, FAILS], 0.01, 0.001, id="cancelled"),
        pytest.param([None, FAILS], 0.001, 0.01, id="finished"),
        pytest.param([{"seconds": 0.003}, FAILS, {"seconds": 0.008}], 0.01, 0.001, id="withheld"),
    ],
)
def test_a_hook_that_raced_a_siblings_failure_fares_as_it_did(tmp_path, calls, then, now):
    file = record_virtually(beside_each_other(calls, Audit(then)), tmp_path)
    result = marbles.replay(file, beside_each_other(calls, Audit(now)))
    result.expect_same()
    assert any("after_tool of 'audit'" in note for note in result.notes) == (then > now)
    assert marbles.replay(file, beside_each_other(calls)).differences


def test_a_hook_that_a_timeout_cancelled_is_not_held(tmp_path):
    class Deadline(BasePlugin):
        def wrap_run(self, invocation_context, source):
            return source.timeout(seconds)

    def build():
        return beside_each_other([None], Deadline("deadline"), Audit(2))

    seconds = 1
    file = record_virtually(build(), tmp_path)
    marbles.replay(file, build()).expect_same()
    seconds = 2.5
    assert marbles.replay(file, build()).differences


def test_a_hook_that_outlasted_a_siblings_failure_does_so_again(tmp_path):
    class Counts(BasePlugin):
        failures = 0

        def on_tool_error_callback(self, tool, tool_args, tool_context, error):
            self.failures += 1
            return {"error": str(error)}

        def after_tool_callback(self, tool, tool_args, tool_context, result):
            result["failures"] = self.failures

    def build(audit):
        return beside_each_other([{"seconds": 0.001}, FAILS], audit, Counts("counts"))

    file = record_virtually(build(Audit(0.01)), tmp_path)
    marbles.replay(file, build(Audit(0.001))).expect_same()
    assert marbles.replay(file, build(Audit(0.001, mark="seen"))).differences


@pytest.mark.parametrize("fatal", ["No.", "Never."])
def test_either_of_two_failures_that_waited_for_a_hook_may_end_the_run(tmp_path, fatal):
    def build():
        return beside_each_other(
            [{"seconds": 0.001}, FAILS, {"seconds": 0.008, "error": "Never."}], Audit(0.01)
        )

    lines = lines_of(file := record_virtually(build(), tmp_path))
    lines[-1]["error"]["message"] = fatal
    write_edited(file, lines)
    marbles.replay(file, build()).expect_same()


def test_branches_finish_what_they_did_while_a_failure_waited_for_a_hook(tmp_path):
    def build(seconds):
        failing = beside_each_other([{"seconds": 0.001}, FAILS]).root_agent
        other = LlmAgent(
            "other", model=marbles.model("8ms a|", "b|", values={"a": ScriptedLlm.call("made_up")})
        )
        fan = ParallelAgent("fan", sub_agents=[failing, other])
        return App(name="shop", root_agent=fan, plugins=[Audit(seconds)])

    marbles.replay(record_virtually(build(0.01), tmp_path), build(0.001)).expect_same()


def test_the_finished_steps_of_a_failed_agent_tool_keep_their_writes(tmp_path):
    async def note(tool_context):
        """Write."""
        tool_context.state["noted"] = True

    def build():
        child = agent("child", ScriptedLlm.call("note"), ValueError("No."), tools=[note])
        call = ScriptedLlm.call("child", {"request": "7"})
        return App(
            name="shop", root_agent=agent("clerk", call, tools=[AgentTool(child, include_plugins=False)])
        )

    marbles.replay(record_virtually(build(), tmp_path), build()).expect_same()
