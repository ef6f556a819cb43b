"""Runs the port under test, and traces its hooks. The Java twin is `java/TracedPlugin.java`."""

import asyncio
import contextvars
import logging
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, overrides
from rxadk.parity._error import ParityError
from rxadk.parity._port.arguments import PythonPlugin, make_plugin
from rxadk.parity._port.clock import scripted_clock
from rxadk.parity._port.source import Arc, LineMeter, names_in, own_modules
from rxadk.parity._scenarios.script import HOOKS, SUBJECT
from rxadk.parity._traces.writer import TraceWriter, describe_fully, named
from rxadk.rx import Maybe

_PATIENCE = 30  # Seconds, for one hook.
_CLOCK_NAMES = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "now", "utcnow", "today"}
_RXADK = str(Path(__file__).parents[1])


class Port:
    """Makes the port anew for each scenario. Its hooks run on an event loop of their own, in real time."""

    def __init__(self, python: Callable[[], Plugin] | PythonPlugin, start: int) -> None:
        self._python = python if isinstance(python, PythonPlugin) else PythonPlugin(python)
        self._start, self._writer = start, TraceWriter()
        self._stuck_in: str | None = None
        self.meter: LineMeter | None = None
        self.sample = self._made()
        self.modules = own_modules(self.sample)
        self.hooks = _hooks_of(self.sample) & {*HOOKS}
        self.extra_hooks = [name for name in POINTS if name in _hooks_of(self.sample) - self.hooks]

    @contextmanager
    def running(self, *, measured: bool, logs: bool) -> Iterator[None]:
        self.meter = LineMeter(self.sample, self.modules) if measured else None
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._serve, name="rxadk-parity", daemon=True)
        thread.start()
        try:
            with ExitStack() as self._undo:
                self._submit(Maybe.empty()).result()  # Measuring has started.
                if logs:
                    self._trace_logs()
                yield
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join(0 if self._stuck_in else _PATIENCE)

    def _serve(self) -> None:
        # Measuring starts on this thread, so that it does not slow the runtime on the caller's.
        with ExitStack() as undo:
            if self.meter:
                undo.enter_context(self.meter.coverage.collect())
            undo.enter_context(asyncio.Runner(loop_factory=lambda: self._loop))  # It cancels the tasks left.
            self._loop.run_forever()

    def script_clock(self) -> bool:
        """Give the port the scripted clock in place of the system's. False if it reads one that was not found."""
        found = self._undo.enter_context(scripted_clock(self.modules, self._now))
        return found or not _CLOCK_NAMES & names_in(self.modules.values())

    def _now(self) -> float:
        return float(self._start + self._writer.elapsed)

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

    def take_arcs(self) -> set[Arc]:
        return self.meter.take_arcs() if self.meter else set()

    def watched(self, writer: TraceWriter, hooks: Collection[str]) -> Plugin:
        """A new port, with `hooks` traced. Its other hooks run untraced: what they do shows in the other lines."""
        self._writer = writer
        inner, watched = PluginManager([self._made()]), BasePlugin(SUBJECT)
        for name in {*hooks, *self.hooks, *self.extra_hooks}:
            method = getattr(inner, POINTS[name].method)
            setattr(watched, POINTS[name].method, self._traced(name, method) if name in hooks else method)
        watched.observe_dispatch = inner.observe_dispatch  # type: ignore[method-assign]
        return watched

    def _made(self) -> Plugin:
        try:
            PluginManager(
                [plugin := make_plugin(self._python, self._writer, self._now)]
            )  # This checks its hooks.
        except Exception as error:
            raise ParityError(f"Cannot make the Python plugin: {_traceback(error)}") from error
        return plugin

    def _traced(self, hook: str, method: Callable[..., Any]) -> Callable[..., Maybe[Any]]:
        """Each call is waited for, so that the port's own threads and timers cannot reorder the trace."""
        writer = self._writer

        def call(*values: Any) -> Maybe[Any]:
            writer.add("ask", by=SUBJECT, hook=hook, **describe_fully(hook, named(hook, values)))
            too_slow = Maybe[Any].defer(lambda: Maybe.error(TimeoutError(f"no outcome in {_PATIENCE} s")))
            writer.in_subject = True
            done = self._submit(Maybe.defer(lambda: method(*values)).timeout(_PATIENCE, too_slow))
            if self._stuck_in or wait([done], 2 * _PATIENCE).not_done:
                self._stuck_in = self._stuck_in or hook
                return too_slow
            writer.in_subject = False
            if (error := done.exception()) is None:
                writer.add_outcome(SUBJECT, hook, done.result(), None)
            else:
                writer.add_outcome(SUBJECT, hook, None, error, traceback=_traceback(error))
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
