"""Seeded random scenarios, through the jar and through rxadk."""

import logging

import pytest

from rxadk.parity import Scenario, compare, generate_scenario
from tests.support.parity import needs_java


@pytest.fixture
def no_logging():
    """Thousands of scripted failures would each be formatted with a traceback."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def hands_to(other):
    call = {"calls": [{"name": "transfer_to_agent", "args": {"agent_name": other}}]}
    return {"include_contents": "none", "turns": [call] * 52}


@needs_java
def test_generated_scenarios_and_endless_transfers_differ_only_by_named_departures(no_logging, warm_jvm):
    agent = {"name": "a", **hands_to("b"), "sub_agents": [{"name": "b", **hands_to("a")}]}
    endless = Scenario.model_validate({"name": "ping_pong", "agent": agent, "max_llm_calls": 200})
    *generated, last = compare([*map(generate_scenario, range(100)), endless])
    assert {each.scenario.name: each.difference for each in generated if each.difference} == {}
    # A recogniser that grew wide would end comparisons early, and so hide differences.
    assert sum(each.cut_short_by is not None for each in generated) < 42
    assert last.cut_short_by == "transfers_are_limited"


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
