"""What ADK shows to no plugin (callbacks, toolsets, nodes and remote agents), in the runs that are watched."""

import functools
import inspect
import json
from collections.abc import Callable, Collection
from types import MethodType
from typing import Any

from rxadk.agents import LlmAgent
from rxadk.hooks.internal import POINTS
from rxadk.interop import _adk as adk
from rxadk.interop._seal import refuse_if_shut_out
from rxadk.interop._tap import borrow
from rxadk.interop._to_nodes import MEMORY_SEARCH, Events, as_calls, as_one_call
from rxadk.interop._to_occasion import Occasion
from rxadk.interop._to_run import Run, invocation_in, run_of
from rxadk.interop._to_steps import calling_tool
from rxadk.interop._to_toolsets import asks_a_server, recorded_listing
from rxadk.interop._views import AgentFromAdk, is_a, is_function, is_remote

CALLBACK_HOOKS = [name for name, point in POINTS.items() if hasattr(LlmAgent, point.method) and point.answer]
_run_on_adk, _search_on_adk = adk.BaseNode.run, adk.Context.search_memory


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
        for toolset in filter(asks_a_server, getattr(agent, "tools", ())):
            stand_in(toolset, "get_tools", recorded_listing)
            stand_in(toolset, "_use_invocation_cache", lambda *_: False)
        if is_remote(agent):
            stand_in(agent, "_run_async_impl", lambda *_: _run_remote)
        if is_a(getattr(agent, "instruction", ""), "McpInstructionProvider"):
            stand_in(agent, "instruction", _served_instruction)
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


@functools.wraps(_run_on_adk)
def _run_node(node: adk.BaseNode, *, ctx: adk.Context, node_input: Any) -> Events:
    events = _run_on_adk(node, ctx=ctx, node_input=node_input)
    if (run := run_of(ctx._invocation_context)) and run.is_watched:
        watch(node, run)
    return as_calls(node, events, ctx, {"node_input": node_input}) if is_function(node) else events


# On the class, since ADK makes nodes as it runs, and asks no plugin about them.
adk.BaseNode.run = _run_node  # type: ignore[method-assign, assignment, misc]


def _run_remote(ctx: Any) -> Events:
    """It is bound to no agent, since ADK copies them."""
    return as_calls(ctx.agent, type(ctx.agent)._run_async_impl(ctx.agent, ctx), adk.Context(ctx), {})


def _served_instruction(agent: Any, provider: Any) -> Any:
    async def instruction(context: adk.ReadonlyContext) -> Any:
        return await as_one_call(provider.prompt_name, functools.partial(provider, context), context, {})

    return instruction


@functools.wraps(_search_on_adk)
async def _search_memory(context: adk.Context, query: str) -> adk.SearchMemoryResponse:
    async def search() -> dict[str, Any]:
        return (await _search_on_adk(context, query)).model_dump(mode="json", exclude_none=True)

    run, tool = run_of(context._invocation_context), calling_tool.get()
    is_a_tools_own = tool and tool._adk is context  # The tool's result is recorded.
    if not (run and run.scope.recorder.detailed) or is_a_tools_own:
        return await _search_on_adk(context, query)
    found = await as_one_call(MEMORY_SEARCH, search, context, {"query": query})
    return adk.SearchMemoryResponse.model_validate_json(json.dumps(found))


adk.Context.search_memory = _search_memory  # type: ignore[method-assign, assignment]


def _unless_shut_out(executor: object, execute: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **keywords: Any) -> Any:
        refuse_if_shut_out("code executor", type(executor).__name__, takes_stand_in=False)
        return execute(*args, **keywords)

    return guarded
