"""What ADK shows to no plugin (callbacks, toolsets, nodes and remote agents), in the runs that are watched."""

import functools
import inspect
import json
from collections.abc import Callable, Collection
from types import MethodType, SimpleNamespace
from typing import Any

from google.genai.types import ModelContent

from rxadk.agents import LlmAgent
from rxadk.context import ReadonlyContext
from rxadk.hooks.internal import POINTS
from rxadk.interop import _adk as adk
from rxadk.interop._mirrors import our_tool, their_tool
from rxadk.interop._seal import is_shut_out, refuse_if_shut_out, sealed
from rxadk.interop._tap import borrow
from rxadk.interop._to_nodes import Events, NodeCalls
from rxadk.interop._to_occasion import Occasion
from rxadk.interop._to_run import Run, invocation_in, run_of
from rxadk.interop._values import our_result
from rxadk.interop._views import AgentFromAdk, is_a, is_function, is_remote
from rxadk.records.internal import record_moment
from rxadk.rx import Flowable

CALLBACK_HOOKS = [name for name, point in POINTS.items() if hasattr(LlmAgent, point.method) and point.answer]
_SERVED = ("APIHubToolset", "ComputerUseToolset", "EnvironmentToolset", "McpToolset", "ToolboxToolset")
_run_on_adk = adk.BaseNode.run


def callback_names(agent: Any, hook: str) -> list[str]:
    """As in the dispatch record."""
    count = len(_listed(getattr(agent, f"{hook}_callback", None)))
    return [agent.name] if count == 1 else [f"{agent.name}[{place}]" for place in range(count)]


def watch(root: Any, run: Run) -> None:
    """That agent or workflow and the agents under it, until the run ends."""

    def stand_in(owner: object, name: str, make: Callable[..., Any]) -> None:
        run.borrowed.callback(borrow(owner, name, functools.partial(make, owner)))

    for agent in () if id(root) in run.watched else (each.original for each in AgentFromAdk(root).walk()):
        run.watched[id(agent)] = agent
        for hook in CALLBACK_HOOKS:
            if getattr(agent, field := f"{hook}_callback", None):
                stand_in(agent, field, functools.partial(_all_recorded, hook))
        for toolset in filter(_asks_a_server, getattr(agent, "tools", ())):
            stand_in(toolset, "get_tools", _recorded_listing)
        if is_remote(agent):
            stand_in(agent, "_run_async_impl", _remote_calls)
        if executor := getattr(agent, "code_executor", None):
            stand_in(executor, "execute_code", _unless_shut_out)


def occasion_in(arguments: Collection[object], hook: str) -> Occasion | None:
    """None if the run is not ours to watch, or if ADK calls the hook only to clean up after a cancellation."""
    if not (invocation := invocation_in(arguments)) or not (run := run_of(invocation)):
        return None
    step = next((run.context(each) for each in arguments if isinstance(each, adk.Context)), None)
    occasion: Occasion | None = run.occasions.get(step)
    return occasion if occasion and occasion.point.name == hook else None


def _listed(callbacks: Any) -> list[Any]:
    return callbacks if isinstance(callbacks, list) else [callbacks] if callbacks else []


def _all_recorded(hook: str, agent: Any, callbacks: Any) -> Any:
    recorded = [_recorded(agent, hook, place, each) for place, each in enumerate(_listed(callbacks))]
    return recorded if isinstance(callbacks, list) else recorded[0]


def _recorded(agent: Any, hook: str, place: int, callback: Callable[..., Any]) -> Callable[..., Any]:
    if getattr(callback, "_is_recorded", False):  # ADK copied the agent while it was watched.
        return callback
    if inspect.ismethod(callback) and callback.__self__ is agent:  # So that ADK binds it to such a copy.
        return MethodType(_recorded(None, hook, place, callback.__func__), agent)

    @functools.wraps(callback)
    def recorded(*args: Any, **keywords: Any) -> Any:
        call = functools.partial(callback, *args, **keywords)
        occasion = occasion_in((*args, *keywords.values()), hook)
        return _ask(occasion, place, call) if occasion and occasion.run.scope.recorder.observers else call()

    vars(recorded)["_is_recorded"] = True
    return recorded


async def _ask(occasion: Occasion, place: int, call: Callable[[], Any]) -> Any:
    name, *later = callback_names(occasion.context.agent, occasion.point.name)[place:] or ["callback"]
    answer = await occasion.ask_recorded(name, call, is_plugin=False)
    if is_answer := occasion.is_answer(answer, is_plugin=False):
        occasion.record_hidden(later, name, is_plugin=False)
    if is_answer or not later:
        await occasion.done(answer if is_answer else None)
    return answer


def _asks_a_server(entry: object) -> bool:
    way = getattr(entry, "in_replay", "recorded" if is_a(entry, *_SERVED) else "run")
    return isinstance(entry, adk.BaseToolset) and way == "recorded"


def _recorded_listing(toolset: adk.BaseToolset, get_tools: Callable[..., Any]) -> Callable[..., Any]:
    async def listing(readonly_context: adk.ReadonlyContext | None = None) -> Any:
        if readonly_context is None or not (run := run_of(readonly_context._invocation_context)):
            return await get_tools(readonly_context)

        async def ours(_: object) -> list[Any]:
            if (seal := sealed.get()) and is_shut_out(type(toolset).__name__):
                return seal.listed
            return [our_tool(each) for each in await get_tools(readonly_context)]

        scope = run.agent(readonly_context._invocation_context)
        view: Any = SimpleNamespace(in_replay="recorded", get_tools=ours)
        context = ReadonlyContext(scope.context)
        found = await Flowable.defer(lambda: scope.run.outside.list_tools(view, context)).to_list()
        tools = [each for item in found for each in (item if isinstance(item, list) else [item])]
        record_moment("toolset", scope, (view, tools))
        return [each for each in map(their_tool, tools) if toolset._is_tool_selected(each, readonly_context)]

    return listing


def _unless_shut_out(executor: object, execute: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **keywords: Any) -> Any:
        refuse_if_shut_out("code executor", type(executor).__name__, takes_stand_in=False)
        return execute(*args, **keywords)

    return guarded


def _remote_calls(agent: Any, run_agent: Callable[..., Events]) -> Callable[..., Events]:
    def events(ctx: adk.InvocationContext) -> Events:
        def said(reply: object) -> adk.Event:
            content = ModelContent(reply if isinstance(reply, str) else json.dumps(reply))
            return adk.Event(
                author=agent.name, invocation_id=ctx.invocation_id, branch=ctx.branch, content=content
            )

        if not (run := run_of(ctx)) or not _takes_node_calls(run):
            return run_agent(ctx)
        return NodeCalls(agent, run_agent(ctx), said).events(run.context(adk.Context(ctx)), {})

    return events


@functools.wraps(_run_on_adk)
def _run_node(node: adk.BaseNode, *, ctx: adk.Context, node_input: Any) -> Events:
    events = _run_on_adk(node, ctx=ctx, node_input=node_input)
    if not (run := run_of(ctx._invocation_context)) or not run.is_watched:
        return events
    watch(node, run)
    if not (is_function(node) and _takes_node_calls(run)):
        return events
    calls = NodeCalls(node, events, lambda output: adk.Event(output=output))
    return calls.events(run.context(ctx), our_result({"node_input": node_input}))


def _takes_node_calls(run: Run) -> bool:
    """A log or a trace should not show a node as a tool."""
    return bool(run.scope.recorder.detailed or sealed.get())


# On the class, since ADK makes nodes as it runs, and asks no plugin about them.
adk.BaseNode.run = _run_node  # type: ignore[method-assign, assignment, misc]
