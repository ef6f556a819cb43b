"""The probes in a port: what they count as reached, and the small changes that measure a proof."""

import ast
import importlib
from contextlib import suppress
from types import ModuleType

import pytest

from rxadk.parity import Scenario
from rxadk.parity._player.play import play_python
from rxadk.parity._port.port import Port
from rxadk.parity._port.probes import Probes
from rxadk.parity._port.settings import Settings
from rxadk.parity._traces.writer import TraceWriter

COST = """
def cost(sizes, limit, free):
    total = int()
    while sizes:
        total += sizes[0]
        del sizes[:1]
    return "over" if total > limit and not free else total
"""
PORT = """from rxadk import BasePlugin
class Brief(BasePlugin):
    def __init__(self):
        super().__init__(self.named() or "unnamed")
    def named(self): return "brief" if self else None
    def before_run_callback(self, run): return None
    def on_tool_error_callback(self, tool, args, context, error): return {}
    def before_model_callback(self, context, request):
        if context.user_id == "ann":
            request.model = "large"
"""


def module_of(source):
    port = ModuleType("port")
    port.__file__ = "port.py"
    exec(source, vars(port))
    return port


def test_each_change_is_made_alone_and_then_undone():
    port, probes, results = module_of(COST), Probes(), {}
    original = port.cost.__code__
    with probes.installed({port: ast.parse(COST)}, logs=False):
        assert port.cost([2, 3], 5, False) == 5
        reach = probes.take()
        for number in probes.changes_in(reach.outcomes):
            results[probes.all[number].change] = IndexError
            with probes.changing(number), suppress(IndexError):
                results[probes.all[number].change] = port.cost([2, 2, 3, 0], 7, False)
    assert results == {
        "False for `sizes`": 0,
        "leaving out `total += sizes[0]`": 0,
        "leaving out `del sizes[:1]`": "over",  # Its loop would never end, so the change wears off.
        "1 for 0": IndexError,
        "2 for 1": 5,
        ">= for > in `total > limit`": "over",
        "True for `total > limit`": "over",
    }
    assert list(reach.compared.values()) == [{(5, 5)}]
    assert port.cost.__code__ is original


@pytest.mark.parametrize(
    ("code", "given", "missed"),
    [
        ("(x or '').lower()", ["user"], ["`x` was never false"]),
        ("(x or '').lower()", ["user", None], []),
        ("list(x or [])", [[1]], []),
        ("x or str(x)", [0, 1], []),  # Nothing branches on the last value.
        ("1 if x and x != 'a' else 2", ["", "b"], ["`x != 'a'` was never false"]),
        ("[each for each in x if each]", [[1, 2]], ["`each` was never false"]),
        ("x > 3", [1, 9], ["`x > 3` never had equal sides"]),
        ("x > 3", [3], []),
        ("x > 'a'", ["b"], []),
        ("list(map(lambda each: each, x))", [[]], ["its lambda never ran"]),
    ],
)
def test_a_branch_inside_a_line_must_go_both_ways_and_a_bound_must_be_met(code, given, missed):
    port, probes = module_of(source := f"def hook(x): return {code}"), Probes()
    with probes.installed({port: ast.parse(source)}, logs=False):
        for value in given:
            port.hook(value)
    assert [line.missed for line in probes.lines(probes.take().outcomes) if line.missed] == missed


def test_only_the_hooks_and_what_they_use_must_be_reached(tmp_path, monkeypatch):
    (tmp_path / "brief_port.py").write_text(PORT)
    monkeypatch.syspath_prepend(tmp_path)
    port = Port(importlib.import_module("brief_port").Brief, Settings(0, ("before_run", "before_model")))
    scenario, writer = Scenario.model_validate({"name": "x", "agent": {"name": "a"}}), TraceWriter()
    with port.running(measured=True):
        play_python(scenario, writer, port.traced(writer))
        lines = port.lines(port.take_reach(scenario).outcomes)
    assert {line.number for line in lines} == {6, 7, 9, 10}
    assert sorted(line[1:3] for line in lines if line.missed) == [
        (7, "never ran"),
        (9, "`context.user_id == 'ann'` was never true"),
        (10, "never ran"),
    ]


PATIENT_PORT = """\
import asyncio
from rxadk import Plugin

class Patient(Plugin):
    name, timeout = "patient", 3600

    async def before_run_callback(self, invocation_context):
        wait = self.timeout
        await asyncio.sleep(wait)
"""


def test_a_value_that_is_named_like_a_time_limit_does_not_make_waits_real(tmp_path, monkeypatch):
    (tmp_path / "patient_port.py").write_text(PATIENT_PORT)
    monkeypatch.syspath_prepend(tmp_path)
    port = Port(importlib.import_module("patient_port").Patient, Settings(0, ("before_run",), waits=True))
    scenario, writer = Scenario.model_validate({"name": "x", "agent": {"name": "a"}}), TraceWriter()
    with port.running(measured=False):
        trace = play_python(scenario, writer, port.traced(writer))
    assert [line["waited_ms"] for line in trace if "waited_ms" in line] == [3_600_000]
