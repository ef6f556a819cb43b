"""Playing a scenario through some plugins, on the runtime that they were written for."""

from collections.abc import Sequence
from typing import Any, cast

from google.genai.types import Content

from rxadk.data import Event, RunConfig, RunOutcome, StreamingMode
from rxadk.data.internal import clone, parts_of
from rxadk.records import EventRecord, Record, ToolRecord
from rxadk.testing.harness._clock import Clock, current_run
from rxadk.testing.harness._director import ScheduledError
from rxadk.testing.harness._hosts import host_for
from rxadk.testing.harness._player import Caller, Player
from rxadk.testing.harness._scenario import Case, Scenario
from rxadk.testing.harness._stand_ins import StandIns, neighbour
from rxadk.testing.harness._time import TICK
from rxadk.testing.harness._traffic import Exchange

EARLIER, LATER = "earlier_plugin", "later_plugin"


class ScenarioPlayer(Player):
    """The agent and the scenario's own plugins have rxadk's types."""

    def __init__(self, scenario: Scenario, plugins: Sequence[Any], clock: Clock) -> None:
        self.stand_ins = StandIns(scenario)
        self.turns: dict[str, list[Exchange]] = {}
        plugins = [*neighbour(EARLIER, scenario.ahead), *plugins, *neighbour(LATER, scenario.behind)]
        super().__init__(host_for(self.stand_ins.agent(), plugins), clock)

    def play_case(self, case: Case, sessions: int = 0) -> list[Exchange]:
        """The turns that began. Each play starts its sessions afresh, under ids that `sessions` picks."""
        self.stand_ins.scenario = case.scenario  # It may have other turns and state, for the same agents.
        callers = [self._caller(name, sessions) for name in case.names]
        for caller, patience in zip(reversed(callers), case.scenario.patience, strict=False):
            caller.cancels_at = patience * TICK
        self.play(callers, case.schedule)
        return [each for name in case.names for each in self.turns[name] if each.outcome]

    def _caller(self, name: str, sessions: int) -> Caller:
        scenario, tag = self.stand_ins.scenario, self.stand_ins.tag
        turns = scenario.later_turns if name != "a" and scenario.later_turns else scenario.turns
        exchanges = self.turns[name] = list(self.stand_ins.exchanges(name, turns))
        user, account = exchanges[0].asked[:2]
        most_calls = 10 + 3 * max(len(turn.replies) for turn in turns)
        mode = StreamingMode.SSE if scenario.streams else StreamingMode.NONE
        return Caller(
            name,
            tag("user", user, user),
            f"{'main' if 'session' in scenario.shares else tag('session', name, user)}-{sessions}",
            [clone(each.message) for each in exchanges],
            run_config=RunConfig(streaming_mode=mode, max_llm_calls=most_calls),
            state={"account": tag("account", account, user), **scenario.state},
        )

    def _begin_turn(self, caller: Caller, number: int) -> None:
        self.stand_ins.current[caller.name] = self.turns[caller.name][number]
        # A message that answers a question can name it only now.
        for part in parts_of(cast(Content, caller.messages[number])):
            if part.function_response and (questions := self.turns[caller.name][number - 1].questions):
                part.function_response.id = questions[0].id

    def _on_record(self, record: Record) -> None:
        super()._on_record(record)
        if isinstance(record, ToolRecord | EventRecord) and (exchange := self._exchange()):
            if isinstance(record, ToolRecord):
                call_id = getattr(record.context, "function_call_id", None)
                exchange.ended_calls.setdefault(record.agent_name, set()).add(call_id)
                exchange.failed_calls |= {call_id} if isinstance(record.error, ScheduledError) else set()
            elif record.error is None:
                exchange.stored.append(clone(record.event))

    def _on_event(self, caller: Caller, event: Event) -> None:
        super()._on_event(caller, event)
        exchange = self.stand_ins.current[caller.name]
        exchange.delivered.append(event)
        if results := event.get_function_responses():  # A call to an unknown tool has no record of its own.
            exchange.ended_calls.setdefault(event.author, set()).update(each.id for each in results)

    def _end_turn(self, caller: Caller, outcome: RunOutcome, error: Exception | None = None) -> None:
        if caller.outcome is None and (exchange := self.stand_ins.current.get(caller.name)):
            exchange.outcome, exchange.error = outcome, error
        super()._end_turn(caller, outcome, error)

    def _exchange(self) -> Exchange | None:
        return self.stand_ins.current.get(current_run.get())
