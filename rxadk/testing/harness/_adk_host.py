"""An app on google-adk's runner."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from rxadk.data import Event, RunConfig, Session
from rxadk.hooks import PluginManager
from rxadk.interop.internal import tool_from_adk
from rxadk.records import HookRecord
from rxadk.records.internal import Span, fields_for
from rxadk.runner import Message
from rxadk.runner.internal import user_content
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.testing.harness._host import Member, RxadkHost, members_of
from rxadk.tools import BaseTool


class AdkHost(RxadkHost):
    """The bridge sends ADK's calls through `Outside` too, so a schedule and a stand-in reach them as ours."""

    runtime = "google-adk"
    runner: Any

    def __init__(self, watched: Any) -> None:
        """`watched` is what `watched_runner` gives, whose class needs google-adk."""
        self._watched = watched
        self._seal = watched.new_seal()
        self.runner = watched.runner
        self.records, self.order = watched.recorder.records, watched.recorder.order

    def without_plugins(self) -> list[Any]:
        return [self._watched.idle_plugin()]

    def stand_ins(self, tools: Sequence[Any]) -> list[Any]:
        """A name lets the app's own tool run. A function or an ADK tool is called as ADK would call it."""
        known = self.lanes()
        named = {each for each in tools if isinstance(each, str)}
        given = [
            each if isinstance(each, BaseTool) else tool_from_adk(each)
            for each in tools
            if not isinstance(each, str)
        ]
        self._seal.allowed = named | {each.name for each in given}
        self._seal.listed = [each for each in given if f"tool.{each.name}" not in known]
        self._seal.is_open = False
        return given

    def raise_if_refused(self) -> None:
        if self._seal.refusal:
            raise self._seal.refusal

    def members(self) -> list[Member]:
        return list(members_of(PluginManager(self._watched.app.plugins)))

    def lanes(self) -> set[str]:
        hooks = {f"{member.name}.{hook}" for member in self.members() for hook in member.hooks}
        return hooks.union(self._watched.agent_lanes())

    def session(
        self, user_id: str, session_id: str, state: Mapping[str, Any] | None = None
    ) -> Maybe[Session]:
        return super().session(user_id, session_id, state).map(self._watched.our_session)

    def restore(
        self, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> Completable:
        self._seal.is_open = False
        return Completable(partial(self._watched.restore, user_id, session_id, state, events))

    def send(
        self,
        user_id: str,
        session_id: str,
        message: Message,
        run_config: RunConfig | None,
        state_delta: Mapping[str, Any] | None,
    ) -> Flowable[Event]:
        events = partial(
            self._watched.events,
            self._seal,
            user_id,
            session_id,
            user_content(message),
            run_config,
            state_delta,
        )
        return Flowable.defer(events)

    def close(self) -> Completable:
        return Completable.from_async(self._close)

    async def _close(self) -> None:
        """Each plugin's `close` is in the record, as its other hooks are. The record ends with the watcher."""
        manager = self.runner.plugin_manager
        watcher, *plugins = manager.plugins
        manager.plugins = [*map(self._closing, plugins), watcher]
        try:
            await self.runner.close()
        finally:
            manager.plugins = [watcher, *plugins]

    def _closing(self, plugin: Any) -> Any:
        async def close() -> None:
            fields = {"name": plugin.name, "hook": "close", "is_plugin": True, "arguments": {}}
            with Span(self._watched.recorder, HookRecord, fields_for(None, fields)):
                await plugin.close()

        has_close = any(each.name == plugin.name and "close" in each.hooks for each in self.members())
        return SimpleNamespace(name=plugin.name, close=close) if has_close else plugin
