"""`PluginManager`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from reactivex import Observable

from rxadk.context import Context, InvocationContext
from rxadk.data import Event, LlmRequest, LlmResponse
from rxadk.hooks._chain import NO_HOOKS, Chain
from rxadk.hooks._hook import Hook
from rxadk.hooks._plugin import Plugin
from rxadk.hooks._registration import hooks_of, name_of
from rxadk.hooks._table import POINTS, Combine, HookPoint
from rxadk.records import Record
from rxadk.records.internal import Recorder
from rxadk.rx import Completable, Flowable, Maybe, Single

if TYPE_CHECKING:
    from google.genai.types import Content

    from rxadk.agents import BaseAgent
    from rxadk.tools import BaseTool


class Member(NamedTuple):
    plugin: Plugin
    hooks: dict[str, Hook]
    close_timeout: float


class PluginManager(Plugin):
    """Plugins in order, as one plugin. Register a manager in another to nest a bundle.

    It has a method for each hook of `Plugin`, which combines its plugins as the table of hooks says.
    """

    _is_nested = False

    if TYPE_CHECKING:  # A plugin may return these in any style. The manager returns the Rx types.
        on_user_message_callback: Callable[..., Maybe[Content]]
        before_run_callback: Callable[..., Maybe[Content]]
        before_persist_callback: Callable[..., Maybe[Event]]
        on_event_callback: Callable[..., Maybe[Event]]
        after_run_callback: Callable[..., Completable]
        on_run_error_callback: Callable[..., Completable]
        on_run_end_callback: Callable[..., Completable]
        before_agent_callback: Callable[..., Maybe[Content]]
        after_agent_callback: Callable[..., Maybe[Content]]
        on_agent_error_callback: Callable[..., Completable]
        before_model_callback: Callable[..., Maybe[LlmResponse]]
        after_model_callback: Callable[..., Maybe[LlmResponse]]
        on_model_error_callback: Callable[..., Maybe[LlmResponse]]
        before_tool_callback: Callable[..., Maybe[dict[str, Any]]]
        after_tool_callback: Callable[..., Maybe[dict[str, Any]]]
        on_tool_error_callback: Callable[..., Maybe[dict[str, Any]]]

        def wrap_run(
            self, invocation_context: InvocationContext, source: Observable[Event]
        ) -> Flowable[Event]: ...
        def wrap_agent(
            self, agent: BaseAgent, callback_context: Context, source: Observable[Event]
        ) -> Flowable[Event]: ...
        def wrap_model(
            self, callback_context: Context, llm_request: LlmRequest, source: Observable[LlmResponse]
        ) -> Flowable[LlmResponse]: ...
        def wrap_tool(
            self,
            tool: BaseTool,
            tool_args: dict[str, Any],
            tool_context: Context,
            source: Observable[dict[str, Any]],
        ) -> Single[dict[str, Any]]: ...

    def __init__(
        self, plugins: Iterable[Plugin] = (), *, name: str = "PluginManager", close_timeout: float = 5.0
    ) -> None:
        if isinstance(plugins, Plugin):
            raise TypeError("plugins must be a list: write plugins=[plugin].")
        if close_timeout <= 0:
            raise ValueError(f"close_timeout is in seconds and must be above 0, not {close_timeout}.")
        self.name = name
        self.close_timeout = close_timeout
        self._recorder = Recorder()
        self._registered: dict[str, tuple[Plugin, dict[str, Hook]]] = {}
        self._outer: WeakSet[PluginManager] = WeakSet()
        self._closed: set[int] = set()
        self._observed: tuple[Observable[Record], set[int]] | None = None
        for plugin in plugins:
            self._add(plugin)
        self._rebuild()

    def register_plugin(self, plugin: Plugin) -> None:
        """Add `plugin` last. Its hooks are read now, so a method replaced afterwards is not seen."""
        self._add(plugin)
        self._rebuild()

    def get_plugin(self, name: str) -> Plugin | None:
        """The plugin that was registered here under `name`, if any."""
        return self._registered[name][0] if name in self._registered else None

    @property
    def plugins(self) -> list[Plugin]:
        """The registered plugins, in order."""
        return [plugin for plugin, _ in self._registered.values()]

    def _add(self, plugin: Plugin) -> None:
        if (name := name_of(plugin)) in self._registered:
            raise ValueError(f"Plugin with name {name!r} already registered. Give one of them another name=.")
        if isinstance(plugin, PluginManager) and plugin._contains(self):
            raise ValueError(f"The bundle {name!r} cannot be registered inside itself.")
        self._registered[name] = (plugin, hooks_of(plugin))
        if isinstance(plugin, PluginManager):
            plugin._outer.add(self)
            plugin._is_nested = True

    def _contains(self, other: PluginManager) -> bool:
        return self is other or any(self._contains(outer) for outer in other._outer)

    def _members(self) -> Iterator[Member]:
        """A plain bundle is spliced in, which asks the same plugins in the same order. A subclass is one member."""
        for plugin, hooks in self._registered.values():
            if type(plugin) is PluginManager:
                yield from plugin._members()
            else:
                yield Member(plugin, hooks, max(self.close_timeout, plugin.close_timeout or 0))

    def _rebuild(self) -> None:
        members = list(self._members())
        found = {name: [each.hooks[name] for each in members if name in each.hooks] for name in POINTS}
        self._at = {name: Chain(hooks) if hooks else NO_HOOKS for name, hooks in found.items()}
        if self._observed:
            self.observe_dispatch(self._observed[0])
        for outer in self._outer:
            outer._rebuild()

    def _recorder_for(self, args: tuple[Any, ...]) -> Recorder:
        """A bundle that is asked as one plugin reports its members to the run that asks it."""
        context = next((each for each in args if isinstance(each, Context | InvocationContext)), None)
        return (context.invocation_context.plugin_manager if context else self)._recorder

    def observe_dispatch(self, records: Observable[Record]) -> None:
        if self._observed is None or self._observed[0] is not records:
            self._observed = (records, set())
        for plugin, _, _ in self._members():
            if id(plugin) not in self._observed[1]:
                self._observed[1].add(id(plugin))
                plugin.observe_dispatch(records)

    def close(self) -> Completable:
        return Completable.defer(
            lambda: Flowable.from_iterable(list(self._members())).concat_map_completable_delay_error(
                self._close
            )
        )

    def _close(self, member: Member) -> Completable:
        hook = member.hooks.get("close")
        if hook is None or id(member.plugin) in self._closed:
            return Completable.complete()
        self._closed.add(id(member.plugin))
        too_slow = TimeoutError(
            f"Plugin {hook.name!r} did not close within {member.close_timeout:g} s (close_timeout)."
        )

        limited = replace(
            hook,
            call=lambda: Completable.defer(hook.call).timeout(
                member.close_timeout, Completable.error(too_slow)
            ),
        )
        return Chain([limited]).in_order(self._recorder, ())


def _dispatcher(point: HookPoint) -> Callable[..., Any]:
    """The manager's method for one row of the table."""
    name, count, declared = point.name, len(point.parameters), getattr(Plugin, point.method)
    combine, signature = getattr(Chain, point.combine.name.lower()), inspect.signature(declared)
    source, nothing = point.source, Maybe.empty() if point.answer else Completable.complete()

    @functools.wraps(declared)
    def dispatch(self: PluginManager, *args: Any, **named: Any) -> Any:
        if named or len(args) != count:
            args = signature.bind(self, *args, **named).args[1:]
        if source is not None and type(args[-1]) is not source:
            args = (*args[:-1], source.from_observable(args[-1]))
        if (chain := self._at[name]) is NO_HOOKS:
            return args[-1] if source else nothing
        recorder = self._recorder_for(args) if self._is_nested else self._recorder
        return combine(chain, recorder, args)

    return dispatch


for _point in POINTS.values():
    if _point.combine is not Combine.DELAY_ERRORS:
        setattr(PluginManager, _point.method, _dispatcher(_point))

InvocationContext._new_plugin_manager = PluginManager
