"""Any damage, in any number of runs, loses only those runs."""

import itertools
import random
import re

import pytest

from rxadk import App, FunctionTool, LlmAgent, SequentialAgent, plugins
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import approval, record


def note(word: str, tool_context):
    """Take a note."""
    tool_context.state[word] = True


def app_of(*stack, instruction="Help."):
    turns = [each for word in "abcdef" for each in (ScriptedLlm.call("note", {"word": word}), word)]
    agent = LlmAgent("clerk", model=ScriptedLlm(turns), tools=[note], instruction=instruction)
    return App(name="shop", root_agent=agent, plugins=stack)


def runs_in(file):
    return re.split(rb'(?m)^(?=\{"type": "recording")', file.read_bytes())[1:]


def replayed(file, runs, app):
    (copy := file.with_name("copy")).write_bytes(b"".join(runs))
    return marbles.replay(copy, app)


def said(result):
    return "".join(event.text for event in result.events)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return record(app_of(), tmp_path_factory.mktemp("recordings"), *"12345")


@pytest.mark.parametrize("lost", [(0,), (1,), (0, 1), (1, 2), (0, 2, 4), (1, 2, 3), (0, 1, 2, 3)])
def test_the_other_runs_replay_and_still_show_a_change(file, lost):
    runs = [run[:90] + b"\n" if at in lost else run for at, run in enumerate(runs_in(file))]
    result = replayed(file, runs, app_of())
    result.expect_same()
    assert said(result) == "".join(word for at, word in enumerate("abcde") if at not in lost)
    assert len(result.damaged_lines) == len(lost) and any(
        "without the messages" in each for each in result.notes
    )
    shortened = replayed(
        file, runs, app_of(plugins.ContextFilterPlugin(custom_filter=lambda each: each[:-1]))
    )
    assert [each.plugin for each in shortened.differences] == ["context_filter_plugin"] * result.run_count


def damaged(run, dice):
    lines, at = run.splitlines(keepends=True), dice.randrange(100, len(run) - 1)
    line = dice.randrange(2, len(lines) - 1)
    letter = dice.choice([found.start() for found in re.finditer(rb"[a-y]", run)][100:])
    return dice.choice(
        [
            run[: at + 1][:-2] + b"#",
            run[:at] + bytes(len(run) - at),
            run[:at] + b"\xff" + run[at + 1 :],
            run[:letter] + bytes([run[letter] + 1]) + run[letter + 1 :],
            b"".join(lines[:line] + lines[line + 1 :]),
            b"".join(lines[: line + 1] + lines[line:]),
            b"",
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_any_kind_of_damage(file, seed):
    dice = random.Random(seed)
    lost = dice.sample(range(5), 3)
    runs = [damaged(run, dice) if at in lost else run for at, run in enumerate(runs_in(file))]
    result = replayed(file, runs, app_of())
    result.expect_same()
    assert said(result) == "".join(word for at, word in enumerate("abcde") if at not in lost)


def test_what_is_left_of_damaged_runs_still_serves_as_history(tmp_path):
    def build():
        app = app_of()
        app.root_agent.instruction = lambda context: str([event.text for event in context.session.events])
        return app

    runs = runs_in(file := record(build(), tmp_path, *"1234"))
    replayed(file, [*(run[:-90] + b"\n" for run in runs[:3]), runs[3]], build()).expect_same()
    with pytest.raises(AssertionError, match="Damaged runs held part of this run's history"):
        replayed(file, runs[3:], build()).expect_same()


def test_a_run_goes_on_with_a_turn_whose_earlier_runs_are_lost(tmp_path):
    def build():
        def step(name):
            turns = [ScriptedLlm.call("note", {"word": name}), name]
            return LlmAgent(
                name, model=ScriptedLlm(turns), tools=[FunctionTool(note, require_confirmation=True)]
            )

        return App(name="shop", root_agent=SequentialAgent("steps", sub_agents=list(map(step, "abc"))))

    file = record(build(), tmp_path, "go", *itertools.repeat(approval(True), 3))
    result = replayed(file, runs_in(file)[3:], build())
    result.expect_same()
    assert said(result) == "c"
