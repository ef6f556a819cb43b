"""An agent's work inside `wrap_agent` hooks, whose operators may hold its events back, drop them or repeat it."""

import dataclasses
from collections.abc import AsyncGenerator
from itertools import chain

from rxadk.agents._custom import work_of
from rxadk.agents._output import has_text, note_no_output, own, reconsider, save_reply
from rxadk.context.internal import Activity, AgentScope, Conversation, Step, wound_down
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import clone, copy_event, new_id, outcome_of, replace
from rxadk.rx import Flowable
from rxadk.rx.internal import Opened, opened


def wrapped_work(scope: AgentScope) -> Flowable[Event]:
    """What comes out of the hooks, ready to be stored."""
    return Flowable(_WrappedWork(scope).through_hooks)


class _WrappedWork:
    def __init__(self, scope: AgentScope) -> None:
        self._scope = scope
        self._address = scope.address
        self._let_out: set[str] = set()
        self._given_again: set[str] = set()  # An outer operator may have kept these from the earlier attempt.
        self._attempts: list[_Attempt] = []
        # Set while the last event let out is a reply of this agent's own.
        self._last_word: StepOutcome | None = None

    async def through_hooks(self) -> AsyncGenerator[Event, None]:
        scope, step = self._scope, Step(self._scope)
        scope.conversation.unsaved.append(step)
        has_ended_well = has_failed = False
        try:
            wrapped = scope.plugins.wrap_agent(scope.agent, step.context, Flowable(self._attempt))
            async with wrapped.open() as events:
                async for made in events:
                    scope.run.raise_if_fatal()
                    if made.partial:
                        yield made
                        continue
                    if made.id in self._given_again and made.id in self._let_out:
                        continue
                    # The attempt that gave this event cannot end until we go on.
                    await wound_down(each.activity for each in self._attempts if each.last_id != made.id)
                    scope.conversation.stranded += self._from_cut_attempts()
                    for event in chain(
                        scope.conversation.take_stranded(scope.address), [self._checked(made)]
                    ):
                        yield event
                        self._let_out.add(event.id)
            scope.run.raise_if_fatal()
            has_ended_well = True
        except Exception:
            has_failed = True
            raise
        finally:
            step.end("the wrap_agent hooks")
            try:
                await self._wound_down()
            finally:
                self._leave_finished_work(has_ended_well, has_failed)
        await self._conclude()

    def _leave_finished_work(self, has_ended_well: bool, has_failed: bool) -> None:
        for attempt in self._attempts:
            # What a hook drops from work that ended well, it means to drop.
            if not (has_ended_well and attempt.is_complete):
                self._scope.conversation.stranded += attempt.take_finished_work(is_judged=has_failed)
            attempt.withdraw_the_rest()

    async def _attempt(self) -> AsyncGenerator[Event, None]:
        scope = self._scope
        if scope.run.is_left:
            return
        scope.conversation.flush_unsaved()
        await self._wound_down()
        last = self._attempts[-1] if self._attempts else None
        finished = last.take_finished_work(is_judged=True) if last and last.activity.has_ended else []
        if last and last.activity.has_ended:
            self._attempts.pop().withdraw_the_rest()
        if (
            last
            and last.is_complete
            and scope.conversation.journal.outcome(self._address) is StepOutcome.DONE
        ):
            self._address = scope.next_address(scope.agent.name)  # It is repeated, and not retried.
        self._attempts.append(attempt := _Attempt(scope, self._address, self._let_out, finished))
        self._given_again.update(event.id for event in finished)
        self._last_word = None
        async with Opened(attempt.events()) as events:
            async for event in events:
                yield event

    async def _wound_down(self) -> None:
        await wound_down(attempt.activity for attempt in self._attempts)

    def _from_cut_attempts(self) -> list[Event]:
        """Calls that an attempt finished before it was cut go ahead of what a hook gives in its place."""
        return [
            event
            for attempt in self._attempts
            if attempt.activity.has_ended and not attempt.is_complete
            for event in attempt.take_finished_work(is_judged=False)
        ]

    def _checked(self, event: Event) -> Event:
        scope = self._scope
        if event.id in self._let_out:  # An operator repeated it, and ids are unique in a session.
            event = replace(copy_event(event), id=new_id())
        event = own(event, scope)
        key = getattr(scope.agent, "output_key", None) if event.author == scope.agent.name else None
        reconsider(event, key)
        is_own = event.step in (scope.address, self._address)
        if event.content or event.error_code:
            is_reply = is_own and event.is_final_response() and not event.long_running_tool_ids
            self._last_word = outcome_of(event) if is_reply else None
        is_waiting = scope.conversation.journal.holding(scope.address)
        if self._last_word and event.author == scope.agent.name and has_text(event) and not is_waiting:
            event.actions.state_delta.pop(key or "", None)
            self._last_word = save_reply(event, scope)  # Again, since the hook may have changed the text.
            if event.outcomes:
                event.outcomes = dict.fromkeys(event.outcomes, self._last_word)
        elif self._last_word is StepOutcome.DONE and not event.get_function_responses():
            note_no_output(scope)
        scope.run.state.adopt(event, scope.address)
        return event

    async def _conclude(self) -> None:
        scope = self._scope
        complete = [attempt for attempt in self._attempts if attempt.is_complete]
        if complete:
            scope.started.update(complete[-1].scope.started)
            journal = scope.conversation.journal
            unstored = {
                address: outcome
                for address, outcome in complete[-1].outcomes().items()
                if address != scope.address and address not in journal.outcomes
            }
            if unstored:
                await scope.mark(unstored)
        # An attempt that failed or was cut is made good only by a reply in its place.
        unsaid = (
            complete[-1].scope.outcome
            if complete
            else StepOutcome.FAILED
            if self._attempts
            else StepOutcome.DONE
        )
        scope.outcome = self._last_word or unsaid


class _Attempt:
    """One subscription.

    The agent is asked for its next event only after the last was stored, unless an operator has held that
    one back or dropped it. Waiting for it could then last for ever. So from there on, the agent works on
    its own copy of the session, which shows its events as if they had been stored.
    """

    def __init__(self, outer: AgentScope, address: str, let_out: set[str], finished: list[Event]) -> None:
        self.activity = Activity()
        self.is_complete = False
        self.last_id = ""  # Of the last whole event that it gave.
        self._whole, self._outer, self._let_out = outer, outer.conversation, let_out
        self._view = dataclasses.replace(
            self._outer, write_mark=self._write_mark, histories={}, stranded=finished
        )
        self.scope = dataclasses.replace(
            outer, conversation=self._view, address=address, started={}, running=set()
        )
        self._held: list[Event] = []  # As they were made, from the first that an operator held back.

    async def events(self) -> AsyncGenerator[Event, None]:
        try:
            async with Opened(self._made()) as events:
                async for event in events:
                    if event.partial:
                        yield event
                        continue
                    self.last_id = event.id
                    stored_before, as_made = len(self._let_out), copy_event(event)
                    yield event
                    if self._held or len(self._let_out) == stored_before:
                        self._hold(as_made)
                    else:
                        self._follow_the_store()
            self.is_complete = True
            if self.scope.code is not None:  # Its last writes stand or fall with the whole step.
                self._whole.own_step.state.absorb(self.scope.own_step.take_changes())
        finally:
            self.scope.end(has_failed=not self.is_complete)
            self.activity.end()

    async def _made(self) -> AsyncGenerator[Event, None]:
        """What earlier attempts finished, and then the agent's work from there."""
        for event in self._view.take_stranded():
            if event.is_mark:
                await self._write_mark(event)
            else:
                yield event
        if self._view.journal.outcome(self.scope.address) is StepOutcome.DONE:
            return
        async with opened(work_of(self.scope)) as events:
            async for event in events:
                yield own(event, self.scope)

    def take_finished_work(self, is_judged: bool) -> list[Event]:
        """The unstored events up to the last tool call or result, or the last step that is done.

        If a hook has had all the work and `is_judged` it a failure, its replies are not kept.
        """
        keeps_replies = not (is_judged and self.is_complete)
        held = {event.id: event for event in (*self._held, *self._view.stranded)}
        events = [event for event in held.values() if event.id not in self._let_out]
        while events and not _is_finished_work(events[-1], keeps_replies):
            events.pop()
        taken = {event.id for event in events}
        self._held = [event for event in held.values() if event.id not in taken]
        self._view.stranded.clear()
        return events

    def withdraw_the_rest(self) -> None:
        state = self.scope.run.state
        for event in self._held:
            if event.id not in self._let_out:
                state.set_aside(event)

    def outcomes(self) -> dict[str, StepOutcome]:
        said = (event.outcomes.items() for event in self._held if event.outcomes)
        return {address: outcome for each in said for address, outcome in each if outcome is StepOutcome.DONE}

    async def _write_mark(self, mark: Event) -> None:
        if self._held:
            self._hold(mark)
        elif self._outer.write_mark is not None:
            await self._outer.write_mark(mark)
            self._follow_the_store()

    def _follow_the_store(self) -> None:
        if not self._held:
            self._view.session, self._view.read_so_far = self._outer.session, self._outer.read_so_far

    def _hold(self, event: Event) -> None:
        view: Conversation = self._view
        if not self._held:
            view.read_so_far = view.journal.copy()
            view.session = replace(view.session, events=clone(view.session.events))
        view.session.events.append(event)
        self._held.append(event)


def _is_finished_work(event: Event, counts_replies: bool) -> bool:
    ends_a_step = event.outcomes and StepOutcome.DONE in event.outcomes.values()
    has_taken_effect = event.get_function_calls() or event.get_function_responses()
    return bool(has_taken_effect or (ends_a_step and counts_replies))
