"""`AgentTool`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from google.genai.types import Part
from pydantic import ValidationError

from rxadk.context import Context
from rxadk.context.internal import (
    HOOK_EVENT,
    Activity,
    AgentScope,
    CallState,
    Conversation,
    Journal,
    Step,
    ToolStep,
    Unfinished,
    are_apart,
    send_progress,
    step_of,
    wound_down,
)
from rxadk.data import Event, EventActions, StepOutcome
from rxadk.data.internal import clone, content, outcome_of, parts_of, peek, refused_by, replace, text_part
from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.rx import Single
from rxadk.tools._arguments import correction
from rxadk.tools._base import cold, sent_by_model
from rxadk.tools._built_in import SchemaTool
from rxadk.tools._schema import Schema

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent

_TEXT = Schema(str)
_OutputIn = Callable[[dict[str, Any]], Any]


class AgentTool(SchemaTool):
    """Another agent as a tool. It sees the state and its request, but not the conversation.

    Its agent, model and tool hooks run under the caller's invocation, unless `include_plugins` is False.
    The gate and the exit hold either way. With
    `skip_summarization` its result ends the turn, and is the calling agent's output. With `stream_events` its
    events reach the caller as partial events while it works.
    """

    def __init__(
        self,
        agent: BaseAgent,
        *,
        skip_summarization: bool = False,
        include_plugins: bool = True,
        stream_events: bool = False,
    ) -> None:
        self.agent = agent
        self.skip_summarization = skip_summarization
        self.include_plugins = include_plugins
        self.stream_events = stream_events
        self.uses_context = stream_events or type(self).run_async is not AgentTool.run_async
        self._input: Schema | None = agent.canonical_input_schema
        super().__init__(agent.name, agent.description, (self._input or _TEXT).as_parameters("request"))

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> Single[Any]:
        """Run the agent on `args`, and give its last word."""
        return Single(lambda: self._run(args, tool_context))

    def close(self) -> Any:
        """Close the agent's tools and models."""
        return self.agent.close()

    async def _run(self, args: dict[str, Any], context: Context) -> Any:
        try:
            request = (self._input or _TEXT).text_from(args, "request", sent_by_model(context))
        except ValidationError as error:
            return correction(self.name, error)
        attempt = step_of(context)
        if not isinstance(attempt, ToolStep):
            raise ValueError(
                f"AgentTool({self.name!r}) needs a tool's context. Call it from a tool or a tool hook."
            )
        said = await attempt.scope.exit.screen(request if self._input else args["request"], "user")
        attempt.publish()
        await wound_down(attempt.call.agents)
        child = self._child(said, attempt)
        conversation, state = child.conversation, cast(CallState, child.call)
        attempt.call.agents.append(activity := Activity())
        try:
            async with self.agent.run_async(child.context).open() as events:
                async for event in events:
                    if not event.partial:
                        _keep(event, conversation, attempt)
                    if self.stream_events and (event.content or event.error_code or event.progress):
                        await send_progress(attempt, _for_the_caller(event, attempt))
        except BaseException:
            self._leave(Unfinished(conversation.session.events, state, attempt.call), attempt.scope)
            _announce_artifacts(attempt)
            raise
        finally:
            for event in (*conversation.take_stranded(), child.new_event()):  # The last takes unsaved writes.
                _keep(event, conversation, attempt)
            activity.end()
        has_failed = child.outcome in (StepOutcome.FAILED, StepOutcome.REFUSED)
        if has_failed and self.skip_summarization:  # No model is told of it, so a resend goes on from here.
            whole = [each for each in conversation.session.events if outcome_of(each) is StepOutcome.DONE]
            self._leave(Unfinished(whole, state), attempt.scope)
        events_after = peek(conversation.session.events, 1)
        words = _last_words(
            [each for each in events_after if not self._hides_result(each, has_failed)], self.agent
        )
        # An agent by itself has no later step to hold back, so it may answer from an interim result.
        if self.agent.sub_agents or not _ends_in_text(conversation.session.events):
            self._refuse_waits(child)
        results = {word.author: self._result(word) for word in words}
        output_in: _OutputIn
        if len(words) > 1:
            result, output_in = {name: output(result) for name, (result, output) in results.items()}, dict
        else:
            result, output_in = next(iter(results.values()), ({}, _unwrapped))
        if self.skip_summarization:
            attempt.actions.skip_summarization = True
            attempt.output_in = output_in
            attempt.refused_by = next(filter(None, map(refused_by, words)), None)
            attempt.outcome = next(
                (each for each in map(outcome_of, words) if each != "done"), StepOutcome.DONE
            )
        return result

    def _hides_result(self, event: Event, has_failed: bool) -> bool:
        """Whether `after_agent` said it after a reply that went wrong, or as a remark on a schema's value."""
        if event.outcomes or not event.id.endswith(HOOK_EVENT) or refused_by(event):
            return False
        author = self.agent.find_agent(event.author)
        if not has_failed and author and (schema := author.canonical_output_schema):
            try:
                schema.parse(event.text)
            except ValidationError:
                return True
        return has_failed

    def _leave(self, left: Unfinished, parent: AgentScope) -> None:
        parent.run.unfinished_agents[parent.address, self.name, left.address] = left

    def _unfinished(self, request: str, parent: AgentScope) -> Unfinished | None:
        """The same request, after a failure, goes on from the steps that were finished."""
        known = parent.run.unfinished_agents
        for key, left in list(known.items()):
            if key[:2] == (parent.address, self.name) and left.events[0].text == request and left.can_go_on:
                return known.pop(key)
        return None

    def _child(self, request: str, attempt: ToolStep) -> AgentScope:
        parent, message = attempt.scope, content("user", [text_part(request)])
        first = Event(author="user", invocation_id=parent.run.id, content=message)
        left = self._unfinished(request, parent) or Unfinished([first], CallState(attempt.call.place))
        left.state.outer = parent.call
        session = replace(parent.conversation.session, events=left.events)

        async def write_mark(mark: Event) -> None:
            session.events.append(mark)

        conversation, address = Conversation(session, Journal(), write_mark), left.address
        plugins = parent.plugins if self.include_plugins else _tool_guards(parent.plugins)
        recorder = registry_of(plugins).recorder
        return AgentScope(
            parent.run,
            conversation,
            parent.agent,
            plugins,
            recorder,
            address,
            message,
            None,
            attempt,
            parent.path,
            left.state,
        )

    def _refuse_waits(self, child: AgentScope) -> None:
        for wait in child.conversation.journal.holding(child.address).values():
            if wait.question is not None:
                raise ValueError(
                    f"A tool call inside AgentTool({self.name!r}) needs a confirmation, but that conversation is "
                    "not stored and cannot resume. Make the agent a sub-agent, or confirm the AgentTool call itself."
                )
            raise ValueError(
                f"Agent {wait.event.author!r} inside AgentTool({self.name!r}) waits for a long-running tool's result, "
                "but that conversation is not stored and cannot resume. Make the agent a sub-agent, or give that "
                "tool to the calling agent."
            )

    def _result(self, last_word: Event) -> tuple[Any, _OutputIn]:
        """The tool's result, and how to find the agent's own output in it once hooks have had their say."""
        if outcome_of(last_word) is not StepOutcome.DONE:
            return _failure(last_word), dict
        parts = [part for part in parts_of(last_word.content) if not part.thought]
        author = self.agent.find_agent(last_word.author)
        if author and (schema := author.canonical_output_schema) and last_word.text:
            with suppress(ValidationError):  # Then it is a remark beside a call, and not the agent's reply.
                value = schema.parse(last_word.text)
                return (value, dict) if isinstance(value, dict) else ({"result": value}, _unwrapped)
        if any(part.inline_data or part.file_data for part in parts):
            return [replace(part, thought_signature=None) for part in parts], _unwrapped
        if text := "".join(map(_as_text, parts)).strip("\n") if _has_code(parts) else last_word.text:
            return {"result": text}, _unwrapped
        # Its last tool skipped summarization.
        results = [each.response for each in last_word.get_function_responses() if each.response]
        return (results[-1] if results else {}), _unwrapped


def _tool_guards(plugins: PluginManager) -> PluginManager:
    """A gate may not edit a call, so a guard's other hooks prepare it: they restore a value, or take a tool out."""
    members = registry_of(plugins).members()
    guards = {each.name: each for each, hooks, _ in members if each.is_guard and "gate_tool" in hooks}
    return PluginManager(guards.values())


def _keep(event: Event, conversation: Conversation, attempt: ToolStep) -> None:
    """Add an event to the child's conversation. Its step is done, so its writes stay even if the call fails."""
    state = attempt.scope.run.state
    conversation.attach_unsaved(event)
    state.adopt(event, attempt.place)
    attempt.state.absorb_done(state.take(event.id))
    attempt.actions.merge(EventActions(artifact_delta=event.actions.artifact_delta))
    conversation.session.events.append(event)


def _announce_artifacts(attempt: ToolStep) -> None:
    """A failed call's actions are dropped, so a later event names the files that its finished steps saved."""
    if saved := attempt.actions.artifact_delta:
        (step := Step(attempt.scope)).actions.artifact_delta = dict(saved)
        step.finish(f"the call to tool {attempt.tool_name!r}")


def _last_words(events: list[Event], root: BaseAgent) -> list[Event]:
    """The last thing that was said: one event, or one for each branch that ran at the end."""
    words: list[Event] = []
    for event in filter(_says_something, events):
        words = [word for word in words if are_apart(word.branch, event.branch, root.root_agent)]
        words.append(event)
    return words


def _ends_in_text(events: list[Event]) -> bool:
    last = next(event for event in reversed(events) if event.content)
    return bool(last.text) and not last.get_function_calls()


def _failure(last_word: Event) -> dict[str, Any]:
    if refused_by(last_word):
        return {"error": f"Refused: {last_word.text}"}
    reason = last_word.error_code or getattr(last_word.finish_reason, "value", "")
    error = {"error": f"{reason}: {last_word.error_message or 'no whole answer'}"}
    return error | {"unfinished_reply": last_word.text} if last_word.text else error


def _unwrapped(result: Any) -> Any:
    return result["result"] if isinstance(result, dict) and list(result) == ["result"] else result


def _says_something(event: Event) -> bool:
    """A thought, a bare call or an empty result, as `exit_loop` gives, must not hide the reply before it."""
    return bool(event.error_code) or any(
        _as_text(part)
        or part.inline_data
        or part.file_data
        or getattr(part.function_response, "response", None)
        for part in parts_of(event.content)
        if not part.thought
    )


def _has_code(parts: list[Part]) -> bool:
    return any(part.executable_code or part.code_execution_result for part in parts)


def _as_text(part: Part) -> str:
    if part.executable_code:
        return f"\n```\n{part.executable_code.code}\n```\n"
    if part.code_execution_result:
        return f"\n{part.code_execution_result.output or ''}\n"
    return part.text or ""


def _for_the_caller(event: Event, call: ToolStep) -> Event:
    """Partial, so that it is neither stored nor final, and with no actions to steer the calling agents."""
    shown = clone(
        replace(event, partial=True, actions=EventActions(), long_running_tool_ids=None, outcomes=None)
    )
    shown.turn_complete = not event.partial or event.turn_complete
    shown.branch = ".".join(
        filter(None, (call.scope.branch, f"{call.tool_name}@{call.call_id}", event.branch))
    )
    return shown
