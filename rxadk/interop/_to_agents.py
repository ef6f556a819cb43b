"""The callbacks and toolsets of ADK's agents, in the dispatch record of the runs that are watched."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import MethodType, SimpleNamespace
from typing import Any

from google.adk.agents.context import Context as AdkContext
from google.adk.agents.readonly_context import ReadonlyContext as AdkReadonlyContext
from google.adk.tools.base_toolset import BaseToolset as AdkToolset

from rxadk.agents import LlmAgent
from rxadk.context import ReadonlyContext
from rxadk.hooks.internal import POINTS
from rxadk.interop._mirrors import our_tool, their_tool
from rxadk.interop._tap import borrow
from rxadk.interop._to_occasion import Occasion
from rxadk.interop._to_run import run_of
from rxadk.records.internal import record_moment
from rxadk.rx import Flowable

CALLBACK_HOOKS = [name for name, point in POINTS.items() if hasattr(LlmAgent, point.method) and point.answer]


def callback_names(agent: Any, hook: str) -> list[str]:
    """As in the dispatch record."""
    count = len(_listed(getattr(agent, f"{hook}_callback", None)))
    return [agent.name] if count == 1 else [f"{agent.name}[{place}]" for place in range(count)]


def watch(agents: Iterable[Any], borrowed: ExitStack) -> None:
    """Until `borrowed` is closed."""
    for agent in agents:
        for hook in CALLBACK_HOOKS:
            if getattr(agent, field := f"{hook}_callback", None):
                borrowed.callback(borrow(agent, field, functools.partial(_all_recorded, agent, hook)))
        for toolset in filter(_asks_a_server, getattr(agent, "tools", ())):
            borrowed.callback(borrow(toolset, "get_tools", functools.partial(_recorded_listing, toolset)))


def occasion_in(arguments: Iterable[object], hook: str) -> Occasion | None:
    """None if the run is not ours to watch, or if ADK calls the hook only to clean up after a cancellation."""
    for each in arguments:
        step = each if isinstance(each, AdkContext) else None
        invocation: Any = each if step is None else step._invocation_context
        if hasattr(invocation, "_abort_state") and (run := run_of(invocation)):
            occasion: Occasion | None = run.occasions.get(None if step is None else run.context(step))
            return occasion if occasion and occasion.point.name == hook else None
    return None


def _listed(callbacks: Any) -> list[Any]:
    return callbacks if isinstance(callbacks, list) else [callbacks] if callbacks else []


def _all_recorded(agent: Any, hook: str, callbacks: Any) -> Any:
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
    is_mcp = any(kind.__name__ == "McpToolset" for kind in type(entry).__mro__)
    way = getattr(entry, "in_replay", "recorded" if is_mcp else "run")
    return isinstance(entry, AdkToolset) and way == "recorded"


def _recorded_listing(toolset: AdkToolset, get_tools: Callable[..., Any]) -> Callable[..., Any]:
    async def listing(readonly_context: AdkReadonlyContext | None = None) -> Any:
        if readonly_context is None or not (run := run_of(readonly_context._invocation_context)):
            return await get_tools(readonly_context)

        async def ours(_: object) -> list[Any]:
            return [our_tool(each) for each in await get_tools(readonly_context)]

        scope = run.agent(readonly_context._invocation_context)
        view: Any = SimpleNamespace(in_replay="recorded", get_tools=ours)
        context = ReadonlyContext(scope.context)
        found = await Flowable.defer(lambda: scope.run.outside.list_tools(view, context)).to_list()
        tools = [each for item in found for each in (item if isinstance(item, list) else [item])]
        record_moment("toolset", scope, (view, tools))
        return [each for each in map(their_tool, tools) if toolset._is_tool_selected(each, readonly_context)]

    return listing
