"""One attempt at a model or tool call, as a line of a recording."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from google.genai.types import Part

from rxadk import AgentTool, BaseTool, Context, InvocationContext
from rxadk.plugins.recording._format import Json
from rxadk.plugins.recording._values import Values
from rxadk.records import ChunkRecord, HookRecord, ModelRecord, MomentRecord, Outcome, ToolRecord


class Call:
    """`line` says "cancelled" until the attempt has ended in some other way. `finish` is for the run's end."""

    def __init__(self, kind: str, start: MomentRecord, values: Values, **fields: Any) -> None:
        assert isinstance(start.context, Context)
        self.context, self._values = start.context, values
        self.began = self.closed = start.start_order
        self.first_signal: int | None = None
        self.ended: int | None = None  # The order of its last signal, unless it was cancelled.
        self.is_too_late = False  # A hedge that began as its rival's answer was on its way. That is a race.
        branches = [each.branch for each in (self.context, *enclosing_calls(self.context)) if each.branch]
        branch = {"branch": ".".join(reversed(branches))} if branches else {}
        self.line: Json = {"type": kind, "agent": start.agent_name, **branch, **fields, "cancelled": True}


class ModelCall(Call):
    def __init__(self, start: MomentRecord, values: Values) -> None:
        super().__init__("model", start, values)
        self.line.update(values.request(start.value, self.context), responses=[])
        self._last_order = start.start_order

    def add(self, chunk: ChunkRecord) -> None:
        response = self._values.response(chunk.response, is_chunk=bool(chunk.response.partial))
        self.line["responses"].append({"wait": round(chunk.waited, 3), "response": response})
        self._last_order, self.first_signal = chunk.start_order, self.first_signal or chunk.start_order
        if not chunk.response.partial:  # It has answered, even if its reader now leaves.
            self.ended = chunk.start_order

    def end(self, record: ModelRecord) -> None:
        if record.outcome is not Outcome.CANCELLED:
            self.line.pop("cancelled", None)
            self.ended = record.end_order if record.error else self._last_order
        if record.error:
            self.line.update(wait=round(record.waited, 3), error=self._values.error(record.error))

    def finish(self, sent: Mapping[str, Json]) -> None:
        responses = [each["response"] for each in self.line["responses"]]
        self._values.redact_chunks([response for response in responses if response.get("partial")], sent)


class ToolCall(Call):
    def __init__(self, start: MomentRecord, values: Values) -> None:
        tool, args = start.value
        super().__init__("tool", start, values, name=tool.name, args=values.any(args))
        if is_agent_call(tool):  # Nothing comes from outside but what its agent's own calls bring.
            self.line["runs_agent"] = True
        self._time = start.start
        self._keeps_writes = isinstance(tool, AgentTool) and not is_agent_call(tool)

    def add_progress(self, moment: MomentRecord) -> None:
        event = self._values.response(moment.value, is_chunk=not moment.value.turn_complete)
        self.line.setdefault("progress", []).append({"wait": self._wait_until(moment.start), "event": event})

    def end(self, record: ToolRecord) -> None:
        writes = self.context.actions.state_delta if self._keeps_writes and record.result is None else None
        if writes:  # Those of its agent's finished steps, which stay though the call did not finish.
            self.line["kept"] = self._values.state(writes)
        if record.outcome is Outcome.CANCELLED and "runs_agent" not in self.line:
            return
        if "runs_agent" not in self.line:
            self.line.update(self._ending(record), wait=self._wait_until(record.end))
            self.ended = record.end_order
        del self.line["cancelled"]

    def _ending(self, record: ToolRecord) -> Json:
        if record.error:
            return {"error": self._values.error(record.error)}
        result = record.result or {}
        only = result.get("result")
        if isinstance(only[0] if isinstance(only, list) and only else only, Part):
            ending = {"parts": self._values.any(only, "tool")}
        else:
            ending = {"result": self._values.any(result, "tool")}
        if record.is_bare:
            ending["is_bare"] = True
        self._values.given_state.update(self.context.actions.state_delta)
        actions = self._values.actions(vars(self.context.actions))
        return ending | {"actions": actions} if actions else ending

    def note_stored(self, delta: Json, written_by_hooks: Collection[str]) -> None:
        """What `state.modify` comes to is known only as it is stored, and a replay does not have its function."""
        own = self.line.get("actions", {}).get("state_delta", {})
        if keys := [key for key in own if key in delta and key not in written_by_hooks]:
            own.update({key: delta[key] for key in keys})
            self.line["as_stored"] = keys

    def finish(self, sent: Mapping[str, Json]) -> None:
        events = [each["event"] for each in self.line.get("progress", ())]
        for author in {event["author"] for event in events}:
            chunks = [each for each in events if each["author"] == author and not each.get("turn_complete")]
            self._values.redact_chunks(chunks, sent)

    def _wait_until(self, time: float) -> float:
        waited, self._time = time - self._time, time
        return round(max(0.0, waited), 3)


def is_agent_call(tool: BaseTool) -> bool:
    """Whether the tool only runs an agent under the app's plugins. A replay runs that agent too."""
    return getattr(tool, "runs_agent", False) or (
        isinstance(tool, AgentTool) and tool.include_plugins and type(tool).run_async is AgentTool.run_async
    )


def note_order(calls: Sequence[Call]) -> None:
    """Lines are in the order of their starts. For calls that ran side by side, a replay needs more than that."""
    ended = [call for call in calls if call.ended]
    if (as_ended := sorted(ended, key=lambda call: call.ended or 0)) != ended:
        for turn, call in enumerate(as_ended):
            call.line["turn"] = turn
    for place, call in enumerate(calls):
        if not (signal := call.first_signal or call.ended):
            continue
        for other in calls[place + 1 : bisect_left(calls, call.closed, key=lambda each: each.began)]:
            if other.context == call.context and other.began < signal:
                call.line["overlaps"] = call.line.get("overlaps", 0) + 1
            elif other.context == call.context and not (other.first_signal or other.ended):
                other.is_too_late = (
                    isinstance(call, ModelCall) and other.line.get("keys") == call.line["keys"]
                )


def note_race(hook: HookRecord, calls: Sequence[Call]) -> None:
    """How an `after_tool` hook that waited fared against the calls beside its own. Real time decided that."""
    assert isinstance(hook.context, Context)
    call_id = hook.context.function_call_id
    own = next((call for call in reversed(calls) if call.context.function_call_id == call_id), None)
    if own is None:
        return
    ended = [call for call in calls if call.ended]
    if hook.outcome is Outcome.CANCELLED:
        own.line["is_cut"] = True
        failed = (call for call in ended if "error" in call.line and call is not own)
        if any(call.closed > own.began or call.context.branch != own.context.branch for call in failed):
            own.line["lost_in"] = hook.name  # It lost a race with a failure.
    elif any((call.ended or 0) > hook.start_order for call in ended):
        own.line.setdefault("outlasted", {})[hook.name] = len(ended)


def enclosing_calls(context: Context | InvocationContext | None) -> Iterator[Context]:
    """The tool calls that started the agent of `context`, innermost first."""
    while context is not None:
        if isinstance(context := context.invocation_context.parent, Context):
            yield context
