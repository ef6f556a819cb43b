"""Writes down what rxadk does, in the raw lines that `java/Trace.java` and `java/Call.java` write."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from reactivex.scheduler import VirtualTimeScheduler
from reactivex.testing import TestScheduler

from rxadk.data import Event, LlmRequest, LlmResponse
from rxadk.parity._trace import Line, Trace, normalise
from rxadk.rx import Completable


class Recorder:
    """What happened in one scenario, in order, and the clock of its scripted delays."""

    def __init__(self) -> None:
        self.clock: VirtualTimeScheduler = TestScheduler()
        self.clock_stopped = False  # While we wait for the plugin under test, nobody can move the clock.
        self._timers = 0
        self._lines: list[str] = []

    def add(self, at: str, **fields: object) -> None:
        # Serialised at once, so that later edits do not show.
        self._lines.append(json.dumps({"at": at, **fields}, default=_value))

    def after(self, ticks: int) -> Completable:
        """A tick is a second. Each timer has its own slot in it, so no two are ever due together."""
        if not ticks or self.clock_stopped:
            return Completable.complete()
        self._timers += 1
        return Completable.timer(
            timedelta(seconds=ticks, microseconds=10 * self._timers - self.clock.now.microsecond)
        )

    def trace(self) -> Trace:
        return normalise(f"[{','.join(self._lines)}]")


def describe(hook: str, args: Mapping[str, Any]) -> Line:
    """Everything that a hook can see."""
    context = args.get("callback_context") or args.get("tool_context")
    run = context.invocation_context if context else args.get("invocation_context")
    if run is None:
        return {}
    return {
        "run": run.invocation_id,
        "agent": run.agent.name,
        "branch": run.branch,
        "state": context.state if context else run.session.state,
        "event_id": context.event_id if context and "model" in hook else None,
        "message": args.get("user_message"),
        "event": args.get("event"),
        "instruction": args["llm_request"].instruction_text if "llm_request" in args else None,
        "response": args.get("llm_response"),
        "tool": args["tool"].name if "tool" in args else None,
        "call_id": context.function_call_id if context and "tool" in args else None,
        "args": args.get("tool_args"),
        "result": args.get("result"),
        "error": args.get("error"),
    }


def declared(request: LlmRequest) -> list[str]:
    """The tools as the model is told of them."""
    tools = request.config.tools or ()
    return sorted(one.name for tool in tools for one in getattr(tool, "function_declarations", None) or ())


def _value(value: object) -> object:
    match value:
        case Event(actions=actions):
            return _response(value) | {
                "author": value.author,
                "branch": value.branch,
                "final": value.is_final_response(),
                "long_running": len(value.long_running_tool_ids or ()),
                "state_delta": actions.state_delta,
                "artifact_delta": actions.artifact_delta,
                "transfer": actions.transfer_to_agent,
                "escalate": actions.escalate,
                "skip_summarization": actions.skip_summarization,
                "confirmations": len(actions.requested_tool_confirmations),
            }
        case LlmResponse():
            return _response(value)
        case BaseModel():
            return value.model_dump(mode="json", by_alias=True, exclude_none=True)
        case Mapping():
            return dict(value)
        case set() | frozenset():
            return list(value)
    return str(value)  # Errors too: their classes cannot match across languages.


def _response(response: LlmResponse) -> Line:
    return {
        "content": response.content,
        "partial": response.partial,
        "usage": response.usage_metadata,
        "error_code": response.error_code,
        "error_message": response.error_message,
    }
