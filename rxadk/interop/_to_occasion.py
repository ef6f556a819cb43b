"""One occasion on which ADK asks a hook: its arguments and answers in our types, and its records."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any

from google.genai.types import Content

from rxadk.data import Event, LlmResponse
from rxadk.data.internal import clone, peek, with_role
from rxadk.hooks.internal import POINTS, Chain, Hook, new_dispatch
from rxadk.interop import _adk as adk
from rxadk.interop._mirrors import our_request, update_request
from rxadk.interop._to_run import Run
from rxadk.interop._values import (
    our_event,
    our_response,
    our_result,
    their_event,
    their_response,
    update_event,
    update_response,
)
from rxadk.records import HookRecord
from rxadk.records.internal import Span, fields_for
from rxadk.rx.internal import as_one_shot

_UPDATES: dict[str, Callable[[Any, Any], object]] = {
    "llm_request": update_request,
    "llm_response": update_response,
    "event": update_event,
}


class Occasion:
    """`theirs` has ADK's arguments. Where ADK takes an edit only as an answer, the edited one is put there."""

    def __init__(self, run: Run, hook: str, theirs: dict[str, Any]) -> None:
        self.run, self.point, self.theirs = run, POINTS[hook], theirs
        step = theirs.get("callback_context", theirs.get("tool_context"))
        self.context: Any = None if step is None else run.context(step)
        # Called once no plugin or callback is left to ask, with the answer if there is one.
        self.on_done: Callable[[Any], Awaitable[None]] | None = None

    async def done(self, answer: object) -> None:
        on_done, self.on_done = self.on_done, None
        if on_done:
            await on_done(answer)

    def _ours(self, name: str) -> Any:
        value = self.theirs[name]
        match name:
            case "invocation_context":
                return self.run.scope.view()
            case "callback_context" | "tool_context":
                return self.context
            case "agent":
                return self.context.agent
            case "tool":
                return self.run.tool_call(self.context, value, self.theirs["tool_args"]).tool
            case "llm_request":
                return our_request(value)
            case "llm_response":
                return our_response(value)
            case "event":
                return our_event(value)
            case "result" if not isinstance(value, dict):
                return our_result(value)
        return value

    @cached_property
    def shown(self) -> dict[str, Any]:
        """Our views of the arguments. They share what is inside with ADK's."""
        return {name: self._ours(name) for name in self.point.parameters}

    def _refresh(self) -> None:
        for name in _UPDATES.keys() & self.shown.keys():
            _UPDATES[name](self.shown[name], self.theirs[name])
        if self.context is not None and self.run.scope.recorder.detailed:
            _ = self.theirs.get(
                "callback_context", self.context._adk
            ).actions  # It notes changes inside values.

    async def ask_converted(self, chain: Chain) -> Any:
        """Our hooks get copies, since ADK's arguments share values with its session, its agent and its caller."""
        ours = {name: self._ours(name) for name in self.point.parameters}
        for name in ours.keys() & {"user_message", "llm_response", "result"}:
            ours[name] = our_result(ours[name]) if name == "result" else clone(ours[name])
        answer = await chain.first_answer(self.run.scope.recorder, tuple(ours.values()))
        self._take_edits(ours)
        return self.their_answer(clone(answer))

    async def ask_stand_in(self, hook: Hook) -> Any:
        answer = await as_one_shot(hook.call(*(self.shown[name] for name in hook.point.parameters)))
        return self.their_answer(answer)

    def _take_edits(self, ours: dict[str, Any]) -> None:
        theirs = self.theirs
        if "llm_request" in ours:
            update_request(request := theirs["llm_request"], ours["llm_request"])
            request.contents = peek(request.contents)
        elif "llm_response" in ours:
            response = theirs["llm_response"]
            vars(response).update(vars(their_response(ours["llm_response"], response)))
        elif "user_message" in ours and ours["user_message"] != theirs["user_message"]:
            theirs["user_message"] = theirs["invocation_context"].user_content = ours["user_message"]
        elif "result" in ours and ours["result"] != our_result(theirs["result"]):
            if isinstance(theirs["result"], dict):
                theirs["result"].clear()
                theirs["result"].update(ours["result"])
            else:
                theirs["result"] = ours["result"]

    def their_answer(self, ours: Any) -> Any:
        if isinstance(ours, Content):
            return with_role(ours, "user" if "user_message" in self.theirs else "model")
        if isinstance(ours, Event):
            return their_event(ours)
        if isinstance(ours, LlmResponse):
            return their_response(ours, self.theirs.get("llm_response"))
        return ours

    def _our_answer(self, theirs: Any) -> Any:
        """None for one of a type that means nothing there."""
        for name, argument in self.theirs.items():
            if theirs is argument and name in ("llm_response", "event", "result"):
                return self.shown[name]
        if self.point.answer is dict:
            return theirs if isinstance(theirs, dict) else our_result(theirs)
        if isinstance(theirs, adk.LlmResponse):
            return our_event(theirs) if isinstance(theirs, adk.Event) else our_response(theirs)
        return theirs if isinstance(theirs, Content) else None

    async def ask_recorded(self, name: str, call: Callable[[], Any], *, is_plugin: bool = True) -> Any:
        """Call one of ADK's plugins or callbacks. What it returns or raises reaches ADK untouched."""
        hook = Hook(name, self.point, lambda *_: call(), is_plugin=is_plugin)
        self._refresh()
        dispatch = new_dispatch(tuple(self.shown.values()), self.run.scope.recorder, [hook])
        try:
            if inspect.isawaitable(answer := dispatch.ask(hook)):
                answer = await answer
        except BaseException as ending:
            self._refresh()
            dispatch.end(ending)
            raise
        self._refresh()
        if self.is_answer(answer, is_plugin):
            dispatch.answered(self._our_answer(answer))
        dispatch.end()
        return answer

    def is_answer(self, value: object, is_plugin: bool) -> bool:
        if self.point.name.endswith(("agent_error", "run_error")):
            return False
        takes_any = is_plugin or "tool" in self.theirs or "error" in self.theirs
        return value is not None if takes_any else bool(value)

    def record_hidden(self, names: Sequence[str], by: str, *, is_plugin: bool) -> None:
        recorder = self.run.scope.recorder
        for name in names if recorder.observers else ():
            fields = {"name": name, "hook": self.point.name, "is_plugin": is_plugin, "arguments": self.shown}
            context = self.context or self.run.scope.context
            Span(recorder, HookRecord, fields_for(context, fields)).never_asked(by)
