"""The app that a replay runs: the user's own, without the plugins that must not run again."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.context import Context
from rxadk.context.internal import outside
from rxadk.data import Event, LlmResponse, Session
from rxadk.data.internal import clone
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, HookPoint
from rxadk.plugins.internal import REFUSED, Json, enclosing_calls, plugins_in
from rxadk.runner import Runner
from rxadk.rx import Flowable, Maybe, Single
from rxadk.services import InMemorySessionService
from rxadk.testing.replay._script import Script
from rxadk.text import Refusal

_WAYS = ("run", "recorded", "skipped")


def app_of(target: object, name: str) -> App:
    if isinstance(target, BaseAgent):
        return App(name=name, root_agent=target)
    if isinstance(target, Runner):
        return target.app
    if not isinstance(target, App):
        raise TypeError(
            f"replay takes a file and then an App, a Runner or an agent, not a {type(target).__name__}."
        )
    return target


def for_replay(app: App, lines: list[Json]) -> App:
    answered = {(line["plugin"], line["hook"]) for line in lines if line["type"] == "answer"}
    replayed = copy.copy(app)
    has_branches = any(line["type"] == "stored" and line["event"].get("branch") for line in lines)
    replayed.plugins = [EventOrder(EventOrder.name)] * has_branches + _replayed(app.plugins, answered)
    if any("[Refused by " in str(line) for line in lines):
        replayed.plugins.insert(0, Refusals(Refusals.name))
    return replayed


class Refusals(BasePlugin):
    """A recording has a note in the place of refused text, and this refuses the note as the guard did the text."""

    name = "rxadk.replay.refusals"
    answers_in = ()
    in_replay = "skipped"

    def screen_text(self, invocation_context: Any, text: str, origin: str) -> None:
        note = REFUSED.search(text)
        if note and any(each.get_name() == note[1] for each in invocation_context.plugin_manager.walk()):
            refusal = Refusal(note[2])
            refusal.by = note[1]
            raise refusal

    def hold_back(self, text: str, origin: str) -> int:
        return 0


class EventOrder(BasePlugin):
    """Holds a branch's answer until its event is due. Here no timeout or hedge counts the wait."""

    name = "rxadk.replay"
    answers_in = ()
    in_replay = "skipped"

    def after_model_callback(self, callback_context: Context, llm_response: LlmResponse) -> Maybe[Any]:
        return Maybe.empty() if llm_response.partial else _in_turn(callback_context, is_failing=False)

    def on_model_error_callback(
        self, callback_context: Context, llm_request: Any, error: Exception
    ) -> Maybe[Any]:
        return _in_turn(callback_context, is_failing=True)

    def after_tool_callback(
        self, tool: Any, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Any]:
        return _in_turn(tool_context, is_failing=False)

    def on_tool_error_callback(
        self, tool: Any, tool_args: Json, tool_context: Context, error: Exception
    ) -> Maybe[Any]:
        return _in_turn(tool_context, is_failing=True)


def _in_turn(context: Context, is_failing: bool) -> Maybe[Any]:
    if not context.branch or any(enclosing_calls(context)):
        return Maybe.empty()
    return Maybe(partial(_script().turns.wait_for_events, context.branch, is_failing))


def _script() -> Script:
    script = outside.get()
    assert isinstance(script, Script)
    return script


def _replayed(plugins: list[Plugin], answered: set[tuple[str, str]]) -> list[Plugin]:
    kept = []
    for plugin in plugins:
        if plugin.in_replay not in _WAYS:
            raise ValueError(
                f'Plugin {plugin.get_name()!r}: in_replay is "run", "recorded" or "skipped", not {plugin.in_replay!r}.'
            )
        if isinstance(plugin, PluginManager) and any(each.in_replay != "run" for each in plugins_in(plugin)):
            bundle = copy.copy(plugin)  # A subclass keeps its own methods.
            members = _replayed(plugin.plugins, answered)
            PluginManager.__init__(
                bundle, members, name=plugin.get_name(), close_timeout=plugin.close_timeout
            )
            plugin = bundle
        if plugin.in_replay == "recorded":
            kept.append(_recorded(plugin.get_name(), answered))
        elif plugin.in_replay == "run":
            kept.append(plugin)
    return kept


def _recorded(name: str, answered: set[tuple[str, str]]) -> Plugin:
    stand_in = BasePlugin(name)
    stand_in.in_replay = "recorded"
    for point in POINTS.values():
        if (name, point.name) in answered:
            setattr(stand_in, point.method, _recorded_hook(name, point))
    return stand_in


def _recorded_hook(name: str, point: HookPoint) -> Callable[..., Any]:
    def hook(*arguments: Any) -> Any:
        context = next(each for each in arguments if hasattr(each, "invocation_context"))
        script = _script()
        line = script.answer_of(name, point.name, context.agent_name)
        context.state.update(clone(line.get("state", {})))
        if "error" in line:
            return Flowable.error(script.errors.rebuilt(line["error"]))
        if "answer" not in line:
            return arguments[-1] if point.source else Maybe.empty()
        kind: Any = point.answer
        return Maybe.just(
            clone(line["answer"]) if kind is dict else kind.model_validate(clone(line["answer"]))
        )

    return hook


class ReplayStore(InMemorySessionService):
    """Holds one session. `before_append` may fail a write, as the recorded store did."""

    before_append: Callable[[Event], Exception | None] = staticmethod(lambda event: None)

    def reset(self, key: dict[str, str], state: Json, events: list[Event]) -> Single[Session]:
        """Each run starts from its own recorded session, so that one difference does not cause the next."""

        async def fill() -> Session:
            InMemorySessionService.__init__(self)
            session: Session = await self.create_session(**key, state=state)
            # Not appended, since their writes are in the state already.
            self._sessions[session.app_name, session.user_id, session.id].events.extend(events)
            return session

        return Single(fill)

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        append = super().append_event
        return Single.defer(
            lambda: Single.error(error) if (error := self.before_append(event)) else append(session, event)
        )
