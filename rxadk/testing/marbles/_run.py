"""Marbles for a run, and for several at once."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rxadk.agents import LlmAgent
from rxadk.data import RunConfig
from rxadk.models import BaseLlm
from rxadk.records import detailed
from rxadk.runner import Message
from rxadk.rx import Completable
from rxadk.services import BaseSessionService
from rxadk.testing.harness import Caller, Clock, Player, Schedule, host_for, new_player
from rxadk.testing.marbles import _stand_ins
from rxadk.testing.marbles._in_place import InPlace
from rxadk.testing.marbles._notation import DiagramError, did_you_mean
from rxadk.testing.marbles._result import MarbleRun
from rxadk.testing.marbles._run_notation import read_script, read_wait

Target = Any  # An agent, an App or a Runner, ours or google-adk's, or the path of an ADK agent folder.

_RUN_OPTIONS = ("message", "state_delta", "run_config", "user_id", "session_id", "after", "cancel")


def run(
    target: Target | None = None,
    *,
    plugins: Iterable[Any] | None = None,
    model: _stand_ins.Scripts | BaseLlm | None = None,
    tools: Iterable[Any] | None = None,
    store: BaseSessionService | None = None,
    message: Message | Sequence[Message] = "hi",
    state_delta: Mapping[str, Any] | None = None,
    run_config: RunConfig | None = None,
    user_id: str = "user",
    session_id: str = "session",
    after: str = "",
    cancel: str | None = None,
    close: bool = False,
    edits: bool = False,
) -> MarbleRun:
    """Send a message through a real runner, in virtual time. A list of messages is one turn for each.

    With no `target`, the agent is named `agent` and has `model` (a model or a script, by default `"a|"`) and
    `tools`. With one, `model` stands in for all its models, and `tools` for its tools of the same names.
    `cancel="---!"` makes the caller leave at that time, and `close` closes the runner afterwards.
    A runner keeps its clock from run to run: `after="1h"` lets that long pass before each turn.
    It also keeps its `model` and its `tools`, until you give others.
    With `edits`, each `HookRecord` in the result's `records` says what that plugin changed in place.
    """
    caller = _caller("", session_id, user_id, message, state_delta, run_config, after, cancel)
    player = player_for(target, plugins, model, tools, store)
    player.wait_for(Completable.timer(caller.starts_at / 1e6))
    caller.starts_at = 0
    with _noting_edits(player, edits):
        player.play([caller], close=close)
    return MarbleRun(player)


def run_together(
    target: Target | None = None,
    *,
    plugins: Iterable[Any] | None = None,
    model: _stand_ins.Scripts | BaseLlm | None = None,
    tools: Iterable[Any] | None = None,
    store: BaseSessionService | None = None,
    schedule: str | None = None,
    close: bool = False,
    edits: bool = False,
    **runs: Mapping[str, Any],
) -> MarbleRun:
    """Play named runs at once on one runner: `run_together(app, a=dict(user_id="ann"), b=dict(after="2ms"))`.

    Each dict has arguments of `run`, and its session is named after it unless it says otherwise. A lane is
    narrowed to one run as `a/model`. `schedule` plays one that `explore` printed.
    """
    callers = callers_for(runs)
    player = player_for(target, plugins, model, tools, store)
    with _noting_edits(player, edits):
        player.play(callers, None if schedule is None else Schedule.parse(schedule, runs), close)
    return MarbleRun(player)


def _noting_edits(player: Player, edits: bool) -> AbstractContextManager[object]:
    return detailed(player.host.records).subscribe() if edits else nullcontext()


def callers_for(runs: Mapping[str, Mapping[str, Any]]) -> list[Caller]:
    if not runs:
        raise TypeError('Name the runs: a=dict(user_id="ann"), b=dict(user_id="bo").')
    for name, options in runs.items():
        if not isinstance(options, Mapping) or not name.replace("_", "").isalnum():
            raise TypeError(
                f"{name}={options!r:.80} is not a run. A run has a plain name and a dict of its own: "
                f'a=dict(user_id="ann"). It may hold: {", ".join(_RUN_OPTIONS)}.'
            )
        if unknown := next((str(each) for each in options if each not in _RUN_OPTIONS), None):
            raise TypeError(
                f"Run {name!r} has no option {unknown!r}.{did_you_mean(unknown, _RUN_OPTIONS)} "
                f"The options are: {', '.join(_RUN_OPTIONS)}."
            )
    return [_caller(name, **{"session_id": name, **options}) for name, options in runs.items()]


def _caller(
    name: str,
    session_id: str,
    user_id: str = "user",
    message: Any = "hi",
    state_delta: Mapping[str, Any] | None = None,
    run_config: RunConfig | None = None,
    after: str = "",
    cancel: str | None = None,
) -> Caller:
    if not (messages := message if isinstance(message, list | tuple) else [message]):
        raise ValueError('The list of messages is empty. Give one for each turn: message=["hi", "more"].')
    wait, cancels_at = read_wait(after), None if cancel is None else cancel_time(cancel)
    return Caller(name, user_id, session_id, messages, state_delta, run_config, wait, wait, cancels_at)


def player_for(
    target: object,
    plugins: Iterable[Any] | None = None,
    model: _stand_ins.Scripts | BaseLlm | None = None,
    tools: Iterable[Any] | None = None,
    store: BaseSessionService | None = None,
    clock: Clock | None = None,
) -> Player:
    if model is not None and not isinstance(model, BaseLlm):
        model = _stand_ins.model(model)
    if target is None:
        agent = LlmAgent("agent", model=model or _stand_ins.model("a|"), tools=tools or ())
        return new_player(lambda: host_for(agent, plugins, store))
    player = new_player(lambda: host_for(target, plugins, store), clock)
    # Kept on the runner, or its next turn would reach the real model and tools.
    kept = vars(player.runner).setdefault("_marble_stand_ins", {})
    model = kept.get("model") if model is None else model
    tools = kept.get("tools") if tools is None else [tools] if isinstance(tools, str) else list(tools)
    if model is not None or tools is not None:
        player.world = InPlace(model, player.host.stand_ins(tools or ()), player.host.lanes())
    kept.update(model=model, tools=tools)
    return player


def cancel_time(cancel: str) -> int:
    marks = list(read_script(cancel))
    if [token.text for _, token in marks] != ["!"]:
        wrong = next((token.at for _, token in marks if token.text != "!"), len(cancel))
        raise DiagramError(cancel, wrong, "cancel is a wait and then one '!', as in '---!' or '30s !'.")
    return marks[0][0]
