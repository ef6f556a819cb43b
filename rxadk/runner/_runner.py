"""`Runner`."""

import copy
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self, TypeVar

from reactivex import Observable

from rxadk.agents import BaseAgent
from rxadk.agents.internal import Router
from rxadk.app import App
from rxadk.context.internal import ABANDONED, AgentScope, Conversation, Journal, Run, RunState, addresses_of
from rxadk.data import Event, LiveRequest, RunConfig, RunOutcome, Session, StepOutcome
from rxadk.data.internal import clone, content, new_id, result_part, storable
from rxadk.hooks import Plugin, PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.records import Record
from rxadk.runner._closing import Closing, InFlight
from rxadk.runner._handle import RunHandle, RunLog
from rxadk.runner._invocation import Invocation
from rxadk.runner._messages import Message, user_content
from rxadk.runner._screening import screened_write
from rxadk.runner._started_runs import StartedRuns
from rxadk.runner._writer import Writer
from rxadk.rx import Completable, Flowable, Single
from rxadk.rx.internal import Opened, as_one_shot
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

T = TypeVar("T")

_DEFAULT_CONFIG = RunConfig.model_construct()  # Validating would build the live settings' schemas.
_GIVEN_UP = {"error": "The wait for this call was given up. Do not make it again unless you are asked to."}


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
        summarizer = app.events_compaction_config and app.events_compaction_config.summarizer
        self._closing = Closing(
            [summarizer, *parts] if summarizer else parts, self.plugin_manager, self._started
        )
        self.plugin_manager.observe_dispatch(self.dispatch_records)

    @property
    def dispatch_records(self) -> Observable[Record]:
        """A hot stream of what each hook, model, tool and agent did in every run. It completes on close."""
        return registry_of(self.plugin_manager).recorder.records

    @property
    def app(self) -> App:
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

    def run_live(
        self,
        *,
        user_id: str,
        session_id: str,
        live_request_queue: AsyncIterable[LiveRequest] | Observable[LiveRequest],
        run_config: RunConfig | None = None,
    ) -> Flowable[Event]:
        """A conversation in sound, video and text over one open connection. It is one run, with many turns.

        The requests are a `LiveRequestQueue`, or any Flowable or async iterable. Disposal closes the connection.
        """
        return self._events(user_id, session_id, partial(self._run_live, live_request_queue, run_config))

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
        message, delta = user_content(new_message), dict(state_delta or {})
        log = self._started.new_log(f"e-{uuid.uuid4()}", user_id, session_id)
        run = partial(self._run, message, run_config, delta | storable(delta), log)
        return self._started.start(log, self._events(user_id, session_id, run))

    def find_run(self, id: str) -> RunHandle | None:
        """The handle that `start` gave, while its run lasts and for `keep_runs_for` seconds afterwards."""
        return self._started.find(id)

    def check_answers(self, session: Session, new_message: Message) -> None:
        """Raise the ValueError that a run would, if the message answers something that cannot be answered.

        It asks no hook and stores nothing.
        """
        self._router(session, "").route_answers(user_content(new_message))

    def screen(self, session: Session, value: T) -> Single[T]:
        """What to store for an event, a part or data that a user writes outside a run. It stores nothing.

        It asks the guards, and for an event the `before_persist` hooks too. It fails with a guard's `Refusal`.
        """

        async def screened() -> Any:
            router = self._router(session, f"e-{new_id()}")
            hold = hold_for_run(self.session_service, (self.app_name, session.user_id, session.id))
            return await screened_write(*self._scope(session, router, None, hold), value)

        return Single(screened)

    def abandon(self, *, user_id: str, session_id: str) -> Completable:
        """Give up all that the session waits for. Those steps count as refused, and a late answer is an error."""
        return self._events(user_id, session_id, self._abandon).ignore_elements()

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
        return lambda messages: Flowable.from_observable(messages).switch_map(reply)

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
        log: RunLog | None,
        user_id: str,
        session_id: str,
        hold: Hold,
    ) -> AsyncGenerator[Event, None]:
        message = user_content(new_message)
        if log is None:  # `start` has accepted the others already.
            self._closing.refuse_if_begun()
        hold.timeout = self._session_timeout
        async with InFlight(self._closing.in_flight, hold):
            session = await self._session(user_id, session_id)
            router = self._router(session, log.id if log else f"e-{new_id()}")
            scope, writer = self._scope(session, router, run_config, hold)
            scope.user_content = message
            invocation = Invocation(scope, router, writer, hold)
            async with Opened(invocation.events(message, state_delta)) as events:
                async for event in events:
                    yield event
            if log is not None:
                log.is_waiting = invocation.outcome is RunOutcome.WAITING

    async def _run_live(
        self, requests: object, config: RunConfig | None, user_id: str, session_id: str, hold: Hold
    ) -> AsyncGenerator[Event, None]:
        from rxadk.runner._live._invocation import LiveInvocation
        from rxadk.runner._live._line import NO_WORDS
        from rxadk.runner._live._writer import LiveWriter

        self._closing.refuse_if_begun()
        hold.timeout = self._session_timeout
        async with InFlight(self._closing.in_flight, hold):
            session = await self._session(user_id, session_id)
            router = self._router(session, f"e-{new_id()}")
            scope, writer = self._scope(session, router, config, hold, LiveWriter)
            invocation = LiveInvocation(scope, router, writer, hold, requests)
            async with invocation.requests, Opened(invocation.events(NO_WORDS, None)) as events:
                async for event in events:
                    yield event

    async def _abandon(self, user_id: str, session_id: str, hold: Hold) -> AsyncGenerator[Event, None]:
        self._closing.refuse_if_begun()
        hold.timeout = self._session_timeout
        async with InFlight(self._closing.in_flight, hold):
            session = await self._session(user_id, session_id)
            router = self._router(session, f"e-{new_id()}")
            scope, writer = self._scope(session, router, None, hold)
            for wait in [
                each for each in router.whole_journal().waits.values() if each.is_open or each.is_unread
            ]:
                event = scope.new_event(
                    author=wait.event.author,
                    content=content(
                        "user",
                        [result_part(wait.call, clone(_GIVEN_UP if wait.is_open else wait.result or {}))],
                    ),
                    custom_metadata={ABANDONED: True},
                    step=wait.address,
                    outcomes=dict.fromkeys(addresses_of(wait.address), StepOutcome.REFUSED)
                    if wait.is_holding
                    else None,
                )
                event.branch = wait.event.branch
                yield await writer.commit(event)

    async def _session(self, user_id: str, session_id: str) -> Session:
        key: dict[str, Any] = {"app_name": self.app_name, "user_id": user_id, "session_id": session_id}
        session: Session | None = await as_one_shot(self.session_service.get_session(**key))
        if session is None and self.auto_create_session:
            session = await as_one_shot(self.session_service.create_session(**key))
        if session is None:
            raise SessionNotFoundError(**key)
        return session

    def _router(self, session: Session, run_id: str) -> Router:
        config = self._app.resumability_config
        is_resumable = bool(config and config.is_resumable)
        return Router(self.agent, session.events, run_id, is_resumable, self._app.max_approval_age)

    def _scope(
        self,
        session: Session,
        router: Router,
        config: RunConfig | None,
        hold: Hold,
        kind: type[Writer] = Writer,
    ) -> tuple[AgentScope, Writer]:
        run = Run(
            router.run_id,
            session,
            config or _DEFAULT_CONFIG,
            RunState(session.state),
            registry_of(self.plugin_manager).gate,
            self._app,
            self.session_service,
            self.artifact_service,
            self.memory_service,
        )
        hold.invocation_id = run.id
        conversation = Conversation(session, Journal(len(session.events)))
        plugins = self.plugin_manager
        recorder = registry_of(plugins).recorder
        scope = AgentScope(run, conversation, router.last_speaker(), plugins, recorder, run.id)
        writer = kind(scope, self.session_service, hold)
        run.write_mark = conversation.write_mark = writer.commit
        run.cleaned = writer.cleaned
        return scope, writer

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
