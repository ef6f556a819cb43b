"""A workflow's function nodes and ADK's remote agents reach the world as tools do, so each is made a tool call.

One that streams is a call for each event. One that runs other nodes is the app's own logic from there on.
"""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import ExitStack, aclosing
from types import SimpleNamespace
from typing import Any

from google.genai.types import ModelContent

from rxadk.context import Context
from rxadk.interop import _adk as adk
from rxadk.interop._hosted import AttemptContext, HostedContext
from rxadk.interop._mirrors import their_context
from rxadk.interop._seal import refuse_if_shut_out, sealed
from rxadk.interop._to_run import run_of
from rxadk.interop._values import our_result, update_actions
from rxadk.interop._views import is_generator
from rxadk.records import Outcome, ToolRecord
from rxadk.records.internal import record_moment, recorded
from rxadk.tools import BaseTool
from rxadk.tools.internal import tool_result

Events = AsyncGenerator[adk.Event, None]

MEMORY_SEARCH = "search_memory"
_STEP = "google_adk"  # The key of a result that is a node's own, and not a stand-in's output.
_RUNS_NODES = {_STEP: {"runs_nodes": True}}
_LEFT_OUT: Any = {"id": True, "invocation_id": True, "timestamp": True, "actions": {"requested_auth_configs"}}


def as_calls(node: Any, events: Events, context: adk.Context, args: dict[str, Any]) -> Events:
    """Only for a recording or an instrument, since a log or a trace should not show a node as a tool."""
    run = run_of(context._invocation_context)
    if run and (run.scope.recorder.detailed or sealed.get()):
        return _NodeCalls(node, events).events(run.context(context), our_result(args))
    return events


async def as_one_call(
    name: str, fetch: Callable[[], Awaitable[object]], context: adk.ReadonlyContext, args: dict[str, Any]
) -> Any:
    async def events() -> Events:
        yield adk.Event(output=await fetch())

    node = SimpleNamespace(name=name, _unwrapped_func=fetch)
    [event] = [
        each async for each in as_calls(node, events(), adk.Context(context._invocation_context), args)
    ]
    return event.output


class _NodeCalls(BaseTool):
    def __init__(self, node: Any, events: Events) -> None:
        super().__init__(node.name)
        self._events, self._is_agent = events, isinstance(node, adk.BaseAgent)
        function = getattr(node, "_unwrapped_func", None)
        self._streams = function is None or is_generator(function)
        self._has_run = False
        self._made: adk.Event | None = None

    async def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        if self.name != MEMORY_SEARCH:  # An instrument's memory is its own.
            refuse_if_shut_out("node", self.name)
        with their_context(tool_context) as theirs:
            self._has_run, self._made = True, await anext(self._events, None)
        event = self._made and self._made.model_dump(exclude=_LEFT_OUT, exclude_defaults=True)
        step = {"event": event, "goes_on": event is not None and self._streams}
        return {_STEP: step | {"route": theirs.route, "output": theirs.output}}

    async def events(self, context: HostedContext, args: dict[str, Any]) -> Events:
        async with aclosing(self._events):
            step: dict[str, Any] = {"goes_on": True}
            replayed = 0
            while step.get("goes_on"):
                step = await self._call(context, args)
                if event := self._made if self._has_run else _replayed(step, context._adk):
                    replayed += not self._has_run
                    yield event
            if step.get("runs_nodes"):
                for _ in range(replayed):  # The real node starts here, and makes those events again.
                    await anext(self._events, None)
                async for event in self._events:
                    yield event

    async def _call(self, call: HostedContext, args: dict[str, Any]) -> dict[str, Any]:
        context, theirs, ending = AttemptContext(call), call._adk, _RUNS_NODES
        with ExitStack() as span:

            def run_node(*args: Any, **keywords: Any) -> Any:
                span.close()
                return adk.Context.run_node(theirs, *args, **keywords)

            def end(failure: object, *_: object) -> None:
                del vars(theirs)["run_node"]
                if failure is None:
                    record.update(result=ending, outcome=Outcome.ANSWERED)

            record = span.enter_context(recorded(ToolRecord, self.name, context._step, args=args))
            record_moment("tool_call", context._step, (self, args), record)
            vars(theirs)["run_node"] = run_node
            span.push(end)
            value = await tool_result(context._scope.run.outside.call_tool(self, args, context))
            if "run_node" in vars(theirs):
                ending = our_result(value)
        update_actions(theirs.actions, context.actions)
        if _STEP not in ending:
            self._has_run = True
            self._made = value if isinstance(value, adk.Event) else self._event_of(value, theirs)
        return ending.get(_STEP, {})

    def _event_of(self, value: object, theirs: adk.Context) -> adk.Event:
        """What a stand-in gives is a node's output, or an agent's words."""
        if not self._is_agent:
            return adk.Event(output=value)
        content = ModelContent(value if isinstance(value, str) else json.dumps(value))
        return adk.Event(
            author=self.name, invocation_id=theirs.invocation_id, branch=theirs.branch, content=content
        )


def _replayed(step: dict[str, Any], theirs: adk.Context) -> adk.Event | None:
    for name in ("route", "output"):
        if step.get(name) is not None and getattr(theirs, name) is None:
            setattr(theirs, name, step[name])
    if step.get("event") is None:
        return None
    return adk.Event.model_validate_json(json.dumps(step["event"] | {"invocation_id": theirs.invocation_id}))
