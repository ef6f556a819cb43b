"""No shipped plugin raises an alarm. Most are checked beside their own tests, and the rest here."""

from pathlib import Path

import pytest

from rxadk import plugins
from rxadk.plugins import CircuitBreakerPlugin, HedgePlugin, RecordingPlugin
from rxadk.testing import check_plugin


def test_the_recorder_passes(tmp_path, few_scenarios):
    few_scenarios("that fails in a tool")
    check_plugin(lambda: RecordingPlugin(tmp_path), schedules=2)


@pytest.mark.parametrize(
    "factory", [lambda: HedgePlugin(0.0005), lambda: CircuitBreakerPlugin(1)], ids=["hedge", "breaker"]
)
def test_it_passes_when_it_acts_on_every_call(factory):
    check_plugin(factory, schedules=6)


def test_every_shipped_plugin_has_a_test_that_checks_it():
    texts = [each.read_text("utf-8") for each in Path(__file__).parents[1].rglob("test_*.py")]
    checking = "".join(text for text in texts if "check_plugin(" in text)
    assert [name for name in plugins.__all__ if name.endswith("Plugin") and name not in checking] == []
