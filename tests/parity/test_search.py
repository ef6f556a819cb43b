"""The parts of the search that need no Java."""

import ast
import re
from contextlib import suppress
from random import Random
from types import ModuleType

import pytest
from pydantic import ValidationError

from rxadk.parity import Comparison, Scenario, builtin_scenarios
from rxadk.parity._judge import Playthrough
from rxadk.parity._port.probes import Reach
from rxadk.parity._port.settings import Settings
from rxadk.parity._scenarios.script import HOOKS
from rxadk.parity._search.bounds import Bounds
from rxadk.parity._search.constants import Constant, Vocabulary, in_port, in_values
from rxadk.parity._search.hints import Hints
from rxadk.parity._search.raw import RawWriter
from rxadk.parity._search.scenarios import ScenarioWriter
from rxadk.parity._search.shrink import smallest_scenario
from rxadk.parity._search.stand_ins import StandIns
from rxadk.parity._search.values import Values
from rxadk.parity._search.variations import Variations, joined
from rxadk.testing.internal import parse_pattern

PORT = """
import re
LIMIT = 4 * 10
SECRET = re.compile("k" + r"-\\d+")
def hook(state, args):
    "A docstring."
    return state.get("tier") == "gold" and "force" in args and args["size"] > LIMIT and SECRET
"""


def vocabulary():
    exec(PORT, vars(module := ModuleType("port")))
    return Vocabulary(
        [Constant(0.5)], in_port(None, {module: ast.parse(PORT)}), in_values(["Hi {user:name?}"], "argument")
    )


def test_constants_come_from_code_computed_values_and_arguments():
    found = vocabulary()
    assert found.keys == ["user:name", "tier", "force", "size"]
    assert "gold" in found.words
    assert "A docstring." not in found.words
    assert {40, 0.5} <= found.numbers.keys()
    assert r"k-\d+" in found.patterns


def test_constants_come_from_any_depth_of_an_argument():
    rules = {"limit": 40}
    for _ in range(20):
        rules = {"inner": [rules]}
    rules["again"] = rules
    assert Constant(40, "argument") in list(in_values(rules, "argument"))


@pytest.mark.parametrize(
    "pattern", [r"\bACC-\d{4,6}\b", r"\bACC-\p{Digit}{4,6}\b", r"(?<id>\bACC-\d{4,6})\b"]
)
def test_a_pattern_gives_its_matches_and_its_near_misses(pattern):
    random, parsed = Random(0), parse_pattern(pattern)
    samples = {parsed.sample(random) for _ in range(500)}
    assert {len(each) - 4 for each in samples if re.fullmatch("ACC-[0-9]+", each)} >= {3, 4, 5, 6, 7}
    assert any(re.fullmatch(r"ACC-\d{4,6}", each) and not each.isascii() for each in samples)
    assert any(re.fullmatch(r"\wACC-\d{4,6}", each) for each in samples)


@pytest.mark.parametrize("text", ["plain text.", r"[unclosed\d", "(a|b" * 2000])
def test_other_text_is_no_pattern(text):
    assert parse_pattern(text) is None


def test_nested_repeats_give_a_sample_of_bounded_length():
    assert len(parse_pattern(r"((\d{900}){900}){900}").sample(Random(0))) < 10_000


def test_texts_try_each_side_of_a_length_and_other_cases():
    values = Values(vocabulary(), Random(0))
    texts = {values.text() for _ in range(2000)}
    assert {"x" * 39, "x" * 40, "x" * 41, "x" * 39 + "\U0001f600", "gold", "GOLD"} <= texts


def written(seed):
    stand_ins = StandIns(values := Values(vocabulary(), Random(seed)), {}, Settings(0))
    writer = ScenarioWriter(values, HOOKS, stand_ins, reads_clock=False)
    known = [each.as_data() for each in builtin_scenarios()[::4]]
    return [
        Variations(values, writer, stand_ins).of(each)
        for each in [*known, *(writer.fresh() | {"name": "x"} for _ in range(30))]
    ]


def test_a_seed_repeats_the_scenarios():
    assert written(1) == written(1) != written(2)


def followed(*pairs, text="Hello"):
    """A hundred scenarios built on one in which the plugin compared these texts."""
    call = {"name": "lookup", "args": {"q": text}}
    agent = {"name": "a", "tools": ["lookup"], "turns": [{"calls": [call]}]}
    hints = Hints(Values(vocabulary(), Random(0)))
    hints.learn(Scenario.model_validate({"name": "x", "agent": agent}), list(pairs))
    return [hints.follow() for _ in range(100 * bool(hints))]


def arguments(scenario):
    return scenario["agent"]["turns"][0]["calls"][0]["args"]


def test_a_name_that_was_compared_changes_wherever_it_stands():
    agent = followed(["gold", "lookup"])[0]["agent"]
    assert agent["tools"][0]["name"] == agent["turns"][0]["calls"][0]["name"] == "gold"
    assert followed(["user", "gold"])[0]["messages"] == [{"text": "hi", "user": "gold"}]


def test_a_key_that_was_looked_up_joins_the_keys_that_were_there():
    assert list(arguments(followed(["q", "tier"])[0])) == ["q", "tier"]


def test_a_value_is_found_though_the_plugin_lowered_it():
    assert arguments(followed(["hello", "gold"])[0]) == {"q": "gold"}


def test_a_word_that_was_met_gets_near_misses():
    assert {"gold", "GOLD"} <= {arguments(each)["q"] for each in followed(["gold", "gold"], text="gold")}


@pytest.mark.parametrize(
    ("wanted", "form"),
    [(r"k-\d+", r"k-\d+"), ("length()", "x{41}"), ("isBlank()", r"\s"), ("parseInt()", "40")],
)
def test_a_text_is_replaced_by_what_suits_its_use(wanted, form):
    assert any(re.fullmatch(form, arguments(each)["q"]) for each in followed(["Hello", wanted]))


def test_a_comparison_of_texts_that_are_not_the_scenarios_gives_no_hint():
    assert followed(["gold", "silver"], ["lookup", "an id"]) == []


def test_a_text_is_brought_to_each_side_of_the_length_that_it_was_compared_with():
    bounds = Bounds(Values(vocabulary(), Random(0)))
    for text in ("hi", "hello"):
        scenario = Scenario.model_validate({"name": "x", "agent": {"name": "a"}, "messages": [text]})
        bounds.learn(Playthrough(Comparison(scenario, []), [], Reach(compared={0: {(len(text), 777)}})))
    assert {776, 777, 778} <= {len(bounds.follow()["messages"][0]["text"]) for _ in range(20)}


def test_a_try_that_misses_shows_how_far_to_move():
    bounds, lefts = Bounds(Values(vocabulary(), Random(0))), []
    data = {"name": "x", "agent": {"name": "a", "turns": [{"tokens": 10}]}}
    while (0 not in lefts and bounds) or not lefts:
        with suppress(ValidationError):
            scenario = Scenario.model_validate(data)
            lefts.append(7770 - 3 * sum(turn.tokens for turn in scenario.agent.turns))
            bounds.learn(Playthrough(Comparison(scenario, []), [], Reach(compared={0: {(lefts[-1], 0)}})))
        data = bounds.follow()
    assert 0 in lefts


def test_a_list_that_one_try_emptied_can_grow_again():
    def learn(calls):
        scenario = Scenario.model_validate({"name": "x", "agent": {"name": "a"}, "state": {"calls": calls}})
        bounds.learn(Playthrough(Comparison(scenario, []), [], Reach(compared={0: {(3 * len(calls), 6)}})))

    bounds = Bounds(Values(vocabulary(), Random(0)))
    learn([7, 7, 7])
    assert any(bounds.follow()["state"]["calls"] == [] for _ in range(200))
    learn([])
    assert bounds.follow()["state"]["calls"] == [7, 7]


def test_the_search_writes_contents_that_only_the_types_bound():
    values = Values(Vocabulary([Constant("groundingMetadata", "member")], [], []), Random(0))
    raw, contents, responses = RawWriter(values, HOOKS), [], []
    for _ in range(300):
        raw.roughen(data := {"name": "x", "agent": {"name": "a", "turns": [{"text": "hello"}]}})
        [message], [turn] = (scenario := Scenario.model_validate(data)).messages, scenario.agent.turns
        contents += [message.content, *(message.request.contents if message.request else ())]
        responses.append(turn.raw)
    shapes = {
        (each.get("role"), *(min(part, default="") for part in each.get("parts", [{None}])))
        for each in contents
    }
    assert shapes >= {(None, "text"), ("user", "text", "functionResponse"), ("user",), ("user", None)}
    assert any("groundingMetadata" in each for each in responses)


def test_joined_conversations_keep_each_calls_outcome():
    def one(outcome):
        agent = {
            "name": "a",
            "turns": [{"calls": [{"name": "t"}]}],
            "tools": [{"name": "t", "outcomes": [outcome]}],
        }
        return {"name": "x", "agent": agent}

    fails, works = one({"error": "down"}), one({})
    both = Scenario.model_validate(joined([fails, works, fails]))
    assert (len(both.messages), len(both.agent.turns)) == (3, 3)
    assert [each.error for each in both.agent.tools[0].outcomes] == ["down", None, "down"]


def test_a_scenario_survives_being_printed():
    for each in builtin_scenarios():
        assert Scenario.model_validate(each.as_data()).model_dump() == each.model_dump()


def test_shrinking_keeps_only_what_matters():
    call = {"name": "pay", "args": {"note": "please refund it all", "n": 3}}
    inner = {
        "name": "b",
        "tools": ["pay", "other"],
        "turns": ["hello", {"calls": ["other", call], "tokens": 9}],
    }
    team = {"name": "team", "kind": "sequential", "sub_agents": [{"name": "a"}, inner]}
    large = Scenario.model_validate(
        {"name": "x", "agent": team, "messages": ["one", "two"], "state": {"k": 1}}
    )

    def refunds(scenario):
        calls = [call for agent in scenario.agent.walk() for turn in agent.turns for call in turn.calls]
        return any("refund" in call.args.get("note", "") for call in calls)

    small = {
        "name": "b",
        "turns": [{"calls": [{"name": "pay", "args": {"note": "refund"}}]}],
        "tools": [{"name": "pay"}],
    }
    assert smallest_scenario(large, refunds).as_data() == {"name": "x", "agent": small}
