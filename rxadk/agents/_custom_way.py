"""Taking a custom agent's code along the way that it went before.

Its code cannot be resumed, so it runs again from the top. It gets its first message, the values that it read and its
finished steps' events as it did then, and what it says or writes on the way is passed over.
"""

from asyncio import CancelledError
from typing import Any

from google.genai.types import Content

from rxadk.agents._custom_endings import Ending
from rxadk.agents._custom_notes import Attempt, Notes
from rxadk.context.internal import HOOK_EVENT, AgentScope, is_inside
from rxadk.data import Event, State, StepOutcome
from rxadk.data.internal import copy_event, outcome_of, peek, same_value
from rxadk.rx import now

ASTRAY = Ending()  # Of a step that is off that way.

_NOT_PASSED = (None, StepOutcome.REFUSED, StepOutcome.FAILED)


class Way:
    def __init__(self, scope: AgentScope) -> None:
        self._scope, self._state = scope, scope.own_step.state
        self._notes = Notes(scope)
        self._last = Attempt()
        self._attempts: dict[str, tuple[Attempt, float]] = {}  # By address, the latest and when it began.
        self._endings: dict[Attempt, Ending] = {}  # Not yet noted.
        self._errors: dict[Attempt, BaseException | None] = {}
        # By step that is not done, the values that its finished steps read.
        self._inputs: dict[str, dict[str, Any]] = {}
        self._steps_to_pass: list[str] = []  # Those that it ran before, in order, until it is past them.
        self._own_to_pass: list[Event] = []  # Its own events that were stored after those.
        self._state.take_reads()
        if scope.address in scope.conversation.journal.event_counts:
            self._begin_again()

    def is_other_work(self, address: str) -> bool:
        """Whether to start a step afresh, where the last one at `address` did not finish."""
        if self._steps_to_pass:
            return self._notes.was_left(address) and self._next_at(address) not in self._notes.endings
        self._state.flush()
        inputs, values = self._inputs.pop(address, {}), self._scope.run.state.values
        return not all(same_value(was, values.get(key)) for key, was in inputs.items())

    async def arrive_at(self, address: str, kept_back: list[Event]) -> Ending | None:
        """Gives the step's ending if the code went on from it before, although it was not done."""
        journal, ahead = self._scope.conversation.journal, self._steps_to_pass
        reads, last, self._last = self._state.take_reads(), self._last, self._next_at(address)
        self._attempts[address] = (self._last, now())
        if ahead and (ending := self._notes.endings.get(self._last)):
            self._go_on()
            return ending
        is_new = address not in ahead
        if is_new and any(journal.outcome(each) is not StepOutcome.DONE for each in ahead):
            return ASTRAY
        if is_new or journal.outcome(address) is not StepOutcome.DONE:
            self._leave_the_way()
        else:
            at = ahead.index(address)
            ahead[: at + 1] = [each for each in ahead[:at] if journal.outcome(each) not in _NOT_PASSED]
            self._go_on()
        if is_new or (self._notes.unconfirmed and not self._steps_to_pass):
            endings, self._endings = self._endings, {}
            await self._notes.add(last, self._last, reads, kept_back, endings)
        return None

    def earlier_tries(self, address: str) -> int:
        return self._attempts[address][0].earlier

    def note_end(self, step: AgentScope, outcome: StepOutcome | None, error: BaseException | None) -> None:
        """A step has ended, or the code has given it up."""
        if outcome in (StepOutcome.DONE, StepOutcome.WAITING) or step.address not in self._attempts:
            return
        attempt, began = self._attempts[step.address]
        self._errors[attempt] = error
        if (ending := self._notes.endings.get(attempt)) is None:
            ending = self._endings[attempt] = Ending.of(step, outcome, error, now() - began)
        self._inputs[step.address] = {key: step.run.state.values.get(key) for key in ending.inputs}

    def events_of(self, step: AgentScope) -> list[Event]:
        """The events that the code had from a step which does not run again."""
        is_done = step.conversation.journal.outcome(step.address) is StepOutcome.DONE
        is_latest = self._attempts[step.address][0] not in self._notes.endings
        if self._scope.first_message is None or not (
            (is_done and is_latest) or self._notes.was_left(step.address)
        ):
            return []
        stored = [event for event in _events_in(step) if not event.is_mark]
        kept = [each for each in self._notes.kept_back if is_inside(each.step, step.address)]
        return [copy_event(event) for event in {each.id: each for each in (*kept, *stored)}.values()]

    def was_stored_before(self, event: Event) -> bool:
        return (
            self._scope.first_message is not None and event.id in self._scope.conversation.journal.event_ids
        )

    def passes_over(self, own_event: object) -> bool:
        if not (isinstance(own_event, Event) and (self._steps_to_pass or self._own_to_pass)):
            return False
        if own_event.partial:
            return True
        self._state.update(own_event.actions.state_delta)  # Only the code itself sees that.
        if self._steps_to_pass:
            return True
        stored = self._own_to_pass[0]
        is_same = own_event.text == stored.text and not (own_event.error_code or self._new_writes())
        if is_same and len(self._own_to_pass) > 1:
            del self._own_to_pass[0]
            self._state.passed_over.clear()
        else:
            self._leave_the_way()
        return is_same

    async def note_reads(self, own_event: Event) -> None:
        """Before the code's writes are stored with this event, note the values that they replace."""
        reads = self._state.reads_to_be_lost(own_event.actions.state_delta)
        if reads.keys() - self._notes.reads.get(self._last, {}).keys():
            await self._notes.add(self._last, None, reads, [], {})

    async def note_failure(self, error: Exception) -> None:
        """If the code fails with a step's error after all, that step is to be tried again."""
        causes = (error, error.__cause__ or error.__context__)
        has_timed_out = any(isinstance(each, TimeoutError) for each in causes)
        for attempt, _ in self._attempts.values():
            raised = self._errors.get(attempt)
            is_cause = has_timed_out if isinstance(raised, CancelledError) else raised and raised in causes
            if is_cause and attempt not in self._endings:
                await self._notes.withdraw(attempt)

    def take_unfinished(self) -> list[str]:
        """At the code's end: the steps that are not done, and that it has not come to."""
        ahead, journal = self._steps_to_pass, self._scope.conversation.journal
        self._leave_the_way()
        return [each for each in ahead if journal.outcome(each) is not StepOutcome.DONE]

    def _new_writes(self) -> dict[str, Any]:
        """Of those that were passed over since the last stored event, the ones that it did not make then."""
        self._state.flush()
        stored = self._scope.run.state.values | self._own_to_pass[0].actions.state_delta
        writes = self._state.passed_over.items()
        return {key: value for key, value in writes if not same_value(stored.get(key, State.REMOVED), value)}

    def _leave_the_way(self) -> None:
        writes = self._new_writes() if self._own_to_pass and not self._steps_to_pass else {}
        self._steps_to_pass, self._own_to_pass = [], []
        self._go_on()
        self._state.update(writes)

    def _next_at(self, address: str) -> Attempt:
        return Attempt(address, self._attempts[address][0].earlier + 1 if address in self._attempts else 0)

    def _begin_again(self) -> None:
        scope, journal = self._scope, self._scope.conversation.journal
        if any(wait.address == scope.address for wait in journal.waits.values()):
            return  # The answer to its own call is for its code to read.
        for event in _events_in(scope):
            self._notes.read(event)
            if event.is_mark:
                continue
            if event.step != scope.address or event.outcomes:
                self._own_to_pass = []
            elif outcome_of(event) is StepOutcome.DONE and not event.id.endswith(HOOK_EVENT):
                self._own_to_pass.append(event)
        steps = [each for each in journal.event_counts if each.rpartition("/")[0] == scope.address]
        steps += [each.address for each in self._notes.arrivals]
        self._steps_to_pass = [each for each in dict.fromkeys(steps) if not self._notes.was_left(each)]
        scope.first_message = first_message(scope)
        self._go_on()

    def _go_on(self) -> None:
        """Until it has caught up, the code sees the values that it saw then."""
        self._state.flush()
        is_behind = self._steps_to_pass or self._own_to_pass
        self._state.rewind(self._notes.reads.get(self._last, {}) if is_behind else None)


def first_message(scope: AgentScope) -> Content | None:
    """The one that began the step's turn."""
    turn, events = scope.address.partition("/")[0], peek(scope.conversation.session.events)
    first = (event.content for event in events if event.author == "user" and event.invocation_id == turn)
    return next(first, scope.user_content)


def _events_in(scope: AgentScope) -> list[Event]:
    events = peek(scope.conversation.session.events)
    return [event for event in events if is_inside(event.step, scope.address) and event.author != "user"]
