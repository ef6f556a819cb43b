"""The plugin under test, and what all its trials share."""

import logging
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from rxadk.hooks import Plugin
from rxadk.hooks.internal import POINTS, overrides
from rxadk.testing._check_plugin.clock import WatchedClock
from rxadk.testing._check_plugin.crashes import crash
from rxadk.testing._check_plugin.heap import Heap
from rxadk.testing._check_plugin.levels import Gauges
from rxadk.testing._check_plugin.plugin_code import PluginCode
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
    traits: set[str] = field(default_factory=set)  # What it was seen to do, as `Scenario.needs` has it.
    numbers: list[int] = field(default_factory=list)  # Those that it holds, or that its functions name.
    texts: list[str | re.Pattern[Any]] = field(default_factory=list)  # Likewise.
    needs_approval: dict[str, Any] | None = None  # The first call that it was seen to ask a person about.
    errors: list[BaseException] = field(default_factory=list)  # As from its tasks and subscribers.
    log: list[str] = field(default_factory=list)  # What it has written to its own loggers, at any level.
    not_judged: dict[str, None] = field(default_factory=dict)
    gauges: Gauges = field(default_factory=Gauges)
    lasting: set[Hashable] = field(default_factory=set)  # As `Races` has it.
    no_plugins: list[Any] = field(default_factory=list)  # For a bare trial on the same runtime.
    runs_only_in_hooks: bool = False
    first: Any = None  # The plugin of the first look.
    # By address. What others hold too was given to it.
    first_held: dict[int, Any] = field(default_factory=dict)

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
        self.first_held = {id(each): each for each in held}
        functions = [each.__code__ for each in held if self.code.has_function(each)]
        values = held + _constants_of([*self.code.unreached, *functions])
        self.numbers = [abs(int(each)) for each in values if type(each) in (int, float) and abs(each) < 1e9]
        self.texts = list(dict.fromkeys(each for each in values if isinstance(each, str | re.Pattern)))
        self.traits |= self.hooks | {word for hook in self.hooks for word in hook.split("_")}
        self.traits |= {"chunk"} if self.hooks & _SEE_CHUNKS else set()
        self.traits |= {"failure"} if self.traits & {"error", "wrap", "gate"} else set()
        self.traits |= {"step"} if self.traits & {"model", "agent"} else set()
        self.traits |= {"wait"} if any(POINTS[hook].source for hook in self.hooks) else set()
        self.traits |= {"crowd"} if any(2 < each < 12 for each in self.numbers) else set()
        subscribes = isinstance(plugin, Plugin) and overrides(plugin, "observe_dispatch")
        is_plain = not ("wait" in self.traits or "screen_text" in self.hooks)
        self.runs_only_in_hooks = is_plain and len(plugins) == 1 and not subscribes
        with ExitStack() as listening:
            for logger in {each for each in held if isinstance(each, logging.Logger)}:
                listening.enter_context(self._hearing(logger))
            yield

    def crash(self, error: BaseException) -> Iterator[Sign]:
        return crash(error, self.code, tuple(each for each in self.on_purpose if isinstance(each, type)))

    def _note_declarations(self, plugin: object) -> None:
        declared: Any = getattr(plugin, "on_purpose", ())
        self.on_purpose += [declared] if isinstance(declared, str | type) else declared
        for word in (each for each in self.on_purpose if not (isinstance(each, type) or each in EXCUSES)):
            raise ValueError(f"on_purpose has {word!r}. It takes exceptions, and: {', '.join(EXCUSES)}.")
        if "rate_limit" in (getattr(plugin, "acts_as", None) or ()):
            self.on_purpose.append("limits_across_runs")

    @contextmanager
    def _hearing(self, logger: logging.Logger) -> Iterator[None]:
        own_level, level = logger.level, logger.getEffectiveLevel()

        def hear(record: logging.LogRecord) -> bool:
            with suppress(Exception):  # A handler reports a bad format, as it does without the check.
                self.log.append(record.getMessage())
            return record.levelno >= level and logger.hasHandlers()

        logger.setLevel(logging.DEBUG)
        logger.addFilter(hear)
        try:
            yield
        finally:
            logger.removeFilter(hear)
            logger.setLevel(own_level)


def _constants_of(functions: Iterable[CodeType]) -> list[Any]:
    """They only choose what to play. A finding rests on what the plugin then does."""
    constants = [each for function in dict.fromkeys(functions) for each in function.co_consts]
    return constants + [inner for each in constants if isinstance(each, tuple | frozenset) for inner in each]
