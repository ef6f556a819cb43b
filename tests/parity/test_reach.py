"""Kinds of branch that the search reaches with no scenario from the porter, on the real jar."""

import pytest

from rxadk.parity import JavaPlugin, PythonPlugin, Scenario, assert_parity, check_port, compare
from tests.parity import watch_port
from tests.support.parity import needs_java

NOTES = [{"$stand_in": "notes", "returns": {"find": "old"}}]


@needs_java
@pytest.mark.parametrize(
    ("name", "args", "mistake"),
    [
        ("Timer", [], {"millis": lambda _, seconds: int(seconds) * 1000}),
        ("Marks", [], {"is_mark": lambda *_: False}),
        ("Errors", [], {"is_named": lambda _, name: name == "RateLimitException"}),
        ("Objects", [], {"add": lambda *_: None}),
        ("Noter", NOTES, {"filled": lambda _, note: note}),
    ],
)
def test_a_faithful_port_is_the_same_and_a_mistake_there_differs(classes, tmp_path, name, args, mistake):
    port, file = getattr(watch_port, name), tmp_path / "recorded.jsonl"
    java, right = JavaPlugin(f"Watch::{name.lower()}", args, classes), PythonPlugin(port, [name, *args])
    report = check_port(java, right, builtin=False, search=100, record=file)
    assert report.verdict == "same", str(report)
    with pytest.raises(AssertionError, match="The port differs"):
        assert_parity(file, PythonPlugin(type("Wrong", (port,), mistake), [name, *args]))


@needs_java
def test_a_port_may_keep_the_fields_where_java_keeps_a_record(classes):
    agent = {"name": "a", "tools": ["t"], "turns": [{"calls": ["t"]}] * 2}
    thrice = Scenario.model_validate({"name": "thrice", "agent": agent})
    [result] = compare(
        [thrice], JavaPlugin("Watch::fields", [], classes), lambda: watch_port.Fields("fields")
    )
    assert result.difference is None
