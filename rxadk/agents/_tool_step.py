"""One response's tool calls, and the events that follow from them."""

from collections.abc import AsyncGenerator
from functools import partial

from rxadk.agents._confirmation import asking_event
from rxadk.agents._output import conclude
from rxadk.agents._progress import ProgressChannel
from rxadk.agents._tool_call import Result, ToolCall
from rxadk.context.internal import (
    AFTER_A_CANCELLATION,
    AFTER_A_FAILURE,
    ESCALATED,
    AgentScope,
    Run,
    all_ended,
    is_inside,
)
from rxadk.data import Event, EventActions, StepOutcome, ToolExecutionMode
from rxadk.data.internal import content, ends_turn, result_part, text_part
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import Opened, enter_loop
from rxadk.tools.internal import FinalAnswerTool


def run_tools(scope: AgentScope, calls: list[ToolCall]) -> Flowable[Event]:
    """The calls' progress, then their merged results, then any question or final answer."""
    return Flowable(lambda: _events(scope, calls))


async def uninterruptible_calls(run: Run, address: str) -> None:
    """Before work at `address` is cancelled: wait for the calls there that will take effect whatever we do."""
    calls = {
        step: call for step, call in list(run.tool_calls.items()) if step.must_finish or step.has_own_thread
    }
    await all_ended([call for step, call in calls.items() if is_inside(step.place, address)], AFTER_A_FAILURE)


async def _events(scope: AgentScope, calls: list[ToolCall]) -> AsyncGenerator[Event, None]:
    channel = ProgressChannel()

    async def before_cancelling() -> None:
        finishing = [call.step for call in calls if call.step.must_finish]
        channel.drop_reports_of({step.call_id for step in finishing})
        await all_ended(filter(None, map(scope.run.tool_calls.get, finishing)), AFTER_A_CANCELLATION)

    failure = None
    needs_thread = any(call.tool.uses_context for call in calls)
    try:
        work = partial(_run_all, scope, calls, channel)
        async with Opened(channel.during(work, before_cancelling, needs_thread)) as progress:
            async for event in progress:
                yield event
    except Exception as error:
        failure, unstored = error, finished_results(scope, calls)
    except BaseException:
        scope.conversation.stranded += finished_results(scope, calls)
        raise
    else:
        unstored = _closing_events(scope, calls)
    finally:
        for call in calls:
            call.step.close()
    try:
        while unstored:
            yield unstored[0]
            del unstored[0]
    finally:
        scope.conversation.stranded += unstored
    if failure is not None:
        raise failure


async def _run_all(scope: AgentScope, calls: list[ToolCall], channel: ProgressChannel) -> None:
    if len(calls) == 1 or scope.run.config.tool_execution_mode is ToolExecutionMode.SEQUENTIAL:
        for call in calls:
            await call.run(channel)
        return

    async def beside_the_others(call: ToolCall) -> bool:
        try:
            return await call.run(channel)
        except Exception:
            await uninterruptible_calls(scope.run, scope.address)
            raise

    await enter_loop()  # On a loop, blocking tools go to threads and so overlap.
    await Single.zip(*(Single(partial(beside_the_others, call)) for call in calls))


def _closing_events(scope: AgentScope, calls: list[ToolCall]) -> list[Event]:
    questions = [question for call in calls if (question := call.question())]
    results = _results_event(scope, [(call, call.result or {}) for call in calls])
    if questions:
        last = asking_event(scope, questions)
    elif answers := [text for call in calls if isinstance(text := _final_answer(call), str)]:
        last = scope.new_event(content=content("model", [text_part(answers[0])]))
    else:
        if results and (results.actions.end_invocation or ends_turn(results)):
            _conclude_with_results(results, scope, calls)
        return [results] if results else []
    if last.long_running_tool_ids or not _is_waiting(calls):
        conclude(last, scope, answered={call.call.id for call in calls})
    return [results, last] if results else [last]


def _conclude_with_results(event: Event, scope: AgentScope, calls: list[ToolCall]) -> None:
    if _is_waiting(calls):
        scope.outcome = StepOutcome.WAITING
    else:
        answering = next((call.step for call in calls if call.step.output_in), calls[0].step)
        conclude(event, scope, answering, answered={call.call.id for call in calls})


def _is_waiting(calls: list[ToolCall]) -> bool:
    return any(call.tool.is_long_running and not (call.result or {}).get("error") for call in calls)


def _final_answer(call: ToolCall) -> object:
    return (call.result or {}).get("response") if type(call.tool) is FinalAnswerTool else None


def finished_results(scope: AgentScope, calls: list[ToolCall]) -> list[Event]:
    """The results of a step that was cut short. What they steer is put off until the step goes on."""
    results = [(call, result) for call in calls if (result := call.result_after_cut()) is not None]
    has_escalated = False
    for call in calls:
        if call.question():
            call.step.discard()
        elif actions := call.step.given_actions:
            has_escalated = has_escalated or bool(actions.escalate)
            call.step.given_actions = EventActions(
                artifact_delta=actions.artifact_delta, transfer_to_agent=actions.transfer_to_agent
            )
    event = _results_event(scope, results)
    if event and has_escalated:  # Its loop ends once the step is done.
        event.custom_metadata = {ESCALATED: True}
    return [event] if event else []


def _results_event(scope: AgentScope, results: list[tuple[ToolCall, Result]]) -> Event | None:
    parts = [
        result_part(call.call, result) for call, result in results if result or not call.tool.is_long_running
    ]
    steps = [call.step for call, _ in results]
    if not parts:
        for step in steps:
            step.finish(step.ended or "")
        return None
    actions, changes = None, []
    for step in steps:
        changes += step.take_changes()
        if later := step.other_actions():
            actions = actions or EventActions()
            actions.merge(later)
    event = scope.new_event(id=steps[0].event_id, content=content("user", parts), actions=actions)
    if changes:
        scope.run.state.seal(event, scope.run.state.put_in_order(changes))
    return event
