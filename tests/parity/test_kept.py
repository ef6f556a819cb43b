"""What a plugin keeps, value objects, injected fields, accepted lines and mutants, on the real jar."""

import importlib
import sys
from pathlib import Path

import pytest
from google.genai.types import Content, Part

from rxadk import BasePlugin, LlmResponse
from rxadk.parity import JavaPlugin, PythonPlugin, Scenario, assert_parity, check_port, compare
from tests.support.parity import needs_java

pytestmark = needs_java

PORT = """import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from pydantic import BaseModel
from rxadk import BasePlugin

Band = Enum("Band", "LOW HIGH")

@dataclass
class Sale:
    tool_name: str
    longest_wait: timedelta

class Price(BaseModel):
    amount_due: int
    band: Band
    notes: list[str]
    def weight(self):
        return self.amount_due + len(self.notes)

class Till(BasePlugin):
    def __init__(self, prices, limit):
        super().__init__("till")
        self.prices, self.limit = prices, limit
        self.taken, self._runs, self.sales, self.unread = 0, set(), Counter(), []
    def sales_of(self, user):
        return self.sales[user]
    def before_tool_callback(self, tool, args, context):
        price = self.prices.quote(Sale(tool.name, timedelta(seconds=1.5)))
        context.invocation_context.callback_context_data["due_at"] = int(time.time() * 1000) + 60_000
        self._runs.add(context.invocation_id)
        self.unread.append(tool)
        self.sales[context.user_id] += 1
        self.taken += price.amount_due
        if price.band is Band.HIGH and price.weight() > self.limit:
            return {"error": "too dear"}
"""
PRICES = {"$stand_in": "prices", "returns": {"quote": {"amountDue": 3, "band": "LOW", "notes": []}}}
DEAD = "Till.java:68: if (tool.name().isEmpty()) return Maybe.empty();"


def port(folder, source=PORT):
    (folder / "till_port.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        sys.modules.pop("till_port", None)
        return PythonPlugin(importlib.import_module("till_port").Till, [PRICES, 730])


def checked(classes, python, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path(__file__).parent)  # Java's source is looked for here.
        java = JavaPlugin("Till", classpath=classes, fields={"prices": PRICES, "limit": 73})
        return check_port(java, python, builtin=False, **options)


@pytest.fixture(scope="module")
def till(classes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("till")
    (folder / "till_port.parity.toml").write_text(f"'{DEAD}' = 'A tool always has a name.'")
    file = folder / "till.jsonl"
    agent = {"name": "a", "tools": ["t"], "turns": [{"calls": ["t"]}]}
    quote = {"amountDue": 900, "band": "LOW", "notes": []}
    dear = Scenario.model_validate(
        {"name": "dear", "agent": agent, "stand_ins": {"prices": {"returns": {"quote": quote}}}}
    )
    return checked(
        classes, port(folder), scenarios=[dear], search=150, ignore=["capacity"], record=file
    ), file


def test_a_faithful_port_is_the_same_once_its_dead_line_is_accepted(till):
    report, _ = till
    assert (report.verdict, report.exit_status()) == ("same", 0), str(report)
    assert f"Accepted {DEAD}  (a branch was never taken)\n    because: A tool always has a name." in str(
        report
    )


def test_the_change_that_nothing_shows_is_the_one_that_the_proof_does_not_cover(till):
    listed = [line.strip() for line in str(till[0]).splitlines() if line.startswith("  till_port.py:")]
    assert listed == ["till_port.py:34: leaving out `self.unread.append(tool)`"]


@pytest.mark.parametrize(
    ("right", "wrong", "field"),
    [
        ("+= price.amount_due", "+= 2 * price.amount_due", "kept.get_taken"),
        ("add(context.invocation_id)", "add(context.session.id)", "kept.runs"),
        ("[context.user_id] +=", "[context.session.id] +=", "kept.sales_of"),
        ("+ 60_000", "+ 60", "kept.callback_context_data.due_at"),
        ("seconds=1.5", "seconds=1500", r"args\[0\].longestWait"),
        ("> self.limit", ">= self.limit", "at"),
        ("price.band is Band.HIGH and ", "", "at"),
    ],
)
def test_a_mistake_in_what_is_kept_or_passed_on_shows(till, tmp_path, right, wrong, field):
    with pytest.raises(AssertionError, match=f"> {field}"):
        assert_parity(till[1], port(tmp_path, PORT.replace(right, wrong)))


def test_a_getter_with_no_counterpart_and_an_unreached_line_each_block_the_proof(classes, tmp_path):
    report = checked(classes, port(tmp_path), search=3)
    assert (report.verdict, report.exit_status()) == ("not proven", 3)
    assert report.gaps[0].startswith("The port has no capacity, which is a getter in Java.")
    assert f"""  '{DEAD}' = ""  # a branch was never taken""" in report.gaps


class Pager(BasePlugin):
    def before_model_callback(self, context, request):
        context.state["tools"] = ",".join(request.tools_dict)
        call = Content(role="model", parts=[Part.from_function_call(name="page", args={})])
        return LlmResponse(content=call) if context.user_id == "stuck" else None

    def before_tool_callback(self, tool, args, context):
        context.state["keys"] = ",".join(args) + context.state.get("last", "")

    def after_tool_callback(self, tool, args, context, result):
        context.state["last"] = tool.name


def test_a_right_port_passes_whatever_order_it_is_given_and_whatever_it_calls(classes):
    call = {"calls": [{"name": "t", "args": {"z": 1, "a": 2}}]}
    scenarios = {
        "tools_in_declared_order": {"agent": {"name": "a", "tools": ["t", "u"]}},
        "maps_keep_their_order": {"agent": {"name": "a", "tools": ["t"], "turns": [call]}},
        "clashing_writes_fail": {
            "agent": {"name": "a", "tools": [{"name": "t", "delay": 5}], "turns": [{"calls": ["t", "t"]}]}
        },
        "tool_error_not_wrapped": {
            "agent": {
                "name": "a",
                "tools": [{"name": "t", "error": "slow", "error_kind": "io"}],
                "turns": [{"calls": ["t"]}],
            }
        },
        "resent_turn_goes_on": {
            "agent": {"name": "a", "turns": [{"error": "down"}]},
            "messages": ["hi", "hi"],
        },
        "unknown_tool_answered": {"agent": {"name": "a"}, "messages": [{"text": "hi", "user": "stuck"}]},
    }
    given = [Scenario.model_validate(each | {"name": name}) for name, each in scenarios.items()]
    results = list(compare(given, JavaPlugin("Till::pager", classpath=classes), lambda: Pager("pager")))
    assert [(each.difference, each.cut_short_by) for each in results] == [(None, name) for name in scenarios]
