"""Seeded random scenarios, through the jar and through rxadk."""

import logging

import pytest

from rxadk.parity import compare, generate_scenario
from tests.support.parity import needs_java


@pytest.fixture
def no_logging():
    """Thousands of scripted failures would each be formatted with a traceback."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@needs_java
def test_a_hundred_scenarios_differ_only_by_named_departures(no_logging):
    differences, cut_short = {}, 0
    for result in compare([generate_scenario(seed) for seed in range(100)]):
        cut_short += result.cut_short_by is not None
        if result.difference:
            differences[result.scenario.name] = result.difference
    assert differences == {}
    # A recogniser that grew wide would end comparisons early, and so hide differences.
    assert cut_short < 42


def test_a_seed_gives_one_scenario():
    assert generate_scenario(7) == generate_scenario(7)
    assert generate_scenario(7).agent != generate_scenario(8).agent


def test_the_generator_reaches_every_kind_of_agent_tool_and_step():
    scenarios = [generate_scenario(seed) for seed in range(300)]
    agents = [agent for scenario in scenarios for agent in scenario.agent.walk()]
    steps = [step for s in scenarios for plugin in s.scripted_plugins() for step in plugin.hooks.values()]
    assert {agent.kind for agent in agents} == {"llm", "sequential", "parallel", "loop"}
    assert {t.kind for agent in agents for t in agent.tools} == {"scripted", "function", "exit_loop", "agent"}
    assert {step.do for step in steps} == {"pass", "edit", "answer", "fail", "throw"}
