"""Departures that a committed trace cannot show, and what happens after those that end a comparison."""

import threading

import pytest
from google.genai import types
from reactivex.testing import TestScheduler

from rxadk import BaseLlm, BasePlugin, Completable, Flowable, InMemoryRunner, LlmAgent, LlmResponse
from tests.support.parity import SCENARIOS, our_trace, recorded


def lines(name, at):
    return [line for line in our_trace(SCENARIOS[name]) if line["at"] == at]


def test_a_slow_on_event_gives_the_trace_that_java_gives_with_a_prompt_one():
    assert our_trace(SCENARIOS["every_hook_in_order"]) == recorded()["every_hook_in_order"]
    slow = SCENARIOS["every_hook_in_order"].model_copy(deep=True)
    slow.plugins[0].hooks["on_event"].delay = slow.plugins[0].hooks["after_model"].delay = 5
    assert our_trace(slow) == recorded()["every_hook_in_order"]


def test_a_close_that_throws_gives_the_ending_that_java_gives_when_it_fails():
    assert our_trace(SCENARIOS["close_throws"])[-3:] == recorded()["close_fail"][-3:]


def test_an_unknown_tool_gets_a_result_that_names_the_real_ones():
    [_, result] = lines("unknown_tool", "model")[-1]["contents"][-1]
    assert result["result"]["response"]["error"].endswith("are: lookup.")


def test_an_agent_tools_child_runs_its_hooks_in_the_parents_run():
    asked = [(line["hook"], line["agent"], line["run"]) for line in lines("agent_as_a_tool", "ask")]
    assert ("before_model", "helper", "<id1>") in asked
    assert [each for each in asked if each[0] == "before_run"] == [("before_run", "a", "<id1>")]


def test_an_agent_tool_reports_its_childs_error_code():
    [_, result] = lines("agent_as_a_tool_ends_without_text", "model")[-1]["contents"][-1]
    assert "SAFETY" in result["result"]["response"]["error"]


def test_an_unanswered_function_tool_error_fails_the_run():
    assert lines("function_tool_throws", "end") == [{"at": "end", "errors": ["tool down"]}]


def test_a_replaced_chunk_is_not_stored():
    assert [line["event"]["content"][1] for line in lines("chunk_replaced", "store")] == ["hi", "hello"]


@pytest.mark.parametrize("name", ["tool_asks_for_confirmation", "stream_ends_on_a_chunk"])
def test_the_model_is_not_asked_again(name):
    assert [line["at"] for line in recorded()[name]].count("model") == 2
    assert len(lines(name, "model")) == 1


@pytest.mark.parametrize(
    "name", ["model_hook_writes_state_and_no_event_follows", "state_written_after_a_transfer"]
)
def test_state_that_java_loses_is_stored(name):
    assert "state" not in recorded()[name][-2]
    assert lines(name, "session") == [{"at": "session", "state": {"n": 1}}]


def test_no_tool_runs_in_a_cancelled_branch():
    assert "tool" in [line["at"] for line in recorded()["parallel_branch_fails"]]
    assert lines("parallel_branch_fails", "tool") == []


def test_an_edit_in_on_event_does_not_reach_the_store():
    assert lines("on_event_edit", "emit")[0]["event"]["content"] == ["model", "p edited on_event"]
    assert lines("on_event_edit", "session") == [{"at": "session"}]  # It would list events that changed.


def test_an_instruction_prints_state_as_python_does():
    assert lines("instruction_prints_state", "model")[0]["instruction"].startswith("True {'a': 1}\n")


class Says(BaseLlm):
    def __init__(self, *replies):
        super().__init__()
        self.replies = iter(replies)

    def generate_content(self, llm_request, stream=False):
        return next(self.replies)


def run(runner, user):
    return runner.run_async(user_id=user, session_id="s", new_message="hi")


def test_a_responses_custom_metadata_reaches_its_event():
    model = Says(Flowable.just(LlmResponse.from_text("hello", custom_metadata={"cached": True})))
    runner = InMemoryRunner(LlmAgent("a", model=model), auto_create_session=True)
    assert run(runner, "ada").blocking_last().custom_metadata == {"cached": True}


def test_a_close_that_hangs_is_given_up_and_the_next_still_runs():
    closed = []

    class Hangs(BasePlugin):
        def close(self):
            return Completable.never()

    class Closes(BasePlugin):
        def close(self):
            closed.append(self.name)

    runner = InMemoryRunner(LlmAgent("a", model=Says()), plugins=[Hangs("hangs"), Closes("next")])
    clock, errors = TestScheduler(), []
    runner.close().subscribe(on_error=errors.append, scheduler=clock)
    clock.advance_by(5)
    assert (closed, [type(error) for error in errors]) == (["next"], [TimeoutError])


def test_the_same_session_id_under_another_user_does_not_wait():
    model = Says(Flowable.never(), Flowable.just(LlmResponse.from_text("served")))
    runner, clock, said = (
        InMemoryRunner(LlmAgent("a", model=model), auto_create_session=True),
        TestScheduler(),
        [],
    )
    stuck = run(runner, "ada").subscribe(scheduler=clock)
    run(runner, "bob").subscribe(lambda event: said.append(event.text), scheduler=clock)
    clock.advance_by(1)
    stuck.dispose()
    assert said == ["served"]


def test_blocking_tools_of_one_response_overlap():
    both_running = threading.Barrier(2, timeout=20)

    def meet() -> int:
        return both_running.wait()

    calls = types.ModelContent([types.Part.from_function_call(name="meet", args={})] * 2)
    model = Says(Flowable.just(LlmResponse(content=calls)), Flowable.just(LlmResponse.from_text("met")))
    runner = InMemoryRunner(LlmAgent("a", model=model, tools=[meet]), auto_create_session=True)
    assert run(runner, "ada").blocking_last().text == "met"
