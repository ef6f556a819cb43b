"""`AutoTracingPlugin`."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

from google.genai.types import Content

from rxadk._extras import needs_extra
from rxadk.agents import BaseAgent
from rxadk.context import InvocationContext
from rxadk.hooks import BasePlugin
from rxadk.plugins._options import whole_number
from rxadk.rx import Completable, Maybe
from rxadk.tools import AgentTool

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_NEVER_TRACED = ("rxadk", "opentelemetry")  # Tracing runs on them.


class AutoTracingPlugin(BasePlugin):
    """An OpenTelemetry span for each call of a public function or method in the named packages.

    With none named, it traces the modules that define the agents' tools, down to `max_walk_depth` levels of
    agents. Functions are replaced, for the whole process, when a run starts, and put back on close.
    `max_repr_len` caps each value, and `max_recorded_yields` how many of a generator's items are shown.
    """

    answers_in = ()
    in_replay = "skipped"
    _closes = 0  # Of all instances: one that closes uncovers functions that another had left to it.

    def __init__(
        self,
        *,
        name: str = "AutoTracingPlugin",
        extra_scope_prefixes: Iterable[str] = (),
        tracer: Tracer | None = None,
        max_repr_len: int = 4096,
        max_recorded_yields: int = 16,
        max_walk_depth: int = 30,
    ) -> None:
        super().__init__(name)
        with needs_extra("otel", "AutoTracingPlugin"):
            from opentelemetry import trace

            from rxadk.plugins.telemetry._traced import Tracing
        if not isinstance(tracer, trace.Tracer | None):
            raise ValueError(f"tracer must be a Tracer, such as provider.get_tracer('app'), not {tracer!r}.")
        self._packages = _package_names(extra_scope_prefixes)
        self._max_walk_depth = whole_number("max_walk_depth", max_walk_depth, least=0)
        self._tracing = Tracing(
            tracer or trace.get_tracer("rxadk"),
            whole_number("max_repr_len", max_repr_len),
            whole_number("max_recorded_yields", max_recorded_yields, least=0),
        )
        self._lock = threading.Lock()
        self._modules: set[str] = set()  # Those in scope.
        self._seen: object = None
        self._wrappers: dict[FunctionType, Any] = {}
        self._replaced: list[tuple[Any, str, Any, Any]] = []  # Owner, attribute, original, replacement.

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        """Replaces the functions that have been imported since the last run."""
        root = invocation_context.agent.root_agent
        self._tracing.exits[invocation_context.plugin_manager] = invocation_context.exit
        with self._lock:
            seen = (id(root), len(sys.modules), AutoTracingPlugin._closes)
            if self._tracing.is_on and self._seen != seen:
                self._seen = seen
                self._modules.update(self._in_scope(root))
                for name in self._modules & sys.modules.keys():
                    self._replace_in(sys.modules[name])
        return Maybe.empty()

    def close(self) -> Completable:
        """Puts the functions back."""
        return Completable.from_action(self._undo)

    def _in_scope(self, root: BaseAgent) -> Iterable[str]:
        if self._packages:
            return [name for name in list(sys.modules) if _is_in(name, self._packages)]
        return [name for name in _tool_modules(root, self._max_walk_depth) if not _is_in(name, _NEVER_TRACED)]

    def _replace_in(self, owner: Any) -> None:
        is_class = isinstance(owner, type)
        for name, member in list(getattr(owner, "__dict__", {}).items()):
            if name.startswith("__" if is_class else "_"):
                continue
            # By type(), since isinstance would wake a lazy proxy.
            kind: Any = type(member)
            function = member.__func__ if kind in (staticmethod, classmethod) else member
            if issubclass(kind, type) and not is_class and member.__module__ in self._modules:
                self._replace_in(member)
            elif type(function) is FunctionType and (wrapper := self._wrapper_for(function)):
                replacement = wrapper if function is member else kind(wrapper)
                try:
                    setattr(owner, name, replacement)
                except (AttributeError, TypeError):  # A class that refuses changes stays untraced.
                    continue
                self._replaced.append((owner, name, member, replacement))

    def _wrapper_for(self, function: FunctionType) -> Any:
        """One for each function, also where `from module import function` gave it a second name."""
        if function.__module__ not in self._modules or self._tracing.is_wrapper(function):
            return None
        if function not in self._wrappers:
            self._wrappers[function] = self._tracing.wrap(function)
        return self._wrappers[function]

    def _undo(self) -> None:
        with self._lock:
            self._tracing.is_on = False  # For wrappers that someone has kept.
            for owner, name, original, replacement in self._replaced:
                if vars(owner).get(name) is replacement:
                    setattr(owner, name, original)
            self._replaced.clear()
            self._wrappers.clear()
            self._tracing.exits.clear()
            AutoTracingPlugin._closes += 1


def _package_names(prefixes: Iterable[str]) -> tuple[str, ...]:
    if isinstance(prefixes, str):
        raise ValueError(f"extra_scope_prefixes is a list: write extra_scope_prefixes=[{prefixes!r}].")
    names = tuple(str(prefix).removesuffix(".") for prefix in prefixes)
    for name in names:
        if not all(map(str.isidentifier, name.split("."))):
            raise ValueError(
                f"extra_scope_prefixes has {name!r}. Name packages as you import them: 'shop.orders'."
            )
        if _is_in(name, _NEVER_TRACED):
            raise ValueError(
                f"{name!r} cannot be traced this way. For runs and calls, use OpenTelemetryPlugin."
            )
    return names


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return any(module == package or module.startswith(package + ".") for package in packages)


def _tool_modules(root: BaseAgent, depth: int) -> Iterator[str]:
    seen, level = {root}, {root}
    for _ in range(depth + 1):
        tools = [tool for agent in level for tool in getattr(agent, "tools", ())]
        for tool in tools:
            function = getattr(tool, "func", tool)  # A FunctionTool's, and then a partial's.
            if module := inspect.getmodule(getattr(function, "func", function)):
                yield module.__name__
        inner = {tool.agent for tool in tools if isinstance(tool, AgentTool)}
        level = inner.union(*(agent.sub_agents for agent in level)) - seen
        seen |= level
