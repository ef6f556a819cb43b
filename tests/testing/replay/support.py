"""Recording a conversation for a test."""

import copy
import json
from contextlib import suppress

from google.genai.types import Content, FunctionResponse, Part

from rxadk import InMemoryRunner, RunConfig, StreamingMode
from rxadk.plugins import RecordingPlugin
from rxadk.testing import marbles

STREAMING = RunConfig(streaming_mode=StreamingMode.SSE)


def recording_runner(app, folder, runner_options=(), **options):
    recorded = copy.copy(app)
    recorded.plugins = [*app.plugins, RecordingPlugin(folder, **options)]
    return InMemoryRunner(app=recorded, auto_create_session=True, **dict(runner_options))


def say(runner, message, session_id="s", **options):
    """The events that the caller gets, up to any failure."""
    events = []
    with suppress(Exception):
        events.extend(runner.run(user_id="u", session_id=session_id, new_message=message, **options))
    return events


def record(app, folder, *messages, **options):
    """The file of one session, in real time. A message may be a function of the last run's events."""
    with recording_runner(app, folder) as runner:
        events = []
        for message in messages or ["hi"]:
            events = say(runner, message(events) if callable(message) else message, **options)
    [file] = folder.glob("*.jsonl")
    return file


def lines_of(file, kind=None):
    lines = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    return [line for line in lines if kind in (None, line["type"])]


def write_edited(file, lines):
    """As a person who edits a recording does, without the runs' checks."""
    file.write_text("\n".join(json.dumps({k: v for k, v in line.items() if k != "check"}) for line in lines))


def approval(confirmed):
    def answer(events):
        calls = [call for event in events for call in event.get_function_calls()]
        answers = [
            FunctionResponse(id=call.id, name=call.name, response={"confirmed": confirmed})
            for call in calls
            if call.name == "adk_request_confirmation"
        ]
        return Content(role="user", parts=[Part(function_response=each) for each in answers])

    return answer


def record_virtually(app, folder, *messages):
    with recording_runner(app, folder) as runner:
        marbles.run(runner, message=list(messages or ["hi"]))
    [file] = folder.glob("*.jsonl")
    return file
