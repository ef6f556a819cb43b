"""One conversation, on ADK's own runner or on ours, with results that can be compared."""

import asyncio
from contextlib import aclosing
from typing import Any

from google.adk import agents as adk_agents
from google.adk.agents.run_config import RunConfig as AdkRunConfig
from google.adk.agents.run_config import StreamingMode as AdkStreamingMode
from google.adk.apps import App as AdkApp
from google.adk.models import BaseLlm as AdkLlm
from google.adk.models import LlmResponse as AdkResponse
from google.adk.plugins import BasePlugin as AdkPlugin
from google.adk.runners import InMemoryRunner as AdkRunner
from google.adk.tools.agent_tool import AgentTool as AdkAgentTool
from google.genai import types

import rxadk
from rxadk.interop import from_adk, to_adk
from rxadk.testing import ScriptedLlm


class AdkScripted(AdkLlm):
    """`ScriptedLlm` as an ADK model, written without the code under test."""

    model: str = "scripted"
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        async with self.script.generate_content(llm_request, stream).open() as responses:
            async for response in responses:
                yield AdkResponse(**{name: value for name, value in response if value is not None})


class Host:
    """A runner with one session. `build(host)` makes a root agent other than a lone `host.agent(...)`."""

    def __init__(self, plugins, turns=(), *, build=None, **options):
        self.script = ScriptedLlm(turns)
        self.requests = self.script.requests
        self.runner = self._runner(build(self) if build else self.agent("agent", **options), plugins)
        self.runner.auto_create_session = True
        self.key = {"app_name": "app", "user_id": "u", "session_id": "s"}

    def events(self, message="hi", *, stream=False, max_llm_calls=500, session_id="s", **options):
        if not isinstance(message, types.Content):
            parts = message if isinstance(message, list) else [types.Part(text=message)]
            message = types.Content(role="user", parts=parts)
        config = self.Config(
            streaming_mode=self.Mode["SSE" if stream else "NONE"], max_llm_calls=max_llm_calls
        )
        run = self.runner.run_async(
            user_id="u", session_id=session_id, new_message=message, run_config=config, **options
        )
        return aclosing(aiter(run))

    async def ask(self, message="hi", **options):
        async with self.events(message, **options) as events:
            return [event async for event in events]

    async def session(self):
        return await self.runner.session_service.get_session(**self.key)

    async def stored(self):
        return said((await self.session()).events)


class OnAdk(Host):
    Config, Mode, AgentTool = AdkRunConfig, AdkStreamingMode, AdkAgentTool
    SequentialAgent = adk_agents.SequentialAgent

    def agent(self, name, **options):
        return adk_agents.LlmAgent(name=name, model=AdkScripted(script=self.script), **options)

    def _runner(self, agent, plugins):
        return AdkRunner(app=AdkApp(name="app", root_agent=agent, plugins=plugins))


class OnRxadk(Host):
    Config, Mode, AgentTool = rxadk.RunConfig, rxadk.StreamingMode, rxadk.AgentTool
    SequentialAgent = rxadk.SequentialAgent

    def agent(self, name, **options):
        return rxadk.LlmAgent(name=name, model=self.script, **options)

    def _runner(self, agent, plugins):
        return rxadk.InMemoryRunner(agent, app_name="app", plugins=plugins)


def on_adk(plugins, *args, **options):
    """ADK's runner, with those of `plugins` that are ours converted."""
    return OnAdk(
        [each if isinstance(each, AdkPlugin) else to_adk(each) for each in plugins], *args, **options
    )


def on_rxadk(plugins, *args, **options):
    """Our runner, with ADK's `plugins` converted."""
    return OnRxadk([from_adk(each) for each in plugins], *args, **options)


def said(items):
    """The parts of events or contents, without ids: text, `(tool, args)` or `{tool: result}`."""
    contents = [item if isinstance(item, types.Content) else item.content for item in items]
    return [_brief(part) for content in contents if content for part in content.parts or ()]


def _brief(part):
    if part.function_call:
        return part.function_call.name, part.function_call.args
    if part.function_response:
        return {part.function_response.name: part.function_response.response}
    return part.text if part.text is not None else part.model_dump(exclude_none=True)


class Stall:
    """A model turn that never ends, and tells when it was reached and when it was dropped."""

    def __init__(self):
        self.reached, self.dropped = asyncio.Event(), asyncio.Event()

    def __call__(self, request):
        return rxadk.Flowable.never().do_on_subscribe(self.reached.set).do_on_dispose(self.dropped.set)


def lookup(order: str) -> dict:
    """Find an order."""
    return {"order": order}


def broken(order: str = "") -> dict:
    """Always fails."""
    raise ValueError("out of order")
