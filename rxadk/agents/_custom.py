"""Running a custom agent's code, so that it waits, fails and is left as a workflow is."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from rxadk.agents._custom_endings import Ending
from rxadk.agents._custom_way import ASTRAY, Way
from rxadk.agents._output import conclude_with_child, own
from rxadk.context.internal import (
    AgentScope,
    StateDict,
    agent_name_in,
    wound_down,
)
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import outcome_of, peek_back
from rxadk.hooks.internal import MAX_SUBSCRIPTIONS
from rxadk.rx import Flowable, Maybe
from rxadk.rx.internal import Opened, enter_loop, opened, shielded, stepping

_TURNS_TO_CLOSE = 3
_END: Any = object()
_BUSY = object()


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
        self.is_halted = self._has_given_up = False
        self.state_dict: StateDict | None = None  # Made when the code first asks for its session.
        self._scope, self._state = scope, scope.own_step.state
        self.way = Way(scope)
        self._unstored: list[Event] = []  # Of its steps. The code may yield them later, or never.

    async def make_way(self, agent_name: str) -> None:
        """Before the code's next step gets its address."""
        await self._let_dropped_steps_close()
        if self.way.is_other_work(self._scope.address_of(agent_name, ahead=1)):
            self._scope.next_address(agent_name)

    async def arrive_at(self, address: str) -> Ending | None:
        """The code has come to a step. Gives its ending if it must not run, although it may not be done."""
        ending = await self.way.arrive_at(address, self._kept_back())
        if self._gives_up_retrying(address):
            ending = ASTRAY
        self.is_halted |= ending is ASTRAY
        return ending

    def _gives_up_retrying(self, address: str) -> bool:
        """Past a limit the step ends at once, since `retry()` would spin on an error. The code then fails."""
        run, tries = self._scope.run, self.way.earlier_tries(address)
        if run.fatal is None and tries >= (limit := max(MAX_SUBSCRIPTIONS, run.config.max_llm_calls)):
            run.fatal = RuntimeError(
                f"Agent {self._scope.agent.name!r} has tried {agent_name_in(address)!r} {limit:,} times. "
                "Give its retry a limit, as in retry(3)."
            )
        self._has_given_up |= tries > 0 and run.fatal is not None
        return self._has_given_up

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
                is_hurried, last_said = False, ""
                while (made := await (_at_once(events) if is_hurried else anext(events, _END))) is not _END:
                    if is_a_steps := isinstance(made, Event) and made.step is not None:
                        if made.id == halt_event(scope).id and await self._let_dropped_steps_close():
                            break
                        if made.id.endswith("-halt") or self.way.was_stored_before(made):
                            continue
                        _conclude_with_step(made, scope)
                    elif scope.run.is_left and not _is_silent(made):
                        scope.run.was_cut_short = True
                        return
                    elif self.way.passes_over(made):
                        continue
                    event = own(made, scope) if is_a_steps else await self._own(made)
                    if not _is_silent(event):
                        if scope.run.perhaps_last[0] == last_said:  # A wrap hook may still be holding it.
                            scope.run.perhaps_last = ("", "")
                        last_said = event.id
                    yield event
                    is_hurried = scope.run.is_left and not is_a_steps
        except Exception as error:
            scope.conversation.stranded[:0] = filter(_has_calls_or_results, self._kept_back())
            self._unstored = [each for each in self._unstored if not _has_calls_or_results(each)]
            with suppress(Exception):  # The first error is the one to report.
                await self.way.note_failure(error)
            raise
        finally:
            for event in self._kept_back():  # Its step is done all the same.
                self._state.absorb_done(scope.run.state.take(event.id))
            await self._let_dropped_steps_close()
        async with Opened(self._steps_not_reached()) as events:
            async for event in events:
                yield event

    async def _own(self, made: Any) -> Event:
        scope = self._scope
        if isinstance(made, Event) and not made.partial:
            await self.way.note_reads(made)
        if (event := own(made, scope)).is_final_response():  # Only the code knows whether more follows.
            scope.outcome, scope.run.perhaps_last = outcome_of(event), (event.id, scope.address)
        return event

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

    def _kept_back(self) -> list[Event]:
        self._unstored = [event for event in self._unstored if not is_stored(event, self._scope)]
        return self._unstored

    async def _steps_not_reached(self) -> AsyncGenerator[Event, None]:
        """If its code has gone another way, the unfinished steps are run without it, so that no answer is lost."""
        if self._has_given_up:
            self._scope.run.raise_if_fatal()
        scope, unfinished = self._scope, self.way.take_unfinished()
        self.is_halted = False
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


async def _at_once(events: AsyncIterator[Event]) -> Any:
    """For a caller who has left: the code's next event, or its end. It is cancelled if it waits for anything."""
    read: Callable[[], Any] = partial(anext, events, _END)
    if stepping():
        return await Maybe(read).timeout(0, Maybe.just(_BUSY))
    with suppress(TimeoutError):
        async with asyncio.timeout(0):
            return await read()
    return _BUSY


def _is_silent(made: object) -> bool:
    return isinstance(made, Event) and not (made.content or made.error_code or made.partial)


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


def _conclude_with_step(event: Event, scope: AgentScope) -> None:
    """It is stopped when a step waits. After any other outcome, only its code knows whether more follows."""
    if len(scope.running) == 1:
        is_waiting = StepOutcome.WAITING in (event.outcomes or {}).values()
        conclude_with_child(event, scope, is_last_child=False, is_certain=is_waiting)
