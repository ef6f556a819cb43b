"""The format: old files, files as people save them, and damaged ones."""

import json
import sys
from pathlib import Path

import pytest

from rxadk import App, LlmAgent, plugins
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import lines_of, record, write_edited

FORMAT_1 = Path(__file__).with_name("format_1") / "retry.jsonl"


def look_up(key: str, tool_context):
    """Find a value."""
    tool_context.state["found"] = key
    return {"value": "café"}


def app_of(turns=()):
    agent = LlmAgent("clerk", model=ScriptedLlm(turns), tools=[look_up])
    return App(name="shop", root_agent=agent, plugins=[plugins.RetryPlugin(delay=0.001)])


def replayed(tmp_path, data):
    (file := tmp_path / "copy.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
    return marbles.replay(file, app_of())


@pytest.fixture
def text():
    return FORMAT_1.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", " \n\n")).rstrip().encode(),
    ],
)
def test_format_1_replays_however_it_is_saved(tmp_path, text, saved):
    result = replayed(tmp_path, saved(text))
    result.expect_same()
    assert (result.run_count, result.events[-1].text, result.session.state) == (2, "Bye.", {"found": "a"})


def test_a_file_cut_short_replays_up_to_its_last_whole_run(tmp_path, text):
    data = text.encode()
    second_run = data.rindex(b'{"type": "run"')
    for length in (
        second_run + 1,
        data.index(b"\n", second_run) + 1,
        data.rindex("é".encode()) + 1,
        len(data) - 3,
    ):
        result = replayed(tmp_path, data[:length])
        result.expect_same()
        assert result.run_count == 1 and any("left out" in note for note in result.notes)


def test_recording_goes_on_after_a_crash(tmp_path):
    file = record(app_of(["a", "b"]), tmp_path, "one", "two")
    file.write_bytes(file.read_bytes()[:-40] + b'\n{"type": "recor')
    result = marbles.replay(record(app_of(["c"]), tmp_path, "three"), app_of())
    result.expect_same()
    assert [event.text for event in result.events] == ["a", "c"]


def test_text_cannot_end_a_line_or_steer_a_terminal(tmp_path):
    odd = "a\u2028b\x85c\x1b[2J\u202e\r"
    file = record(app_of([odd]), tmp_path, odd)
    assert file.read_text(encoding="utf-8").replace("\n", "").isprintable()
    assert marbles.replay(file, app_of()).events[0].text == odd


def without_line(text, kind):
    start = text.index(f'{{"type": "{kind}"')
    return text[:start] + text[text.index("\n", start) + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "no whole run"),
        (lambda text: "a,b\n1,2\n", "is not a recording"),
        (lambda text: '{"v": 1}\n', "is not a recording"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "format 4.*Upgrade"),
        (lambda text: text.replace('"outcome"', "outcome", 1), r"Line \d+ .* not one whole JSON object"),
        (lambda text: text.replace('"type": "tool"', '"type": "toll"'), "its type is not one of"),
        (lambda text: text.replace('"wait": 0', '"wait": -1', 1), "wait: Input should be greater"),
        (lambda text: text.replace('"message"', '"massage"', 1), "Line 2 .* message: Field required"),
        (lambda text: text.replace('"history": 0', '"history": 9'), "needs an earlier run"),
        (
            lambda text: text.replace('{"value"', '{"value":' * 5000 + "1" + "}" * 4999 + ', "x"', 1),
            "is damaged",
        ),
        (lambda text: text.replace('"café"', "[" * 400 + "]" * 400, 1), "nested more than"),
        (lambda text: text.encode("cp1252"), "not UTF-8"),
        (lambda text: without_line(text, "end"), "the run before it has no end"),
        (lambda text: without_line(text, "run"), "it is in no run"),
        (lambda text: text.encode("utf-16"), "those are UTF-8"),
    ],
)
def test_a_file_with_no_whole_run_gets_a_clear_error(tmp_path, text, damage, message):
    with pytest.raises(marbles.RecordingError, match=message):
        replayed(tmp_path, damage(text))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (file := tmp_path / "big.jsonl").open("wb") as stream:
        stream.truncate(200_000_000)
    with pytest.raises(marbles.RecordingError, match="200,000,000 bytes"):
        marbles.replay(file, app_of())


@pytest.mark.parametrize("name", ["this.s", "SystemExit", "exec"])
def test_nothing_that_a_file_names_is_imported_or_run(tmp_path, name):
    file = record(app_of([ValueError("no")]), tmp_path)
    file.write_text(file.read_text().replace('"ValueError"', json.dumps(name)))
    with pytest.raises(marbles.RecordingError, match='on purpose, remove "check"'):
        marbles.replay(file, app_of())
    write_edited(file, lines_of(file))
    error = marbles.replay(file, app_of()).error
    assert type(error).__bases__ == (Exception,) and "this" not in sys.modules
