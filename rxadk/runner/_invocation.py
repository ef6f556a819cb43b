"""One run, from its message to its end. Every way that it can end is in `Invocation.events`."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from typing import Any, NoReturn

from google.genai.types import Content

from rxadk.agents.internal import (
    Route,
    Router,
    Sent,
    has_ended_well,
    has_leftovers,
    leftovers_mark,
    missed_replies,
    own,
    pieces_of,
    take_up_leftovers,
    uninterruptible_calls,
)
from rxadk.context.internal import AgentScope, agent_name_in, wound_down
from rxadk.data import Event, RunOutcome, StepOutcome
from rxadk.data.internal import (
    REFUSED_BY,
    clone,
    content,
    copy_event,
    ends_turn,
    is_temp,
    private_copy,
    replace,
    replacement,
    text_part,
    with_role,
)
from rxadk.hooks.internal import registry_of
from rxadk.records import RunRecord
from rxadk.records.internal import record_moment, recorded
from rxadk.runner._messages import user_content
from rxadk.runner._writer import Writer
from rxadk.rx import Completable, Flowable
from rxadk.rx.internal import shielded
from rxadk.services.internal import Hold
from rxadk.text import Refusal
from rxadk.text.internal import Delivery, log_error, screened_error, screened_message, screened_state

_LAST_WRITES_TIMEOUT = 60.0
_CUT_SHORT = (RunOutcome.FAILED, RunOutcome.CANCELLED)


class Invocation:
    def __init__(self, scope: AgentScope, router: Router, writer: Writer, hold: Hold) -> None:
        self.outcome = RunOutcome.CANCELLED
        self._scope, self._router, self._writer, self._hold = scope, router, writer, hold
        self._entries: list[str] = []  # Set once the message is stored.
        self._is_delivering = True
        self._owes_the_end = False  # The caller has not had the last reply to its message.
        self._has_left = False  # It stopped reading at that reply.
        self._first_copy: Event | None = None  # Of a resend, until its caller has had what it missed.
        self._last_missed: str | None = None  # The id of the last of those.
        has_hooks = scope.exit.is_guarded and registry_of(scope.plugins).chains["on_event"].hooks
        self._last_door = Delivery(scope.exit) if has_hooks else None  # After the `on_event` hooks.

    async def events(
        self, message: Content, state_delta: Mapping[str, Any] | None
    ) -> AsyncGenerator[Event, None]:
        scope, writer = self._scope, self._writer
        run, plugins, context = scope.run, scope.plugins, scope.context
        last_door = self._last_door
        try:
            with recorded(RunRecord, run.session.app_name, scope):
                try:
                    refusal = await self._begin(message, state_delta)
                    answer = await plugins.before_run_callback(context)
                    is_last = False
                    async with self._screened(self._source(answer, refusal)).open() as events:
                        async for event in events:
                            is_last = answer is not None or self._is_last(event, is_last)
                            edited = (
                                await plugins.on_event_callback(context, event) if answer is None else None
                            )
                            scope.conversation.flush_unsaved()
                            event = replacement(event, edited)
                            for shown in await last_door.push(event) if last_door else (event,):
                                try:
                                    self._owes_the_end &= not (is_last or self._answers_message(event))
                                    if not run.is_left:
                                        yield self._for_the_caller(shown)
                                except GeneratorExit:
                                    self._has_left = is_last or self._answers_message(event)
                                    if not is_last:
                                        raise
                                    # As ADK's tutorials do. The run still ends as it would have.
                                    run.is_left = True
                                    record_moment("leaving", scope, None)
                    for shown in await last_door.flush() if last_door and not run.is_left else ():
                        yield self._for_the_caller(shown)
                    if run.was_cut_short:
                        raise GeneratorExit
                    await plugins.after_run_callback(context)
                    await writer.store_what_is_left()
                    run.state.raise_conflict()
                except KeyboardInterrupt:
                    raise
                except BaseException:
                    await self._keep_finished_work()
                    raise
            is_waiting = any(map(scope.conversation.journal.holding, self._entries))
            self.outcome = RunOutcome.WAITING if is_waiting else RunOutcome.COMPLETED
        except Exception as error:
            self.outcome, run.error, self._hold.is_ending = RunOutcome.FAILED, error, True
            clean = run.error = await screened_error(scope.exit, error)
            await plugins.on_run_error_callback(context, clean).on_error_complete()
            await self._keep_finished_work()
            _raise_in_place_of(error, clean)
        finally:
            try:
                if has_leftovers(scope) or self.outcome in _CUT_SHORT or self._first_copy is not None:
                    await self._store_leftovers()
            finally:
                await self._close()

    async def _close(self) -> None:
        scope = self._scope
        self._hold.is_ending = scope.run.is_over = True
        self._writer.close()
        for step in scope.conversation.unsaved:
            step.end("the run")
        try:
            await scope.exit.close(may_wait=self.outcome is not RunOutcome.CANCELLED)
        finally:
            await scope.plugins.on_run_end_callback(scope.context, self.outcome)
            scope.drop_view()

    async def _begin(self, message: Content, state_delta: Mapping[str, Any] | None) -> Refusal | None:
        record_moment("message", self._scope, (message, state_delta))
        return await self._take_message(message, state_delta)

    async def _hear(
        self, message: Content, state_delta: Mapping[str, Any] | None
    ) -> tuple[Content, Refusal | None]:
        scope, exit, refusal = self._scope, self._scope.exit, None
        unscreened = None
        if exit.is_guarded:  # Before any hook sees them.
            unscreened = pieces_of(message), state_delta or {}
            message, refusal = await screened_message(exit, message)
            state_delta = await screened_state(exit, state_delta or {}, "user")
        self._sent = Sent(pieces_of(message), state_delta or {}, unscreened)
        for key, value in (state_delta or {}).items():
            scope.context.state[key] = private_copy(key, value)  # The run must not change the caller's.
        if (answer := await scope.plugins.on_user_message_callback(scope.context, message)) is not None:
            message = user_content(answer)
        if exit.is_guarded and not refusal:
            message, refusal = await screened_message(exit, message)
        return message, refusal

    async def _take_message(self, message: Content, state_delta: Mapping[str, Any] | None) -> Refusal | None:
        """Stores it. If a guard refuses it, a note is stored in its place."""
        scope, router = self._scope, self._router
        message, refusal = await self._hear(message, state_delta)
        sent, route = self._sent, router.route_answers(message)
        event = await self._writer.vet(scope.new_event(author="user", content=message, step=None))
        if route is None:
            route = router.route_text(event, sent)
            route.metadata |= sent.metadata_for(event)
        if route.metadata:
            event.custom_metadata = (event.custom_metadata or {}) | route.metadata
        if route.earlier is not None:
            sent.drop_repeated_state(route.earlier, event)
        event.step, first_copy = route.entries[0], None
        if route.earlier is not None and route.is_resend:
            event.step, first_copy = None, route.earlier
        self._follow(route)
        await self._writer.commit(event)
        scope.user_content, self._entries = event.content, route.entries
        self._first_copy, self._owes_the_end = first_copy, True
        self._start_at(route.entries[0])
        if (turn := route.entries[0].partition("/")[0]) != router.run_id:
            take_up_leftovers(scope, router.root, turn)
        return refusal

    def _follow(self, route: Route) -> None:
        run = self._scope.run
        self._scope.conversation.read_so_far = route.journal
        run.approvals, run.addressed, run.listener = route.approvals, route.addressed, route.listener

    def _start_at(self, entry: str) -> None:
        scope, root = self._scope, self._router.root
        self._writer.entry = entry
        scope.start_at(entry)
        scope.agent = root.find_agent(agent_name_in(entry)) or root

    def _screened(self, source: Flowable[Event]) -> Flowable[Event]:
        if not (exit := self._scope.exit).is_guarded:
            return source
        is_wrapped = registry_of(self._scope.plugins).chains["wrap_run"].hooks
        door = Delivery(exit, is_last=self._last_door is None, follows_the_store=not is_wrapped)
        return Flowable(lambda: door.pass_on(source))

    def _source(self, answer: Content | None, refusal: Refusal | None) -> Flowable[Event]:
        if answer is not None:
            return Flowable(
                lambda: self._in_the_agents_place(answer, "model", self._scope.own_step.refused_by)
            )
        if refusal is not None:
            reply = content("model", [text_part(refusal.message)])
            return Flowable(lambda: self._in_the_agents_place(reply, self._scope.agent.name, refusal.by))
        is_wrapped = registry_of(self._scope.plugins).chains["wrap_run"].hooks
        return Flowable(self._wrapped_events if is_wrapped else self._stored_events)

    async def _in_the_agents_place(
        self, answer: Content, author: str, guard: str | None
    ) -> AsyncGenerator[Event, None]:
        """Stored, or the next request would put the message to the model as if no one had answered it."""
        scope, entry = self._scope, self._writer.entry
        is_done = not guard and scope.address == scope.run.id  # An earlier turn's steps are still to be done.
        event = scope.new_event(
            author=author,
            content=with_role(clone(answer), "model"),
            custom_metadata={REFUSED_BY: guard} if guard else None,
            step=entry,
            outcomes={entry: StepOutcome.DONE if is_done else StepOutcome.REFUSED},
        )
        if scope.conversation.journal.outcome(entry) is StepOutcome.DONE:
            event.outcomes = None
        yield await self._writer.store(event)

    async def _stored_events(self) -> AsyncGenerator[Event, None]:
        """The agent's events. Each whole one is stored before the next is asked for."""
        scope, state = self._scope, self._scope.run.state
        scope.conversation.flush_unsaved()
        for entry in self._entries:
            if len(self._entries) > 1:
                self._start_at(entry)
            async with scope.agent.run_async(scope.context).open() as events:
                async for event in events:
                    if not self._is_delivering:
                        raise RuntimeError(
                            "This run has ended, but a wrap_run hook is still subscribed to its source."
                        )
                    if event.partial:
                        yield event
                    elif event.is_mark:
                        await self._writer.commit(event)
                    else:
                        yield await self._stored(event)
                        if state.conflict is not None:
                            await uninterruptible_calls(scope.run, entry)
                            scope.run.fatal = state.conflict  # No retry could bring the dropped writes back.
                            state.raise_conflict()
            if scope.conversation.journal.waits:
                await self._mark_a_quiet_wait(entry)
        if self._first_copy is not None:
            missed = missed_replies(self._first_copy, scope.run.session.events, scope.conversation.journal)
            self._last_missed = missed[-1].id if missed else None
            for event in () if scope.run.is_left else missed:
                yield copy_event(event)
            self._first_copy = None

    async def _mark_a_quiet_wait(self, entry: str) -> None:
        """If no event says that the run has come to wait, it could not be told from one that crashed."""
        scope, journal = self._scope, self._scope.conversation.journal
        if (
            journal.holding(entry)
            and not scope.run.was_cut_short
            and not has_ended_well(scope.run.session.events, journal, entry, scope.run.listener)
        ):
            await self._writer.commit(scope.new_mark(step=entry, outcomes={entry: StepOutcome.WAITING}))

    async def _stored(self, event: Event) -> Event:
        try:
            return await self._writer.store(event)
        except Exception:
            await uninterruptible_calls(self._scope.run, self._writer.entry)
            raise

    async def _wrapped_events(self) -> AsyncGenerator[Event, None]:
        """What the hooks make of `_stored_events`, whose operators may subscribe twice or leave it running."""
        scope = self._scope
        try:
            async with scope.plugins.wrap_run(scope.context, Flowable(self._stored_events)).open() as events:
                async for event in events:
                    scope.run.raise_if_fatal()
                    # It is only shown, so it writes nothing.
                    yield (
                        event
                        if event.step
                        else replace(own(replace(event, partial=True), scope), partial=event.partial)
                    )
            scope.run.raise_if_fatal()
        finally:
            self._is_delivering = False
            await wound_down(scope.running)
            await self._writer.wait_for_write()

    def _is_last(self, event: Event, follows_the_last: bool) -> bool:
        """Whether only closing hooks can follow, or the start of a long-running call that is then waited for."""
        if self._last_missed is not None:
            return event.id == self._last_missed
        entry = self._entries[-1]
        if self._scope.run.perhaps_last == (event.id, entry):
            return True  # If a custom agent's code has more after all, the run is cancelled then.
        return entry in event.outcomes if event.outcomes else follows_the_last and ends_turn(event)

    def _answers_message(self, event: Event) -> bool:
        """It may, although other branches or the end of a live turn are still to come."""
        return any(step in (event.outcomes or ()) for step in (self._scope.run.listener, self._entries[-1]))

    def _for_the_caller(self, event: Event) -> Event:
        """Every event that is delivered passes here."""
        if (delta := event.actions.state_delta) and any(map(is_temp, delta)):
            lasting = {key: value for key, value in delta.items() if not is_temp(key)}
            event = replace(event, actions=replace(event.actions, state_delta=lasting))
        record_moment("delivery", self._scope, event)
        return event

    async def _keep_finished_work(self) -> None:
        """However the run ended, what is done stays done."""
        if self._entries and self._writer.has_something_left:
            await self._despite_disposal(self._writer.store_what_is_left)

    async def _store_leftovers(self) -> None:
        scope, writer = self._scope, self._writer
        outcome = scope.conversation.journal.outcome(writer.entry)
        is_done = outcome is StepOutcome.DONE
        has_failed_late = (is_done or outcome is StepOutcome.WAITING) and self._may_be_sent_again()

        async def store() -> None:
            if mark := await leftovers_mark(scope, has_failed_late):
                await writer.commit(mark)

        if has_failed_late or (self._entries and not is_done and has_leftovers(scope)):
            await self._despite_disposal(store)

    def _may_be_sent_again(self) -> bool:
        """Whether the caller was left in doubt, and its message must not have finished work done anew."""
        scope, is_cancelled = self._scope, self.outcome is RunOutcome.CANCELLED
        if self._first_copy is not None or (is_cancelled and self._owes_the_end):
            return True
        # Leaving at the last reply is a good end, and so is hanging up between live turns.
        has_left = self._has_left or scope.conversation.model_step is not None
        is_cut = self.outcome is RunOutcome.FAILED or (is_cancelled and not has_left)
        return is_cut and self._router.has_had_effects(self._writer.entry)

    async def _despite_disposal(self, store: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def in_time() -> None:
            await Completable(store).timeout(_LAST_WRITES_TIMEOUT)

        try:
            await shielded(in_time())
        except Exception as error:
            message = f"Run {self._scope.run.id!r} ended early, and its finished work could not be stored."
            log_error(self._scope.exit, message, error)


def _raise_in_place_of(error: Exception, clean: Exception) -> NoReturn:
    try:
        raise clean
    finally:
        if clean is not error:  # Or a traceback would print the secret after all.
            clean.__context__ = None
