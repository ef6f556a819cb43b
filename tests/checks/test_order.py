"""The orders that the manual warns against, found from what plugins declare."""

import itertools
import re
from pathlib import Path

import pytest

from rxadk import App, BasePlugin, LlmAgent, plugins
from rxadk.checks._jobs import JOBS
from rxadk.checks.internal import CheckError, Report
from rxadk.testing import ScriptedLlm

DOCS = Path(__file__).parents[2] / "docs"
OPTIONS = {
    "RateLimit": lambda: {"limit": "1/day"},
    "Guardrail": lambda: {"deny_input": "x"},
    "TokenBudget": lambda: {"limit": 9},
    "Logging": lambda: {"include_content": False},
}
ARGUMENTS = {"Redaction": ["x"], "GlobalInstruction": ["x"], "ContextFilter": [1], "Hedge": [1]}


def shipped(kind, **options):
    given = [ScriptedLlm()] if kind == "Fallback" else ARGUMENTS.get(kind, [])
    options |= {} if given else OPTIONS.get(kind, dict)()
    return getattr(plugins, f"{kind}Plugin")(*given, **options)


def own(name, *hooks, answers=(), **declared):
    methods = {hook if "wrap" in hook else f"{hook}_callback": lambda *_: None for hook in hooks}
    return type("Mine", (BasePlugin,), methods | declared | {"answers_in": answers})(name)


def report(*members):
    built = [shipped(each) if isinstance(each, str) else each for each in members]
    return Report(App(name="app", root_agent=LlmAgent("agent", model=ScriptedLlm()), plugins=built))


def found(*members):
    return re.findall(r"^(?:error|warning) \[.*?\]", str(report(*members)), re.MULTILINE)


@pytest.mark.parametrize(
    "order",
    [
        "Retry Fallback",
        "Timeout CircuitBreaker",
        "RateLimit Maintenance",
        "MultimodalToolResults ContextFilter",
        "ReflectAndRetryTool Logging",
    ],
)
def test_an_order_that_the_manual_warns_against_is_a_warning(order):
    assert found(*order.split()) == ["warning [bad-order]"]
    assert (report(*order.split()).fails(False), report(*order.split()).fails(True)) == (False, True)


def test_no_pair_in_the_manuals_order_has_a_finding():
    rows = re.findall(r"^\| \[`(\w+)Plugin`\].*\| (.*) \|$", (DOCS / "plugins.md").read_text("utf-8"), re.M)
    placed = [shipped(kind) for kind, place in rows if not re.search("Anywhere|not in production", place)]
    assert len(placed) > 12
    assert [pair for pair in itertools.combinations(placed, 2) if found(*pair)] == []


def test_a_timeout_may_stand_outside_a_fallback_or_have_a_second_inside():
    assert found("Timeout", "Fallback") == []
    assert found(shipped("Timeout", name="whole"), "Fallback", "Retry", "Timeout") == []


def test_a_users_plugin_declares_its_job():
    memo = own("memo", "wrap_model", answers=["wrap_model"], acts_as="cache")
    assert "'memo' is registered before 'fallback', so the spare model's reply" in str(
        report(memo, "Fallback")
    )
    assert found("Fallback", memo) == []
    assert found(own("deadline", "wrap_run", acts_as=["timeout"]), "Retry") == []
    assert found("ReflectAndRetryTool", own("mend", "on_tool_error", answers=["on_tool_error"])) != []


def test_it_says_which_wrappers_it_could_not_place():
    assert "acts_as is not declared: 'memo'." in str(report(own("memo", "wrap_model"), "Retry"))


def test_a_misspelt_job_is_refused():
    with pytest.raises(CheckError, match="Did you mean 'cache'"):
        report(own("memo", acts_as=["cahce"]))


def test_the_manual_lists_every_job():
    page = (DOCS / "checks.md").read_text("utf-8")
    assert [job for job in JOBS if f"`{job}`" not in page] == []


@pytest.mark.parametrize("hook", ["wrap_run", "wrap_agent"])
def test_an_answer_around_a_run_or_an_agent(hook):
    canned = own("canned", hook, answers=[hook])
    assert found(canned, own("policy", hook, is_guard=True)) == ["error [ahead-of-guard]"]
    assert found(own("policy", "before_model", is_guard=True), canned) == ["warning [skips-guard]"]
    assert found(own("deadline", hook), own("policy", "before_model", hook, is_guard=True)) == []
