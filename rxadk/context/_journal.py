"""How far each step has come, as a session's events tell it. So a pause or a failure outlasts the process.

A step's address is its turn's id and the agents that led to it, as in `e-17/claim/review#2`, where `#2` is the
second time that `claim` ran `review`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from google.genai.types import FunctionCall, FunctionResponse

from rxadk.data import Event, Session, StepOutcome
from rxadk.data.internal import USED_MARK, parts_of, peek, refused_by

CONFIRMATION = "adk_request_confirmation"
HOOK_EVENT = "-hook"  # Ends the id of an event from an agent's hooks, which its own work did not make.

# Keys of an event's `custom_metadata`.
ABANDONED = "rxadk_abandoned"  # It gives up a wait.
ESCALATED = "rxadk_escalated"  # One of its calls did so, and then its step failed.


def addresses_of(step: str) -> Iterator[str]:
    """The step and those around it, innermost first."""
    while "/" in step:
        yield step
        step = step.rpartition("/")[0]


def is_inside(step: str | None, address: str) -> bool:
    return step is not None and f"{step}/".startswith(f"{address}/")


def agent_name_in(address: str) -> str:
    return address.rpartition("/")[2].partition("#")[0]


@dataclass(slots=True)
class Wait:
    """A question for a person, or a long-running call. It is `holding` its step until it is answered."""

    address: str
    call: FunctionCall  # The tool's own, also for a question.
    event: Event
    question: dict[str, Any] | None = None  # The arguments of the call that asks.
    is_open: bool = True
    is_holding: bool = True
    is_abandoned: bool = False
    is_unread: bool = False  # Its result has come, and its step has done nothing since.
    is_from_earlier_message: bool = False
    # The same question, asked again after the user has spoken, is still one question.
    first_asked_as: str = ""
    result: dict[str, Any] | None = None  # The last that was sent. For a question, its call's.
    answer: FunctionResponse | None = None  # To a question, the last that came while it was open.
    replaces: tuple[str, ...] = ()  # The ids of the waits that held its step before it.


class Transfer(NamedTuple):
    target: str
    is_aside: bool = False  # It was made for a message that came during a wait.


@dataclass(slots=True)
class Journal:
    """Reads each event once, from `position` on."""

    position: int = 0
    outcomes: dict[str, StepOutcome] = field(default_factory=dict)
    waits: dict[str, Wait] = field(default_factory=dict)  # By the id that an answer must have.
    transfers: dict[str, tuple[Transfer, ...]] = field(default_factory=dict)
    # By call id, results that a question must follow.
    unasked: dict[str, Event] = field(default_factory=dict)
    escalations: set[str] = field(default_factory=set)
    event_counts: dict[str, int] = field(default_factory=dict)  # Has each step that began, in that order.
    event_ids: set[str] = field(default_factory=set)

    def catch_up(self, events: list[Event]) -> None:
        if self.position < len(events):
            for event in peek(events, self.position):
                self.read(event)
            self.position = len(events)

    def copy(self) -> "Journal":
        return Journal(
            self.position,
            dict(self.outcomes),
            {id: replace(wait) for id, wait in self.waits.items()},
            dict(self.transfers),
            dict(self.unasked),
            set(self.escalations),
            dict(self.event_counts),
            set(self.event_ids),
        )

    def outcome(self, address: str) -> StepOutcome | None:
        """None for a step that has not ended, or that ended in an exception."""
        if self.waits and self.holding(address):
            return StepOutcome.WAITING
        return self.outcomes.get(address)

    def is_in_a_done_step(self, address: str) -> bool:
        """Whether that step, or one round it, is done."""
        return StepOutcome.DONE in map(self.outcomes.get, addresses_of(address))

    def holding(self, address: str) -> dict[str, Wait]:
        """What the step, or a step inside it, is waiting for."""
        if not self.waits:
            return {}
        return {
            id: wait
            for id, wait in self.waits.items()
            if wait.is_open and wait.is_holding and is_inside(wait.address, address)
        }

    def read(self, event: Event) -> None:
        self.event_ids.add(id := event.id)
        if (step := event.step) is None:
            return
        if step not in self.event_counts:
            for address in reversed(list(addresses_of(step))):
                self.event_counts.setdefault(address, 0)
        if event.author == "user":
            self._read_message(event)
        elif not event.is_mark:
            self._read_agents_event(event, step)
        elif id.endswith(USED_MARK):
            self._start_approved_call(id.removesuffix(USED_MARK))
        if outcomes := event.outcomes:
            self.outcomes.update(outcomes)
            for wait in self.waits.values():
                wait.is_unread = wait.is_unread and outcomes.get(wait.address) is not StepOutcome.DONE
            for address, outcome in outcomes.items():
                if outcome == StepOutcome.WAITING:
                    del self.outcomes[address]  # The open waits say so, for as long as it is true.

    def _read_message(self, event: Event) -> None:
        if not self.waits:
            return
        responses = event.get_function_responses()
        for response in responses:
            if (wait := self.waits.get(response.id or "")) and wait.question is not None:
                wait.answer = response if wait.is_open else wait.answer
            elif wait:
                wait.result = response.response
                wait.is_unread = wait.is_unread or wait.is_open
                wait.is_open = wait.is_open and bool(response.will_continue)
        for wait in () if responses else self.waits.values():
            wait.is_from_earlier_message = True

    def _read_agents_event(self, event: Event, step: str) -> None:
        self.event_counts[step] += 1
        if self.waits and event.content and not refused_by(event):
            for wait in self.waits.values():
                wait.is_unread = wait.is_unread and (wait.address, wait.event.author) != (step, event.author)
        actions = event.actions
        if target := actions.transfer_to_agent:
            waits = self.holding(step).values()
            is_aside = any(wait.address == step and wait.is_from_earlier_message for wait in waits)
            self.transfers[step] = (*self.transfers.get(step, ()), Transfer(target, is_aside))
        if actions.requested_tool_confirmations:
            self.unasked.update(dict.fromkeys(actions.requested_tool_confirmations, event))
        if actions.escalate or ESCALATED in (event.custom_metadata or ()):
            self.escalations.add(step)
        for part in parts_of(event.content):
            if call := part.function_call:
                self._read_call(call, event, step)
            elif self.waits and part.function_response:
                self._read_result(part.function_response, event)

    def _read_call(self, call: FunctionCall, event: Event, step: str) -> None:
        for address in addresses_of(step) if self.outcomes else ():  # An earlier reply was not its last.
            self.outcomes.pop(address, None)
        # Only we set these ids, so no model can forge a wait.
        if call.id not in (event.long_running_tool_ids or ()) or call.id is None:
            return
        wait = Wait(step, call, event)
        if call.name == CONFIRMATION and call.args:
            wait.call = FunctionCall.model_validate(call.args["originalFunctionCall"])
            wait.question = call.args
            self.unasked.pop(wait.call.id or "", None)
        wait.first_asked_as = call.id
        for id, earlier in self.waits.items():
            if earlier.is_open and earlier.is_from_earlier_message and earlier.call.name == wait.call.name:
                self._replace(id, earlier, wait)
        self.waits[call.id] = wait

    def _replace(self, id: str, earlier: Wait, later: Wait) -> None:
        """The model has called the tool again after the user spoke, so its step waits for the later call."""
        if earlier.address == later.address and earlier.is_holding:
            earlier.is_holding = False
            later.replaces += (id,)
        is_same_call = (earlier.event.author, earlier.call.args) == (later.event.author, later.call.args)
        if is_same_call and earlier.question and later.question:
            later.first_asked_as = earlier.first_asked_as

    def _close(self, answered: Wait) -> None:
        for wait in self.waits.values():
            if wait.first_asked_as == answered.first_asked_as:
                wait.is_open = False

    def _start_approved_call(self, question_id: str) -> None:
        if question := self.waits.get(question_id):
            self._close(question)
            own = self.waits.get(question.call.id or "")  # Some providers use an id again.
            if own and (own.address, own.call.name) == (question.address, question.call.name):
                own.is_open = True

    def _read_result(self, result: FunctionResponse, event: Event) -> None:
        for wait in self.waits.values():
            if (wait.call.id, wait.call.name, wait.event.author) != (result.id, result.name, event.author):
                continue
            if wait.question is not None:
                wait.result = result.response
            if ABANDONED in (event.custom_metadata or {}):
                wait.is_abandoned = True
            # An interim result leaves a long-running call open, unless it says that the call failed.
            if wait.is_open and (wait.question is not None or (result.response or {}).get("error")):
                self._close(wait)
                if wait.question is None and wait.call.id not in event.actions.requested_tool_confirmations:
                    for id in wait.replaces:  # It never started, so those hold the step again.
                        self.waits[id].is_holding = True


def step_outcomes(session: Session) -> dict[str, StepOutcome]:
    """How each step of a stored session ended, by its address, in the order in which they began.

    A step that began and did not end, because of an exception, a cancellation or a crash, has failed.
    """
    journal = Journal()
    journal.catch_up(session.events)
    return {address: journal.outcome(address) or StepOutcome.FAILED for address in journal.event_counts}
