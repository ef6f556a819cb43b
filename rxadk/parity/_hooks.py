"""Scripted hooks, and the watch on the plugin under test. The Java twin is `java/Hooks.java`."""

from collections.abc import Callable
from concurrent.futures import Executor
from copy import deepcopy
from typing import Any

from google.genai.types import Content, Part

from rxadk.agents import BaseAgent, ParallelAgent
from rxadk.context import Context
from rxadk.data import LlmResponse
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS
from rxadk.parity._recorder import Recorder, describe
from rxadk.parity._scenario import HOOKS, SUBJECT, Hook, PluginScript, Step
from rxadk.rx import Maybe

Args = dict[str, Any]

_PATIENCE = 30  # Seconds, for one hook of the plugin under test.


class ScriptedStep:
    """One scripted hook of a plugin, or one callback of an agent."""

    def __init__(self, by: str, hook: Hook, script: Step, recorder: Recorder) -> None:
        self._by, self._hook, self._script, self._recorder = by, hook, script, recorder
        self._calls = 0

    def __call__(self, *values: Any) -> Maybe[Any]:
        args = _ask(self._recorder, self._by, self._hook, values)
        self._calls += 1
        if self._script.only not in (None, self._calls):
            return self._reported(Maybe.empty())
        if self._script.do == "throw":
            self._recorder.add("throw", by=self._by, hook=self._hook, error=self._failure())
            raise self._failure()
        act: Maybe[Any] = Maybe.from_callable(lambda: self._act(args))
        return self._reported(self._recorder.after(self._script.delay).and_then(act))

    def _reported(self, outcome: Maybe[Any]) -> Maybe[Any]:
        return _report(self._recorder, self._by, self._hook, outcome)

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
        return RuntimeError(f"{self._by} failed in {self._hook}")

    def _answer(self, args: Args) -> object:
        text = f"{self._by} answered {self._hook}"
        if "tool" in self._hook:
            return {"answer": text} if self._script.result is None else deepcopy(self._script.result)
        said = content("user" if self._hook == "on_user_message" else "model", text)
        if "model" in self._hook:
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


def scripted_plugin(script: PluginScript, recorder: Recorder, close_timeout: float) -> Plugin:
    if script.plugins:
        bundled = [scripted_plugin(plugin, recorder, close_timeout) for plugin in script.plugins]
        return PluginManager(bundled, name=script.name, close_timeout=close_timeout)
    plugin = BasePlugin(script.name)
    for hook, step in script.hooks.items():
        setattr(plugin, POINTS[hook].method, ScriptedStep(script.name, hook, step, recorder))
    return plugin


class Stagger(BasePlugin):
    """Starts each parallel branch on a timer of its own, so that the clock alone orders branches."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__("-stagger")
        self._recorder = recorder

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        return self._recorder.after(int(isinstance(agent.parent_agent, ParallelAgent))).to_maybe()


def watch(subject: Plugin, recorder: Recorder, thread: Executor) -> Plugin:
    """Wait for each hook of the plugin under test, so that its own threads and timers cannot reorder the trace.

    The hooks run on `thread`, outside the virtual clock, where real I/O works. Hooks that Java lacks are
    passed through untraced: what they do shows in the rest of the trace.
    """
    inner, watched = PluginManager([subject]), BasePlugin(SUBJECT)

    def waiting(hook: Hook, method: Callable[..., Any]) -> Callable[..., Maybe[Any]]:
        def call(*values: Any) -> Maybe[Any]:
            _ask(recorder, SUBJECT, hook, values)
            too_slow: Maybe[Any] = Maybe.error(TimeoutError(f"no outcome in {_PATIENCE} s"))
            outcome: Maybe[Any] = Maybe.defer(lambda: method(*values)).timeout(_PATIENCE, too_slow)
            recorder.clock_stopped = True
            done = thread.submit(outcome.blocking_get)
            done.exception()
            recorder.clock_stopped = False
            return _report(recorder, SUBJECT, hook, Maybe.from_future(done))

        return call

    for name, point in POINTS.items():
        method = getattr(inner, point.method)
        setattr(watched, point.method, waiting(name, method) if name in HOOKS else method)
    watched.observe_dispatch = inner.observe_dispatch  # type: ignore[method-assign]
    return watched


def _ask(recorder: Recorder, by: str, hook: Hook, values: tuple[Any, ...]) -> Args:
    # From the end, since an agent's own before- and after-agent callbacks are not given the agent.
    args = dict(zip(reversed(POINTS[hook].parameters), reversed(values), strict=False))
    recorder.add("ask", by=by, hook=hook, **describe(hook, args))
    return args


def _report(recorder: Recorder, by: str, hook: Hook, outcome: Maybe[Any]) -> Maybe[Any]:
    def write(value: object, error: Exception | None) -> None:
        at = "fail" if error is not None else "pass" if value is None else "answer"
        recorder.add(at, by=by, hook=hook, value=value, error=error)

    return outcome.do_on_event(write)
