"""What it takes for a custom agent to wait and go on as a workflow does.

Its code cannot be resumed, so it runs again from the top. It gets its first message, the values that it read and its
finished steps' events as it did then, and what it says or writes on the way is passed over.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from itertools import takewhile
from typing import Any

from rxadk.agents._custom_endings import Ending
from rxadk.agents._custom_notes import Attempt, Notes
from rxadk.agents._output import conclude_with_child, own
from rxadk.context.internal import (
    AFTER_A_CANCELLATION,
    AgentScope,
    StateDict,
    agent_name_in,
    is_inside,
    wound_down,
)
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import copy_event, outcome_of, peek, peek_back, same_value
from rxadk.rx import Flowable, Maybe, now
from rxadk.rx.internal import Opened, enter_loop, opened, shielded, stepping

HOOK_EVENT = "-hook"  # Ends the id of an event from an agent's hooks, which its code did not make.

_NOT_PASSED = (None, StepOutcome.REFUSED, StepOutcome.FAILED)
_TURNS_TO_CLOSE = 3


def work_of(scope: AgentScope) -> Any:
    """The agent's own events."""
    if not scope.is_custom:
        return scope.agent.run_async_impl(scope.context)
    code = scope.code = CustomCode(scope)
    work = scope.agent.run_async_impl(scope.context)
    return Flowable(lambda: code.events(work))


def halt_event(scope: AgentScope) -> Event:
    """Goes up through a custom agent's code, so that it is stopped before that code goes on."""
    return scope.new_event(id=f"{scope.address}-halt", partial=True)


class CustomCode:
    """One time through `run_async_impl`."""

    def __init__(self, scope: AgentScope) -> None:
        self.is_halted = False
        self.state_dict: StateDict | None = None  # Made when the code first asks for its session.
        self._scope, self._state = scope, scope.own_step.state
        self._notes = Notes(scope)
        self._unstored: list[Event] = []  # Of its steps. The code may yield them later, or never.
        self._last = Attempt()
        self._attempts: dict[str, tuple[Attempt, float]] = {}  # By address, the latest and when it began.
        self._endings: dict[Attempt, Ending] = {}  # Not yet noted.
        self._inputs: dict[
            str, dict[str, Any]
        ] = {}  # By step that is not done, what its finished steps read.
        self._steps_to_pass: list[str] = []  # Those that it ran before, in order, until it is past them.
        self._own_to_pass: list[Event] = []  # Its own events that were stored after those.
        self._state.take_reads()
        if scope.address in scope.conversation.journal.event_counts:
            self._begin_again()

    async def make_way(self, agent_name: str) -> None:
        """Before the code's next step gets its address. One that is not done goes on, unless this is other work."""
        scope = self._scope
        await self._let_dropped_steps_close()
        address = scope.address_of(agent_name, ahead=1)
        if self._steps_to_pass:
            is_other_work = (
                self._notes.was_left(address) and self._next_at(address) not in self._notes.endings
            )
        else:
            self._state.flush()
            inputs, values = self._inputs.pop(address, {}), scope.run.state.values
            is_other_work = not all(same_value(was, values.get(key)) for key, was in inputs.items())
        if is_other_work:
            scope.next_address(agent_name)

    async def arrive_at(self, address: str) -> Ending | None:
        """The code has come to a step. Gives its ending if it must not run, although it may not be done."""
        journal, ahead = self._scope.conversation.journal, self._steps_to_pass
        reads, last, self._last = self._state.take_reads(), self._last, self._next_at(address)
        self._attempts[address] = (self._last, now())
        if ahead and (ending := self._notes.endings.get(self._last)):
            self._go_on()
            return ending
        is_new = address not in ahead
        if is_new and any(journal.outcome(each) is not StepOutcome.DONE for each in ahead):
            self.is_halted = True  # That is not the way it went before.
            return Ending()
        if is_new or journal.outcome(address) is not StepOutcome.DONE:
            self._steps_to_pass, self._own_to_pass = [], []
        else:
            at = ahead.index(address)
            ahead[: at + 1] = [each for each in ahead[:at] if journal.outcome(each) not in _NOT_PASSED]
        self._go_on()
        if is_new or (self._notes.unconfirmed and not self._steps_to_pass):
            endings, self._endings = self._endings, {}
            await self._notes.add(last, self._last, reads, self._kept_back(), endings)
        return None

    def note_end(self, step: AgentScope, outcome: StepOutcome | None, error: BaseException | None) -> None:
        """A step has ended, or the code has given it up."""
        if outcome in (StepOutcome.DONE, StepOutcome.WAITING) or step.address not in self._attempts:
            return
        attempt, began = self._attempts[step.address]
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

    def note_passed(self, event: Event) -> None:
        """The code has had this event of a step, and asks for the next."""
        if not event.partial and event.id not in self._scope.conversation.journal.event_ids:
            self._unstored.append(event)
        if self.state_dict is not None:
            self.state_dict.refresh()

    async def events(self, work: Any) -> AsyncGenerator[Event, None]:
        scope = self._scope
        try:
            async with opened(work) as events:
                async for made in events:
                    if isinstance(made, Event) and made.step is not None:
                        if made.id == halt_event(scope).id and await self._let_dropped_steps_close():
                            break
                        if made.id.endswith("-halt") or self._was_stored_before(made):
                            continue
                        _conclude_with_step(made, scope)
                    elif scope.run.is_left:
                        scope.run.was_cut_short = True
                        return
                    elif self._passes_over(made):
                        continue
                    is_reply = _concludes_for_now(event := own(made, scope), scope)
                    yield event
                    if is_reply and scope.run.is_left and await _goes_on(events):
                        scope.run.was_cut_short = True
                        return
        except Exception:
            scope.conversation.stranded[:0] = filter(_has_calls_or_results, self._kept_back())
            self._unstored = [each for each in self._unstored if not _has_calls_or_results(each)]
            raise
        finally:
            for event in self._kept_back():  # Its step is done all the same.
                self._state.absorb_done(scope.run.state.take(event.id))
            await self._let_dropped_steps_close()
        async with Opened(self._steps_not_reached()) as events:
            async for event in events:
                yield event

    async def _let_dropped_steps_close(self) -> bool:
        """Whether no step is left running. Python closes an iterator that the code has dropped from a later task."""
        running, is_in_task = self._scope.running, not stepping()

        async def wait() -> None:
            for _ in range(_TURNS_TO_CLOSE if is_in_task else 0):
                await enter_loop()
                await asyncio.sleep(0)
            await wound_down(running)

        if running:
            await shielded(wait())
        return not running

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
        turn, events = scope.address.partition("/")[0], peek(scope.conversation.session.events)
        first = (event.content for event in events if event.author == "user" and event.invocation_id == turn)
        scope.first_message = next(first, scope.user_content)
        self._go_on()

    def _go_on(self) -> None:
        """Until it has caught up, the code sees the values that it saw then."""
        self._state.flush()
        if self._steps_to_pass:
            self._state.rewind(self._notes.reads.get(self._last, {}))
        else:
            self._state.rewind({} if self._own_to_pass else None)

    def _was_stored_before(self, event: Event) -> bool:
        return (
            self._scope.first_message is not None and event.id in self._scope.conversation.journal.event_ids
        )

    def _passes_over(self, own_event: object) -> bool:
        if not (isinstance(own_event, Event) and (self._steps_to_pass or self._own_to_pass)):
            return False
        if self._steps_to_pass:
            self._state.update(own_event.actions.state_delta)  # Only the code itself sees that.
        elif not own_event.partial:
            is_same = own_event.text == self._own_to_pass[0].text and not own_event.error_code
            self._own_to_pass = self._own_to_pass[1:] if is_same else []
            if not self._own_to_pass:
                self._go_on()
            return is_same
        return True

    def _kept_back(self) -> list[Event]:
        self._unstored = [event for event in self._unstored if not is_stored(event, self._scope)]
        return self._unstored

    async def _steps_not_reached(self) -> AsyncGenerator[Event, None]:
        """If its code has gone another way, the unfinished steps are run without it, so that no answer is lost."""
        scope, journal = self._scope, self._scope.conversation.journal
        unfinished = [each for each in self._steps_to_pass if journal.outcome(each) is not StepOutcome.DONE]
        self._steps_to_pass, self.is_halted = [], False
        for address in unfinished:
            name, _, count = address.rpartition("/")[2].partition("#")
            if (agent := scope.agent.root_agent.find_agent(name)) is None:
                raise _went_another_way(scope, address)
            scope.started[name] = int(count or 1) - 1
            async with agent.run_async(scope.context).open() as events:
                async for event in events:
                    if not event.id.endswith("-halt"):
                        yield event
        if unfinished and scope.outcome is StepOutcome.DONE:
            raise _went_another_way(scope, unfinished[0])


def _concludes_for_now(event: Event, scope: AgentScope) -> bool:
    """Whether it is a reply of the agent's own. Only its code knows whether more follows."""
    if is_reply := event.step == scope.address and event.is_final_response():
        scope.outcome, scope.run.perhaps_last = outcome_of(event), (event.id, scope.address)
    return is_reply


async def _goes_on(events: AsyncIterator[Event]) -> bool:
    """For a caller who has left: whether the code has more to say, or does not end promptly."""
    read = partial(anext, events, None)
    more: Maybe[Any] = Maybe(read) if stepping() else Maybe.from_async(read)  # Where the code has run so far.
    return bool(await more.timeout(AFTER_A_CANCELLATION, Maybe.just(True)))


def is_stored(event: Event, scope: AgentScope) -> bool:
    """A custom agent's code may yield a step's event as a new one with the same content."""
    conversation = scope.conversation
    if event.id in conversation.journal.event_ids:
        return True
    since = takewhile(lambda each: each.author != "user", peek_back(conversation.session.events))
    return _has_calls_or_results(event) and any(each.content == event.content for each in since)


def _has_calls_or_results(event: Event) -> bool:
    return bool(event.get_function_calls() or event.get_function_responses())


def _went_another_way(scope: AgentScope, address: str) -> RuntimeError:
    return RuntimeError(
        f"Agent {scope.agent.name!r} ran again to go on with {agent_name_in(address)!r}, and did not come to it, so "
        "what follows that step has not run. Have its code choose its way from the message, its steps' events and "
        "stored state alone."
    )


def _events_in(scope: AgentScope) -> list[Event]:
    events = peek(scope.conversation.session.events)
    return [event for event in events if is_inside(event.step, scope.address) and event.author != "user"]


def _conclude_with_step(event: Event, scope: AgentScope) -> None:
    """It is stopped when a step waits. After any other outcome, only its code knows whether more follows."""
    if len(scope.running) == 1:
        is_waiting = StepOutcome.WAITING in (event.outcomes or {}).values()
        conclude_with_child(event, scope, is_last_child=False, is_certain=is_waiting)
