"""`Runner`. Every way that a run can end is in `Runner._run`."""

import copy
import uuid
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self

from google.genai.types import Content, Part
from reactivex import Observable, operators

from rxadk._closing import Closing, InFlight
from rxadk._run_handle import EventsExpiredError, RunHandle
from rxadk._started_runs import StartedRuns
from rxadk._wrapped_run import Store, stored_events, wrapped_run
from rxadk.agents import BaseAgent
from rxadk.agents.internal import agent_for_message, new_event, read_answers
from rxadk.app import App
from rxadk.context import InvocationContext
from rxadk.data import Event, EventActions, RunConfig, RunOutcome, Session
from rxadk.data.internal import check_message, clone, content, replacement, storable, text_part, with_role
from rxadk.hooks import Plugin, PluginManager
from rxadk.records import EventRecord, Record, RunRecord
from rxadk.records.internal import record_moment, recorded
from rxadk.rx import Completable, Flowable
from rxadk.rx.internal import as_one_shot
from rxadk.services import (
    BaseArtifactService,
    BaseMemoryService,
    BaseSessionService,
    InMemoryArtifactService,
    InMemoryMemoryService,
    InMemorySessionService,
    SessionNotFoundError,
)
from rxadk.services.internal import DEFAULT_TIMEOUT, Hold, hold_for_run, read_run

__all__ = ["EventsExpiredError", "InMemoryRunner", "RunHandle", "Runner"]

Message = str | Part | Content


class Runner:
    """Runs an app. One runner serves any number of threads and tasks at once.

    Give it `app`, or `agent` with `app_name` and `plugins`. With `close_plugins=False` it only borrows
    its plugins, and leaves closing them to their owner. `keep_runs_for` (seconds) and `keep_run_bytes` bound
    what it remembers of each run from `start`. A run that has waited `session_timeout` seconds behind one
    holder of its session fails with `SessionBusyError`; None lets it wait for ever.
    """

    def __init__(
        self,
        *,
        app: App | None = None,
        agent: BaseAgent | None = None,
        app_name: str | None = None,
        plugins: Iterable[Plugin] | None = None,
        session_service: BaseSessionService | None = None,
        artifact_service: BaseArtifactService | None = None,
        memory_service: BaseMemoryService | None = None,
        auto_create_session: bool = False,
        close_plugins: bool = True,
        close_timeout: float = 5.0,
        keep_runs_for: float = 300.0,
        keep_run_bytes: int = 32_000_000,
        session_timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        if session_timeout is not None and not session_timeout >= 0:
            raise ValueError(f"session_timeout is a number of seconds, or None, not {session_timeout!r}.")
        if app is None and agent is not None:
            app = App(name=app_name or getattr(agent, "name", "app"), root_agent=agent, plugins=plugins or ())
        elif not isinstance(app, App) or agent is not None or plugins is not None:
            raise ValueError(
                "Write Runner(app=App(...)), or Runner(agent=..., app_name=..., plugins=[...]), not a mix."
            )
        self.app_name = app_name or app.name
        self.agent = app.root_agent
        self._app = app
        self.plugin_manager = PluginManager(app.plugins, close_timeout=close_timeout)
        self.session_service = session_service or InMemorySessionService()
        self.artifact_service = artifact_service
        self.memory_service = memory_service
        self.auto_create_session = auto_create_session
        self._session_timeout = session_timeout
        self._started = StartedRuns(keep_runs_for, keep_run_bytes)
        parts = [self.agent, self.plugin_manager] if close_plugins else [self.agent]
        self._closing = Closing(parts, self.plugin_manager, self._started)
        self.plugin_manager.observe_dispatch(self.dispatch_records)

    @property
    def dispatch_records(self) -> Observable[Record]:
        """A hot stream of what each hook, model, tool and agent did in every run. It completes on close."""
        return self.plugin_manager._recorder.records

    def _current_app(self) -> App:
        """The app with all its settings, and with any name, agent or plugin that this runner was given since."""
        app = copy.copy(self._app)
        app.name, app.root_agent, app.plugins = self.app_name, self.agent, self.plugin_manager.plugins
        return app

    def run_async(
        self,
        *,
        user_id: str,
        session_id: str,
        new_message: Message,
        run_config: RunConfig | None = None,
        state_delta: Mapping[str, Any] | None = None,
    ) -> Flowable[Event]:
        """Nothing runs until this is subscribed; each subscription is one invocation, and disposal cancels it."""
        return self._events(
            user_id, session_id, partial(self._run, new_message, run_config, state_delta, None)
        )

    def run(
        self,
        *,
        user_id: str,
        session_id: str,
        new_message: Message,
        run_config: RunConfig | None = None,
        state_delta: Mapping[str, Any] | None = None,
    ) -> Generator[Event, None, None]:
        """`run_async` for code with no event loop. Leaving the loop cancels the run."""
        return self.run_async(
            user_id=user_id,
            session_id=session_id,
            new_message=new_message,
            run_config=run_config,
            state_delta=state_delta,
        ).blocking_iterable()

    def start(
        self,
        *,
        user_id: str,
        session_id: str,
        new_message: Message,
        run_config: RunConfig | None = None,
        state_delta: Mapping[str, Any] | None = None,
    ) -> RunHandle:
        """Start a run that no reader owns, on the caller's event loop if it has one, and return at once."""
        self._closing.refuse_if_begun()
        run_id, message, delta = f"e-{uuid.uuid4()}", _user_content(new_message), dict(state_delta or {})
        events = self._events(user_id, session_id, partial(self._run, message, run_config, delta, run_id))
        return self._started.start(run_id, user_id, session_id, events)

    def find_run(self, id: str) -> RunHandle | None:
        """The handle that `start` gave, while its run lasts and for `keep_runs_for` seconds afterwards."""
        return self._started.find(id)

    def converse(
        self,
        *,
        user_id: str,
        session_id: str,
        on_new_message: Literal["queue", "cancel"] = "queue",
        run_config: RunConfig | None = None,
        on_error: Literal["stop", "continue"] = "stop",
    ) -> Callable[[Observable[Message]], Flowable[Event]]:
        """An operator from messages to events. A message during a run waits its turn, or cancels that run.

        With `on_error="continue"`, a failed run ends in an event with `error_code` set, which is not stored.
        """
        if on_new_message not in ("queue", "cancel"):
            raise ValueError(f"on_new_message is 'queue' or 'cancel', not {on_new_message!r}.")
        if on_error not in ("stop", "continue"):
            raise ValueError(f"on_error is 'stop' or 'continue', not {on_error!r}.")

        def failure(error: Exception) -> Event:
            return Event(author=self.agent.name, error_code=type(error).__name__, error_message=str(error))

        def reply(message: Message) -> Flowable[Event]:
            events = self.run_async(
                user_id=user_id, session_id=session_id, new_message=message, run_config=run_config
            )
            return events if on_error == "stop" else events.on_error_return(failure)

        if on_new_message == "queue":
            return lambda messages: Flowable.from_observable(messages).concat_map(reply)
        return lambda messages: Flowable.from_observable(messages.pipe(operators.switch_map(reply)))

    def _events(
        self, user_id: str, session_id: str, run: Callable[[str, str, Hold], AsyncGenerator[Event, None]]
    ) -> Flowable[Event]:
        new_hold = partial(hold_for_run, self.session_service, (self.app_name, user_id, session_id))
        return Flowable(partial(read_run, new_hold, partial(run, user_id, session_id)))

    async def _run(
        self,
        new_message: Message,
        run_config: RunConfig | None,
        state_delta: Mapping[str, Any] | None,
        started_as: str | None,
        user_id: str,
        session_id: str,
        hold: Hold,
    ) -> AsyncGenerator[Event, None]:
        message, plugins = _user_content(new_message), self.plugin_manager
        if started_as is None:  # `start` has accepted the others already.
            self._closing.refuse_if_begun()
        hold.timeout, store = self._session_timeout, partial(self._store, hold)
        async with InFlight(self._closing.in_flight, hold):
            invocation = self._invocation(await self._session(user_id, session_id), message, run_config)
            hold.invocation_id = invocation.invocation_id = started_as or invocation.invocation_id
            outcome = RunOutcome.CANCELLED
            try:
                with recorded(RunRecord, self.app_name, invocation):
                    record_moment("message", invocation, (message, state_delta))
                    await self._take_message(invocation, message, state_delta, store)
                    if (answer := await plugins.before_run_callback(invocation)) is not None:
                        said = with_role(clone(answer), "model")
                        event = new_event(invocation, author="model", content=said)
                        record_moment("delivery", invocation, event)
                        yield event
                    else:
                        run = wrapped_run if plugins._at["wrap_run"].hooks else stored_events
                        async with Flowable(partial(run, invocation, store)).open() as events:
                            async for event in events:
                                event = replacement(event, await plugins.on_event_callback(invocation, event))
                                record_moment("delivery", invocation, event)
                                yield event
                    await plugins.after_run_callback(invocation)
                    await _store_unsaved(invocation, store)
                outcome = RunOutcome.COMPLETED
            except Exception as error:
                outcome, invocation._run.error, hold.is_ending = RunOutcome.FAILED, error, True
                await plugins.on_run_error_callback(invocation, error).on_error_complete()
                raise
            finally:
                hold.is_ending = True
                await plugins.on_run_end_callback(invocation, outcome)

    async def _session(self, user_id: str, session_id: str) -> Session:
        key: dict[str, Any] = {"app_name": self.app_name, "user_id": user_id, "session_id": session_id}
        session: Session | None = await as_one_shot(self.session_service.get_session(**key))
        if session is None and self.auto_create_session:
            session = await as_one_shot(self.session_service.create_session(**key))
        if session is None:
            raise SessionNotFoundError(**key)
        return session

    def _invocation(
        self, session: Session, message: Content, run_config: RunConfig | None
    ) -> InvocationContext:
        invocation = InvocationContext(
            session=session,
            agent=self.agent,
            user_content=message,
            run_config=run_config,
            plugin_manager=self.plugin_manager,
            session_service=self.session_service,
            artifact_service=self.artifact_service,
            memory_service=self.memory_service,
            app=self._app,
        )
        invocation.agent = agent_for_message(self.agent, invocation)
        return invocation

    async def _take_message(
        self,
        invocation: InvocationContext,
        message: Content,
        state_delta: Mapping[str, Any] | None,
        store: Store,
    ) -> None:
        if state_delta:
            invocation.state.update(state_delta)
            invocation.state.update(storable(state_delta))  # Copies: the run must not change the caller's.
        if (answer := await self.plugin_manager.on_user_message_callback(invocation, message)) is not None:
            message = _user_content(answer)
        metadata = read_answers(invocation, message)
        noted: dict[str, Any] = {"custom_metadata": metadata} if metadata else {}
        event = await store(invocation, new_event(invocation, author="user", content=message, **noted))
        invocation.user_content = event.content
        invocation.agent = agent_for_message(self.agent, invocation)

    async def _store(self, hold: Hold, invocation: InvocationContext, event: Event) -> Event:
        invocation._attach_unsaved(event)
        event = await self.plugin_manager.before_persist_callback(invocation, event) or event
        with recorded(EventRecord, event.author, invocation, event=event):
            hold.require_held()
            await as_one_shot(self.session_service.append_event(invocation.session, event))
        return event

    def close(self) -> Completable:
        """Refuse new runs, give those in flight `close_timeout` to end, then close tools, models and plugins."""
        return Completable(self._closing.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close().blocking_await()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class InMemoryRunner(Runner):
    """A runner whose sessions, artifacts and memory last until the process ends."""

    def __init__(self, agent: BaseAgent | None = None, **options: Any) -> None:
        stores: dict[str, Any] = {
            "artifact_service": InMemoryArtifactService(),
            "memory_service": InMemoryMemoryService(),
        }
        super().__init__(agent=agent, **(stores | options))


async def _store_unsaved(invocation: InvocationContext, store: Store) -> None:
    """Writes made after the last event, as in `after_run`, get an event of their own, which is not emitted."""
    unsaved: EventActions | None = invocation._run.unsaved
    if unsaved and (unsaved.state_delta or unsaved.artifact_delta):
        await store(invocation, new_event(invocation))


def _user_content(message: Message) -> Content:
    check_message(message)
    if isinstance(message, str | Part):
        message = content("user", [text_part(message) if isinstance(message, str) else clone(message)])
    elif isinstance(message, Content):
        message = with_role(clone(message), "user")
    else:
        raise TypeError(f"new_message must be a str, a Part or a Content, not {type(message).__name__}.")
    if not message.parts or all(part.text == "" for part in message.parts):
        raise ValueError("The new message is empty. Give it some text, a file or a function response.")
    return message
