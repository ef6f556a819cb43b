"""Plays the same scenarios on the real ADK Java and on rxadk, and compares what happened."""

from rxadk.parity._builtin import builtin_scenarios
from rxadk.parity._compare import Comparison, compare
from rxadk.parity._error import ParityError
from rxadk.parity._generate import generate_scenario
from rxadk.parity._java import JavaPlugin
from rxadk.parity._scenario import Scenario, load_scenarios

__all__ = [
    "Comparison",
    "JavaPlugin",
    "ParityError",
    "Scenario",
    "builtin_scenarios",
    "compare",
    "generate_scenario",
    "load_scenarios",
]
