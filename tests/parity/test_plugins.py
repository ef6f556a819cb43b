"""A plugin and its port on the real jar: the verdicts, the search, all that is compared, and recordings."""

import json
import logging
import random
import re
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from google.genai.types import Content, GoogleSearch, Part, Tool

from rxadk import BasePlugin
from rxadk.parity import (
    JavaPlugin,
    ParityError,
    PythonPlugin,
    Scenario,
    assert_parity,
    builtin_scenarios,
    check_port,
    compare,
)
from rxadk.parity._departures.compare import FORKS
from rxadk.parity._search.scenarios import ScenarioWriter
from tests.support.parity import needs_java

pytestmark = needs_java

ARGS = [{"$stand_in": "ledger", "returns": {"add_entry": 7}}, "$clock"]
RIGHT = {
    "model": "small",
    "temperature": 0.1,
    "search": [Tool(google_search=GoogleSearch())],
    "thought": True,
    "data": b"\xff\xfe",
    "interrupted": True,
    "tool": str,
    "level": logging.WARNING,
    "artifact": str,
    "deadline": 60,
    "count": 2,
    "unit": 1000,
    "rest": {"next": None},
}


class Desk(BasePlugin):
    def __init__(self, ledger, clock, **wrong):
        super().__init__("desk")
        self.ledger, self.clock, self.its = ledger, clock, RIGHT | wrong
        self.opened, self.waiting = time.time(), False

    def before_model_callback(self, context, request):
        request.model, request.config.temperature = self.its["model"], self.its["temperature"]
        request.config.tools = [*(request.config.tools or ()), *self.its["search"]]
        request.config.system_instruction = Content(parts=[Part(text="Be kind.\n\n"), Part(text="Be brief.")])

    def after_model_callback(self, context, response):
        if not self.waiting:
            return None
        thought = Part(text="Ask first.", thought=self.its["thought"])
        content = Content(
            role="model", parts=[thought, Part.from_bytes(data=self.its["data"], mime_type="image/png")]
        )
        response.content, response.interrupted = content, self.its["interrupted"]  # Java makes a copy.
        return response

    async def before_tool_callback(self, tool, args, context):
        entry = self.ledger.add_entry(self.its["tool"](tool.name), int(self.clock() - self.opened))
        logging.getLogger(__name__).log(self.its["level"], "Entry %s", entry)
        logging.getLogger(__name__).debug("For %s", tool.name)
        logging.getLogger().handle(logging.makeLogRecord({"name": "library", "levelno": logging.WARNING}))
        await context.save_artifact("last.txt", Part(text=self.its["artifact"](tool.name)))
        if time.time() - self.opened > self.its["deadline"]:
            why = f"run_{context.invocation_id} at {datetime.now(UTC).isoformat()}"
            late = {
                "count": self.its["count"],
                "at": int(time.time() * self.its["unit"]),
                "luck": random.random(),
            }
            return late | {"why": why} | self.its["rest"]
        return None

    def after_tool_callback(self, tool, args, context, result):
        self.waiting = bool(context.actions.requested_tool_confirmations)


def scenario(name, plugins=(), **agent):
    return Scenario.model_validate({"name": name, "agent": {"name": "a", **agent}, "plugins": list(plugins)})


CALL = {"calls": ["t"]}
SCENARIOS = [
    scenario("late", tools=[{"name": "t", "delay": 60}], turns=[CALL, CALL, CALL]),
    scenario("confirm", tools=[{"name": "t", "confirm": True}], turns=[CALL]),
    scenario("append", [{"name": "p", "hooks": {"before_model": "edit"}}]),
    Scenario.model_validate(
        scenario("down", tools=["t"], turns=[CALL]).as_data() | {"stand_ins": {"ledger": {"error": "full"}}}
    ),
    Scenario.model_validate(
        scenario("other", tools=["t"], turns=[CALL]).as_data()
        | {"stand_ins": {"ledger": {"returns": {"add_entry": 8}}}}
    ),
    scenario("typo", tools=["t"], turns=[{"calls": ["tt"]}]),
]


@pytest.fixture(scope="module")
def desk(classes, tmp_path_factory):
    """The faithful port's report, and the recording of it."""
    file = tmp_path_factory.mktemp("recorded") / "desk.jsonl"
    java, port = JavaPlugin("Desk", ARGS, classes), PythonPlugin(Desk, ARGS)
    return check_port(
        java, port, scenarios=SCENARIOS, builtin=False, logs=True, ignore=["luck"], record=file
    ), file


def test_a_faithful_port_whose_branches_are_all_reached_is_the_same(desk):
    report, _ = desk
    assert (report.verdict, report.exit_status()) == ("same", 0), str(report)
    assert "any_instruction_can_grow" in str(report)
    assert "Compared hook by hook: 3." in str(report)
    assert "the field luck" in str(report)


def test_a_call_of_an_undeclared_tool_gets_a_warning(desk):
    [warning] = desk[0].warnings
    assert warning.startswith("Scenario typo calls the tool tt, which its agent does not declare.")


def test_a_recording_needs_no_java_and_outlives_its_day(desk, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr("time.time", lambda real=time.time: real() + 400 * 86_400)
    assert_parity(desk[1], PythonPlugin(Desk, ARGS))
    with pytest.raises(AssertionError, match="late"):
        assert_parity(desk[1], lambda: BasePlugin("empty"))


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        ({"model": "large"}, "model"),
        ({"temperature": 0.2}, "config.temperature"),
        ({"search": []}, "other_tools"),
        # Only Java's run asks the model again after a confirmation, so only its calls show these three.
        ({"thought": None}, "value.content"),
        ({"data": b"\xff\xfd"}, "value.content"),
        ({"interrupted": None}, "value.interrupted"),
        ({"tool": str.upper}, "args"),
        ({"level": logging.INFO}, "level"),
        ({"artifact": str.upper}, "part.text"),
        ({"deadline": 59}, "at"),
        ({"count": 2.0}, "value.count"),
        ({"unit": 1}, "value.at"),
        ({"rest": {}}, "value.next"),
    ],
)
def test_each_kind_of_change_is_compared(desk, wrong, field):
    with pytest.raises(AssertionError, match=rf"> {re.escape(field)}\b"):
        assert_parity(desk[1], PythonPlugin(lambda *args: Desk(*args, **wrong), ARGS))


def test_a_scenario_can_make_a_stand_in_fail_or_return_something_else(desk):
    traces = {
        each["scenario"]["name"]: each["java"]
        for each in map(json.loads, desk[1].read_text().splitlines()[1:])
    }
    assert [line["error"] for line in traces["down"] if line["at"] == "fail"] == ["full"]
    assert [line["text"] for line in traces["other"] if line["at"] == "log"] == ["Entry 8", "For t"]


def test_a_ports_exception_shows_its_traceback(desk):
    with pytest.raises(AssertionError, match=r"(?s)in before_tool_callback\n.*TypeError: 'NoneType'"):
        assert_parity(desk[1], PythonPlugin(lambda *args: Desk(*args, tool=None), ARGS))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda text: text.replace('"version":2', '"version":3'),
            "version 3, and this rxadk reads up to version 2",
        ),
        (lambda text: text.rsplit("\n", 2)[0], "has 5 of its 6 scenarios"),
        (lambda text: text[:-20], "is not a whole recording"),
        (lambda text: "", "is not a whole recording"),
    ],
)
def test_a_damaged_recording_is_refused(desk, tmp_path, damage, message):
    (file := tmp_path / "damaged.jsonl").write_text(damage(desk[1].read_text()))
    with pytest.raises(ParityError, match=message):
        assert_parity(file, PythonPlugin(Desk, ARGS))


def test_a_recording_reads_the_same_after_windows_saved_it(desk, tmp_path):
    (file := tmp_path / "saved.jsonl").write_bytes(
        desk[1].read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig")
    )
    with pytest.raises(AssertionError, match="> model"):
        assert_parity(file, PythonPlugin(lambda *args: Desk(*args, model="large"), ARGS))


class Unaware(BasePlugin):
    """It knows none of the gate's constants, so the search must take them from Java."""

    def on_run_end_callback(self, invocation_context, outcome):
        pass


def test_what_was_not_reached_or_not_looked_at_is_named(classes):
    gate = JavaPlugin("Desk::gate", classpath=classes)
    report = check_port(gate, lambda: Unaware("gate"), scenarios=[scenario("plain")], builtin=False)
    assert (report.verdict, report.exit_status()) == ("not proven", 3)
    source = Path(__file__).with_name("Desk.java").read_text().splitlines()
    test = next(number for number, line in enumerate(source, 1) if '.get("plan")' in line)
    assert [gap.split(". ")[0] for gap in report.gaps] == [
        "Java lacks on_run_end_callback",
        "The port lacks before_run_callback",
        "Not reached: 4 lines",
        f"""  'Desk.java:{test}' = ""  # a branch was never taken""",
        *(f"""  'Desk.java:{test + n}' = ""  # never ran""" for n in (1, 2, 3)),
    ]


def test_the_search_reaches_a_branch_behind_a_key_a_value_and_a_pattern(classes):
    gate = JavaPlugin("Desk::gate", classpath=classes)
    report = check_port(gate, lambda: BasePlugin("gate"), builtin=False, search=400)
    assert report.verdict == "differs"
    found = report.difference.scenario
    states = [found.state, *(message.state_delta for message in found.messages)]
    assert [state for state in states if state] == [{"plan": "trial"}]
    assert re.fullmatch(r"ACC-\d{4}", found.messages[-1].content["parts"][0]["text"])
    assert json.dumps(found.as_data()) in str(report)


class Stamp(BasePlugin):
    def __init__(self, stage):
        super().__init__("stamp")
        self.stage = stage

    def before_tool_callback(self, tool, args, context):
        context.state["stage"] = "before"

    def after_tool_callback(self, tool, args, context, result):
        context.state["stage"] = self.stage
        context.state["last"] = tool.name


@pytest.mark.parametrize(("stage", "verdict"), [("after", "same"), ("before", "differs")])
def test_state_written_after_a_tool_that_steers_is_compared(classes, stage, verdict):
    transfer = {"name": "transfer_to_agent", "args": {"agent_name": "b"}}
    steering = [
        scenario(
            "exit", tools=[{"name": "exit_loop", "kind": "exit_loop"}], turns=[{"calls": ["exit_loop"]}]
        ),
        scenario("transfer", sub_agents=[{"name": "b"}], turns=[{"calls": [transfer]}]),
    ]
    stamp = JavaPlugin("Desk::stamp", classpath=classes)
    report = check_port(stamp, lambda: Stamp(stage), scenarios=steering, builtin=False)
    assert report.verdict == verdict, str(report)


class Flag(BasePlugin):
    def before_agent_callback(self, agent, context):
        context.state["flag"] = True


class Echo(BasePlugin):
    def after_model_callback(self, context, response):
        context.state["seen"] = context.state.get("n", 0)


def test_a_write_that_another_branch_replaced_stays_replaced(classes):
    racing = [each for each in builtin_scenarios() if each.name == "slow_branch_wrote_first"]
    [result] = compare(racing, JavaPlugin("Desk::echo", classpath=classes), lambda: Echo("echo"))
    assert result.difference is None


def test_runs_that_differ_though_every_call_agrees_leave_the_port_unproven(classes, monkeypatch):
    agent = {"name": "a", "instruction": "Use {flag?}."}
    monkeypatch.setattr(
        ScenarioWriter, "fresh", lambda _: {"agent": agent | {"tools": ["t"]}, "messages": ["hi", "hi"]}
    )
    unnamed = [fork for fork in FORKS if fork.__name__ != "state_printed_as_python"]
    monkeypatch.setattr("rxadk.parity._departures.compare.FORKS", unnamed)
    flag = JavaPlugin("Desk::flag", classpath=classes)
    report = check_port(flag, lambda: Flag("flag"), builtin=False, search=1)
    assert report.verdict == "not proven"
    assert report.gaps[0].startswith("Set aside: 1 scenario in which the runs differ, though")
    shrunk = json.loads(next(line for line in str(report).splitlines() if line.startswith("{")))
    assert (list(shrunk), list(shrunk["agent"])) == (["name", "agent"], ["name", "instruction"])
