"""The smallest parts of a run: a model call, a tool call, one attempt at it, or an agent's start or end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rxadk.context import _context
from rxadk.context._activity import Activity
from rxadk.context._run_state import Change
from rxadk.context._transaction import Transaction
from rxadk.data import Event, EventActions, LlmRequest, LlmResponse, StepOutcome, ToolConfirmation
from rxadk.data.internal import copy_actions, new_id, replace
from rxadk.rx import Completable

if TYPE_CHECKING:
    from rxadk.context._run import AgentScope
    from rxadk.models import BaseLlm

T = TypeVar("T")

_NO_ACTIONS = vars(EventActions())


class made_once(Generic[T]):
    """`functools.cached_property`, which before Python 3.12 takes one lock for all instances."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        setattr(instance, self._make.__name__, value := self._make(instance))
        return value

    if TYPE_CHECKING:

        def __set__(self, instance: Any, value: T) -> None: ...


class Step:
    """All the hooks of a step share it. Its writes are stored with its event, or vanish if it fails."""

    answered_by: str | None = None  # Known only while the dispatch record has a subscriber.
    refused_by: str | None = None  # The guard whose answer stands in for this step.
    is_counted = False  # Its first model call has been counted, and not yet made.
    is_private = False
    has_failed = False
    gated_model: BaseLlm | None = None  # The one whose call came to the gate last.
    on_summary: Callable[[LlmRequest, LlmResponse], None] | None = None  # Is told what a model really said.

    def __init__(self, scope: AgentScope, event_id: str | None = None) -> None:
        self.scope = scope
        self.event_id = event_id or new_id()
        self.place = scope.address
        self.recorder = scope.recorder
        self.given_actions: EventActions | None = None  # Made on first use, since most steps have none.
        self.transaction: Transaction | None = None
        self.ended: str | None = None

    @made_once
    def context(self) -> _context.Context:
        return _context.view_of_step(self)

    @property
    def is_over(self) -> bool:
        return self.ended is not None

    @property
    def actions(self) -> EventActions:
        if self.given_actions is None:
            self.given_actions = EventActions()
        return self.given_actions

    @property
    def state(self) -> Transaction:
        if self.transaction is None:
            shared = self.scope.run.state
            self.transaction = Transaction(
                shared, lambda: self.actions.state_delta, self.place, self.scope.call, self.is_private
            )
            self.transaction.ended = self.ended
        return self.transaction

    @property
    def has_writes(self) -> bool:
        if self.transaction is None and self.given_actions is None:
            return False
        self.state.flush()
        return bool(self.state.changes or self.actions.artifact_delta)

    def flush(self) -> None:
        """After hooks have run: let the other steps see what they changed inside values."""
        if self.transaction is not None or self.given_actions is not None:
            self.state.flush()
        if self.scope.conversation.unsaved:  # They may have gone through `invocation_context.state`.
            self.scope.conversation.flush_unsaved()

    def take_changes(self) -> list[Change]:
        return [] if self.transaction is None and self.given_actions is None else self.state.take()

    def other_actions(self) -> EventActions | None:
        """A copy of all but its writes to state, which reach an event through `take_changes`."""
        return self.given_actions and copy_actions(replace(self.given_actions, state_delta={}))

    def new_event(self, id: str | None = None, **fields: Any) -> Event:
        """An event that carries what this step has written so far."""
        changes = self.take_changes()
        event = self.scope.new_event(id=id, actions=self.other_actions(), **fields)
        if changes:
            self.scope.run.state.seal(event, changes)
        if self.given_actions is not None:
            self.given_actions.artifact_delta = {}
        return event

    def attach_to(self, event: Event) -> None:
        """Have another step's event carry what this one has written so far."""
        run_state = self.scope.run.state
        run_state.adopt(event, self.place)
        if changes := self.take_changes():
            run_state.seal(event, changes)
        for change in changes:  # A custom agent's code makes its writes again, unless they were stored.
            change.is_done = change.is_done or self.is_over or self.scope.code is None
        if (
            self.given_actions is not None
            and (actions := self.other_actions())
            and vars(actions) != _NO_ACTIONS
        ):
            actions.merge(event.actions)
            event.actions = actions
            self.given_actions = EventActions.model_construct(state_delta=self.given_actions.state_delta)

    def discard(self) -> None:
        if self.transaction is not None:
            self.transaction.discard()
        self.given_actions = None

    def end(self, what: str) -> None:
        """From now on a write raises."""
        if self.transaction is not None or self.given_actions is not None:
            self.state.flush()
            self.state.ended = what
        self.ended = what
        self.__dict__.pop("context", None)  # As in `AgentScope.drop_view`.

    def finish(self, what: str) -> None:
        """It succeeded, so the next stored event carries any write that none of its own did."""
        self.end(what)
        if self.has_writes:
            self.given_actions = EventActions(artifact_delta=self.actions.artifact_delta)
            self.scope.conversation.unsaved.append(self)

    def fail(self, what: str) -> None:
        with self.scope.run.state.lock:
            self.ended, self.has_failed = what, True
            if self.transaction is not None:
                self.transaction.ended = what
            self.discard()
        self.finish(what)


class ToolStep(Step):
    """A tool call, or one attempt at it."""

    send_progress: Callable[[Event], Completable] | None = None
    output_in: Callable[[dict[str, Any]], Any] | None = None  # Finds the agent's output in the result.
    outcome = StepOutcome.DONE  # Of the agent whose result that is.
    sent_args: Mapping[str, Any] = {}  # As the model sent them.
    is_blocking = False  # Its function is on a thread, where nothing can interrupt it.
    has_own_thread = False  # It is a plain generator, which can be stopped only between its steps.
    has_result = False  # Its tool has finished, and the hooks after it may not have.
    is_answered = False  # The model gets a result for it, even if that tells of a failure.

    def __init__(
        self,
        scope: AgentScope,
        call_id: str | None,
        confirmation: ToolConfirmation | None = None,
        tool_name: str = "",
        call: ToolStep | None = None,
    ) -> None:
        super().__init__(scope)
        self.call_id = call_id
        self.confirmation = confirmation
        self.tool_name = tool_name
        self.place = f"{scope.address}/{self.event_id}"
        self._call = call
        self.agents: list[Activity] = []  # The work of each attempt at an `AgentTool`.
        self.cancelled: list[ToolStep] = []

    @property
    def call(self) -> ToolStep:
        """The call that this is an attempt at, or itself."""
        return self._call or self

    @property
    def must_finish(self) -> bool:
        """Whether it will take effect whatever we do, so that its result is worth a wait."""
        return self.is_blocking or self.has_result

    def new_attempt(self) -> ToolStep:
        attempt = ToolStep(self.scope, self.call_id, self.confirmation, self.tool_name, self)
        attempt.place = f"{self.place}/{attempt.event_id}"
        attempt.event_id = self.event_id
        attempt.send_progress = self.send_progress
        attempt.is_private = True
        return attempt

    def publish(self) -> None:
        """Let the other steps see this attempt's writes. They are withdrawn if it fails all the same."""
        if self.transaction is not None or self.given_actions is not None:
            self.state.publish()

    def cancel(self, what: str) -> None:
        """Nothing of this attempt is stored. Its thread may go on, and writes to no effect until `close`."""
        with self.scope.run.state.lock:
            self.fail(what)
            self.state.is_void = True
            self.state.ended = None
        self.call.cancelled.append(self)

    def close(self) -> None:
        """The calls of its response are over."""
        for attempt in self.cancelled:
            attempt.state.ended = attempt.ended

    def commit(self, what: str) -> None:
        """This attempt succeeded, so all that it did is its call's."""
        with self.scope.run.state.lock:
            self.publish()
            self.end(what)
        if changes := self.take_changes():
            self.call.state.absorb(changes)
        if actions := self.other_actions():
            self.call.actions.merge(actions)
        self.call.output_in = self.output_in
        self.call.outcome = self.outcome
        self.call.refused_by = self.refused_by
