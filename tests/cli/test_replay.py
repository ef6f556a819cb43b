import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.command import write

APP = """
from rxadk.plugins import GlobalInstructionPlugin

print("importing")

def build(*plugins):
    return App(name="shop", root_agent=LlmAgent("clerk", model=ScriptedLlm(["Hi."], repeat=True)), plugins=plugins)

app = build()
changed = build(GlobalInstructionPlugin("Be brief."))
"""


@pytest.fixture
def file(rxadk):
    write("shop.py", APP)
    assert rxadk("run", "shop.py", "--record", "recordings", stdin="one\ntwo\n").status == 0
    return str(next(Path("recordings").iterdir()))


def test_an_unchanged_app_passes_and_says_what_was_not_compared(rxadk, file):
    status, out, _ = rxadk("replay", file, "shop.py")
    assert status == 0
    assert f"same     {file} (2 runs)" in out and "Not compared: ids" in out


def test_a_difference_is_shown_and_fails_unless_it_is_ignored(rxadk, file):
    status, out, _ = rxadk("replay", "recordings", "shop.py:changed")
    assert status == 1
    assert "Caused by plugin 'global_instruction', in before_model" in out
    assert rxadk("replay", "recordings", "shop.py:changed", "--ignore", "system_instruction").status == 0


def test_a_damaged_file_fails_a_folder_but_the_others_are_played(rxadk, file):
    Path("recordings/0.jsonl").write_text("notes\n")
    status, out, _ = rxadk("replay", "recordings", "shop.py")
    assert status == 1
    assert "0.jsonl is not a recording" in out and out.endswith("1 of 2 recordings are the same.\n")


def test_an_empty_folder_or_a_missing_file_is_no_pass(rxadk, file):
    Path("empty").mkdir()
    assert "has no recordings" in rxadk("replay", "empty", "shop.py").err
    assert rxadk("replay", "missing.jsonl", "shop.py").status == 1
    assert rxadk("replay", "missing.jsonl", "shop.py", "--pytest").status == 1


def test_it_draws_the_run(rxadk, file):
    assert "model.scripted" in rxadk("replay", file, "shop.py", "--trace", "--trace-svg", "run.svg").out
    assert ElementTree.parse("run.svg").getroot().tag.endswith("svg")


@pytest.mark.slow
def test_the_printed_tests_pass_and_fail_as_the_command_does(rxadk, file):
    Path("my agents/a-b").mkdir(parents=True)
    write("my agents/a-b/agent.py", APP)
    Path("test_same.py").write_text(rxadk("replay", "recordings", "my agents/a-b", "--pytest").out)
    Path("test_changed.py").write_text(rxadk("replay", file, "shop.py:changed", "--pytest").out)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"], capture_output=True, text=True
    )
    assert "FAILED test_changed.py::test_replay" in done.stdout and "1 failed, 2 passed" in done.stdout
