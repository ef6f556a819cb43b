"""What it takes for a custom agent to wait and go on as a workflow does.

Its code cannot be resumed, so it runs again from the top. It gets its first message, the values that it read and its
finished steps' events as it did then, and what it says or writes on the way is passed over.
"""

from collections.abc import AsyncGenerator
from itertools import takewhile
from typing import Any

from rxadk.agents._custom_notes import Notes
from rxadk.agents._output import conclude_with_child, own
from rxadk.context.internal import AgentScope, StateDict, agent_name_in, is_inside
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import copy_event, outcome_of, peek, peek_back
from rxadk.rx import Flowable
from rxadk.rx.internal import Opened, opened

HOOK_EVENT = "-hook"  # Ends the id of an event from an agent's hooks, which its code did not make.

_ENDED_BADLY = (StepOutcome.REFUSED, StepOutcome.FAILED)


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
        self.last_error: type[Exception] | None = None  # Of the step that it ran last.
        self.state_dict: StateDict | None = None  # Made when the code first asks for its session.
        self._scope, self._state = scope, scope.own_step.state
        self._notes = Notes(scope)
        self._unstored: list[Event] = []  # Of its steps. The code may yield them later, or never.
        self._last_step = ""
        self._steps_to_pass: list[str] = []  # Those that it ran before, in order, until it is past them.
        self._own_to_pass: list[Event] = []  # Its own events that were stored after those.
        self._state.take_reads()
        if scope.address in scope.conversation.journal.event_counts:
            self._begin_again()

    async def arrive_at(self, address: str) -> StepOutcome | None:
        """The code has come to a step. Gives its outcome if it must not run, although it is not done."""
        journal, ahead = self._scope.conversation.journal, self._steps_to_pass
        outcome, is_new = journal.outcome(address), address not in ahead
        reads, last, self._last_step = self._state.take_reads(), self._last_step, address
        if ahead and address in self._notes.raised and outcome is None and address != ahead[-1]:
            self._go_on()
            raise self._notes.error_of(address)  # The code caught it, and went on to the others.
        if is_new and any(journal.outcome(each) is not StepOutcome.DONE for each in ahead):
            self.is_halted = True  # That is not the way it went before.
            return StepOutcome.FAILED
        if is_new:
            await self._notes.add(last, reads, self._kept_back(), self.last_error)
            self.last_error = None
        elif address != ahead[-1] and outcome in _ENDED_BADLY:  # The code went on from it.
            self._go_on()
            return outcome
        if is_new or outcome is not StepOutcome.DONE:
            self._steps_to_pass, self._own_to_pass = [], []
        else:
            at = ahead.index(address)
            ahead[: at + 1] = [
                each for each in ahead[:at] if journal.outcome(each) not in (None, *_ENDED_BADLY)
            ]
        self._go_on()
        return None

    def events_of(self, step: AgentScope) -> list[Event]:
        """A finished step's events, if this code runs again."""
        if self._scope.first_message is None:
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
                        if made.id == halt_event(scope).id and not scope.running:
                            break
                        if made.id.endswith("-halt") or self._was_stored_before(made):
                            continue
                        _conclude_with_step(made, scope)
                    elif scope.run.is_left:
                        scope.run.was_cut_short = True
                        return
                    elif self._passes_over(made):
                        continue
                    event = own(made, scope)
                    if event.step == scope.address and event.is_final_response():
                        scope.outcome = outcome_of(event)
                    yield event
        except Exception:
            scope.conversation.stranded[:0] = filter(_has_calls_or_results, self._kept_back())
            self._unstored = [each for each in self._unstored if not _has_calls_or_results(each)]
            raise
        finally:
            for event in self._kept_back():  # Its step is done all the same.
                self._state.absorb_done(scope.run.state.take(event.id))
        async with Opened(self._steps_not_reached()) as events:
            async for event in events:
                yield event

    def _begin_again(self) -> None:
        scope, journal = self._scope, self._scope.conversation.journal
        if any(wait.address == scope.address for wait in journal.waits.values()):
            return  # The answer to its own call is for its code to read.
        self._steps_to_pass = [
            each for each in journal.event_counts if each.rpartition("/")[0] == scope.address
        ]
        if not (self._steps_to_pass or scope.agent.sub_agents):
            return
        for event in _events_in(scope):
            if event.is_mark:
                self._notes.read(event)
            elif event.step != scope.address or event.outcomes:
                self._own_to_pass = []
            elif not event.id.endswith(HOOK_EVENT):
                self._own_to_pass.append(event)
        turn, events = scope.address.partition("/")[0], peek(scope.conversation.session.events)
        first = (event.content for event in events if event.author == "user" and event.invocation_id == turn)
        scope.first_message = next(first, scope.user_content)
        self._go_on()

    def _go_on(self) -> None:
        """Until it has caught up, the code sees the values that it saw then."""
        self._state.flush()
        if self._steps_to_pass:
            self._state.rewind(self._notes.reads.get(self._last_step, {}))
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
            is_same = own_event.text == self._own_to_pass[0].text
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
        ahead = [each for each in self._steps_to_pass if each not in self._notes.raised]
        unfinished = [each for each in ahead if journal.outcome(each) is not StepOutcome.DONE]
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
