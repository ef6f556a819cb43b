"""`AgentTool`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from google.genai.types import Part
from pydantic import ValidationError

from rxadk.context import Context, InvocationContext
from rxadk.context.internal import RunState
from rxadk.data import Event, EventActions
from rxadk.data.internal import (
    apply_delta,
    clone,
    content,
    parts_of,
    refused_by,
    replace,
    storable,
    text_part,
)
from rxadk.hooks import PluginManager
from rxadk.rx import Single
from rxadk.tools._arguments import correction
from rxadk.tools._built_in import SchemaTool
from rxadk.tools._schema import Schema

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent

_TEXT = Schema(str)
_OutputIn = Callable[[dict[str, Any]], Any]


class AgentTool(SchemaTool):
    """Another agent as a tool. It sees the state and its request, but not the conversation.

    Its agent, model and tool hooks run under the caller's invocation, unless `include_plugins` is False. With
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
        self._input: Schema | None = getattr(agent, "_input_schema", None)
        super().__init__(agent.name, agent.description, (self._input or _TEXT).as_parameters("request"))

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Single[Any]:
        """Run the agent on `args`, and give its last word."""
        return Single(lambda: self._run(args, tool_context))

    def close(self) -> Any:
        """Close the agent's tools and models."""
        return self.agent.close()

    def _may_report(self) -> bool:
        return self.stream_events or (
            type(self).run_async is not AgentTool.run_async and super()._may_report()
        )

    async def _run(self, args: dict[str, Any], context: Context) -> Any:
        try:
            request = (self._input or _TEXT).text_from(args, "request")
        except ValidationError as error:
            return correction(self.name, error)
        child = self._child(request if self._input else args["request"], context)
        last_word = None
        async with self.agent.run_async(child).open() as events:
            async for event in events:
                if not event.partial:
                    child._attach_unsaved(event)
                    self._forward(event.actions, child, context)
                    child.session.events.append(event)
                    last_word = event if _says_something(event) else last_word
                if self.stream_events and (event.content or event.error_code or event.progress):
                    await context._send(_for_the_caller(event, context))
        self._forward(child.actions, child, context)
        if waiting := sorted(child._run.awaiting):
            raise ValueError(
                f"Agent {waiting[0]!r} inside AgentTool({self.name!r}) waits for a long-running tool's result, but "
                "that conversation is not stored and cannot resume. Make the agent a sub-agent, or give that tool "
                "to the calling agent."
            )
        result, output_in = self._result(last_word)
        if self.skip_summarization:
            context.actions.skip_summarization, context._output_in = True, output_in
            context._refused_by = refused_by(last_word) if last_word else None
        return result

    def _child(self, request: str, context: Context) -> InvocationContext:
        parent = context.invocation_context
        message = content("user", [text_part(request)])
        first = Event(author="user", invocation_id=parent.invocation_id, content=message)
        state = parent.session.state
        return parent._copy(
            session=replace(parent.session, state=state | storable(state), events=[first]),
            user_content=message,
            branch=None,
            end_invocation=False,
            plugin_manager=parent.plugin_manager if self.include_plugins else PluginManager(),
            parent=context,
            _run=RunState(parent._run.session, parent._run.llm_calls, parent._run.app, is_nested=True),
            _histories={},
        )

    def _forward(self, actions: EventActions, child: InvocationContext, context: Context) -> None:
        if actions.requested_tool_confirmations:
            raise ValueError(
                f"A tool call inside AgentTool({self.name!r}) needs a confirmation, but that conversation is "
                "not stored and cannot resume. Make the agent a sub-agent, or confirm the AgentTool call itself."
            )
        apply_delta(child.session.state, actions.state_delta)
        context.state.update(actions.state_delta)
        context.actions.artifact_delta.update(actions.artifact_delta)

    def _result(self, last_word: Event | None) -> tuple[Any, _OutputIn]:
        """The tool's result, and how to find the agent's own output in it once hooks have had their say."""
        if last_word is None:
            return {}, _unwrapped
        parts = [part for part in parts_of(last_word.content) if not part.thought]
        schema: Schema | None = getattr(self.agent.find_agent(last_word.author), "_output_schema", None)
        if schema and last_word.text:
            value = schema.parse(last_word.text)
            return (value, dict) if isinstance(value, dict) else ({"result": value}, _unwrapped)
        if any(part.inline_data or part.file_data for part in parts):
            return [replace(part, thought_signature=None) for part in parts], _unwrapped
        if text := "".join(map(_as_text, parts)).strip("\n") if _has_code(parts) else last_word.text:
            return {"result": text}, _unwrapped
        if last_word.error_code:
            return {"error": f"{last_word.error_code}: {last_word.error_message or 'no answer'}"}, _unwrapped
        # Its last tool skipped summarization.
        results = [each.response for each in last_word.get_function_responses() if each.response]
        return (results[-1] if results else {}), _unwrapped


def _unwrapped(result: dict[str, Any]) -> Any:
    return result["result"] if list(result) == ["result"] else result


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


def _for_the_caller(event: Event, call: Context) -> Event:
    """Partial, so that it is neither stored nor final, and with no actions to steer the calling agents."""
    shown = clone(replace(event, partial=True, actions=EventActions(), long_running_tool_ids=None))
    shown.turn_complete = not event.partial or event.turn_complete
    shown.branch = ".".join(
        filter(None, (call.branch, f"{call._tool_name}@{call.function_call_id}", event.branch))
    )
    return shown
