"""`PluginManager`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from google.genai.types import Content
from reactivex import Observable

from rxadk.context import Context, InvocationContext
from rxadk.context.internal import Defaults, ScopeView, scope_of
from rxadk.data import Event, LlmRequest, LlmResponse, RunOutcome
from rxadk.hooks._chain import COMBINERS
from rxadk.hooks._gate import Gate
from rxadk.hooks._plugin import Plugin
from rxadk.hooks._registry import Registry
from rxadk.records import Record
from rxadk.records.internal import Recorder
from rxadk.rx import Completable, Flowable, Maybe, Single

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent
    from rxadk.tools import BaseTool

Json = dict[str, Any]


class PluginManager(Plugin):
    """Plugins in order, as one plugin. Register a manager in another to nest a bundle.

    Its hooks combine its plugins as the table of hooks says. At the gate and the exit, each is asked itself.
    """

    def __init__(
        self, plugins: Iterable[Plugin] = (), *, name: str = "PluginManager", close_timeout: float = 5.0
    ) -> None:
        if isinstance(plugins, Plugin):
            raise TypeError("plugins must be a list: write plugins=[plugin].")
        if close_timeout <= 0:
            raise ValueError(f"close_timeout is in seconds and must be above 0, not {close_timeout}.")
        self.name = name
        self.close_timeout = close_timeout
        self._registry = Registry(close_timeout)
        for plugin in plugins:
            self._add(plugin)
        self._registry.rebuild()

    def register_plugin(self, plugin: Plugin) -> None:
        """Add `plugin` last. Its hooks are read now, so a method replaced afterwards is not seen."""
        self._add(plugin)
        self._registry.rebuild()

    def get_plugin(self, name: str) -> Plugin | None:
        """The plugin that was registered here under `name`, if any."""
        entry = self._registry.entries.get(name)
        return entry and entry.plugin

    @property
    def plugins(self) -> list[Plugin]:
        """The registered plugins, in order."""
        return [entry.plugin for entry in self._registry.entries.values()]

    def walk(self, *, into_subclasses: bool = True) -> Iterator[Plugin]:
        """Every plugin in the order of asking, with a plain bundle's members in its place.

        A subclass of `PluginManager` is a plugin of its own, and its members follow it.
        """
        for plugin, _, _ in self._registry.members():
            yield plugin
            if into_subclasses and isinstance(plugin, PluginManager):
                yield from plugin.walk()

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        return self._ask("on_user_message", invocation_context, (invocation_context, user_message))

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        return self._ask("before_run", invocation_context, (invocation_context,))

    def wrap_run(self, invocation_context: InvocationContext, source: Observable[Event]) -> Flowable[Event]:
        return self._ask("wrap_run", invocation_context, (invocation_context, _as(Flowable, source)))

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        return self._ask("before_persist", invocation_context, (invocation_context, event))

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        return self._ask("on_event", invocation_context, (invocation_context, event))

    def after_run_callback(self, invocation_context: InvocationContext) -> Completable:
        return self._ask("after_run", invocation_context, (invocation_context,))

    def on_run_error_callback(self, invocation_context: InvocationContext, error: Exception) -> Completable:
        return self._ask("on_run_error", invocation_context, (invocation_context, error))

    def on_run_end_callback(self, invocation_context: InvocationContext, outcome: RunOutcome) -> Completable:
        return self._ask("on_run_end", invocation_context, (invocation_context, outcome))

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        return self._ask("before_agent", callback_context, (agent, callback_context))

    def wrap_agent(
        self, agent: BaseAgent, callback_context: Context, source: Observable[Event]
    ) -> Flowable[Event]:
        return self._ask("wrap_agent", callback_context, (agent, callback_context, _as(Flowable, source)))

    def after_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        return self._ask("after_agent", callback_context, (agent, callback_context))

    def on_agent_error_callback(
        self, agent: BaseAgent, callback_context: Context, error: Exception
    ) -> Completable:
        return self._ask("on_agent_error", callback_context, (agent, callback_context, error))

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        return self._ask("before_model", callback_context, (callback_context, llm_request))

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Observable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        return self._ask(
            "wrap_model", callback_context, (callback_context, llm_request, _as(Flowable, source))
        )

    def after_model_callback(
        self, callback_context: Context, llm_response: LlmResponse
    ) -> Maybe[LlmResponse]:
        return self._ask("after_model", callback_context, (callback_context, llm_response))

    def on_model_error_callback(
        self, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> Maybe[LlmResponse]:
        return self._ask("on_model_error", callback_context, (callback_context, llm_request, error))

    def before_tool_callback(self, tool: BaseTool, tool_args: Json, tool_context: Context) -> Maybe[Json]:
        return self._ask("before_tool", tool_context, (tool, tool_args, tool_context))

    def wrap_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Observable[Json]
    ) -> Single[Json]:
        return self._ask("wrap_tool", tool_context, (tool, tool_args, tool_context, _as(Single, source)))

    def after_tool_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Json]:
        return self._ask("after_tool", tool_context, (tool, tool_args, tool_context, result))

    def on_tool_error_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, error: Exception
    ) -> Maybe[Json]:
        return self._ask("on_tool_error", tool_context, (tool, tool_args, tool_context, error))

    def observe_dispatch(self, records: Observable[Record]) -> None:
        self._registry.observe(records)

    def close(self) -> Completable:
        return Completable.defer(self._registry.close)

    def _add(self, plugin: Plugin) -> None:
        bundle = registry_of(plugin) if isinstance(plugin, PluginManager) else None
        self._registry.add(plugin, bundle, is_spliced=type(plugin) is PluginManager)

    def _ask(self, hook: str, context: ScopeView, args: tuple[Any, ...]) -> Any:
        registry = self._registry
        # A bundle that is asked as one plugin reports its members to the run that asks it.
        recorder = scope_of(context).recorder if registry.is_nested and context else registry.recorder
        return COMBINERS[hook](registry.chains[hook], recorder, args)


def registry_of(manager: PluginManager) -> Registry:
    return manager._registry  # noqa: SLF001 - the runtime's one way behind a manager.


def _as(kind: Any, source: Observable[Any]) -> Any:
    return source if type(source) is kind else kind.from_observable(source)


def _with_recorder(given: PluginManager | None) -> tuple[PluginManager, Recorder, Gate]:
    manager = given or PluginManager()
    return manager, registry_of(manager).recorder, registry_of(manager).gate


Defaults.plugins = _with_recorder
