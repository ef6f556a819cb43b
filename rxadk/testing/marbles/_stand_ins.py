"""Plugins, callbacks, models, tools and stores that play a script such as `"--a|"`."""

import math
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Any

from google.genai.types import Content, Part
from reactivex import Observable

from rxadk.context import Context
from rxadk.context.internal import scope_of
from rxadk.data import Event, LlmRequest, LlmResponse, Session
from rxadk.data.internal import clone, content, replace, text_part
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS, HookPoint
from rxadk.rx import Completable, Flowable, Maybe, Single
from rxadk.services import InMemorySessionService
from rxadk.testing._scripted import ScriptedLlm
from rxadk.testing.harness import current_run
from rxadk.testing.marbles._notation import (
    DiagramError,
    Failure,
    Values,
    checked_error,
    checked_values,
    did_you_mean,
)
from rxadk.testing.marbles._run_notation import RESERVED, read_script
from rxadk.tools import BaseTool

Scripts = str | Sequence[str]
WaitAndSymbol = tuple[int, str]


class _ScriptPlayer:
    """One stand-in's scripts: one for each call, and the last for all later calls."""

    def __init__(
        self,
        who: str,
        scripts: Any,
        values: Values,
        error: Failure,
        most_values: float,
        per_run: bool = False,
    ) -> None:
        self._scripts = [_steps(script, who, most_values) for script in _each(scripts)]
        if not self._scripts:
            raise ValueError(f'{who} needs a script, such as "--a|".')
        self._who, self._per_run = who, per_run
        self._values, self._error = checked_values(values, RESERVED), checked_error(error)
        self._calls = Counter[str | None]()

    def play(self, build: Callable[[Any, str], Any]) -> Flowable[Any]:
        """`build` gets each letter's value, and the symbol that follows it, if any."""

        async def turn() -> AsyncGenerator[Any, None]:
            run = current_run.get() if self._per_run else None
            steps = self._scripts[min(self._calls[run], len(self._scripts) - 1)]
            self._calls[run] += 1
            for index, (wait, symbol) in enumerate(steps):
                if wait:
                    await Completable.timer(wait / 1e6)
                if symbol == "|":
                    return
                if symbol == "#":
                    raise self._error or RuntimeError(f"{self._who} failed, as scripted.")
                following = steps[index + 1][1] if index + 1 < len(steps) else ""
                yield build(clone(self._values.get(symbol, symbol)), following)
            await Completable.never()

        return Flowable(turn)


def _each(scripts: Any) -> Iterator[str]:
    """One script, several, or a list of them."""
    for each in scripts if isinstance(scripts, list | tuple) else [scripts]:
        yield from each if isinstance(each, list | tuple) else [each]


def _steps(script: str, who: str, most_values: float) -> list[WaitAndSymbol]:
    steps: list[WaitAndSymbol] = []
    for wait, token in read_script(script):
        if steps and steps[-1][1] in "|#":
            raise DiagramError(
                script, token.at, f"nothing can follow {steps[-1][1]!r}, which ends the script."
            )
        if token.text in "^!?x":
            raise DiagramError(script, token.at, f"{token.text!r} is for the diagram, not for a script.")
        if steps and most_values == 1 and (wait or token.text != "|"):
            raise DiagramError(script, token.at, f"{who} ends with its answer, so only '|' can follow that.")
        if token.text not in "|#" and most_values == 0:
            raise DiagramError(script, token.at, f"{who} cannot answer. End it with '|' or '#'.")
        steps.append((wait, token.text))
    return steps


def _response(value: Any, is_partial: bool = False) -> LlmResponse:
    if isinstance(value, LlmResponse):
        return value
    if not isinstance(value, str | Part | Content):
        raise TypeError(
            f"A model's letter stands for text, a Part, a Content or an LlmResponse, not {value!r}."
        )
    return LlmResponse(content=_content(value), partial=is_partial or None)


def _content(value: Any, role: str = "model") -> Any:
    if isinstance(value, str | Part):
        return content(role, [text_part(value) if isinstance(value, str) else value])
    return value


def _answer(point: HookPoint, value: Any, arguments: Sequence[Any]) -> Any:
    """A letter's value, as the type that the hook answers with."""
    given = dict(zip(point.parameters, arguments, strict=False))
    if point.answer is Content:
        return _content(value, "user" if "user_message" in given else "model")
    if point.answer is Event and not isinstance(value, Event):
        if (event := given.get("event")) is None:
            context = next(each for name, each in given.items() if name.endswith("_context"))
            event = scope_of(context).new_event(step=None)
        return replace(event, content=_content(value, "user" if event.author == "user" else "model"))
    if point.answer is dict:
        return value if isinstance(value, dict) else {"result": value}
    return _response(value) if point.answer is LlmResponse else value


def _point(hook: str) -> HookPoint:
    if point := POINTS.get(hook.removesuffix("_callback")):
        return point
    raise TypeError(
        f"{hook!r} is not a hook.{did_you_mean(hook, POINTS)} The hooks are: {', '.join(POINTS)}."
    )


def _hook(
    who: str, point: HookPoint, scripts: Scripts, values: Values, error: Failure
) -> Callable[..., Observable[Any]]:
    player = _ScriptPlayer(who, scripts, values, error, most_values=1 if point.answer else 0)

    def call(*arguments: Any) -> Observable[Any]:
        answer: Maybe[Any] = player.play(lambda value, _: _answer(point, value, arguments)).first_element()
        is_wrap = point.source is not None
        return answer.to_flowable().switch_if_empty(arguments[-1]) if is_wrap else answer

    return call


def plugin(name: str, *, values: Values = None, error: Failure = None, **hooks: Scripts) -> Plugin:
    """A plugin with a script for each hook named: `before_model="--|"` passes, `"a|"` answers, `"#"` fails."""
    stand_in = BasePlugin(name)
    for hook, scripts in hooks.items():
        point = _point(hook)
        setattr(stand_in, point.method, _hook(f"{name}.{point.name}", point, scripts, values, error))
    return stand_in


def callbacks(*, values: Values = None, error: Failure = None, **hooks: Scripts) -> dict[str, Any]:
    """An agent's own callbacks, as its arguments: `LlmAgent(..., **callbacks(before_model="-|"))`."""
    points = {_point(hook): scripts for hook, scripts in hooks.items()}
    return {
        point.method: _hook(f"The {point.name} callback", point, scripts, values, error)
        for point, scripts in points.items()
    }


def model(
    *scripts: Scripts,
    name: str = "stand_in",
    values: Values = None,
    error: Failure = None,
    per_run: bool = False,
) -> ScriptedLlm:
    """A model with a script for each call. Letters before the last are chunks; `C` calls all the agent's tools.

    With `per_run`, each of the runs that are played together starts at the first script.
    """
    player = _ScriptPlayer(
        f"model.{name}", scripts, {"C": Ellipsis, **checked_values(values)}, error, math.inf, per_run
    )

    def turn(request: LlmRequest) -> Flowable[LlmResponse]:
        return player.play(
            lambda value, then: _calls(request) if value is ... else _response(value, then != "|")
        )

    return ScriptedLlm([turn], model=name, repeat=True)


def _calls(request: LlmRequest) -> LlmResponse:
    if not (names := [name for name in request.tools_dict if name != "transfer_to_agent"]):
        raise ValueError("The model's script has 'C', which calls the agent's tools, but the agent has none.")
    return LlmResponse(
        content=content("model", [Part.from_function_call(name=name, args={}) for name in names])
    )


class _Tool(BaseTool):
    def __init__(self, name: str, player: _ScriptPlayer) -> None:
        super().__init__(name, "A stand-in.")
        self._player = player

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Maybe[Any]:
        def deliver(value: Any, following: str) -> Maybe[Any]:
            if following in ("|", ""):
                return Maybe.from_optional(value)
            return tool_context.report_progress(value).to_maybe()

        return self._player.play(deliver).concat_map_maybe(lambda step: step).first_element()


def tool(name: str, *scripts: Scripts, values: Values = None, error: Failure = None) -> BaseTool:
    """A tool with a script for each call: `"--a|"` gives `{"result": "a"}`. Letters before the last are progress."""
    return _Tool(name, _ScriptPlayer(f"tool.{name}", scripts, values, error, most_values=math.inf))


class _Store(InMemorySessionService):
    def __init__(self, player: _ScriptPlayer) -> None:
        super().__init__()
        self._player = player

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        written = self._player.play(lambda value, _: value).ignore_elements()
        return written.and_then(super().append_event(session, event))


def store(*scripts: Scripts, error: Failure = None) -> InMemorySessionService:
    """A session store with a script for each write: `"10ms |"` is slow, and `"#"` fails."""
    return _Store(_ScriptPlayer("The store", scripts, None, error, most_values=0))
