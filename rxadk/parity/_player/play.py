"""Plays a scenario on rxadk. The Java twin is `java/Harness.java`."""

from copy import deepcopy
from typing import Any

from google.genai.types import Content

from rxadk.data import RunConfig, StreamingMode, ToolExecutionMode
from rxadk.hooks import Plugin
from rxadk.parity._player.agents import scripted_agent
from rxadk.parity._player.hooks import Stagger, scripted_plugin
from rxadk.parity._player.stores import TracedArtifacts, TracedSessions, is_traced, scripted
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._traces.normalise import Trace
from rxadk.parity._traces.writer import TraceWriter
from rxadk.runner import Runner
from rxadk.rx import Completable
from rxadk.services import InMemoryMemoryService

_LONGER_THAN_ANY_SCRIPT = 365 * 24 * 3600.0


def play_python(
    scenario: Scenario, writer: TraceWriter | None = None, subject: Plugin | None = None
) -> Trace:
    """The scenario's raw trace. `subject`, the plugin under test, is asked before those not `ahead`."""
    writer = writer or TraceWriter()
    writer.stand_ins = scenario.stand_ins
    # Java's close has no time limit, so a scripted delay must not run into ours.
    close_timeout = _LONGER_THAN_ANY_SCRIPT / 2
    runner = Runner(
        agent=scripted_agent(scenario.agent, writer),
        app_name="app",
        plugins=[
            Stagger(writer),
            *(scripted_plugin(each, writer, close_timeout) for each in scenario.plugins if each.ahead),
            *([subject] if subject else []),
            *(scripted_plugin(each, writer, close_timeout) for each in scenario.plugins if not each.ahead),
        ],
        session_service=scripted(TracedSessions(writer), writer),
        artifact_service=scripted(TracedArtifacts(writer), writer),
        memory_service=scripted(InMemoryMemoryService(), writer),
        close_timeout=close_timeout,
    )
    _converse(scenario, runner, writer)
    _finish(writer, "closed", runner.close())
    return writer.trace()


def _converse(scenario: Scenario, runner: Runner, writer: TraceWriter) -> None:
    store, config = runner.session_service, run_config(scenario)
    for message in scenario.messages:
        names: dict[str, Any] = {"user_id": message.user, "session_id": message.session}
        if store.get_session(app_name="app", **names).blocking_get() is None:
            store.create_session(app_name="app", state=deepcopy(scenario.state), **names).blocking_get()
        writer.elapsed += message.delay
        content, delta = Content.model_validate(message.content), deepcopy(message.state_delta)
        events = runner.run_async(new_message=content, run_config=config, state_delta=delta, **names)
        _finish(writer, "end", events.do_on_next(lambda e: writer.add("emit", event=e)).ignore_elements())
        stored = store.get_session(app_name="app", **names).to_single().blocking_get()
        writer.add(
            "session",
            of=f"{message.user}/{message.session}",
            state=stored.state,
            events=list(filter(is_traced, stored.events)),
        )


def run_config(scenario: Scenario) -> RunConfig:
    return RunConfig(
        max_llm_calls=scenario.max_llm_calls,
        streaming_mode=StreamingMode.SSE if scenario.streaming else StreamingMode.NONE,
        tool_execution_mode=ToolExecutionMode("sequential" if scenario.tools_in_turn else "parallel"),
    )


def _finish(writer: TraceWriter, ending: str, work: Completable) -> None:
    """Subscribe, then let every scripted delay pass, including those that outlive the work."""
    reported = work.do_on_event(lambda error: writer.add(ending, errors=_leaves(error)))
    subscription = reported.on_error_complete().subscribe(scheduler=writer.clock)
    writer.clock.advance_by(_LONGER_THAN_ANY_SCRIPT)
    subscription.dispose()


def _leaves(error: BaseException | None) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [] if error is None else [error]
