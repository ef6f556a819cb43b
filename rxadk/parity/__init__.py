"""Plays the same scenarios on the real ADK Java and on rxadk, and compares what happened."""

from rxadk.parity._check import check_port, compare
from rxadk.parity._departures.compare import Comparison
from rxadk.parity._error import ParityError
from rxadk.parity._jvm.build import JavaPlugin
from rxadk.parity._port.arguments import PythonPlugin
from rxadk.parity._recording import assert_parity
from rxadk.parity._report import ParityReport
from rxadk.parity._scenarios.builtin import builtin_scenarios
from rxadk.parity._scenarios.generate import generate_scenario
from rxadk.parity._scenarios.load import load_scenarios
from rxadk.parity._scenarios.scenario import Scenario

__all__ = [
    "Comparison",
    "JavaPlugin",
    "ParityError",
    "ParityReport",
    "PythonPlugin",
    "Scenario",
    "assert_parity",
    "builtin_scenarios",
    "check_port",
    "compare",
    "generate_scenario",
    "load_scenarios",
]
