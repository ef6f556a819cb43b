"""Writes down what rxadk does, in the raw lines that `java/Trace.java` and `java/HookCall.java` write."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from enum import Enum
from math import ceil
from typing import Any

from google.genai.types import Content, Part
from pydantic import BaseModel
from reactivex.scheduler import VirtualTimeScheduler
from reactivex.testing import TestScheduler

from rxadk.context import Context, InvocationContext
from rxadk.context.internal import step_of
from rxadk.data import Event, EventActions, LlmRequest, LlmResponse
from rxadk.hooks.internal import POINTS
from rxadk.parity._player.errors import Errors
from rxadk.parity._scenarios.turn import StandInScript
from rxadk.parity._traces.normalise import Trace, TraceLine
from rxadk.rx import Completable


class TraceWriter:
    """What happened in one scenario, in order, and the clock of its scripted delays."""

    def __init__(self, is_final: Callable[[Event], bool] = Event.is_final_response) -> None:
        self.clock: VirtualTimeScheduler = TestScheduler()
        self.elapsed = 0.0  # The seconds that the scenario's delays have taken.
        self.in_subject = False  # While we wait for the plugin under test, nobody can move the clock.
        self.stand_ins: Mapping[str, StandInScript] = {}  # Set once the plugin has been made.
        self.errors = Errors()
        self.own_object: Callable[[object], TraceLine | None] = lambda _: (
            None
        )  # Writes down one of the port's.
        self._encode = json.JSONEncoder(
            default=lambda value: self.own_object(value) or _value(value, is_final)
        ).encode
        self._timers = 0
        self._failable = Counter[str]()
        self._lines: list[str] = []

    def add(self, at: str, **fields: object) -> None:
        # Serialised at once, so that later edits do not show.
        self._lines.append(self._encode({"at": at, **fields}))

    def fails(self, stand_in: str, method: str) -> bool:
        """Counts this call of a stand-in, and gives whether the scenario has it fail."""
        script = self.stand_ins.get(stand_in)
        if not (script and script.fails(method)):
            return False
        self._failable[stand_in] += 1
        return script.nth in (None, self._failable[stand_in])

    def frozen(self, line: TraceLine) -> TraceLine:
        """The line as plain JSON values."""
        return dict(json.loads(self._encode(line)))

    def add_outcome(
        self, by: str, hook: str, value: object, error: BaseException | None, **more: object
    ) -> None:
        at = "fail" if error is not None else "pass" if value is None else "answer"
        self.add(at, by=by, hook=hook, value=value, error=error, **more)

    def after(self, ticks: float) -> Completable:
        """A tick is a second. Each timer has its own slot in it, so no two are ever due together."""
        if not ticks or self.in_subject:
            return Completable.complete()
        self._timers += 1
        due = self.elapsed + ticks
        wait = timedelta(seconds=ceil(ticks), microseconds=10 * self._timers - self.clock.now.microsecond)
        return Completable.timer(wait).do_on_complete(
            lambda: setattr(self, "elapsed", max(self.elapsed, due))
        )

    def trace(self) -> Trace:
        """The lines since the last call."""
        lines, self._lines = self._lines, []
        return list(json.loads(f"[{','.join(lines)}]"))


def named(hook: str, values: Sequence[Any]) -> dict[str, Any]:
    # From the end, since an agent's own before- and after-agent callbacks are not given the agent.
    return dict(zip(reversed(POINTS[hook].parameters), reversed(values), strict=False))


def _context_of(args: Mapping[str, Any]) -> Context | None:
    return args.get("callback_context") or args.get("tool_context")


def run_of(args: Mapping[str, Any]) -> InvocationContext | None:
    context = _context_of(args)
    return context.invocation_context if context else args.get("invocation_context")


def describe(hook: str, args: Mapping[str, Any]) -> TraceLine:
    """What a hook is given. Of a request, only the instruction."""
    context, run = _context_of(args), run_of(args)
    if run is None:
        return {}
    return {
        "run": run.invocation_id,
        "agent": run.agent.name,
        "branch": run.branch,
        "state": _state(context, run),
        "event_id": context.event_id if context and "model" in hook else None,
        "message": args.get("user_message"),
        "event": args.get("event"),
        "instruction": _texts(args["llm_request"].config.system_instruction)
        if "llm_request" in args
        else None,
        "response": args.get("llm_response"),
        "tool": args["tool"].name if "tool" in args else None,
        "call_id": context.function_call_id if context and "tool" in args else None,
        "args": args.get("tool_args"),
        "result": args.get("result"),
        "error": args.get("error"),
    }


def _state(context: Context | None, run: InvocationContext) -> dict[str, Any]:
    """Not through `context.state`, where it would count as a read, and make a later write clash."""
    if context:
        step_of(context).flush()
    return run.session.state


def describe_fully(hook: str, args: Mapping[str, Any]) -> TraceLine:
    """The same with the whole request, and all else that the hook can change."""
    context, run = _context_of(args), run_of(args)
    request = describe_request(args["llm_request"]) if "llm_request" in args else {}
    changeable = {"actions": context and context.actions, "run_ended": run and run.end_invocation}
    return describe(hook, args) | request | changeable


def describe_request(request: LlmRequest) -> TraceLine:
    return {
        "model": request.model,
        "instruction": _texts(request.config.system_instruction),
        "config": request.config,
        "callable": list(request.tools_dict),
        "contents": list(request.contents),
    }


def _texts(instruction: object) -> list[str]:
    match instruction:
        case list():
            return [text for item in instruction for text in _texts(item)]
        case Content():
            return _texts(instruction.parts)
        case Part():
            return _texts(instruction.text)
    return [instruction] if isinstance(instruction, str) else []


def _value(value: object, is_final: Callable[[Event], bool]) -> object:
    match value:
        case Event():
            return (
                _response(value)
                | _actions(value.actions)
                | {
                    "author": value.author,
                    "branch": value.branch,
                    "final": is_final(value),
                    "long_running": len(value.long_running_tool_ids or ()),
                }
            )
        case LlmResponse():
            return _response(value)
        case EventActions():
            return _actions(value)
        case BaseModel():
            return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
        case Enum():
            return value.name
        case Mapping():
            return dict(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case bytes():
            return base64.b64encode(value).decode()
        case date():
            return value.isoformat()
        case BaseException():
            return str(value)  # Their classes cannot match across languages.
    return f"<{type(value).__name__} {value}>"


def _response(response: LlmResponse) -> TraceLine:
    return {
        name: value for name in LlmResponse.model_fields if (value := getattr(response, name)) is not None
    }


def _actions(actions: EventActions) -> TraceLine:
    return {
        "state_delta": actions.state_delta,
        "artifact_delta": actions.artifact_delta,
        "transfer": actions.transfer_to_agent,
        "escalate": actions.escalate,
        "skip_summarization": actions.skip_summarization,
        "end_invocation": actions.end_invocation,
        "confirmations": actions.requested_tool_confirmations,
    }
