"""One run's dispatch record, as the lines of a recording. A replay is written down by this same code."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from google.genai.types import Content, Part

from rxadk import BaseTool, Context, Event
from rxadk.plugins.recording._calls import ModelCall, ToolCall, enclosing_calls, note_order, note_race
from rxadk.plugins.recording._effects import HookNotes
from rxadk.plugins.recording._format import FORMAT_VERSION, Json, WrittenRun
from rxadk.plugins.recording._values import Values
from rxadk.records import (
    ChunkRecord,
    EventRecord,
    HookRecord,
    ModelRecord,
    MomentRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)

_OUTCOMES = {Outcome.FAILED: "failed", Outcome.CANCELLED: "cancelled"}
_MOST_RUNS_IN_A_TURN = 8  # That each of its runs repeats. A loop may wait for a person without end.
_MOST_LINES = 1_000_000  # Of one run, chunks included. It is held in memory until it ends.


class Capture:
    """Give it the run's `message` moment, and `add` each later record. At the end it is `written`.

    A record that needs an `async` guard is taken again once that has answered. So each handler reads its
    values before it changes anything.
    """

    def __init__(
        self, start: MomentRecord, values: Values, on_end: Callable[[WrittenRun, RunRecord], object]
    ) -> None:
        assert start.context is not None
        run = start.context.invocation_context
        self.values = values
        self._events = run.session.events  # Reading one copies it.
        self.written = WrittenRun((run.app_name, run.user_id, run.session_id), len(self._events))
        self.calls: dict[int | None, Any] = {}  # Each `Call`, by its attempt's `start_order`.
        self._on_end, self._exit, self._state = on_end, run.exit, dict(run.session.state)
        plugins = [each for each in run.plugin_manager.walk() if each.in_replay != "skipped"]
        self._hooks = HookNotes(values, [each.get_name() for each in plugins if each.in_replay == "recorded"])
        self.first: Json = {
            "type": "run",
            "id": run.invocation_id,
            "time": round(start.start, 3),
            "wall_time": round(time.time(), 3),
            "zone": [(local := time.localtime()).tm_zone, local.tm_gmtoff],
            "plugins": [plugin.get_name() for plugin in plugins],
            **({"masked": True} if values.is_masked else {}),
            **({"temp_keys": sorted(values.temp_keys)} if values.temp_keys else {}),
        }
        self._last: Json = {"type": "end"}
        self._lines: list[tuple[int, Json]] = []
        self._running_tools: dict[Context, ToolCall] = {}
        self._finished_tools: dict[str | None, ToolCall] = {}  # By call id, until their results are stored.
        self._streams: dict[tuple[str | None, str], list[Part]] = {}
        self._streamed: list[tuple[Json, list[Part]]] = []
        self._size = 0
        self._waiting: deque[Record] = deque()
        self.add(start)

    def add(self, record: Record) -> None:
        is_idle = type(record) is HookRecord and not self._waiting and self._hooks.is_idle(record)
        if is_idle and not _may_have_raced(record):
            return
        self._waiting.append(record)
        if len(self._waiting) == 1:
            self._exit.when_judged(self._take_waiting)

    def _take_waiting(self) -> None:
        while self._waiting:
            try:
                if self.written.error is None:
                    self._take(self._waiting[0])
            except Exception as error:
                self.written.error, self._lines = error, []
            if type(record := self._waiting.popleft()) is RunRecord:
                self._on_end(self.written, record)

    def _take(self, record: Record) -> None:
        self._size += 1
        if self._size > _MOST_LINES:
            raise MemoryError
        if record.outcome is Outcome.NEVER_ASKED or (self._running_tools and self._is_inside_a_tool(record)):
            return
        if type(record) is HookRecord:
            self._lines += [(record.start_order, line) for line in self._hooks.lines_for(record)]
            if _may_have_raced(record):
                note_race(record, list(self.calls.values()))
        elif type(record) is MomentRecord:
            self._on_moment(record)
        elif type(record) is ChunkRecord:
            if isinstance(call := self.calls.get(record.attempt_order), ModelCall):
                call.add(record)
        elif type(record) is ModelRecord or type(record) is ToolRecord:
            self._on_call_end(record)
        elif type(record) is EventRecord:
            self._on_store(record)
        elif type(record) is RunRecord:
            self._finish(record)

    def _is_inside_a_tool(self, record: Record) -> bool:
        """A replay does not run that tool, so it makes none of the tool's own calls."""
        is_request = isinstance(record, MomentRecord) and record.name == "request"
        around = [record.context] if is_request else []
        return any(context in self._running_tools for context in (*around, *enclosing_calls(record.context)))

    def _write(self, record: Record, kind: str, **fields: Any) -> Json:
        self._lines.append((record.start_order, line := {"type": kind, **fields}))
        return line

    def _on_moment(self, record: MomentRecord) -> None:
        match record.name:
            case "message":
                self._on_message(record)
            case "delivery":
                self._on_delivery(record, record.value)
            case "request" | "tool_call":
                self._on_call(record)
            case "progress" if isinstance(record.context, Context) and record.context in self._running_tools:
                self._running_tools[record.context].add_progress(record)
            case "toolset" if record.value[0].in_replay == "recorded":
                tools = [_listed(tool, self.values) for tool in record.value[1]]
                self._write(record, "toolset", agent=record.agent_name, tools=tools)
            case "mark":
                self._write(record, "mark", event=self.values.response(record.value))
            case "leaving":
                self._last["left"] = True

    def _on_message(self, record: MomentRecord) -> None:
        assert record.context is not None
        run, values, written = record.context.invocation_context, self.values, self.written
        ids = (values.any(each, "instruction") for each in written.session)
        written.header = {"type": "recording", "version": FORMAT_VERSION}
        written.header.update(zip(("app", "user", "session"), ids, strict=True))
        message, self._state_delta = record.value
        self.first["message"] = values.any(message)
        self.first["config"] = values.any(run.run_config.model_dump(exclude_defaults=True), "instruction")
        self.first["state"] = values.state(self._state, "instruction")
        written.last_turn = list(map(values.response, _last_turn(self._events, written.history_length)))
        if written.history_length:
            written.history = self._events, values.response

    def _note_state_delta(self) -> None:
        """Not with the message, since ADK's runner shows it only as it stores that."""
        if "state_delta" not in self.first:
            self.values.given_state.update(self._state_delta or {})
            self.first["state_delta"] = self.values.state(self._state_delta or {}, "user")

    def _on_call(self, start: MomentRecord) -> None:
        kind = ModelCall if start.name == "request" else ToolCall
        call = self.calls[start.attempt_order] = kind(start, self.values)
        self._lines.append((start.start_order, call.line))
        if not isinstance(call, ToolCall):
            self._hooks.requests.append(start)
        elif "runs_agent" not in call.line:
            self._running_tools[call.context] = call

    def _on_call_end(self, record: ModelRecord | ToolRecord) -> None:
        if call := self.calls.get(record.start_order):
            call.closed = record.end_order
            call.end(record)
            self._hooks.errors.append(record.error)
            if isinstance(call, ToolCall) and self._running_tools.get(call.context) is call:
                self._finished_tools[call.context.function_call_id] = self._running_tools.pop(call.context)

    def _on_store(self, record: EventRecord) -> None:
        self._note_state_delta()
        if record.outcome is Outcome.CANCELLED:
            return
        event = self.values.response(record.event)
        failure = {"error": self.values.error(record.error)} if record.error else {}
        self._write(record, "stored", event=event, **failure)
        for result in record.event.get_function_responses() if self._finished_tools else ():
            if call := self._finished_tools.pop(result.id, None):
                call.note_stored(event.get("actions", {}).get("state_delta", {}), self._hooks.written_keys)

    def _on_delivery(self, record: Record, event: Event) -> None:
        speaker = (event.branch, event.author)
        if not _is_text_chunk(event):
            self._write(record, "sent", event=self.values.response(event))
            self._streams.pop(speaker, None)
        elif event.content and event.content.parts:
            if speaker not in self._streams:
                line = self._write(record, "streamed", author=event.author, branch=event.branch)
                self._streamed.append((line, self._streams.setdefault(speaker, [])))
            self._streams[speaker] += map(Part.model_copy, event.content.parts)

    def _finish(self, record: RunRecord) -> None:
        self._note_state_delta()
        for line, parts in self._streamed:
            for name, is_thought in (("thought", True), ("text", False)):
                if text := "".join(part.text or "" for part in parts if bool(part.thought) is is_thought):
                    line[name] = self.values.any(text, "agent")
        self._hooks.finish()
        sent = [line["event"] for _, line in self._lines if line["type"] == "sent"]
        reports = {event["id"]: event["progress"] for event in sent if "progress" in event}
        for call in self.calls.values():
            call.finish(reports)
        note_order(list(self.calls.values()))
        last = self._last
        last["outcome"] = _OUTCOMES.get(record.outcome, "completed")
        last["seconds"] = round(record.end - record.start, 3)
        if record.error is not None:
            last["error"] = self.values.error(record.error)
        if self.values.left_out:
            last["left_out"] = sorted(self.values.any(key, "instruction") for key in self.values.left_out)
        if self.values.was_redacted:
            last["redacted"] = True
        too_late = {call.began for call in self.calls.values() if call.is_too_late}
        between = [line for at, line in sorted(self._lines, key=lambda each: each[0]) if at not in too_late]
        _note_lost_marks(between, self._events, last)
        self.written.lines = [self.first, *between, last]


def _may_have_raced(record: Record) -> bool:
    if type(record) is not HookRecord or record.hook != "after_tool":
        return False
    return record.outcome is Outcome.CANCELLED or record.end_order > record.start_order + 1


def _last_turn(events: list[Event], end: int) -> list[Event]:
    """Those from the user's last words on. A run may go on with that turn, and so holds it itself."""
    start, runs = end, 0
    while start and runs < _MOST_RUNS_IN_A_TURN:
        if (event := events[start := start - 1]).author == "user" and event.content:
            runs += 1 if event.get_function_responses() else _MOST_RUNS_IN_A_TURN
    return events[start:end]


def _note_lost_marks(lines: list[Json], events: list[Event], last: Json) -> None:
    """A mark has no record of its write, so the session tells whether that succeeded."""
    if last["outcome"] != "completed" and (marks := [each for each in lines if each["type"] == "mark"]):
        stored = {event.id for event in events[-len(lines) - 1 :]}
        for line in [each for each in marks if each["event"]["id"] not in stored]:
            line["error"] = last.get("error")


def _is_text_chunk(event: Event) -> bool:
    if not event.partial or event.progress or event.turn_complete or event.error_code:
        return False
    return all(part.text is not None for part in (event.content or Content()).parts or ())


def _listed(tool: BaseTool, values: Values) -> Json:
    declared = (declaration := tool.declaration()) and values.schema(declaration)
    return {"name": tool.name, "declaration": declared, "is_long_running": tool.is_long_running}
