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
    *files, shown = re.findall(r"^```(?:python title=.*|text)\n((?s:.*?))^```", page, re.MULTILINE)[:4]
    names = {}
    exec(re.sub("from shop.*", "", "".join(files)), names)
    with pytest.raises(AssertionError) as caught:
        names["test_a_suspended_user_gets_no_answer"](marbles)
    assert str(caught.value) == shown.rstrip()
