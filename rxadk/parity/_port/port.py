"""Runs the port under test, and traces its hooks. The Java twin is `java/TracedPlugin.java`."""

import asyncio
import contextvars
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rxadk.data import LlmResponse
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, overrides
from rxadk.parity._error import ParityError
from rxadk.parity._port.arguments import PythonPlugin, StandIn, make_plugin
from rxadk.parity._port.clock import scripted_clock
from rxadk.parity._port.getters import read_getters
from rxadk.parity._port.mutants import Mutants
from rxadk.parity._port.settings import Settings
from rxadk.parity._port.source import Arc, LineMeter, names_in, own_modules
from rxadk.parity._port.values import PortValues
from rxadk.parity._scenarios.script import HOOKS, SUBJECT
from rxadk.parity._traces.writer import TraceWriter, describe_fully, named, run_of
from rxadk.rx import Maybe

_PATIENCE = 30  # Seconds, for one hook.
_CLOCK_NAMES = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "now", "utcnow", "today"}
_MOST_OWN_CALLS = 12
_RXADK = str(Path(__file__).parents[2])


@dataclass(frozen=True)
class Reach:
    """What one scenario reached in the port."""

    arcs: frozenset[Arc] = frozenset()
    mattered: frozenset[int] = frozenset()  # The mutants that would have done otherwise.
    compared: dict[int, set[tuple[float, float]]] = field(default_factory=dict)  # The numbers, by mutant.


class Port:
    """Makes the port anew for each scenario. Its hooks run on an event loop of their own, in real time."""

    def __init__(self, python: Callable[[], Plugin] | PythonPlugin, settings: Settings) -> None:
        self._python = python if isinstance(python, PythonPlugin) else PythonPlugin(python)
        self.settings, self._writer, self._values = settings, TraceWriter(), PortValues()
        self._stuck_in: str | None = None
        self._own_calls = 0
        self.meter: LineMeter | None = None
        self.mutants = Mutants()
        self.sample = self._made()
        self.modules = own_modules(self.sample)
        self._values = PortValues(self.modules)
        self.hooks = _hooks_of(self.sample) & {*HOOKS}
        self.extra_hooks = [name for name in POINTS if name in _hooks_of(self.sample) - self.hooks]

    @contextmanager
    def running(self, *, measured: bool) -> Iterator[None]:
        self.meter = LineMeter(self.sample, self.modules) if measured else None
        with ExitStack() as self._undo:
            if measured and not self.extra_hooks:
                self._undo.enter_context(self.mutants.installed(self.modules, logs=self.settings.logs))
            self._start_loop()
            if self.settings.logs:
                self._trace_logs()
            yield

    def _start_loop(self) -> None:
        loop = self._loop = asyncio.new_event_loop()

        def serve() -> None:
            # Measuring starts on this thread, so that it does not slow the runtime on the caller's.
            with ExitStack() as undo:
                if self.meter:
                    undo.enter_context(self.meter.coverage.collect())
                undo.enter_context(asyncio.Runner(loop_factory=lambda: loop))  # It cancels the tasks left.
                loop.run_forever()

        thread = threading.Thread(target=serve, name="rxadk-parity", daemon=True)
        thread.start()
        self._undo.callback(lambda: thread.join(0 if self._stuck_in else _PATIENCE))
        self._undo.callback(loop.call_soon_threadsafe, loop.stop)
        self._submit(Maybe.empty()).result()  # Measuring has started.

    def script_clock(self) -> bool:
        """Give the port the scripted clock in place of the system's. False if it reads one that was not found."""
        found = self._undo.enter_context(scripted_clock(self.modules, self._now))
        return found or not _CLOCK_NAMES & names_in(self.modules.values())

    def _now(self) -> float:
        return float(self.settings.start + self._writer.elapsed)

    def _trace_logs(self) -> None:
        def trace(record: logging.LogRecord) -> bool:
            if self._writer.in_subject and record.name not in ("rxadk", "asyncio"):
                self._writer.add("log", level=record.levelname.lower(), text=record.getMessage())
            return False

        root, handler = logging.getLogger(), logging.Handler()
        handler.addFilter(trace)
        root.addHandler(handler)
        self._undo.callback(root.removeHandler, handler)
        self._undo.callback(root.setLevel, root.level)
        root.setLevel(logging.DEBUG)

    def take_reach(self) -> Reach:
        """What was reached since the last call."""
        mattered, compared = self.mutants.take()
        return Reach(frozenset(self.meter.take_arcs() if self.meter else ()), frozenset(mattered), compared)

    def traced(self, writer: TraceWriter, *, idle: bool = False) -> Plugin:
        """A new port, with Java's hooks traced. Its others run untraced: what they do shows in the other lines."""
        self._writer, self._own_calls = writer, 0
        plugin = BasePlugin("idle") if idle else self._made()
        inner, traced, hooks = PluginManager([plugin]), BasePlugin(SUBJECT), self.settings.hooks
        kept = partial(self._kept, plugin, {} if idle else self.settings.getters)
        for name in {*hooks, *self.hooks, *self.extra_hooks}:
            method = getattr(inner, POINTS[name].method)
            setattr(
                traced,
                POINTS[name].method,
                self._traced_hook(name, method, kept) if name in hooks else method,
            )
        traced.observe_dispatch = inner.observe_dispatch  # type: ignore[method-assign]
        return traced

    def _made(self) -> Plugin:
        def stand_in(script: dict[str, Any]) -> StandIn:
            return StandIn(
                script, self._writer, self._values, self.settings.shapes.get(script["$stand_in"], {})
            )

        try:
            plugin = make_plugin(self._python, stand_in, self._now)
            PluginManager([plugin])  # This checks its hooks.
        except Exception as error:
            raise ParityError(f"Cannot make the Python plugin: {_traceback(error)}") from error
        return plugin

    def _kept(self, plugin: Plugin, getters: dict[str, bool], args: dict[str, Any]) -> dict[str, Any]:
        run, kept = run_of(args), {}
        if run and self.settings.run_data:
            kept["callback_context_data"] = self._values.plain(run.callback_context_data)
        return kept | read_getters(plugin, getters, self._values, run, args.get("tool"))

    def _traced_hook(
        self, hook: str, method: Callable[..., Any], kept: Callable[[dict[str, Any]], object]
    ) -> Callable[..., Maybe[Any]]:
        """Each call is waited for, so that the port's own threads and timers cannot reorder the trace."""
        writer = self._writer

        def call(*values: Any) -> Maybe[Any]:
            if self._own_calls >= _MOST_OWN_CALLS and "model" in hook:  # No script would end such a run.
                return Maybe.error(RuntimeError("The plugin keeps answering with a call."))
            args = named(hook, values)
            writer.add("ask", by=SUBJECT, hook=hook, **describe_fully(hook, args))
            had_call = _has_call(args.get("llm_response"))
            too_slow = Maybe[Any].defer(lambda: Maybe.error(TimeoutError(f"no outcome in {_PATIENCE} s")))
            writer.in_subject = True
            done = self._submit(Maybe.defer(lambda: method(*values)).timeout(_PATIENCE, too_slow))
            if self._stuck_in or wait([done], 2 * _PATIENCE).not_done:
                self._stuck_in = self._stuck_in or hook
                return too_slow
            writer.in_subject = False
            if (error := done.exception()) is not None:
                writer.add_outcome(SUBJECT, hook, None, error, kept=kept(args), traceback=_traceback(error))
            else:
                writer.add_outcome(SUBJECT, hook, done.result(), None, kept=kept(args))
                if "model" in hook and _has_call(done.result()) and not had_call:
                    self._own_calls += 1
            return Maybe.from_future(done)

        return call

    def check_not_stuck(self, scenario: str) -> None:
        if self._stuck_in:
            raise ParityError(
                f"The port's {POINTS[self._stuck_in].method} blocked for {2 * _PATIENCE} s in:\n{scenario}"
            )

    def _submit(self, outcome: Maybe[Any]) -> Future[Any]:
        async def awaited() -> Any:
            try:
                return await outcome
            except SystemExit as ending:  # It would stop the loop.
                raise RuntimeError(f"the port called exit({ending.code!r})") from ending

        # In a context of its own, since the caller's holds the scenario's virtual clock.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, awaited(), self._loop)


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
