"""Plays a scenario on rxadk. The Java twin is `java/Harness.java`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rxadk.data import Event, RunConfig, Session, StreamingMode, ToolExecutionMode
from rxadk.hooks import Plugin
from rxadk.parity._cast import scripted_agent
from rxadk.parity._hooks import Stagger, scripted_plugin, watch
from rxadk.parity._recorder import Recorder
from rxadk.parity._scenario import Scenario
from rxadk.parity._trace import Trace
from rxadk.runner import Runner
from rxadk.rx import Completable, Single
from rxadk.services import InMemoryArtifactService, InMemorySessionService

_LONGER_THAN_ANY_SCRIPT = 365 * 24 * 3600.0
_SESSION: dict[str, Any] = {"user_id": "user", "session_id": "session"}


class _Store(InMemorySessionService):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        self._recorder.add("store", event=event)
        return super().append_event(session, event)


def play_python(scenario: Scenario, subject: Plugin | None = None) -> Trace:
    """The scenario's trace. `subject`, the plugin under test, is asked before the scenario's own."""
    recorder = Recorder()
    # Java's close has no time limit, so a scripted delay must not run into ours.
    close_timeout = _LONGER_THAN_ANY_SCRIPT / 2
    with ThreadPoolExecutor(1, "rxadk-parity") as thread:
        runner = Runner(
            agent=scripted_agent(scenario.agent, recorder),
            app_name="app",
            plugins=[
                Stagger(recorder),
                *([watch(subject, recorder, thread)] if subject else []),
                *(scripted_plugin(plugin, recorder, close_timeout) for plugin in scenario.plugins),
            ],
            session_service=_Store(recorder),
            artifact_service=InMemoryArtifactService(),
            close_timeout=close_timeout,
        )
        _converse(scenario, runner, recorder)
        _finish(recorder, "closed", runner.close())
    return recorder.trace()


def _converse(scenario: Scenario, runner: Runner, recorder: Recorder) -> None:
    store, config = runner.session_service, _config(scenario)
    store.create_session(app_name="app", state=scenario.state, **_SESSION).blocking_get()
    for message in scenario.messages:
        events = runner.run_async(
            new_message=message.text, run_config=config, state_delta=message.state_delta, **_SESSION
        )
        _finish(recorder, "end", events.do_on_next(lambda e: recorder.add("emit", event=e)).ignore_elements())
        stored = store.get_session(app_name="app", **_SESSION).to_single().blocking_get()
        recorder.add("session", state=stored.state, events=list(stored.events))


def _config(scenario: Scenario) -> RunConfig:
    return RunConfig(
        max_llm_calls=scenario.max_llm_calls,
        streaming_mode=StreamingMode.SSE if scenario.streaming else StreamingMode.NONE,
        tool_execution_mode=ToolExecutionMode("sequential" if scenario.tools_in_turn else "parallel"),
    )


def _finish(recorder: Recorder, ending: str, work: Completable) -> None:
    """Subscribe, then let every scripted delay pass, including those that outlive the work."""
    reported = work.do_on_event(lambda error: recorder.add(ending, errors=_leaves(error)))
    subscription = reported.on_error_complete().subscribe(scheduler=recorder.clock)
    recorder.clock.advance_by(_LONGER_THAN_ANY_SCRIPT)
    subscription.dispose()


def _leaves(error: BaseException | None) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [] if error is None else [error]
