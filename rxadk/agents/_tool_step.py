"""One response's tool calls, and the events that follow from them."""

from collections.abc import AsyncGenerator

from rxadk.agents._confirmation import asking_event
from rxadk.agents._events import new_event
from rxadk.agents._output import save_result
from rxadk.agents._parallel_state import ParallelWrites
from rxadk.agents._resuming import is_pending
from rxadk.agents._tool_call import ToolCall
from rxadk.context import InvocationContext
from rxadk.context.internal import ProgressChannel
from rxadk.data import Event, EventActions, ToolExecutionMode
from rxadk.data.internal import content, result_part, text_part
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import enter_loop
from rxadk.tools.internal import FinalAnswerTool


def run_tools(invocation: InvocationContext, calls: list[ToolCall]) -> Flowable[Event]:
    """The calls' progress, then their merged results, then any question or final answer."""
    return Flowable(lambda: _events(invocation, calls))


async def _events(invocation: InvocationContext, calls: list[ToolCall]) -> AsyncGenerator[Event, None]:
    # Running beside the agent takes a task or a thread, so only calls that may report progress pay for it.
    channel = ProgressChannel() if any(call.tool._may_report() for call in calls) else None
    from_hooks: list[Event] = []
    for call in calls:
        call.context._send_progress = channel.send if channel else from_hooks.append
    if channel:
        async with channel.during(lambda: _run_all(invocation, calls)).open() as progress:
            async for event in progress:
                yield event
    else:
        await _run_all(invocation, calls)
    for event in from_hooks + _closing_events(invocation, calls):
        yield event


async def _run_all(invocation: InvocationContext, calls: list[ToolCall]) -> None:
    if len(calls) == 1 or invocation.run_config.tool_execution_mode is ToolExecutionMode.SEQUENTIAL:
        for call in calls:
            await call.run()
        return
    writes = ParallelWrites([call.context for call in calls])
    await enter_loop()  # On a loop, blocking tools go to threads and so overlap.
    await Single.zip(*(Single(call.run) for call in calls))
    writes.drop_superseded()


def _closing_events(invocation: InvocationContext, calls: list[ToolCall]) -> list[Event]:
    events = [results] if (results := _results_event(invocation, calls)) else []
    questions, final_answers = [], []
    for call in calls:
        if call.tool.is_long_running and _pauses(invocation, call):
            invocation._run.awaiting.add(invocation.agent.name)
        if question := call.question():
            questions.append(question)
        elif type(call.tool) is FinalAnswerTool and isinstance(
            text := (call.result or {}).get("response"), str
        ):
            final_answers.append(text)
    if questions:
        events.append(asking_event(invocation, questions))
    elif final_answers:
        events.append(new_event(invocation, content=content("model", [text_part(final_answers[0])])))
    return events


def _results_event(invocation: InvocationContext, calls: list[ToolCall]) -> Event | None:
    actions, parts = None, []
    for call in calls:
        if actions is None:
            actions = call.context._actions
        elif call.context._actions is not None:
            actions.merge(call.context._actions)
        if call.result or not call.tool.is_long_running:
            parts.append(result_part(call.call, call.result or {}))
    if not parts:
        if actions:
            invocation.actions.merge(
                EventActions(state_delta=actions.state_delta, artifact_delta=actions.artifact_delta)
            )
        return None
    event = new_event(
        invocation, id=calls[0].context.event_id, content=content("user", parts), actions=actions
    )
    for call in calls:
        if call.context._output_in is not None and call.result:
            save_result(event, call.context, call.result)
    return event


def _pauses(invocation: InvocationContext, call: ToolCall) -> bool:
    """Under an `AgentTool` a call with no result pauses too, so that the tool can refuse it at once."""
    run = invocation._run
    return is_pending(call.result) if run.is_resumable else run.is_nested and not call.result
