"""What it takes for a custom agent to wait and go on as a workflow does.

Its code cannot be resumed, so it runs again from the top. It gets its first message, the values that it read and its
finished steps' events as it did then, and what it says or writes on the way is passed over.
"""

from collections.abc import AsyncGenerator
from typing import Any

from rxadk.agents._output import conclude_with_child, own
from rxadk.context.internal import READS, AgentScope, is_inside
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import copy_event, outcome_of, peek
from rxadk.rx import Flowable
from rxadk.rx.internal import opened
from rxadk.text.internal import screened_state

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


def stored_events(scope: AgentScope) -> list[Event]:
    """A finished step's events, for the code of the custom agent that runs it again."""
    return [copy_event(event) for event in _events_in(scope) if not event.is_mark]


class CustomCode:
    """One time through `run_async_impl`."""

    def __init__(self, scope: AgentScope) -> None:
        self.is_halted = False
        self._scope, self._state = scope, scope.own_step.state
        self._unstored: list[Event] = []  # Of its steps. The code may yield them later, or never.
        self._last_step = ""
        self._steps_to_pass: list[str] = []  # Those that it ran before, in order, until it is past them.
        self._own_to_pass = 0  # How many events of its own it had stored after those.
        self._reads: dict[str, dict[str, Any]] = {}  # By the step that they followed.
        self._state.take_reads()
        if scope.address in scope.conversation.journal.event_counts:
            self._begin_again()

    async def arrive_at(self, address: str) -> StepOutcome | None:
        """The code has come to a step. Gives its outcome if it must not run, although it is not done."""
        journal, ahead = self._scope.conversation.journal, self._steps_to_pass
        outcome, is_new = journal.outcome(address), address not in ahead
        reads = self._state.take_reads()
        if is_new and any(journal.outcome(each) is not StepOutcome.DONE for each in ahead):
            self.is_halted = True  # That is not the way it went before.
            return StepOutcome.FAILED
        if is_new and reads:
            await self._store(reads)
        self._last_step = address
        if not is_new and address != ahead[-1] and outcome in _ENDED_BADLY:  # The code went on from it.
            self._go_on()
            return outcome
        if is_new or outcome is not StepOutcome.DONE:
            self._steps_to_pass, self._own_to_pass = [], 0
        else:
            at = ahead.index(address)
            ahead[: at + 1] = [each for each in ahead[:at] if journal.outcome(each) not in _ENDED_BADLY]
        self._go_on()
        return None

    def note_passed(self, event: Event) -> None:
        """The code has had this event of a step, and asks for the next."""
        if not event.partial and event.id not in self._scope.conversation.journal.event_ids:
            self._unstored.append(event)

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
            calls = [
                each
                for each in self._kept_back()
                if each.get_function_calls() or each.get_function_responses()
            ]
            scope.conversation.stranded[:0] = calls
            raise
        self._keep_writes()
        for step in self._steps_not_reached():
            async with step.open() as events:
                async for event in events:
                    if not event.id.endswith("-halt"):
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
            if event.step == scope.address and READS in (event.custom_metadata or ()):
                self._reads.update((event.custom_metadata or {})[READS])
            elif not (event.is_mark or event.id.endswith(HOOK_EVENT)):
                is_own = event.step == scope.address and not event.outcomes
                self._own_to_pass = self._own_to_pass + 1 if is_own else 0
        turn, events = scope.address.partition("/")[0], peek(scope.conversation.session.events)
        first = (event.content for event in events if event.author == "user" and event.invocation_id == turn)
        scope.first_message = next(first, scope.user_content)
        self._go_on()

    def _go_on(self) -> None:
        """Until it has caught up, the code sees the values that it saw then."""
        self._state.flush()
        if self._steps_to_pass:
            self._state.rewind(self._reads.get(self._last_step, {}))
        else:
            self._state.rewind({} if self._own_to_pass else None)

    async def _store(self, reads: dict[str, Any]) -> None:
        scope = self._scope
        if scope.exit.is_guarded:
            reads = await screened_state(scope.exit, reads, "agent")
        if (write := scope.conversation.write_mark) is not None:
            await write(scope.new_mark(custom_metadata={READS: {self._last_step: reads}}))

    def _was_stored_before(self, event: Event) -> bool:
        return (
            self._scope.first_message is not None and event.id in self._scope.conversation.journal.event_ids
        )

    def _passes_over(self, own_event: object) -> bool:
        if not (self._steps_to_pass or self._own_to_pass):
            return False
        if not (self._steps_to_pass or getattr(own_event, "partial", False)):
            self._own_to_pass -= 1
            if not self._own_to_pass:
                self._go_on()
        return True

    def _kept_back(self) -> list[Event]:
        stored = self._scope.conversation.journal.event_ids
        return [event for event in self._unstored if event.id not in stored]

    def _keep_writes(self) -> None:
        """A step whose reply the code has kept back is done all the same, so its writes go with the next event."""
        for event in self._kept_back():
            self._state.absorb_done(self._scope.run.state.take(event.id))

    def _steps_not_reached(self) -> list[Flowable[Event]]:
        """If its code has gone another way, the unfinished steps are run without it, so that no answer is lost."""
        scope, journal, steps = self._scope, self._scope.conversation.journal, []
        unfinished = [each for each in self._steps_to_pass if journal.outcome(each) is not StepOutcome.DONE]
        self._steps_to_pass, self.is_halted = [], False
        for address in unfinished:
            name, _, count = address.rpartition("/")[2].partition("#")
            if (agent := scope.agent.root_agent.find_agent(name)) is None:
                raise RuntimeError(
                    f"Agent {scope.agent.name!r} ran again to go on with {name!r}, and did not come to it. Have its "
                    f"code take the same way each time, or list {name!r} in its sub_agents."
                )
            scope.started[name] = int(count or 1) - 1
            steps.append(agent.run_async(scope.context))
        return steps


def _events_in(scope: AgentScope) -> list[Event]:
    events = peek(scope.conversation.session.events)
    return [event for event in events if is_inside(event.step, scope.address) and event.author != "user"]


def _conclude_with_step(event: Event, scope: AgentScope) -> None:
    """It is stopped when a step waits. After any other outcome, only its code knows whether more follows."""
    if len(scope.running) == 1:
        is_waiting = StepOutcome.WAITING in (event.outcomes or {}).values()
        conclude_with_child(event, scope, is_last_child=False, is_certain=is_waiting)
