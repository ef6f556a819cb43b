"""One run as AG-UI's events."""

from collections.abc import Iterable, Iterator
from typing import Any

from ag_ui import core
from google.genai.types import FunctionCall

from rxadk.data import Event, State
from rxadk.server._adk_json import Frames, is_removal, plain, text
from rxadk.server._log import Status
from rxadk.server._messages import CONFIRMATION

OWN_RESULT = "rxadk-result-"  # Starts the id of a tool's message that is ours, which the client repeats.

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "payload": {}},
    "required": ["approved"],
}


def is_threads(key: str) -> bool:
    """A client holds only the thread's own state. Its old copy of a shared key would undo others' writes."""
    return not key.startswith((State.APP_PREFIX, State.USER_PREFIX, State.TEMP_PREFIX))


class AgUiFrames(Frames):
    def __init__(self, request: core.RunAgentInput, state: dict[str, Any]) -> None:
        self._ids: dict[str, Any] = {"thread_id": request.thread_id, "run_id": request.run_id}
        self._state = {key: plain(value) for key, value in state.items() if is_threads(key)}
        self._messages = list(request.messages)
        self._streaming: dict[tuple[str, str | None], core.AssistantMessage] = {}  # By agent and branch.
        self._is_rewritten = False  # A reply is not the sum of its chunks, as after a retry or a refusal.
        self._pending: list[str] = []
        self._interrupts: list[core.Interrupt] = []
        self._error: core.RunErrorEvent | None = None

    @staticmethod
    def failure(message: str, error_id: str) -> str:
        return _json(core.RunErrorEvent(message=message, code=error_id))

    def opening(self) -> Iterable[str]:
        return map(_json, [core.RunStartedEvent(**self._ids), core.StateSnapshotEvent(snapshot=self._state)])

    def of(self, event: Event) -> Iterable[str]:
        return map(_json, self._chunk(event) if event.partial else self._whole(event))

    def closing(self, status: Status) -> Iterable[str]:
        events: list[core.BaseEvent] = [
            core.TextMessageEndEvent(message_id=message.id) for message in self._streaming.values()
        ]
        if self._is_rewritten:
            events.append(core.MessagesSnapshotEvent(messages=self._messages))
        outcome: Any = None
        if status == "cancelled":
            outcome = core.RunFinishedCancelledOutcome()
        elif self._interrupts:
            outcome = core.RunFinishedInterruptOutcome(interrupts=self._interrupts)
        elif self._pending:
            outcome = core.RunFinishedSuccessOutcome(pending_tool_call_ids=self._pending)
        finished = core.RunFinishedEvent(**self._ids, outcome=outcome)
        return map(_json, [*events, self._error if self._error and not outcome else finished])

    def _chunk(self, event: Event) -> Iterator[core.BaseEvent]:
        if event.progress:
            yield core.CustomEvent(name="progress", value=plain(event.progress))
        yield from self._say(event, event.text)

    def _say(self, event: Event, words: str) -> Iterator[core.BaseEvent]:
        if not words:
            return
        if (message := self._streaming.get((event.author, event.branch))) is None:
            message = self._streaming[event.author, event.branch] = self._new_message(event)
            yield core.TextMessageStartEvent(message_id=message.id, role="assistant", name=event.author)
        message.content = (message.content or "") + words
        yield core.TextMessageContentEvent(message_id=message.id, delta=words)

    def _whole(self, event: Event) -> Iterator[core.BaseEvent]:
        if event.error_code:
            self._error = core.RunErrorEvent(
                message=event.error_message or event.error_code, code=event.error_code
            )
        elif event.text:
            self._error = None
        if event.content:
            yield from self._reply(event)
            yield from self._results(event)
        for part in (event.content and event.content.parts) or ():
            if part.inline_data or part.file_data:
                yield core.CustomEvent(name="file", value=plain(part))
        if event.actions.artifact_delta:
            yield core.CustomEvent(name="artifacts", value=event.actions.artifact_delta)
        if patch := list(self._patch(event.actions.state_delta)):
            yield core.StateDeltaEvent(delta=patch)

    def _reply(self, event: Event) -> Iterator[core.BaseEvent]:
        message = self._streaming.get((event.author, event.branch))
        streamed = (message and message.content) or ""
        if message and not event.text.startswith(streamed):
            message.content, self._is_rewritten = event.text, True
        else:
            yield from self._say(event, event.text.removeprefix(streamed))
        if message := self._streaming.pop((event.author, event.branch), None):
            yield core.TextMessageEndEvent(message_id=message.id)
        for call in event.get_function_calls():
            is_long_running = call.id in (event.long_running_tool_ids or ())
            if is_long_running and call.name == CONFIRMATION:
                self._interrupts.append(_interrupt(call))
                continue
            message = message or self._new_message(event)
            id, name, arguments = call.id or "", call.name or "", text(plain(call.args or {}))
            made = core.ToolCall(id=id, function=core.FunctionCall(name=name, arguments=arguments))
            message.tool_calls = [*(message.tool_calls or ()), made]
            if is_long_running:
                self._pending.append(id)
            yield core.ToolCallStartEvent(tool_call_id=id, tool_call_name=name, parent_message_id=message.id)
            yield core.ToolCallArgsEvent(tool_call_id=id, delta=arguments)
            yield core.ToolCallEndEvent(tool_call_id=id)

    def _results(self, event: Event) -> Iterator[core.BaseEvent]:
        for index, result in enumerate(event.get_function_responses()):
            id = result.id or ""
            if id not in event.actions.requested_tool_confirmations:  # Its real result follows the approval.
                self._pending = [each for each in self._pending if each != id]
                message_id, content = f"{OWN_RESULT}{event.id}-{index}", text(plain(result.response))
                self._messages.append(core.ToolMessage(id=message_id, tool_call_id=id, content=content))
                yield core.ToolCallResultEvent(
                    message_id=message_id, tool_call_id=id, content=content, role="tool"
                )

    def _new_message(self, event: Event) -> core.AssistantMessage:
        self._messages.append(message := core.AssistantMessage(id=event.id, name=event.author))
        return message

    def _patch(self, delta: dict[str, Any]) -> Iterator[Any]:
        for key in filter(is_threads, delta):
            path = "/" + key.replace("~", "~0").replace("/", "~1")
            if not is_removal(delta[key]):
                self._state[key] = plain(delta[key])
                yield {"op": "add", "path": path, "value": self._state[key]}
            elif key in self._state:
                del self._state[key]
                yield {"op": "remove", "path": path}


def _interrupt(question: FunctionCall) -> core.Interrupt:
    asked = question.args or {}
    call, confirmation = asked.get("originalFunctionCall", {}), asked.get("toolConfirmation", {})
    return core.Interrupt(
        id=question.id or "",
        reason="tool_call",
        message=confirmation.get("hint") or f"Approve {call.get('name')}?",
        tool_call_id=call.get("id"),
        response_schema=_APPROVAL,
        metadata={"payload": confirmation.get("payload")},
    )


def _json(event: core.BaseEvent) -> str:
    return event.model_dump_json(by_alias=True)
