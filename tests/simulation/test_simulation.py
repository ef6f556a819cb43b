"""The laws of a run hold in seeded histories, and the simulation notices when one is broken."""

import logging
import re
from itertools import count, islice

import pytest

from rxadk.agents import _history, _routing, _running, _tool_step, _workflows
from rxadk.context import _run_state, _step, _transaction
from rxadk.data import StepOutcome
from tests.simulation.cases import case_for
from tests.simulation.search import failures, report

BATCH = 25


@pytest.fixture(autouse=True)
def no_logs():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_the_laws_hold(first):
    assert next(filter(None, map(report, range(first, first + BATCH))), None) is None


def moves_on_from_any_outcome(monkeypatch):
    end = _running._end
    monkeypatch.setattr(
        _running, "_end", lambda scope, parent, outcome: end(scope, parent, outcome and StepOutcome.DONE)
    )


def forgets_finished_steps(monkeypatch):
    monkeypatch.setattr(_running, "_outcome_already", lambda *_: None)


def drops_the_results_of_siblings(monkeypatch):
    monkeypatch.setattr(_tool_step, "finished_results", lambda *_: [])


def keeps_a_failed_attempts_writes(monkeypatch):
    monkeypatch.setattr(_step.ToolStep, "fail", lambda step, what: step.commit(what))


def misses_changes_inside_values(monkeypatch):
    monkeypatch.setattr(_transaction.Transaction, "_note_change_inside", lambda *_: None)


def lets_the_last_writer_win(monkeypatch):
    prepare = _run_state.RunState.prepare
    monkeypatch.setattr(_run_state.RunState, "prepare", lambda state, event: prepare(state, event) and None)


def lets_an_escalation_pass_its_loop(monkeypatch):
    monkeypatch.setattr(_workflows, "_reaches", lambda *_: True)


def takes_no_resend_during_a_wait(monkeypatch):
    is_unfinished = _routing.is_unfinished
    monkeypatch.setattr(_routing, "is_unfinished", lambda *args: not args[-1].waits and is_unfinished(*args))


def gives_no_reminder_after_a_resend(monkeypatch):
    monkeypatch.setattr(_history.History, "_reminder", lambda _: None)


# Each with the law that it breaks, and a pattern for the cases that could show it, which saves playing the others.
FAULTS = {
    moves_on_from_any_outcome: ("Law 1", "sequence"),
    forgets_finished_steps: ("Law 2", "sequence.*retry_run"),
    drops_the_results_of_siblings: ("Law 2", "'pay', 'flaky'"),
    takes_no_resend_during_a_wait: ("Law 2", "export.*insists.*model:.*#"),
    gives_no_reminder_after_a_resend: (
        "Law 2",
        r"^\{'app': \{'kind': 'loop'[^{]*\{[^{]*'exits': False.*model:.*#",
    ),
    keeps_a_failed_attempts_writes: ("Law 3", "flaky"),
    misses_changes_inside_values: ("Law 3", "count"),
    lets_the_last_writer_win: ("Law 3", r"'users': \[\{[^}]*\}, "),
    lets_an_escalation_pass_its_loop: (
        "Law 1",
        r"^\{'app': \{'kind': '(parallel|loop)'.*'exits': True\}[],]",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    fault(monkeypatch)
    law, pattern = FAULTS[fault]
    cases = islice((case for case in map(case_for, count()) if re.search(pattern, repr(case))), 40)
    assert any(each.startswith(law) for case in cases for each in failures(case))


def workflow(kind, *steps):
    """Each step is an agent, or the tools that one calls at once."""
    agents = [
        step if isinstance(step, dict) else {"name": f"{kind}{index}", "calls": [step]}
        for index, step in enumerate(steps)
    ]
    return {"kind": kind, "name": kind, "steps": agents}


# Histories that too few seeds have for the quick sweep to meet them.
RARE = {
    "an approval is used once under hooks that hold events back": {
        "app": {
            "kind": "parallel",
            "name": "n0",
            "steps": [
                {"name": "n1", "calls": [["count_shared"], ["approve", "approve_export"]]},
                {"name": "n2", "calls": [["flaky"]], "reply": "blocked_first"},
                {"name": "n3", "calls": [["count"]]},
            ],
        },
        "plugins": ["hold_back"],
        "users": [{"answers_at_once": True}],
        "faults": ["a/tool:10=#", "a/model:4=#"],
    },
    "two timeouts at one moment": {
        "app": workflow("sequence", ["slow", "export"]),
        "plugins": ["timeout_agent"],
        "users": [{"leaves_at_the_reply": True}],
    },
    "a held copy of an event whose modify was worked out again": {
        "app": workflow("transfer", ["count"]),
        "plugins": ["hold_back"],
        "users": [{}, {}],
        "faults": ["b/store:6=#"],
    },
    "the store fails as an approval is used": {
        "app": workflow("parallel", ["ask"], ["approve"]),
        "plugins": ["reflect"],
        "users": [{"asks_for_news": True}],
        "faults": ["a/store:10=#"],
    },
    "a crash as an approved long-running call starts": {
        "app": workflow(
            "custom", {"name": "n1", "reply": "chunk_first"}, ["approve_export", "approve_export", "ask"]
        ),
        "faults": ["a/tool:4=#", {"crash": 12}],
    },
    "the caller leaves while a retry stores finished work": {
        "app": {"name": "n0", "calls": [["pay"], ["flaky"]]},
        "plugins": ["hold_back", "retry_run"],
        "faults": ["a/store:2=5ms!", "a/model:1=#"],
    },
    "the store fails after the workflow that a transfer led to is done": {
        "app": workflow("transfer", workflow("custom", ["pay"])),
        "faults": ["a/store:9=#"],
    },
    "the caller leaves while a timed-out attempt's results are stored": {
        "app": {"name": "n1", "calls": [["export", "slow"]]},
        "plugins": ["timeout_agent"],
        "faults": ["a/store:3=5ms!"],
    },
    "the caller leaves while a held result with an AgentTool's writes is stored": {
        "app": {"name": "n1", "calls": [["pay"]], "helper": {"name": "n3", "calls": [["flaky"]]}},
        "plugins": ["hold_back"],
        "users": [{}, {}],
        "faults": ["a/store:6=!", "a/model:1=20ms"],
    },
    "the caller leaves while the last reply is stored": {
        "app": {"name": "n0"},
        "plugins": ["hold_back"],
        "faults": ["a/store:2=5ms!", "a/store:3=40s"],
    },
    "another branch stores an event just after an AgentTool timed out": {
        "app": workflow(
            "parallel", ["slow"], {"name": "n7", "helper": {"name": "n9", "calls": [["pay", "slow"]]}}
        ),
        "plugins": ["reflect", "breaker", "timeout"],
    },
    "an outer timeout comes as an inner retry hands on finished work": {
        "app": workflow("parallel", ["export", "approve_export"]),
        "plugins": ["timeout_agent"],
        "faults": ["a/tool:5=40s", "a/tool:3=40s"],
    },
    "a long-running call times out after the caller has left": {
        "app": workflow("loop", ["approve_export"]),
        "plugins": ["timeout_agent"],
        "faults": ["a/tool:1=40s", "a/event:1=!"],
    },
    "the caller leaves at a custom agent's held reply, which was not its last": {
        "app": workflow("custom", ["approve", "pay"]),
        "plugins": ["hold_back"],
        "users": [{}, {"insists": True}],
        "faults": ["b/event:1=!"],
    },
    "the agent that a transfer led to goes on, and has nothing left to say": {
        "app": workflow(
            "transfer",
            workflow("custom", {"name": "n3", "calls": [["approve"]], "reply": "blocked_first"}, ["pay"]),
        ),
        "plugins": ["hold_back"],
        "users": [{"leaves_at_the_reply": True}],
    },
}


@pytest.mark.parametrize("name", RARE)
def test_the_laws_hold_in_a_rare_history(name):
    assert failures(RARE[name]) == []


def test_a_failure_is_shrunk_to_a_test_that_fails(monkeypatch):
    misses_changes_inside_values(monkeypatch)
    text = next(filter(None, map(report, range(400))))
    names = {"failures": failures}
    exec(text.partition("\n\n")[2], names)
    with pytest.raises(AssertionError):
        names["test_it"]()
    assert text.count("'name'") == 1
