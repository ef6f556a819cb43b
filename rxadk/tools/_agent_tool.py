"""`AgentTool`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from rxadk.context import Context, InvocationContext
from rxadk.context.internal import RunState
from rxadk.data import Event, EventActions
from rxadk.data.internal import apply_delta, content, replace, storable, text_part
from rxadk.hooks import PluginManager
from rxadk.rx import Single
from rxadk.tools._built_in import SchemaTool
from rxadk.tools._parameters import correction
from rxadk.tools._schema import Schema

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent


class AgentTool(SchemaTool):
    """Another agent as a tool. It sees the state and its request, but not the conversation.

    Its agent, model and tool hooks run under the caller's invocation, unless `include_plugins` is False.
    """

    def __init__(
        self, agent: BaseAgent, *, skip_summarization: bool = False, include_plugins: bool = True
    ) -> None:
        self.agent = agent
        self.skip_summarization = skip_summarization
        self.include_plugins = include_plugins
        self._input: Schema | None = getattr(agent, "_input_schema", None)
        super().__init__(agent.name, agent.description, (self._input or _TEXT).as_parameters("request"))

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Single[dict[str, Any]]:
        return Single(lambda: self._run(args, tool_context))

    def close(self) -> Any:
        return self.agent.close()

    async def _run(self, args: dict[str, Any], context: Context) -> dict[str, Any]:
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
                    last_word = event if event.content or event.error_code else last_word
        self._forward(child.actions, child, context)
        if self.skip_summarization:
            context.actions.skip_summarization = True
        return self._result(last_word)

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
            _run=RunState(parent._run.session, parent._run.llm_calls),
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

    def _result(self, last_word: Event | None) -> dict[str, Any]:
        if last_word is None:
            return {}
        if not last_word.text:
            if last_word.error_code:
                return {"error": f"{last_word.error_code}: {last_word.error_message or 'no answer'}"}
            results = last_word.get_function_responses()  # Its last tool skipped summarization.
            return (results[-1].response or {}) if results else {}
        schema: Schema | None = getattr(self.agent.find_agent(last_word.author), "_output_schema", None)
        value = schema.parse(last_word.text) if schema else last_word.text
        return value if isinstance(value, dict) else {"result": value}


_TEXT = Schema(str)
