"""The plugin under test, and what all its trials share."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from rxadk.hooks.internal import POINTS
from rxadk.testing._check_plugin.clock import WatchedClock
from rxadk.testing._check_plugin.crashes import crash
from rxadk.testing._check_plugin.heap import Heap
from rxadk.testing._check_plugin.levels import Gauges
from rxadk.testing._check_plugin.plugin_code import PluginCode, constants_of
from rxadk.testing._check_plugin.tracer import Tracer
from rxadk.testing._check_plugin.watchdog import Watchdog
from rxadk.testing._check_plugin.wording import EXCUSES, Sign
from rxadk.testing.harness import Scenario, StandIns, host_for

_SEE_CHUNKS = {"after_model", "on_event", "wrap_model", "wrap_agent", "wrap_run", "gate_model", "screen_text"}


@dataclass
class Subject:
    factory: Callable[[], Any]
    state: Mapping[str, Any]
    timeout: float
    code: PluginCode
    watchdog: Watchdog
    clock: WatchedClock
    tracer: Tracer
    on_purpose: list[Any]
    name: str = "plugin"
    runtime: str = "rxadk"
    hooks: frozenset[str] = frozenset()
    asked: set[str] = field(default_factory=set)
    answered: set[str] = field(default_factory=set)
    traits: set[str] = field(
        default_factory=set
    )  # What it has been seen to do, as `Scenario.needs` names it.
    numbers: list[int] = field(default_factory=list)  # Those that it holds, or that its functions name.
    texts: list[str | re.Pattern[Any]] = field(default_factory=list)  # Likewise.
    errors: list[BaseException] = field(default_factory=list)  # As from its tasks and subscribers.
    log: list[str] = field(default_factory=list)  # What it has written to its own loggers, at any level.
    not_judged: dict[str, None] = field(default_factory=dict)
    gauges: Gauges = field(default_factory=Gauges)
    no_plugins: list[Any] = field(default_factory=list)  # For a bare trial on the same runtime.
    first: Any = None  # The plugin of the first look.

    @contextmanager
    def first_look(self, scenario: Scenario) -> Iterator[None]:
        """Build one plugin to learn its hooks, its code and what it declares. Its loggers are heard for this long."""
        self.first = plugin = self.factory()
        host = host_for(StandIns(scenario).agent(), [plugin])
        plugins = [member.plugin for member in host.members()]
        self.name = plugin.get_name() if hasattr(plugin, "get_name") else plugin.name
        self.runtime, self.no_plugins = host.runtime, host.without_plugins()
        self.hooks = frozenset(hook for member in host.members() for hook in member.hooks)
        self.code.add(plugins)
        for each in plugins:
            self._note_declarations(each)
        held = [spot.value for spot in Heap(plugins, None, self.code).spots()]
        functions = {*self.code.unreached, *(each.__code__ for each in held if self._is_own_function(each))}
        values = held + constants_of(
            sorted(functions, key=lambda each: (each.co_filename, each.co_firstlineno))
        )
        self.numbers = [abs(int(each)) for each in values if type(each) in (int, float) and abs(each) < 1e9]
        self.texts = list(dict.fromkeys(each for each in values if isinstance(each, str | re.Pattern)))
        self.traits |= self.hooks | {
            each for each in ("tool", "error") if any(each in hook for hook in self.hooks)
        }
        self.traits |= {"chunk"} if self.hooks & _SEE_CHUNKS else set()
        self.traits |= {"step"} if any("model" in hook or "agent" in hook for hook in self.hooks) else set()
        self.traits |= {"wait"} if any(POINTS[hook].source for hook in self.hooks) else set()
        self.traits |= {"crowd"} if any(2 < each < 12 for each in self.numbers) else set()
        with ExitStack() as listening:
            for logger in {each for each in held if isinstance(each, logging.Logger)}:
                listening.enter_context(self._hearing(logger))
            yield

    def crash(self, error: BaseException) -> Iterator[Sign]:
        return crash(error, self.code, tuple(each for each in self.on_purpose if isinstance(each, type)))

    def _is_own_function(self, value: object) -> bool:
        return isinstance(value, FunctionType) and self.code.owns(str(value.__module__))

    def _note_declarations(self, plugin: object) -> None:
        declared: Any = getattr(plugin, "on_purpose", ())
        self.on_purpose += [declared] if isinstance(declared, str | type) else declared
        for word in (each for each in self.on_purpose if not (isinstance(each, type) or each in EXCUSES)):
            raise ValueError(
                f"on_purpose has {word!r}. It takes exception classes, and: {', '.join(EXCUSES)}."
            )
        if "rate_limit" in (getattr(plugin, "acts_as", None) or ()):
            self.on_purpose.append("limits_across_runs")

    @contextmanager
    def _hearing(self, logger: logging.Logger) -> Iterator[None]:
        own_level, level = logger.level, logger.getEffectiveLevel()

        def hear(record: logging.LogRecord) -> bool:
            with suppress(Exception):  # A handler reports a bad format, as it does without the check.
                self.log.append(record.getMessage())
            return record.levelno >= level

        logger.setLevel(logging.DEBUG)
        logger.addFilter(hear)
        try:
            yield
        finally:
            logger.removeFilter(hear)
            logger.setLevel(own_level)
