"""The agents and plugins that the instruments build, as ADK's own, to run beside the user's."""

import warnings
from collections.abc import Callable
from typing import Any

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS, Hook, hooks_of
from rxadk.interop import _adk as adk
from rxadk.interop._convert import to_adk
from rxadk.interop._mirrors import ModelInAdk, their_tool
from rxadk.interop._to_agents import occasion_in
from rxadk.interop._to_dispatch import ADK_HOOKS
from rxadk.interop._views import AGENT_KINDS
from rxadk.rx.internal import as_one_shot
from rxadk.tools import AgentTool, BaseTool

_SAME = (
    "description",
    "disallow_transfer_to_parent",
    "disallow_transfer_to_peers",
    "generate_content_config",
    "global_instruction",
    "include_contents",
    "instruction",
    "max_iterations",
    "output_key",
    "output_schema",
)


def their_plugin(ours: Plugin) -> adk.BasePlugin:
    """A plugin with no class of its own is a stand-in for one of ADK's, and is asked exactly as those are."""
    hooks = hooks_of(ours)
    if type(ours) is not BasePlugin or hooks.keys() - {*ADK_HOOKS, "close"}:
        return to_adk(ours)
    theirs = adk.BasePlugin(ours.get_name())
    vars(theirs)["in_replay"] = ours.in_replay
    for name, hook in hooks.items():
        setattr(theirs, POINTS[name].method, _their_hook(name, hook))
    return theirs


def _their_hook(name: str, hook: Hook) -> Callable[..., Any]:
    async def call(**theirs: object) -> Any:
        if name == "close":
            return await as_one_shot(hook.call())
        occasion = occasion_in(theirs.values(), name)
        return occasion and await occasion.ask_stand_in(hook)

    return call


def their_agent(ours: BaseAgent) -> adk.agents.BaseAgent:
    tools = ours.tool_entries() if isinstance(ours, LlmAgent) else []
    is_plain = type(ours) in AGENT_KINDS.values() and all(isinstance(each, BaseTool) for each in tools)
    if not is_plain or getattr(ours, "planner", None) or ours.canonical_input_schema:
        raise TypeError(
            f"Agent {ours.name!r} is rxadk's, and cannot run on ADK's runner, which ADK's plugins are tested on. "
            "Give an ADK agent, or write from_adk(plugin) to run the plugin on rxadk's runner."
        )
    fields = {name: value for name in _SAME if (value := getattr(ours, name, None))}
    for name, chain in ours.callback_chains.items():
        fields[POINTS[name].method] = [_their_hook(name, hook) for hook in chain.hooks] or None
    if isinstance(ours, LlmAgent):
        fields["model"] = ModelInAdk(model=ours.canonical_model.model, original=ours.canonical_model)
        fields["tools"] = list(map(_their_tool, tools))
    kind = getattr(adk.agents, type(ours).__name__)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Not the user's choice.
        theirs: adk.agents.BaseAgent = kind(
            name=ours.name, sub_agents=list(map(their_agent, ours.sub_agents)), **fields
        )
    return theirs


def _their_tool(ours: Any) -> Any:
    if type(ours) is not AgentTool:
        return their_tool(ours)
    return adk.AgentTool(
        their_agent(ours.agent), ours.skip_summarization, include_plugins=ours.include_plugins
    )
