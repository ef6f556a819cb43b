"""Marbles for a run."""

from collections.abc import Iterable, Mapping
from typing import Any

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.app import App
from rxadk.data import RunConfig, Session
from rxadk.hooks import Plugin
from rxadk.models import BaseLlm
from rxadk.runner import InMemoryRunner, Message, Runner
from rxadk.rx import Completable, Maybe
from rxadk.services import BaseSessionService
from rxadk.testing.marbles import _stand_ins
from rxadk.testing.marbles._lanes import agents_of, possible_lanes
from rxadk.testing.marbles._notation import DiagramError, Failure, Values, checked_values, did_you_mean
from rxadk.testing.marbles._run_notation import RESERVED, read_diagram, read_script, read_wait
from rxadk.testing.marbles._run_player import Player
from rxadk.testing.marbles._run_view import View, difference
from rxadk.testing.marbles._streams import is_expected


class MarbleRun:
    """A run that has been played. Print it to see every lane."""

    def __init__(self, player: Player, session: Session) -> None:
        self.runner = player.runner
        self.events = player.events  # What the caller got.
        self.error = player.error
        self.records = player.records
        self.session = session  # As stored at the end.
        self._marks, self._is_stuck = player.marks, player.is_stuck

    def expect(self, diagram: str, values: Values = None, error: Failure = None) -> None:
        """Assert that the lanes named in `diagram` did just what it shows, in that order and at those times."""
        __tracebackhide__ = True
        expected = read_diagram(diagram)
        self._check_lanes(expected.lines)
        if report := difference(expected, self._marks, checked_values(values, RESERVED)):
            raise AssertionError(report + self._ending()) from self.error
        if self.error is None and error is not None:
            raise AssertionError(f"The run did not fail, but the test expects {error!r}.")
        if self.error is not None and not is_expected(self.error, error):
            raise AssertionError(f"The run failed with {self.error!r}, not with {error!r}.") from self.error
        # Else a test of a few early lanes would pass over a crash or a hang.
        shows_failure = any("#" in column.symbols.values() for column in expected.columns)
        if self.error is not None and error is None and not shows_failure:
            advice = f"If that is meant, add the `events` lane, or error={type(self.error).__name__}."
            raise AssertionError(f"The lanes match.{self._ending()}\n{advice}\n\n{self}") from self.error
        if self._is_stuck and "events" not in expected.lines:
            advice = "If that is meant, add the `events` lane."
            raise AssertionError(f"The lanes match.{self._ending()}\n{advice}\n\n{self}")

    def diagram(self, *lanes: str, values: Values = None) -> str:
        """What happened in `lanes`, or in all, as `expect` takes it."""
        self._check_lanes(lanes)
        return "\n".join(
            View(self._marks, lanes or self._every_lane(), checked_values(values, RESERVED)).lines()
        )

    def __str__(self) -> str:
        return self.diagram()

    __repr__ = __str__

    def _every_lane(self) -> list[str]:
        lanes = {mark.lane: mark.group for mark in self._marks if mark.lane not in ("run", "events")}
        only_model = list(lanes.values()).count("model") == 1
        return ["model" if group == "model" and only_model else lane for lane, group in lanes.items()] + [
            "events"
        ]

    def _ending(self) -> str:
        if self._is_stuck:
            return "\nThe run never ended: it waits for something that is not on the virtual clock."
        if isinstance(self.error, NotImplementedError):
            return f"\nThe run failed with {self.error!r}. Virtual time has no sockets or subprocesses."
        return "" if self.error is None else f"\nThe run failed with {self.error!r}."

    def _check_lanes(self, lanes: Iterable[str]) -> None:
        __tracebackhide__ = True
        known = possible_lanes(self.runner) | {mark.lane for mark in self._marks}
        agents = {agent.name for agent in agents_of(self.runner)} | {mark.agent for mark in self._marks}
        for lane in lanes:
            name, _, agent = lane.rpartition("@")
            if lane not in known and not (name in known and agent and agent in agents):
                similar = did_you_mean(
                    lane, {f"{name}@{each}" for each in agents} if name in known else known
                )
                raise ValueError(
                    f"This run has no lane {lane!r}.{similar} Its lanes are: {', '.join(sorted(known))}."
                )


def run(
    target: BaseAgent | App | Runner | None = None,
    *,
    plugins: Iterable[Plugin] | None = None,
    model: _stand_ins.Scripts | BaseLlm | None = None,
    tools: Iterable[Any] | None = None,
    store: BaseSessionService | None = None,
    message: Message = "hi",
    state_delta: Mapping[str, Any] | None = None,
    run_config: RunConfig | None = None,
    user_id: str = "user",
    session_id: str = "session",
    after: str = "",
    cancel: str | None = None,
    close: bool = False,
) -> MarbleRun:
    """Send one message through a real runner, in virtual time.

    With no `target`, the agent is named `agent` and has `model` (a model or a script, by default `"a|"`) and
    `tools`. `cancel="---!"` makes the caller leave at that time, and `close` closes the runner afterwards.
    A runner keeps its clock from run to run: `after="1h"` lets that long pass first.
    """
    if target is None:
        model = "a|" if model is None else model
        llm = model if isinstance(model, BaseLlm) else _stand_ins.model(model)
        target = LlmAgent("agent", model=llm, tools=tools or ())
    elif model is not None or tools is not None:
        raise TypeError("model= and tools= build the agent, so give them or your own agent, not both.")
    cancel_at = None if cancel is None else _cancel_time(cancel)
    player = Player(runner := _runner(target, plugins, store))
    player.wait_for(Completable.timer(read_wait(after) / 1e6))
    player.wait_for(session := _session(runner, user_id, session_id))
    events = runner.run_async(
        user_id=user_id,
        session_id=session_id,
        new_message=message,
        run_config=run_config,
        state_delta=state_delta,
    )
    player.play(events, cancel_at, close)
    return MarbleRun(player, player.wait_for(session))


def _session(runner: Runner, user_id: str, session_id: str) -> Maybe[Session]:
    key: dict[str, Any] = {"app_name": runner.app_name, "user_id": user_id, "session_id": session_id}
    found = Maybe[Session].defer(lambda: runner.session_service.get_session(**key))
    return found.switch_if_empty(Maybe[Session].defer(lambda: runner.session_service.create_session(**key)))


def _runner(target: object, plugins: Iterable[Plugin] | None, store: BaseSessionService | None) -> Runner:
    if isinstance(target, BaseAgent):
        return InMemoryRunner(target, app_name="app", plugins=plugins, session_service=store)
    if isinstance(target, App) and plugins is None:
        return InMemoryRunner(app=target, session_service=store)
    if isinstance(target, Runner) and plugins is None and store is None:
        return target
    if isinstance(target, App | Runner):
        raise TypeError("An App has its own plugins, and a Runner its own store too. Pass the agent instead.")
    raise TypeError(
        f"marbles.run takes an agent, an App or a Runner, not a {type(target).__name__}. "
        "The rest goes by name: marbles.run(plugins=[...], message=...)."
    )


def _cancel_time(cancel: str) -> int:
    marks = list(read_script(cancel))
    if [token.text for _, token in marks] != ["!"]:
        wrong = next((token.at for _, token in marks if token.text != "!"), len(cancel))
        raise DiagramError(cancel, wrong, "cancel is a wait and then one '!', as in '---!' or '30s !'.")
    return marks[0][0]
