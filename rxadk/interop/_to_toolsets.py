"""The tools that a server lists to one of ADK's toolsets, through `Outside` and into the dispatch record."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rxadk.context import ReadonlyContext
from rxadk.interop import _adk as adk
from rxadk.interop._mirrors import our_tool, their_tool
from rxadk.interop._seal import is_shut_out, sealed
from rxadk.interop._to_run import run_of
from rxadk.interop._views import ToolFromAdk, is_a
from rxadk.records.internal import record_moment
from rxadk.rx import Flowable

_SERVED = ("APIHubToolset", "ComputerUseToolset", "EnvironmentToolset", "McpToolset", "ToolboxToolset")


def asks_a_server(entry: object) -> bool:
    way = getattr(entry, "in_replay", "recorded" if is_a(entry, *_SERVED) else "run")
    return isinstance(entry, adk.BaseToolset) and way == "recorded"


def recorded_listing(toolset: Any, get_tools: Callable[..., Any]) -> Callable[..., Any]:
    """ADK's own cache spans runs, and concurrent runs evict each other from it. This one lasts for a run."""
    is_cached = toolset.use_invocation_cache

    async def listing(readonly_context: adk.ReadonlyContext | None = None) -> Any:
        if readonly_context is None or not (run := run_of(readonly_context._invocation_context)):
            return await get_tools(readonly_context)
        if is_cached and id(toolset) in run.listings:
            return run.listings[id(toolset)]

        async def ours(_: object) -> list[Any]:
            if not ((seal := sealed.get()) and is_shut_out(type(toolset).__name__)):
                return [our_tool(each) for each in await get_tools(readonly_context)]
            for each in (stand_ins := list(map(copy.copy, seal.listed))):  # ADK puts the prefix on again.
                each.name = each.name.removeprefix(f"{toolset.tool_name_prefix}_")
            return stand_ins

        scope = run.agent(readonly_context._invocation_context)
        view = type(type(toolset).__name__, (SimpleNamespace,), {})(in_replay="recorded", get_tools=ours)
        context = ReadonlyContext(scope.context)
        found = await Flowable.defer(lambda: scope.run.outside.list_tools(view, context)).to_list()
        tools = [each for item in found for each in (item if isinstance(item, list) else [item])]
        record_moment("toolset", scope, (view, tools))
        theirs = (_as_listed(toolset, each) for each in tools)
        run.listings[id(toolset)] = [
            each for each in theirs if toolset._is_tool_selected(each, readonly_context)
        ]
        return run.listings[id(toolset)]

    return listing


def _as_listed(toolset: Any, tool: Any) -> Any:
    """ADK's MCP tools edit the request and ask for confirmation, so one of them carries each stand-in."""
    if type(tool) is ToolFromAdk or not is_a(toolset, "McpToolset"):
        return their_tool(tool)
    from google.adk.tools.mcp_tool import McpTool
    from mcp.types import Tool

    declared = tool.declaration()
    schemas: Any = {"inputSchema": declared.parameters_json_schema or {"type": "object"}}
    schemas["outputSchema"] = declared.response_json_schema
    return McpTool(
        mcp_tool=Tool(name=tool.name, description=tool.description, **schemas),
        mcp_session_manager=toolset._mcp_session_manager,
        require_confirmation=toolset._require_confirmation,
    )
