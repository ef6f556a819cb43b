"""Scripted hooks. The Java twin is `java/Hooks.java`."""

from copy import deepcopy
from functools import partial
from typing import Any

from google.genai.types import Content, Part

from rxadk.agents import BaseAgent, ParallelAgent
from rxadk.context import Context
from rxadk.data import LlmResponse
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS
from rxadk.parity._player.errors import ScriptedError
from rxadk.parity._scenarios.script import Hook, HookScript, PluginScript
from rxadk.parity._traces.writer import TraceWriter, describe, named
from rxadk.rx import Maybe

Args = dict[str, Any]


class ScriptedHook:
    """One scripted hook of a plugin, or one callback of an agent."""

    def __init__(self, by: str, hook: Hook, script: HookScript, writer: TraceWriter) -> None:
        self._by, self._hook, self._script, self._writer = by, hook, script, writer
        self._calls = 0

    def __call__(self, *values: Any) -> Maybe[Any]:
        args = named(self._hook, values)
        self._writer.add("ask", by=self._by, hook=self._hook, **describe(self._hook, args))
        self._calls += 1
        if self._script.only not in (None, self._calls):
            return self._reported(Maybe.empty())
        if self._script.do == "throw":
            self._writer.add("throw", by=self._by, hook=self._hook, error=self._failure())
            raise self._failure()
        act: Maybe[Any] = Maybe.from_callable(lambda: self._act(args))
        return self._reported(self._writer.after(self._script.delay).and_then(act))

    def _reported(self, outcome: Maybe[Any]) -> Maybe[Any]:
        return outcome.do_on_event(partial(self._writer.add_outcome, self._by, self._hook))

    def _act(self, args: Args) -> object:
        if self._script.state:
            (args.get("callback_context") or args["tool_context"]).state.update(deepcopy(self._script.state))
        match self._script.do:
            case "fail":
                raise self._failure()
            case "answer":
                return self._answer(args)
            case "edit":
                self._edit(args)
        return None

    def _failure(self) -> Exception:
        return ScriptedError(f"{self._by} failed in {self._hook}")

    def _answer(self, args: Args) -> object:
        text = f"{self._by} answered {self._hook}"
        kind = POINTS[self._hook].answer
        if kind is dict:
            return {"answer": text} if self._script.result is None else deepcopy(self._script.result)
        said = content("user" if self._hook == "on_user_message" else "model", text)
        if kind is LlmResponse:
            return LlmResponse(content=said)
        return args["event"].model_copy(update={"content": said}) if "event" in args else said

    def _edit(self, args: Args) -> None:
        text = f"{self._by} edited {self._hook}"
        if "llm_request" in args:
            args["llm_request"].append_instructions([text])
        elif "event" in args:
            args["event"].content = content("model", text)
        else:
            args["result" if "result" in args else "tool_args"]["edit"] = text


def content(role: str, text: str) -> Content:
    return Content(role=role, parts=[Part(text=text)])


def scripted_plugin(script: PluginScript, writer: TraceWriter, close_timeout: float) -> Plugin:
    if script.plugins:
        bundled = [scripted_plugin(plugin, writer, close_timeout) for plugin in script.plugins]
        return PluginManager(bundled, name=script.name, close_timeout=close_timeout)
    plugin = BasePlugin(script.name)
    for hook, step in script.hooks.items():
        setattr(plugin, POINTS[hook].method, ScriptedHook(script.name, hook, step, writer))
    return plugin


class Stagger(BasePlugin):
    """Starts each parallel branch on a timer of its own, so that the clock alone orders branches."""

    def __init__(self, writer: TraceWriter) -> None:
        super().__init__("-stagger")
        self._writer = writer

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        return self._writer.after(int(isinstance(agent.parent_agent, ParallelAgent))).to_maybe()
