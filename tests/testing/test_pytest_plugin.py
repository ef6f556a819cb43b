"""The plugin as a user's pytest finds it: through the installed entry point, outside this project."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from rxadk.testing import marbles

USERS_TESTS = """
import sys

def test_nothing_is_imported_for_a_test_that_does_not_ask():
    assert "pytest_rxadk" in sys.modules
    assert not {"rxadk", "reactivex", "google.genai"} & set(sys.modules)

def test_contexts(invocation_context, callback_context, tool_context, llm_request):
    assert callback_context.invocation_context is tool_context.invocation_context is invocation_context
    assert llm_request.contents[0].parts[0].text == "hi"

def test_right(marbles):
    marbles.run(model="-a|").expect("model ^-a|")

def test_wrong(marbles):
    marbles.run(model="-a|").expect("model ^a|")
"""


@pytest.mark.slow
def test_the_fixtures_are_there_and_cost_nothing_until_used(tmp_path, monkeypatch):
    (tmp_path / "test_users.py").write_text(USERS_TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Only ours, by its entry point's name.
    command = [sys.executable, "-m", "pytest", "-p", "rxadk", "-q"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output
    assert "Actual, ready to paste" in output
    assert "_run.py" not in output  # The traceback ends at the user's line.


def test_the_failure_in_the_manual_is_the_one_that_is_printed(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "marbles.md").read_text(encoding="utf-8")
    *files, shown = re.findall(r"^```(?:python title=.*|text)\n((?s:.*?))^```", page, re.MULTILINE)[:3]
    names = {}
    exec(re.sub("from shop.*", "", "".join(files)), names)
    with pytest.raises(AssertionError) as caught:
        names["test_a_suspended_user_gets_no_answer"](marbles)
    assert str(caught.value) == shown.rstrip()


STALE = '''import pytest

def test_run(marbles):
    marbles.run(model="--a|", message="é").expect("""
        // The model is slow.
        model   ^b|  // It answers.
        events  b|
    """)

def test_stream(marbles):
    "é"; marbles.expect(marbles.cold("-a|"), '--b|')

@pytest.mark.parametrize("script", ["a|", "b|"])
def test_shared(marbles, script):
    marbles.run(model=script).expect("model ^c|")

def test_means_to_differ(marbles):
    with pytest.raises(AssertionError):
        marbles.run().expect("model ^z|")

def test_computed(marbles):
    marbles.run().expect("model " + "^z|")

def test_crashes(marbles):
    marbles.run(model="#").expect("store ^U^a")
'''
FRESH = STALE.replace("'--b|'", '"-a|"').replace(
    "model   ^b|  // It answers.\n        events  b|",
    "model   ^--a |   // It answers.\n        events      a |",
)


@pytest.mark.slow
def test_the_flag_rewrites_diagrams_and_nothing_else(tmp_path, monkeypatch):
    def saved(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    (file := tmp_path / "test_stale.py").write_bytes(saved(STALE))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-p", "rxadk.testing._pytest_plugin", "--update-marbles"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert file.read_bytes() == saved(FRESH), output
    assert (output.count(": updated"), output.count("left alone")) == (2, 1)
    assert "4 failed, 3 passed" in output
