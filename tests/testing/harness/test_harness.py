"""The parts that the instruments share."""

import time

from rxadk import BasePlugin
from rxadk.testing.harness import (
    ABSENT,
    CUT,
    Clock,
    Reply,
    Scenario,
    ScenarioPlayer,
    Turn,
    differences,
    mask,
    shrink,
    tags_in,
)

LOOKS_UP = Turn(
    ["Where is <<order>>?"],
    [
        Reply([{"function_call": {"name": "lookup", "args": {"query": "<<query>>"}}}]),
        Reply([f"In{CUT} <<reply>>."]),
    ],
    result={"rows": ["<<row>>"]},
)


def played(scenario, runs, *plugins):
    return ScenarioPlayer(scenario, plugins, Clock()).play_case(scenario.case(runs))


def test_a_scenario_reports_what_was_sent_stored_and_delivered():
    first, second = played(Scenario("that looks up", [LOOKS_UP], streams=True), 2)
    assert [list(tags_in(each.contents).values()) for each in first.requests] == [
        ["order"],
        ["order", "query", "row"],
    ]
    assert [event.text[:3] for event in first.delivered if event.text] == ["In", " re", "In "]
    assert len(first.stored) == 4
    assert tags_in(first.stored).keys().isdisjoint(tags_in(second.stored))


def test_the_model_repeats_itself_for_a_retry_and_skips_nothing_after_a_denied_call():
    class Meddles(BasePlugin):
        def wrap_model(self, context, request, source):
            return source.repeat(2).take_last(1)

        def before_tool_callback(self, tool, args, context):
            return {"error": "No."}

    (exchange,) = played(Scenario("that looks up", [LOOKS_UP]), 1, Meddles("meddles"))
    assert ([each.step for each in exchange.requests], exchange.tool_uses) == ([0, 0, 1, 1], [])


def test_a_team_hands_on_and_asks_its_expert():
    (exchange,) = played(Scenario("of a team", [LOOKS_UP], agents="team"), 1)
    assert {each.agent for each in exchange.requests} == {"asks", "expert", "hands_on", "clerk"}
    assert (exchange.outcome, len(exchange.tool_uses)) == ("completed", 2)


def test_shrinking_cuts_items_then_texts_and_tries_simpler_values():
    case = {"name": "keep", "rows": [1, 70, 3], "text": "a needle here", "other": {}}

    def fails(each):
        return "name" in each and "needle" in each.get("text", "") and max(each.get("rows") or [0]) > 9

    def halved(value):
        return [value // 2] if isinstance(value, int) else []

    assert shrink(case, fails, simpler=halved, keep=["name"]) == {
        "name": "keep",
        "rows": [17],
        "text": "needle",
    }
    assert case["rows"] == [1, 70, 3]


def test_differences_are_the_innermost():
    found = differences({"a": [1, {"b": True}], "c": [1], "d": 0}, {"a": [1, {"b": 1}], "c": [1, 2]})
    assert list(found) == [(".a[1].b", True, 1), (".c[1:]", [], [2]), (".d", 0, ABSENT)]


def test_masking_numbers_ids_and_hides_only_present_times():
    text = f"{'a' * 32} {'b' * 32} {'a' * 32} {int(time.time())} 1000000000"
    assert mask(text) == "<id1> <id2> <id1> 1111111111 1000000000"
