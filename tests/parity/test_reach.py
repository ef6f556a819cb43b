"""Kinds of branch that the search reaches with no scenario from the porter, on the real jar."""

from itertools import islice
from pathlib import Path

import pytest

from rxadk import BasePlugin
from rxadk.parity import JavaPlugin, ParityError, PythonPlugin, Scenario, assert_parity, check_port, compare
from rxadk.parity._jvm.build import ADK_JAVA_VERSION
from rxadk.parity._pair import open_pair
from rxadk.parity._port.arguments import make_plugin
from rxadk.parity._port.values import PortValues
from rxadk.parity._report import as_text, difference
from rxadk.parity._search.loop import Search
from tests.parity import context_port, header_port, watch_port
from tests.support.parity import needs_java

NOTES = [{"$stand_in": "notes", "returns": {"find": "old"}}]
SETUP = [{"notes": NOTES[0]}]  # A stand-in inside a bean.
SHELVES = [{"main": [{"$stand_in": "shelves", "returns": {"stock": {"had": [], "has": []}}}]}]
SETTINGS = ["STRICT", {"a": "BUSY"}, ["LOOSE", "LOOSE"], 2, 5]


@needs_java
@pytest.mark.parametrize(
    ("name", "args", "mistake"),
    [
        ("Timer", [], {"millis": lambda _, seconds: int(seconds) * 1000}),
        ("Marks", [], {"is_mark": lambda *_: False}),
        ("Errors", [], {"is_named": lambda _, name: name == "RateLimitException"}),
        ("Codes", NOTES, {"is_busy": lambda _, fault: fault == "BUSY"}),
        ("Users", SETTINGS, {"is_empty": lambda _, user: not user.strip()}),
        ("Objects", [], {"add": lambda *_: None}),
        ("Noter", NOTES, {"filled": lambda _, note: note}),
        ("Shelf", SHELVES, {"size_of": lambda _, stock: len(stock.had or [])}),
        ("Prompter", [], {"holds": lambda _, text, start: text.startswith(start)}),
        ("Keeper", [], {"on_loss": lambda *_: None}),
        ("Asker", SETUP, {"is_refusal": lambda *_: True}),
        ("Scorer", [], {"is_high": lambda _, score: score >= 0.75}),
    ],
)
def test_a_faithful_port_is_the_same_and_a_mistake_there_differs(classes, tmp_path, name, args, mistake):
    port, file = (vars(watch_port) | vars(context_port))[name], tmp_path / "recorded.jsonl"
    java, right = JavaPlugin(f"Watch::{name.lower()}", args, classes), PythonPlugin(port, [name, *args])
    report = check_port(java, right, builtin=False, search=100, record=file)
    assert report.verdict == "same", str(report)
    with pytest.raises(AssertionError, match="The port differs"):
        assert_parity(file, PythonPlugin(type("Wrong", (port,), mistake), [name, *args]))


@needs_java
def test_the_search_tries_headers_extreme_numbers_and_null_items(classes):
    args = SHELVES[0]["main"]
    original = JavaPlugin("Watch::header", args, classes)
    with open_pair(original, PythonPlugin(header_port.Header, args), ADK_JAVA_VERSION) as pair:
        search = Search(pair, args, seed=0)
        played = list(search.run(12))
        for _ in range(15):
            search._raw.roughen(rough := {"name": "x", "agent": {"name": "a"}})
            played.append(pair.play(Scenario.model_validate(rough), whole=False))
        odd = (search._odd.tried_on(lambda: {"name": "x", "agent": {"name": "a"}}, (), 4) for _ in range(99))
        played += [pair.judge(each, whole=False) for each in islice(filter(None, odd), 24)]
    assert not any(each.comparison.difference for each in played)
    notes = {line["args"][0] for each in played for line in each.java if line.get("method") == "note"}
    assert notes & {"1 headers", "2 headers", "3 headers"}
    assert {"0 headers", f"size {2**63 - 1}", f"size {-(2**63)}", "a gap"} <= notes
    assert any({"$object": "NaN"} in each.comparison.scenario.state.values() for each in played)


@needs_java
def test_only_what_no_scenario_can_reach_is_left_out(classes):
    source = Path(__file__).with_name("Watch.java").read_text().splitlines()
    plain = Scenario.model_validate({"name": "plain", "agent": {"name": "a"}})
    with open_pair(
        JavaPlugin("Watch::wary", [], classes), lambda: BasePlugin("wary"), ADK_JAVA_VERSION
    ) as pair:
        lines = pair.java_lines(set(pair.play_java(plain).java_probes))
    found = {
        line.number: "live" if line.missed else "dead" for line in lines if line.missed or line.has_dead_code
    }
    assert found == {
        at: text[-4:] for at, text in enumerate(source, 1) if text.endswith(("// dead", "// live"))
    }


@needs_java
def test_a_port_need_not_allow_for_what_no_run_lacks(classes):
    def before_tool_callback(self, tool, args, context):
        self.notes.save(context.function_call_id)
        return (
            {"refused": True}
            if context.tool_confirmation and not context.tool_confirmation.confirmed
            else None
        )

    trusting = type("Trusting", (context_port.Asker,), {"before_tool_callback": before_tool_callback})
    java, port = JavaPlugin("Watch::asker", SETUP, classes), PythonPlugin(trusting, ["t", *SETUP])
    agent = {"name": "a", "tools": ["t"], "turns": [{"calls": ["t"]}]}
    lacking = Scenario.model_validate(
        {"name": "x", "agent": agent, "lacks": {"before_tool": ["function_call_id"]}}
    )
    assert check_port(java, port, builtin=False, search=25).difference is None
    result = next(compare([lacking], java, port))
    assert 'call notes.save ["no id"]' in as_text(difference(result))


@needs_java
def test_a_store_can_fail_on_one_call_alone(classes):
    stores = {"$stores": {"error": "full", "only": "add_session_to_memory", "nth": 2}}
    thrice = Scenario.model_validate(
        {"name": "x", "agent": {"name": "a"}, "messages": ["hi"] * 3, "stand_ins": stores}
    )
    [result] = compare(
        [thrice], JavaPlugin("Watch::keeper", [], classes), lambda: context_port.Keeper("keeper")
    )
    assert result.difference is None
    assert [
        line["at"]
        for line in result.agreed
        if line.get("hook") == "after_run" and line["at"] in ("pass", "fail")
    ] == ["pass", "fail", "pass"]


@needs_java
def test_a_proof_needs_a_null_from_each_stand_in(classes):
    plain = Scenario.model_validate({"name": "plain", "agent": {"name": "a"}})
    java, port = JavaPlugin("Watch::shelf", SHELVES, classes), PythonPlugin(watch_port.Shelf, ["s", *SHELVES])
    report = check_port(java, port, scenarios=[plain], builtin=False)
    assert [gap.split(". ")[0] for gap in report.gaps if "null" in gap] == [
        "shelves.stock never returned null"
    ]
    assert ["before_run", "1", "0", "0", "0"] in [line.split() for line in str(report).splitlines()]


@needs_java
def test_a_port_may_keep_the_fields_where_java_keeps_a_record(classes):
    agent = {"name": "a", "tools": ["t"], "turns": [{"calls": ["t"]}] * 2}
    thrice = Scenario.model_validate({"name": "thrice", "agent": agent})
    [result] = compare(
        [thrice], JavaPlugin("Watch::fields", [], classes), lambda: watch_port.Fields("fields")
    )
    assert result.difference is None


@needs_java
def test_a_port_that_needs_another_type_of_argument_is_told_how_to_get_it(classes):
    def named(name, mode: str, faults, *rest):
        assert type(mode) is str
        return port(name, watch_port.CodedError.Kind.BUSY, faults, *rest)

    port = type("Timed", (watch_port.Users,), {"length": lambda self: self.pause.total_seconds()})
    plain = Scenario.model_validate({"name": "plain", "agent": {"name": "a"}})
    with pytest.raises(ParityError, match=r"Java's Duration was given .* of type int.* name a factory"):
        list(
            compare(
                [plain], JavaPlugin("Watch::users", SETTINGS, classes), PythonPlugin(named, ["u", *SETTINGS])
            )
        )


@needs_java
def test_an_error_that_its_constructor_refuses_is_explained(classes):
    turn = {"error": "", "error_kind": "CodedException", "error_args": [429, "LATE", "text"]}
    late = Scenario.model_validate({"name": "late", "agent": {"name": "a", "turns": [turn]}})
    with pytest.raises(ParityError, match='cannot make its CodedException: "LATE" is no Fault'):
        list(
            compare(
                [late],
                JavaPlugin("Watch::codes", NOTES, classes),
                PythonPlugin(watch_port.Codes, ["c", *NOTES]),
            )
        )


def test_a_port_may_look_up_its_own_enum_by_name():
    def convert(fault):
        return watch_port.Fields(watch_port.CodedError.Kind[fault].name)

    java = [("BUSY", {"kind": "enum", "class": "Fault", "names": ["BUSY", "BROKEN"]})]
    assert (
        make_plugin(PythonPlugin(convert, ["BUSY"]), java, PortValues([watch_port]), dict, float).name
        == "BUSY"
    )


@pytest.mark.parametrize(
    ("sample", "is_shared"), [([400, "BUSY", "text"], True), (["text", "BUSY", 400], False)]
)
def test_an_error_is_made_only_if_its_arguments_come_in_javas_order(sample, is_shared):
    fault = {"kind": "enum", "class": "Fault", "names": ["BUSY", "BROKEN"]}
    constructor = {"takes": [{}, fault, {}], "sample": sample, "fields": {"code": 400, "fault": "BUSY"}}
    errors = {"CodedException": {"unchecked": True, "constructors": [constructor]}}
    assert bool(PortValues([watch_port]).shared_constructors(errors)) == is_shared
