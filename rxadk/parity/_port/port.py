"""Runs the port under test, and traces its hooks. The Java twin is `java/TracedPlugin.java`."""

import asyncio
import contextvars
import logging
import re
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rxadk.data import LlmResponse
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, overrides
from rxadk.parity._error import ParityError
from rxadk.parity._player.errors import Errors
from rxadk.parity._port.arguments import PythonPlugin, StandIn, make_plugin
from rxadk.parity._port.clock import reading, scripted_clock
from rxadk.parity._port.getters import read_getters
from rxadk.parity._port.probes import Outcome, Probes, Reach
from rxadk.parity._port.settings import Settings
from rxadk.parity._port.source import SourceLine, classes_of, in_use, names_called_in, names_in, own_modules
from rxadk.parity._port.values import PortValues
from rxadk.parity._port.waits import WaitsLoop
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import HOOKS, SUBJECT
from rxadk.parity._traces.normalise import dump
from rxadk.parity._traces.writer import TraceWriter, describe_fully, named, run_of
from rxadk.rx import Maybe

T = TypeVar("T")

_PATIENCE = 30  # Seconds, for one hook.
_CLOCK_NAMES = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "now", "utcnow", "today"}
_TIME_LIMITS = {"timeout", "wait_for", "wait", "amb", "amb_with", "take_until"}
_MOST_OWN_CALLS = 12
_RXADK = str(Path(__file__).parents[2])


class Port:
    """Makes the port anew for each scenario. Its hooks run on an event loop of their own."""

    def __init__(self, python: Callable[[], Plugin] | PythonPlugin, settings: Settings) -> None:
        self.python = python if isinstance(python, PythonPlugin) else PythonPlugin(python)
        self.settings, self._writer = settings, TraceWriter()
        self.values = PortValues(own_modules([self.python.make]))  # Until a port shows where its classes are.
        self.stuck_in: str | None = None
        self._last_call = ("", time.monotonic())
        self.probes = Probes()
        self.sample = self._made()
        self.modules = own_modules(classes_of(self.sample))
        self.values = PortValues(self.modules, names_in(self.modules.values()))
        self._races_timers = bool(_TIME_LIMITS & names_called_in(self.modules.values()))
        self.hooks = _hooks_of(self.sample) & {*HOOKS}
        self.extra_hooks = [name for name in POINTS if name in _hooks_of(self.sample) - self.hooks]

    @contextmanager
    def running(self, *, measured: bool) -> Iterator[None]:
        with ExitStack() as self._undo:
            if measured:
                self._undo.enter_context(self.probes.installed(self.modules, logs=self.settings.logs))
            self._start_loop()
            if self.settings.logs:
                self._trace_logs()
            yield

    def _start_loop(self) -> None:
        loop = self._loop = WaitsLoop()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop):  # It cancels the tasks left.
                loop.run_forever()

        thread = threading.Thread(target=serve, name="rxadk-parity", daemon=True)
        thread.start()
        self._undo.callback(lambda: thread.join(0 if self.stuck_in else _PATIENCE))
        self._undo.callback(loop.call_soon_threadsafe, loop.stop)

    def script_clock(self) -> bool:
        """Give the port the scripted clock in place of the system's. False if it reads one that was not found."""
        found = self._undo.enter_context(scripted_clock(self.modules, self._now))
        return found or not _CLOCK_NAMES & names_in(self.modules.values())

    def _now(self) -> float:
        return reading(self.settings.start + self._writer.elapsed)

    def _trace_logs(self) -> None:
        files = {module.__file__ for module in self.modules}
        names = {module.__name__ for module in self.modules}  # For `do_on_error(log.warning)` and the like.

        def trace(record: logging.LogRecord) -> bool:
            if self._writer.in_subject and (record.pathname in files or record.name in names):
                self._writer.add("log", level=record.levelname.lower(), text=record.getMessage())
            return False

        root, handler = logging.getLogger(), logging.Handler()
        handler.addFilter(trace)
        root.addHandler(handler)
        self._undo.callback(root.removeHandler, handler)
        self._undo.callback(root.setLevel, root.level)
        root.setLevel(logging.DEBUG)

    def take_reach(self, played: Scenario) -> Reach:
        """What the port that was last made has reached."""
        if self.stuck_in:
            hook, scenario = POINTS[self.stuck_in].method, dump(played.as_data())
            raise ParityError(f"The port's {hook} blocked for {2 * _PATIENCE} s in:\n{scenario}")
        return self.probes.take()

    def lines(self, outcomes: set[Outcome]) -> list[SourceLine]:
        ran = {self.probes.all[number][:2] for number, _ in outcomes}
        return in_use(self.sample, self.modules, self.probes.lines(outcomes), ran)

    def start(self, writer: TraceWriter) -> None:
        """Make a new port, which `ask` then calls."""
        self._writer, self._own_calls = writer, 0
        makers = {
            name: partial(self.values.new_error, name, constructor["takes"])
            for name, constructor in self.settings.constructors.items()
        }
        writer.errors = Errors(self.values.errors(self.settings.errors), makers)
        writer.own_object = self.values.marked
        self._plugin = self._made()
        self._manager = PluginManager([self._plugin])
        self.probes.take()  # Making the plugin is not one of its hooks.

    def traced(self, writer: TraceWriter) -> Plugin:
        """A new port, with Java's hooks traced. Its others run untraced: what they do shows in the other lines."""
        self.start(writer)
        traced = BasePlugin(SUBJECT)
        for name in {*self.settings.hooks, *self.hooks, *self.extra_hooks}:
            method = POINTS[name].method
            own = getattr(self._manager, method)
            setattr(traced, method, partial(self._traced_call, name) if name in self.settings.hooks else own)
        traced.observe_dispatch = self._manager.observe_dispatch  # type: ignore[method-assign]
        return traced

    def _made(self) -> Plugin:
        def stand_in(script: dict[str, Any]) -> StandIn:
            return StandIn(
                script, self._writer, self.values, self.settings.shapes.get(script["$stand_in"], {})
            )

        try:
            plugin = make_plugin(self.python, self.settings.arguments, self.values, stand_in, self._now)
            PluginManager([plugin])  # This checks its hooks.
        except Exception as error:
            raised = _traceback(error)
            raise ParityError(f"Cannot make the Python plugin: {raised}{self.advice_on(raised)}") from error
        return plugin

    def advice_on(self, raised: str) -> str:
        """What to do if that traceback may come of a value that stood for one of Java's. Otherwise empty."""
        said = raised.rpartition("\n")[2]
        if said.startswith(("AttributeError", "TypeError", "KeyError")):
            for java_class, given in self.values.substitutes.items():
                if re.search(rf"\b{re.escape(given)}\b", said):
                    return (
                        f"\nJava's {java_class} was given to the port as a value of type {given}. If the port "
                        "needs another type, name a factory in --python that converts the argument. For a stand-in's "
                        f"enum or record, define a class {java_class} beside the port."
                    )
        return ""

    def _kept(self, args: dict[str, Any]) -> dict[str, Any]:
        run, kept = run_of(args), {}
        if run and self.settings.run_data:
            kept["callback_context_data"] = self.values.plain(run.callback_context_data)
        return kept | read_getters(self._plugin, self.settings.getters, self.values, run, args.get("tool"))

    def _traced_call(self, hook: str, *values: Any) -> Maybe[Any]:
        """Each call is waited for, so that the port's own threads and timers cannot reorder the trace."""
        if self._own_calls >= _MOST_OWN_CALLS and "model" in hook:  # No script would end such a run.
            return Maybe.error(RuntimeError("The plugin keeps answering with a call."))
        args = named(hook, values)
        self._writer.add("ask", by=SUBJECT, hook=hook, **describe_fully(hook, args))
        had_call = _has_call(args.get("llm_response"))
        answer, error = self.wait_for(lambda: self.ask(hook, values)) or (None, TimeoutError())
        if "model" in hook and _has_call(answer) and not had_call:
            self._own_calls += 1
        return Maybe.from_callable(lambda: answer) if error is None else Maybe.error(error)

    def wait_for(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """Do `work` on the port's loop. None if a hook blocks that loop."""
        if self.stuck_in:
            return None
        # In a context of its own, since the caller's holds the scenario's virtual clock.
        done = contextvars.Context().run(asyncio.run_coroutine_threadsafe, work(), self._loop)
        while wait([done], _PATIENCE).not_done:
            hook, since = self._last_call
            if time.monotonic() - since >= 2 * _PATIENCE:
                self.stuck_in = hook
                return None
        return done.result()

    async def ask(self, hook: str, values: Sequence[Any]) -> tuple[Any, Exception | None]:
        """Call a hook, and trace its answer or its error."""
        self._last_call, self._writer.in_subject = (hook, time.monotonic()), True
        self._loop.begin(hurries=not (self.settings.real_waits or self._races_timers))
        # A task for each call, so that none sees the context variables of another.
        answer, error = await asyncio.create_task(
            _outcome(getattr(self._manager, POINTS[hook].method), values)
        )
        self._writer.in_subject = self._loop.hurries = False
        more = {
            "kept": self._kept(named(hook, values)),
            "waited_ms": self.settings.waits and self._loop.waited_ms,
        }
        self._writer.add_outcome(SUBJECT, hook, answer, error, traceback=error and _traceback(error), **more)
        return answer, error


async def _outcome(method: Callable[..., Maybe[Any]], values: Sequence[Any]) -> tuple[Any, Exception | None]:
    """The answer and the error."""
    limit = asyncio.timeout(_PATIENCE)
    try:
        async with limit:
            return await method(*values), None
    except Exception as error:
        return None, TimeoutError(f"no outcome in {_PATIENCE} s") if limit.expired() else error
    except (SystemExit, asyncio.CancelledError) as ending:  # The first would stop the loop.
        return None, RuntimeError(f"the port raised {ending!r}")


def _has_call(response: LlmResponse | None) -> bool:
    return bool(
        response and response.content and any(part.function_call for part in response.content.parts or ())
    )


def _hooks_of(plugin: Plugin) -> set[str]:
    if type(plugin) is PluginManager:
        return {hook for member in plugin.plugins for hook in _hooks_of(member)}
    hooks = {name for name, point in POINTS.items() if overrides(plugin, point.method)}
    if isinstance(plugin, PluginManager):  # A subclass inherits every hook, but most only ask its members.
        own = {
            name
            for name in hooks
            if getattr(type(plugin), POINTS[name].method) is not getattr(PluginManager, POINTS[name].method)
        }
        return own.union(*map(_hooks_of, plugin.plugins))
    return hooks


def _traceback(error: BaseException) -> str:
    """The error under the port's own frames."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_RXADK)
    ]
    last = f"{type(error).__name__}: {error}"
    return (
        "".join(["Traceback (most recent call last):\n", *traceback.format_list(frames), last])
        if frames
        else last
    )
