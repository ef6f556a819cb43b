"""The named scenarios, against traces recorded from the jar."""

import re
import runpy
from pathlib import Path

import pytest

from rxadk.parity import assert_parity, builtin_scenarios
from rxadk.parity._departures.compare import DEPARTURES
from rxadk.parity._scenarios.script import HOOKS, NOTIFICATIONS
from rxadk.parity._traces.normalise import dump
from tests.support.parity import (
    RECORDED,
    SCENARIOS,
    compared,
    needs_java,
    our_trace,
    recorded,
    traces_from_the_jar,
)

# Every scenario that is not listed must give exactly Java's trace.
EXPECTED = {
    "on_run_error_pass_late": {"run_error_awaited"},
    "before_run_answer": {"before_run_answer_stored"},
    "before_run_answers_for_a_workflow": {"before_run_answer_stored"},
    "after_tool_fail": {"finished_calls_stored"},
    "one_call_fails_after_another_finished": {"finished_calls_stored"},
    "tool_writes_state_and_fails": {"failed_attempt_leaves_nothing"},
    "slow_branch_wrote_first": {"overtaken_write_dropped"},
    "step_is_blocked": {"workflow_stops_unless_done"},
    "step_waits_for_a_long_call": {"workflow_stops_unless_done"},
    "cut_reply_and_output_key": {"only_done_is_output"},
    "empty_reply_and_output_key": {"only_done_is_output"},
    "inner_loop_exits": {"escalation_ends_own_loop"},
    "sequence_in_a_branch": {"branch_sees_own_steps"},
    "transfer_to_a_forbidden_parent": {"transfer_wording", "forbidden_transfer_refused"},
    "function_gets_an_unknown_argument": {"unknown_argument_refused"},
    "message_sent_again": {"resent_turn_goes_on"},
    "message_sent_again_to_a_sequence": {"resent_turn_goes_on"},
    "instruction_prints_state": {"state_printed_as_python"},
    "calls_write_a_map_with_a_null": {"null_in_a_map_is_kept"},
    "close_throws": {"every_close_runs"},
    "unknown_tool": {"unknown_tool_answered"},
    "agent_as_a_tool": {"agent_tool_shares_the_run"},
    "agent_as_a_tool_ends_without_text": {"agent_tool_without_text"},
    "agent_as_a_tool_beside_another_call": {"calls_overlap"},
    "function_tool_throws": {"function_tool_error_reaches_hooks"},
    "before_agent_answer_and_output_key": {"before_agent_answer_saved"},
    "event_with_state_alone": {"state_only_event_not_final"},
    "chunk_replaced": {"replaced_chunk_stays_partial"},
    "temp_state": {"temp_not_stored"},
    "call_left_without_a_result": {"stand_in_result"},
    "calls_write_maps_to_one_key": {"later_call_wins"},
    "stream_ends_on_a_chunk": {"last_chunk_ends_turn"},
    "tool_asks_for_confirmation": {"confirmation_pauses"},
    "branch_name_starts_another": {"whole_branch_segments"},
    "model_hook_writes_state_and_no_event_follows": {"state_without_event_stored"},
    "response_with_no_parts": {"no_parts_no_event"},
    "history_left_out_after_another_branch": {"turn_starts_at_visible_message"},
    "slow_on_event_before_a_tool": {"nothing_runs_ahead"},
    "empty_reply_then_another_message": {"empty_text_not_sent"},
    "transfer_to_nobody_with_an_error_hook": {"transfer_wording", "bad_transfer_reaches_hooks"},
    "transfer_without_a_name": {"transfer_wording", "bad_transfer_reaches_hooks"},
    "output_key_and_a_transfer": {"transfer_wording", "output_key_holds_own_answer"},
    "transfer_to_nobody": {"transfer_wording", "error_advice"},
    "instruction_names_missing_state": {"error_advice"},
    "too_many_model_calls": {"error_advice"},
    "state_written_after_a_transfer": {"transfer_wording", "state_after_transfer_stored"},
    "result_of_exit_loop_edited": {"every_result_is_editable"},
    "tool_result_event_edited": {"event_edit_reaches_caller_only"},
    "error_in_the_run_after_a_trailing_result": {"run_error_names_current_agent"},
    "parallel_branch_fails": {"cancelled_work_stops"},
    "transfer_and_next_message": {"transfer_wording"},
    "transfer_back_to_the_parent": {"transfer_wording"},
    "transfer_one_way": {"transfer_wording"},
    "transfer_to_an_agent_that_says_nothing": {"transfer_wording"},
    "transfer_blocked_by_a_hook": {"transfer_wording"},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_rxadk_does_what_the_jar_did(name):
    result = compared(SCENARIOS[name], recorded()[name], our_trace(SCENARIOS[name]))
    assert result.difference is None
    assert result.departures == EXPECTED.get(name, set())


@needs_java
def test_the_jar_still_gives_the_recorded_traces(warm_jvm):
    fresh = traces_from_the_jar()
    assert fresh.keys() == recorded().keys()
    assert [name for name in fresh if dump(fresh[name]) != dump(recorded()[name])] == []


def test_a_recording_of_version_1_still_checks_a_port():
    guard = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "ports" / "guard.py"))["Guard"]
    assert_parity(RECORDED / "guard-version-1.jsonl", lambda: guard(["delete_order"]))
    with pytest.raises(AssertionError, match="delete_order is blocked"):
        assert_parity(RECORDED / "guard-version-1.jsonl", lambda: guard([]))


def test_names_are_unique():
    assert len(builtin_scenarios()) == len(SCENARIOS) >= 60


def test_the_recordings_show_every_hook_passing_answering_and_failing():
    seen = {(line.get("hook"), line["at"]) for trace in recorded().values() for line in trace}
    wanted = {(hook, outcome) for hook in HOOKS for outcome in ("pass", "answer", "fail")}
    assert wanted - seen == {(hook, "answer") for hook in NOTIFICATIONS}


def test_every_departure_has_a_recording():
    # Other tests ask the jar for these: one is too long to commit, and the rest need a plugin.
    unrecorded = {
        "transfers_are_limited",
        "any_instruction_can_grow",
        "tool_error_not_wrapped",
    }
    unrecorded |= {
        "tools_in_declared_order",
        "maps_keep_their_order",
        "clashing_writes_fail",
        "built_in_tools_wording",
        "change_inside_a_value_stored",
    }
    assert set(DEPARTURES) == unrecorded.union(*EXPECTED.values())


def test_every_departure_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "departures.md").read_text("utf-8")
    assert sorted(re.findall(r"^- `(\w+)`:", page, re.MULTILINE)) == sorted(DEPARTURES)


def test_comparing_leaves_the_traces_as_they_were():
    for name in EXPECTED:
        before = dump(recorded()[name])
        compared(SCENARIOS[name], recorded()[name], our_trace(SCENARIOS[name]))
        assert dump(recorded()[name]) == before
