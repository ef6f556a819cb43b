"""The only code that writes to the session store during a run."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from rxadk.agents.internal import ending_of, reconsider
from rxadk.context.internal import AgentScope, Change, OneAtATime, addresses_of
from rxadk.data import Event, Session, StateConflictError, StepOutcome
from rxadk.data.internal import peek_back, replace, same_value
from rxadk.records import EventRecord
from rxadk.records.internal import record_moment, recorded
from rxadk.rx import Completable
from rxadk.rx.internal import as_one_shot
from rxadk.services import BaseSessionService, GetSessionConfig, storable_event, update_session
from rxadk.services.internal import Hold, UnstorableStateError, holding_keys, is_encodable
from rxadk.text.internal import SecretKeyError, screen_event, screened_state


class Writer:
    def __init__(self, scope: AgentScope, store: BaseSessionService, hold: Hold) -> None:
        self._scope, self._store, self._hold = scope, store, hold
        self._one_write = OneAtATime()
        self._is_closed = False
        self._doubt: Exception | None = None  # Why it is not known whether the last write was stored.
        self.entry = ""  # The address of the agent that the runner started.

    async def store(self, event: Event) -> Event:
        try:
            return await self.commit(await self.vet(event))
        except BaseException:
            self._take_back(event)
            raise

    async def vet(self, event: Event) -> Event:
        """`event` with the writes that have no event of their own, as the `before_persist` hooks leave it."""
        self._scope.conversation.attach_unsaved(event)
        return await self.cleaned(event)

    async def cleaned(self, event: Event) -> Event:
        scope = self._scope
        answer = await scope.plugins.before_persist_callback(scope.context, event)
        if answer is not None:
            event = replace(answer, id=event.id, step=event.step, outcomes=event.outcomes)
        if scope.exit.is_guarded:
            await self._screen(event)
        if event.outcomes and ending_of(event) is not StepOutcome.DONE:
            author = scope.agent.root_agent.find_agent(event.author)
            reconsider(event, getattr(author, "output_key", None))
        return event

    async def _screen(self, event: Event) -> None:
        state = self._scope.run.state
        try:
            await screen_event(self._scope.exit, event)
        except SecretKeyError as error:
            if not self._drops_for_results(event, state.changes_to_store(event, error.key), error):
                raise
            state.prepare(event)
            await self._screen(event)

    def _drops_for_results(self, event: Event, refused: list[Change], error: Exception) -> bool:
        """As for a clash, finished calls' results are stored without the writes of the first that is refused."""
        if not refused or event.author == "user" or not event.get_function_responses():
            return False
        self._scope.run.state.drop(refused[0].owner, error)
        return True

    async def commit(self, event: Event) -> Event:
        scope = self._scope
        if event.outcomes and "/" in scope.address and (entry := event.outcomes.get(self.entry)):
            # A run that goes on at an agent which was transferred to ends those that transferred, too.
            event.outcomes = dict.fromkeys(addresses_of(scope.address), entry) | event.outcomes
        scope.run.state.adopt(event, event.step or scope.address)
        async with self._one_write:
            if self._is_closed:
                raise RuntimeError("This run has ended, but a wrap hook is still subscribed to its source.")
            if event.is_mark:
                record_moment("mark", scope, event)
                await self._append(event)
            else:
                with recorded(EventRecord, event.author, scope, event=event):
                    await self._append(event)
        return event

    async def store_what_is_left(self) -> None:
        """Results that were cut off on their way here, and writes made after the last event. None is delivered."""
        scope = self._scope
        if not self.has_something_left:
            return
        failures: list[Exception] = []

        def twice(store: Callable[[], Coroutine[Any, Any, None]]) -> Completable:
            """A failure waits, since the others are finished work too."""
            return Completable(store).retry(1).do_on_error(failures.append).on_error_complete()

        for event in scope.conversation.take_stranded():
            await twice(partial(self._store_stranded, event))
        await twice(self._store_unsaved)
        if failures:
            raise failures[0]

    async def _store_stranded(self, event: Event) -> None:
        await (self.commit(event) if event.is_mark else self.store(event))

    async def _store_unsaved(self) -> None:
        scope = self._scope
        if any(step.has_writes for step in scope.conversation.unsaved):
            event = scope.new_event(step=None)
            try:
                vetted = await self.vet(event)
                scope.conversation.attach_unsaved(vetted)  # What the hooks wrote just now has no later event.
                await self.commit(vetted)
            except BaseException:
                self._take_back(event)
                raise

    def _take_back(self, event: Event) -> None:
        """Its step has failed after all. Results keep their writes, since they are offered to the store again."""
        state = self._scope.run.state
        if done := state.unseal_done(event):
            self._scope.own_step.state.absorb(done)
        if not event.get_function_responses():
            state.set_aside(event)

    @property
    def has_something_left(self) -> bool:
        conversation = self._scope.conversation
        return bool(conversation.stranded) or any(step.has_writes for step in conversation.unsaved)

    async def wait_for_write(self) -> None:
        """A write that an operator walked away from must end before the run does."""
        async with self._one_write:
            pass

    def close(self) -> None:
        self._is_closed = True
        run = self._scope.run
        run.write_mark = run.cleaned = self._scope.conversation.write_mark = None

    async def _append(self, event: Event) -> None:
        self._hold.require_held()
        if self._doubt is not None:
            raise self._doubt
        run = self._scope.run
        try:
            try:
                await self._try_to_append(event)
            except StateConflictError as conflict:
                run.state.rebase(conflict)
                await self._append_on_stored_values(event)
        except Exception:
            if not await self._is_stored_all_the_same(event):
                raise
        finally:  # A store finishes a write that it has begun, even if the run is cancelled.
            run.session.__dict__["state"] = run.state.values  # It may have put another dict there.
            if run.state.is_sealed(event) and _ends_with(run.session, event):
                run.state.committed(event)

    async def _append_on_stored_values(self, event: Event) -> None:
        """Another session has changed a shared key, so `modify` is worked out again and other writes clash."""
        run = self._scope.run
        async with holding_keys(self._store, run.session, list(event.actions.state_delta)):
            while True:
                try:
                    await self._try_to_append(event)
                    return
                except StateConflictError as conflict:
                    run.state.rebase(conflict)

    async def _try_to_append(self, event: Event) -> None:
        run = self._scope.run
        expected = run.state.prepare(event)
        if event.actions.state_delta and await self._screening_changes(event):
            run.state.adopt(event, event.step or self._scope.address)
            expected = run.state.prepare(event)
        try:
            await as_one_shot(run.outside.append_event(self._store, run.session, event, expected))
        except UnstorableStateError as error:
            changes = run.state.changes_to_store(event, error.key)
            refused = [change for change in changes if not is_encodable(change.value)]
            if not self._drops_for_results(event, refused, error):
                raise
            await self._try_to_append(event)

    async def _screening_changes(self, event: Event) -> bool:
        """`modify` gives its value only now, from the one that is stored."""
        exit, delta = self._scope.exit, event.actions.state_delta
        if not exit.is_guarded:
            return False
        event.actions.state_delta = await screened_state(
            exit, delta, "user" if event.author == "user" else "agent"
        )
        return not same_value(event.actions.state_delta, delta)

    async def _is_stored_all_the_same(self, event: Event) -> bool:
        """The answer to a commit can be lost. If the store cannot say, a later write might repeat this one."""
        session, config = self._scope.run.session, GetSessionConfig(num_recent_events=1)
        names = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
        try:
            stored = await as_one_shot(self._store.get_session(**names, config=config))
        except Exception as error:
            self._doubt = error
            return False
        if stored is None or not _ends_with(stored, event):
            return False
        if not _ends_with(session, event):
            update_session(session, event, storable_event(event))
        return True


def _ends_with(session: Session, event: Event) -> bool:
    last = next(peek_back(session.events), None)
    return last is not None and last.id == event.id
