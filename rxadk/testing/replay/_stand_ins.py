"""The app that a replay runs: the user's own, without the plugins that must not run again."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from rxadk.context import Context
from rxadk.context.internal import ToolStep, step_of
from rxadk.data import LlmResponse
from rxadk.data.internal import clone
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, HookPoint
from rxadk.plugins.internal import REFUSED, Json, enclosing_calls
from rxadk.rx import Flowable, Maybe
from rxadk.testing.replay._script import Script
from rxadk.testing.replay._tools import runs_again
from rxadk.testing.replay._transcript import RecordedRun
from rxadk.text import Refusal

_WAYS = ("run", "recorded", "skipped")


def for_replay(plugins: list[Plugin], runs: list[RecordedRun], script: Callable[[], Script]) -> list[Plugin]:
    """`script` gives the run that is being played."""
    lines = [line for run in runs for line in run.lines]
    is_mended = any("callback" in line and line["hook"] == "on_tool_error" for line in lines)
    tools = [line for line in lines if line["type"] == "tool"]
    raced = {name for line in tools for name in line.get("outlasted", ())}
    raced |= {line["lost_in"] for line in tools if "lost_in" in line}
    stack = _replayed(plugins, [line for line in lines if line["type"] == "answer"], raced, script)
    if any(line["type"] == "stored" and line["event"].get("branch") for line in lines):
        stack.insert(0, EventOrder(script))
    if any(map(has_refusal, runs)):
        stack.insert(0, Refusals(script))
    has_failed_call = any("error" in line for line in tools)
    if has_failed_call and not is_mended:
        stack.append(Siblings(script))
    if has_failed_call and runs[0].header["version"] >= 3:  # Earlier ones lack `is_cut`.
        stack.insert(0, Uncut(script))
    return stack


def has_refusal(run: RecordedRun) -> bool:
    said = (value for line in run.lines for name, value in line.items() if name != "request")
    return "redacted" in run.lines[-1] and any("[Refused by " in str(each) for each in said)


class Helper(BasePlugin):
    """A plugin of the replay's own. It has no lane."""

    PREFIX = "rxadk.replay."
    answers_in = ()
    in_replay = "skipped"

    def __init__(self, script: Callable[[], Script], beside: str = "") -> None:
        super().__init__(self.PREFIX + type(self).__name__ + beside)
        self._script, self._beside = script, beside


class Refusals(Helper):
    """A recording has a note in the place of refused text, and this refuses the note as the guard did the text."""

    def screen_text(self, invocation_context: Any, text: str, origin: str) -> None:
        note = REFUSED.search(text)
        if note and any(each.get_name() == note[1] for each in invocation_context.plugin_manager.walk()):
            refusal = Refusal(note[2])
            refusal.by = note[1]
            raise refusal

    def hold_back(self, text: str, origin: str) -> int:
        return 0


class EventOrder(Helper):
    """Holds a branch's answer until its event is due. Here no timeout or hedge counts the wait."""

    def after_model_callback(self, callback_context: Context, llm_response: LlmResponse) -> Maybe[Any]:
        return Maybe.empty() if llm_response.partial else self._in_turn(callback_context, is_failing=False)

    def on_model_error_callback(self, callback_context: Context, llm_request: Any, error: Any) -> Any:
        return self._in_turn(callback_context, is_failing=True)

    def after_tool_callback(self, tool: Any, tool_args: Json, tool_context: Context, result: Json) -> Any:
        return self._in_turn(tool_context, is_failing=False)

    def on_tool_error_callback(self, tool: Any, tool_args: Json, tool_context: Context, error: Any) -> Any:
        return self._in_turn(tool_context, is_failing=True)

    def _in_turn(self, context: Context, is_failing: bool) -> Maybe[Any]:
        if not context.branch or any(enclosing_calls(context)):
            return Maybe.empty()
        return Maybe(partial(self._script().turns.wait_for_events, context.branch, is_failing))


class Siblings(Helper):
    """Stands last, so that it is asked only about a tool's failure that no plugin has mended."""

    def on_tool_error_callback(self, tool: Any, tool_args: Json, tool_context: Context, error: Any) -> Any:
        script = self._script()
        if runs_again(tool) and script.lines[-1].get("error", {}).get("message") != str(error):
            return Maybe.empty()  # The runtime mends a made-up name, unless the model keeps to it.
        return Maybe(partial(script.turns.wait_for_siblings, tool_context.function_call_id))


class Uncut(Helper):
    """Has a failure wait for the `after_tool` hooks of the calls beside it, but for those that it cut short then."""

    def after_tool_callback(self, tool: Any, tool_args: Json, tool_context: Context, result: Json) -> None:
        line = self._script().turns.last_attempt(tool_context.function_call_id)
        if line and isinstance(step := step_of(tool_context), ToolStep):
            step.is_blocking = "is_cut" not in line
            if "lost_in" in line:
                step.has_result = False


class Cut(Helper):
    """Stands before a plugin, and holds the calls that a failure cancelled in that plugin's `after_tool`."""

    def after_tool_callback(self, tool: Any, tool_args: Json, tool_context: Context, result: Json) -> Any:
        turns = self._script().turns
        is_cut = turns.last_attempt(tool_context.function_call_id).get("lost_in") == self._beside
        return Maybe(turns.wait_to_be_cancelled) if is_cut else None


class Outlasting(Helper):
    """Stands after a plugin, and waits for the calls that ended while that plugin's `after_tool` waited."""

    def after_tool_callback(self, tool: Any, tool_args: Json, tool_context: Context, result: Json) -> Any:
        turns = self._script().turns
        counts = turns.last_attempt(tool_context.function_call_id).get("outlasted", {})
        return Maybe(partial(turns.wait_for_ends, counts.get(self._beside, 0)))


def _replayed(
    plugins: list[Plugin], answers: list[Json], raced: set[str], script: Callable[[], Script]
) -> list[Plugin]:
    kept: list[Plugin] = []
    for plugin in plugins:
        if plugin.in_replay not in _WAYS:
            raise ValueError(
                f'Plugin {plugin.get_name()!r}: in_replay is "run", "recorded" or "skipped", not {plugin.in_replay!r}.'
            )
        if isinstance(plugin, PluginManager) and any(
            each.in_replay != "run" or each.get_name() in raced for each in plugin.walk()
        ):
            bundle = copy.copy(plugin)  # A subclass keeps its own methods.
            members, name = _replayed(plugin.plugins, answers, raced, script), plugin.get_name()
            PluginManager.__init__(bundle, members, name=name, close_timeout=plugin.close_timeout)
            plugin = bundle
        if plugin.in_replay == "recorded":
            plugin = _recorded(plugin, answers, script)
        own, name = [] if plugin.in_replay == "skipped" else [plugin], plugin.get_name()
        kept += [Cut(script, name), *own, Outlasting(script, name)] if name in raced else own
    return kept


def _recorded(plugin: Plugin, answers: list[Json], script: Callable[[], Script]) -> Plugin:
    stand_in = BasePlugin(plugin.get_name())
    stand_in.in_replay = "recorded"
    stand_in.is_guard = plugin.is_guard
    for hook in {line["hook"] for line in answers if line["plugin"] == stand_in.name}:
        setattr(stand_in, POINTS[hook].method, _recorded_hook(stand_in.name, POINTS[hook], script))
    return stand_in


def _recorded_hook(name: str, point: HookPoint, script: Callable[[], Script]) -> Callable[..., Any]:
    def hook(*arguments: Any) -> Any:
        context = next(each for each in arguments if hasattr(each, "invocation_context"))
        line = script().answer_of(name, point.name, context.agent_name)
        context.state.update(clone(line.get("state", {})))
        if "error" in line:
            return Flowable.error(script().errors.rebuilt(line["error"]))
        if "answer" not in line:
            return arguments[-1] if point.source else Maybe.empty()
        kind: Any = point.answer
        answer = clone(line["answer"])
        return Maybe.just(answer if kind is dict else kind.model_validate(answer))

    return hook
