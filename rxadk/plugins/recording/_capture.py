"""One run's dispatch record, as the lines of a recording. A replay is written down by this same code."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any

from google.genai.types import Content, Part

from rxadk import BaseTool, Context, Event, Plugin, PluginManager
from rxadk.plugins.recording._calls import Call, ModelCall, ToolCall, enclosing_calls, note_order
from rxadk.plugins.recording._effects import effects_of
from rxadk.plugins.recording._values import Json, Values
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


class Capture:
    """Give it the run's `message` moment, and `add` each later record. After the `RunRecord` it has `lines`."""

    def __init__(
        self,
        start: MomentRecord,
        temp_keys: Collection[str] = (),
        is_replay: bool = False,
        is_masked: bool = True,
    ) -> None:
        assert start.context is not None
        run = start.context.invocation_context
        self.values = values = Values(run.exit, temp_keys, is_masked)
        self.history: list[Event] = list.copy(run.session.events)  # Unread, and so not yet copied.
        self.lines: list[Json] = []
        self.calls: dict[int | None, Call] = {}  # By their `start_order`.
        self.sent = 0  # How many whole events the caller has got.
        self.size = 0  # In records.
        self._is_replay = is_replay
        plugins = list(plugins_in(run.plugin_manager))
        self._recorded = {plugin.get_name() for plugin in plugins if plugin.in_replay == "recorded"}
        self._asked: Counter[tuple[str, str, str]] = Counter()
        self._running_tools: dict[Context, ToolCall] = {}
        self._streams: dict[tuple[str | None, str], list[Json]] = {}
        self._streamed: list[tuple[Json, list[Json]]] = []
        self._errors: list[Exception | None] = []
        message, state_delta = start.value
        first = {
            "type": "run",
            "id": run.invocation_id,
            "time": round(start.start, 3),
            "message": values.any(message),
            "state_delta": values.state(state_delta or {}, "user"),
            "config": values.any(run.run_config, "instruction"),
            "plugins": [plugin.get_name() for plugin in plugins if plugin.in_replay != "skipped"],
            "state": values.state(run.session.state, "instruction"),
            **({"masked": True} if is_masked else {}),
            **({"temp_keys": sorted(temp_keys)} if temp_keys else {}),
        }
        self._lines: list[tuple[int, Json]] = [(start.start_order, first)]
        self._start = start.start
        self._last_call = -1  # Its order.

    def add(self, record: Record) -> None:
        self.size += 1
        if record.outcome is Outcome.NEVER_ASKED or (self._running_tools and self._is_inside_a_tool(record)):
            return
        if type(record) is HookRecord:
            self._on_hook(record)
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
            self._on_end(record)

    def _is_inside_a_tool(self, record: Record) -> bool:
        """A replay does not run that tool, so it makes none of the tool's own calls."""
        is_request = isinstance(record, MomentRecord) and record.name == "request"
        around = [record.context] * is_request + list(enclosing_calls(record.context))
        return any(context in self._running_tools for context in around)

    def _write(self, record: Record, kind: str, **fields: Any) -> Json:
        self._lines.append((record.start_order, line := {"type": kind, **fields}))
        return line

    def _on_moment(self, record: MomentRecord) -> None:
        context = record.context
        if record.name == "delivery":
            self._on_delivery(record, record.value)
        elif record.name == "toolset" and record.value[0].in_replay == "recorded":
            tools = [_listed(tool, self.values) for tool in record.value[1]]
            self._write(record, "toolset", agent=record.agent_name, tools=tools)
        elif record.name == "progress" and isinstance(context, Context) and context in self._running_tools:
            self._running_tools[context].add_progress(record)
        elif record.name == "request":
            self._begin(record, ModelCall(record, self.values))
        elif record.name == "tool_call":
            self._begin(record, call := ToolCall(record, self.values))
            if "runs_agent" not in call.line:
                self._running_tools[call.context] = call

    def _begin(self, start: MomentRecord, call: Call) -> None:
        self.calls[start.attempt_order], self._last_call = call, start.start_order
        self._lines.append((start.start_order, call.line))

    def _on_call_end(self, record: ModelRecord | ToolRecord) -> None:
        if call := self.calls.get(record.start_order):
            call.closed = record.end_order
            call.end(record)
            self._errors.append(record.error)
            if self._running_tools.get(context := call.context) is call:
                del self._running_tools[context]

    def _on_hook(self, record: HookRecord) -> None:
        if record.name in self._recorded and record.is_plugin:
            self._on_recorded_hook(record)
        is_idle = record.outcome is Outcome.PASSED and not record.edits and (record.subscriptions or 0) < 2
        if is_idle and self._last_call < record.start_order:
            return
        effects = [] if is_idle else list(effects_of(record, self.values, keep_redactions=self._is_replay))
        # An error also passes through the wrap hooks around its origin.
        if record.error is not None and not any(record.error is known for known in self._errors):
            self._errors.append(record.error)
            effects.append({"did": "failed", "value": type(record.error).__name__})
        if self._last_call > record.start_order and self._called_a_model(record):
            effects.append({"did": "called a model"})
        who = {"plugin" if record.is_plugin else "callback": record.name}
        for effect in effects:
            line = {"type": "hook", **who, "hook": record.hook, "agent": record.agent_name, **effect}
            if effect.get("path") != "chunks" or line != self._lines[-1][1]:
                self._lines.append((record.start_order, line))

    def _called_a_model(self, record: HookRecord) -> bool:
        since = takewhile(lambda call: call.began > record.start_order, reversed(self.calls.values()))
        return not record.hook.startswith(("wrap_", "gate_")) and any(
            call.context is record.context for call in since
        )

    def _on_recorded_hook(self, record: HookRecord) -> None:
        """What a replay needs in order to act in this plugin's place."""
        self._asked[key := (record.name, record.hook, record.agent_name)] += 1
        given: Json = {}
        if record.outcome is Outcome.ANSWERED:
            given["answer"] = self.values.any(
                record.answer, "tool" if isinstance(record.answer, dict) else "agent"
            )
        elif record.error is not None and not record.subscriptions:
            given["error"] = self.values.error(record.error)
        if given and (request := record.arguments.get("llm_request")):
            given["request"] = self.values.request(request)
        if writes := {edit.path[6:]: edit.after for edit in record.edits if edit.path.startswith("state.")}:
            given["state"] = self.values.state(writes)
        if given:
            where = dict(zip(("plugin", "hook", "agent"), key, strict=True))
            self._write(record, "answer", **where, asked=self._asked[key], **given)

    def _on_store(self, record: EventRecord) -> None:
        if record.outcome is not Outcome.CANCELLED:
            event = self.values.response(record.event)
            failure = {"error": self.values.error(record.error)} if record.error else {}
            self._write(record, "stored", event=event, **failure)

    def _on_delivery(self, record: Record, event: Event) -> None:
        speaker = (event.branch, event.author)
        if not _is_text_chunk(event):
            self._streams.pop(speaker, None)
            self._write(record, "sent", event=self.values.response(event))
            self.sent += not event.partial
        elif event.content and event.content.parts:
            if speaker not in self._streams:
                line = self._write(record, "streamed", author=event.author, branch=event.branch)
                self._streamed.append((line, self._streams.setdefault(speaker, [])))
            self._streams[speaker] += (
                {"text": part.text, "thought": part.thought} for part in event.content.parts
            )

    def _on_end(self, record: RunRecord) -> None:
        for line, parts in self._streamed:
            for name, is_thought in (("thought", True), ("text", False)):
                if text := "".join(part["text"] for part in parts if bool(part["thought"]) is is_thought):
                    line[name] = self.values.redacted(text, "agent")
        for call in self.calls.values():
            call.finish()
        note_order(list(self.calls.values()))
        self.calls = {}  # They hold the run's contexts, which need not wait for the writer.
        last = self._write(record, "end", outcome=_OUTCOMES.get(record.outcome, "completed"))
        last["seconds"] = round(record.end - self._start, 3)
        if record.error is not None:
            last["error"] = self.values.error(record.error)
        if self.values.was_redacted:
            last["redacted"] = True
        if self.values.left_out:
            last["left_out"] = sorted(map(self.values.redacted, self.values.left_out))
        first, *between, _ = self._lines
        self.lines = [first[1], *(line for _, line in sorted(between, key=lambda each: each[0])), last]


def plugins_in(manager: PluginManager) -> Iterator[Plugin]:
    """Its plugins in order, with each bundle's in the bundle's place."""
    for plugin in manager.plugins:
        yield from plugins_in(plugin) if isinstance(plugin, PluginManager) else [plugin]


def _is_text_chunk(event: Event) -> bool:
    parts: list[Part] = (event.content or Content()).parts or []
    says_more = event.progress or event.turn_complete or event.error_code
    return bool(event.partial) and not says_more and all(part.text is not None for part in parts)


def _listed(tool: BaseTool, values: Values) -> Json:
    declaration = tool.declaration()
    declared = declaration and values.redacted(declaration.model_dump(mode="json", exclude_none=True))
    return {"name": tool.name, "declaration": declared, "is_long_running": tool.is_long_running}
