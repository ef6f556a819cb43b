"""`PluginManager`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakSet

from google.genai.types import Content
from reactivex import Observable

from rxadk.context import Context, InvocationContext
from rxadk.data import Event, LlmRequest, LlmResponse, RunOutcome
from rxadk.hooks._chain import Chain
from rxadk.hooks._hook import Hook
from rxadk.hooks._plugin import Plugin
from rxadk.hooks._recorded_calls import begin_hook
from rxadk.hooks._registration import hooks_of, name_of
from rxadk.hooks._table import POINTS
from rxadk.hooks._wrapping import Wrapping
from rxadk.records import Record
from rxadk.records.internal import Recorder
from rxadk.rx import Completable, Flowable, Maybe, Single
from rxadk.rx.internal import Stream

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent
    from rxadk.tools import BaseTool


S = TypeVar("S", bound=Stream[Any])


class Member(NamedTuple):
    plugin: Plugin
    hooks: dict[str, Hook]
    close_timeout: float


class PluginManager(Plugin):
    """Plugins in order, as one plugin. Register a manager in another to nest a bundle."""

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
        return self._registered[name][0] if name in self._registered else None

    @property
    def plugins(self) -> list[Plugin]:
        return [plugin for plugin, _ in self._registered.values()]

    def _add(self, plugin: Plugin) -> None:
        if (name := name_of(plugin)) in self._registered:
            raise ValueError(f"Plugin with name {name!r} already registered. Give one of them another name=.")
        if type(plugin) is PluginManager and plugin._contains(self):
            raise ValueError(f"The bundle {name!r} cannot be registered inside itself.")
        self._registered[name] = (plugin, hooks_of(plugin))
        if type(plugin) is PluginManager:
            plugin._outer.add(self)

    def _contains(self, other: PluginManager) -> bool:
        return self is other or any(self._contains(outer) for outer in other._outer)

    def _members(self) -> Iterator[Member]:
        """Bundles are spliced in, which asks the same plugins in the same order and records each by name."""
        for plugin, hooks in self._registered.values():
            if type(plugin) is PluginManager:
                yield from plugin._members()
            else:
                yield Member(plugin, hooks, max(self.close_timeout, plugin.close_timeout or 0))

    def _rebuild(self) -> None:
        members = list(self._members())
        self._at = {
            name: Chain([each.hooks[name] for each in members if name in each.hooks]) for name in POINTS
        }
        if self._observed:
            self.observe_dispatch(self._observed[0])
        for outer in self._outer:
            outer._rebuild()

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        return self._at["on_user_message"].first_answer(self._recorder, invocation_context, user_message)

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        return self._at["before_run"].first_answer(self._recorder, invocation_context)

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        return self._at["before_persist"].first_answer(self._recorder, invocation_context, event)

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        return self._at["on_event"].first_answer(self._recorder, invocation_context, event)

    def after_run_callback(self, invocation_context: InvocationContext) -> Completable:
        return self._at["after_run"].in_order(self._recorder, invocation_context)

    def on_run_error_callback(self, invocation_context: InvocationContext, error: Exception) -> Completable:
        return self._at["on_run_error"].in_order(self._recorder, invocation_context, error)

    def on_run_end_callback(self, invocation_context: InvocationContext, outcome: RunOutcome) -> Completable:
        return self._at["on_run_end"].tell_all(self._recorder, invocation_context, outcome)

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        return self._at["before_agent"].first_answer(self._recorder, agent, callback_context)

    def after_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        return self._at["after_agent"].first_answer(self._recorder, agent, callback_context)

    def on_agent_error_callback(
        self, agent: BaseAgent, callback_context: Context, error: Exception
    ) -> Completable:
        return self._at["on_agent_error"].tell_all(self._recorder, agent, callback_context, error)

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        return self._at["before_model"].first_answer(self._recorder, callback_context, llm_request)

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Observable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        return self._wrapped("wrap_model", Flowable.from_observable(source), callback_context, llm_request)

    def after_model_callback(
        self, callback_context: Context, llm_response: LlmResponse
    ) -> Maybe[LlmResponse]:
        return self._at["after_model"].first_answer(self._recorder, callback_context, llm_response)

    def on_model_error_callback(
        self, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> Maybe[LlmResponse]:
        return self._at["on_model_error"].first_answer(self._recorder, callback_context, llm_request, error)

    def before_tool_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> Maybe[dict[str, Any]]:
        return self._at["before_tool"].first_answer(self._recorder, tool, tool_args, tool_context)

    def wrap_tool(
        self,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: Context,
        source: Observable[dict[str, Any]],
    ) -> Single[dict[str, Any]]:
        single = source if type(source) is Single else Single.from_observable(source)
        return self._wrapped("wrap_tool", single, tool, tool_args, tool_context)

    def after_tool_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: dict[str, Any]
    ) -> Maybe[dict[str, Any]]:
        return self._at["after_tool"].first_answer(self._recorder, tool, tool_args, tool_context, result)

    def on_tool_error_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, error: Exception
    ) -> Maybe[dict[str, Any]]:
        return self._at["on_tool_error"].first_answer(self._recorder, tool, tool_args, tool_context, error)

    def _wrapped(self, point: str, source: S, *args: object) -> S:
        hooks = self._at[point].hooks
        wrapped: S = Wrapping(hooks, self._recorder, args, source).stream() if hooks else source
        return wrapped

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

        async def close() -> None:
            with begin_hook(self._recorder, hook, ()):
                await Completable.defer(hook.call).timeout(member.close_timeout, Completable.error(too_slow))

        return Completable(close).do_on_error(hook.report)


InvocationContext._new_plugin_manager = PluginManager
