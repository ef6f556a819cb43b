"""`GuardrailPlugin`."""

from collections.abc import Iterable, Mapping
from typing import Any

from google.genai.types import Content, ModelContent, Part

from rxadk import (
    BaseAgent,
    BasePlugin,
    BaseTool,
    Completable,
    Context,
    Event,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    Single,
)
from rxadk.data import ToolConfirmation
from rxadk.plugins import _options
from rxadk.plugins._readable import CONFIRMATION, RESPONSE_FIELDS, without_live_objects
from rxadk.plugins.guards._guardrail_rules import TextRule, TextRules, ToolRule, ToolRules, logger

Json = dict[str, Any]

_WITHHELD = "[Withheld by policy.]"


class GuardrailPlugin(BasePlugin):
    """Rules for which tools may run, what may come in, and what may go out. A rule that raises fails the step.

    Tool rules are names, with `*` for any text, or a dict from those to True or a function of the arguments. A
    call must match no `deny_tools` rule and, if `allow_tools` is given, one of those. Text rules are regular
    expressions, or functions that are true of text to deny. Any function may be `async`.

    Only a whole reply can be judged, so with `deny_output` replies are not streamed.
    """

    answers_in = ("before_agent", "before_tool", "wrap_tool")
    acts_as = ("guardrail",)
    is_guard = True

    def __init__(
        self,
        *,
        allow_tools: Iterable[str] | Mapping[str, ToolRule] | None = None,
        deny_tools: Iterable[str] | Mapping[str, ToolRule] = (),
        deny_input: TextRule | Iterable[TextRule] = (),
        deny_output: TextRule | Iterable[TextRule] = (),
        message: str = "I can't help with that.",
        name: str = "guardrail",
    ) -> None:
        super().__init__(name)
        self._message = _options.text("GuardrailPlugin's message", message)
        self._allowed = None if allow_tools is None else ToolRules("allow_tools", allow_tools)
        self._denied = ToolRules("deny_tools", deny_tools)
        own_words = (message, _WITHHELD, f"error\n{_WITHHELD}")
        self._input = TextRules(name, "deny_input", deny_input, own_words)
        self._output = TextRules(name, "deny_output", deny_output, own_words)
        if not (self._allowed or self._denied.rules or self._input.rules or self._output.rules):
            raise ValueError(
                "GuardrailPlugin needs a rule: allow_tools, deny_tools, deny_input or deny_output."
            )

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        return self._screen_message(invocation_context, user_message).to_maybe()

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """Not `before_run`: this answer is stored, and this hook also sees the request of an `AgentTool`."""
        if f"{self.name}:refused" in callback_context.invocation_context.callback_context_data:
            return Maybe.just(ModelContent(self._message))
        denied = self._input.deny(callback_context, callback_context.user_content)
        return denied.map(lambda _: ModelContent(self._message))

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        def judged(reply: LlmResponse) -> Single[LlmResponse]:
            refusal = LlmResponse.from_text(self._message, usage_metadata=reply.usage_metadata)
            return self._output.deny(callback_context, reply).map(lambda _: refusal).default_if_empty(reply)

        if not self._output.rules:
            return source
        return source.filter(lambda reply: not reply.partial).concat_map_single(judged)

    def before_tool_callback(self, tool: BaseTool, tool_args: Json, tool_context: Context) -> Maybe[Json]:
        def refusal(_: object) -> Json:
            logger.warning(
                "[%s] Denied a call to %r in run %s.", self.name, tool.name, tool_context.invocation_id
            )
            return {"error": f"This call to {tool.name} is not allowed by policy."}

        denied = self._denied.match(tool.name, tool_args)
        if self._allowed is not None:
            denied = denied.switch_if_empty(self._allowed.match(tool.name, tool_args).is_empty().filter(bool))
        return denied.switch_if_empty(self._output.deny(tool_context, tool_args)).map(refusal)

    def wrap_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Single[Json]
    ) -> Single[Json]:
        """Asks again, because later `before_tool` hooks may have edited the arguments."""
        screened: Single[Json] = source.flat_map(
            lambda result: self._screen_result(tool_context, result).to_single_default(result)
        )
        return self.before_tool_callback(tool, tool_args, tool_context).switch_if_empty(screened)

    def after_tool_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Json]:
        """For a result that a hook gave in the tool's place, and for a question to the person who approves."""
        return (
            self._screen_result(tool_context, result).concat(self._screen_question(tool_context)).to_maybe()
        )

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For state, and all that the hooks above cannot see: other hooks' answers, and custom agents' events."""
        context, delta = invocation_context, event.actions.state_delta
        if event.author == "user":
            rules, screened = self._input, self._screen_message(context, event.content or Content())
        else:
            rules, screened = self._output, self._screen_event(context, event)

        def screen_state(key: str) -> Maybe[object]:
            return rules.deny(context, delta[key]).do_on_success(lambda _: delta.update({key: _WITHHELD}))

        state = Flowable.from_iterable(without_live_objects(delta)).concat_map_completable(screen_state)
        return screened.concat(state).to_maybe()

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """Drops what cannot be judged: chunks that did not come through `wrap_model`, and `temp:` objects."""
        if self._output.rules and event.partial:
            _empty(event)
            event.actions.state_delta = {}
        elif self._output.rules:
            event.actions.state_delta = without_live_objects(event.actions.state_delta)
        return Maybe.empty()

    def _screen_message(self, context: InvocationContext, message: Content) -> Completable:
        """The message is replaced as well as refused, or the next turn's history would carry it to the model."""

        def withhold(_: object) -> None:
            message.parts = [Part(text=_WITHHELD)]
            context.callback_context_data[f"{self.name}:refused"] = True

        return self._input.deny(context, message).do_on_success(withhold).ignore_element()

    def _screen_result(self, context: Context | InvocationContext, result: Json) -> Completable:
        """A tool's result is both input and output: the model reads it, and the caller gets it in an event."""

        def withhold(_: object) -> None:
            result.clear()
            result["error"] = _WITHHELD

        denied = self._input.deny(context, result).switch_if_empty(self._output.deny(context, result))
        return denied.do_on_success(withhold).ignore_element()

    def _screen_question(self, context: Context) -> Completable:
        questions, call_id = context.actions.requested_tool_confirmations, context.function_call_id or ""
        if (asked := questions.get(call_id)) is None:
            return Completable.complete()
        denied, blank = (
            self._output.deny(context, [asked.hint, asked.payload]),
            ToolConfirmation(hint=_WITHHELD),
        )
        return denied.do_on_success(lambda _: questions.update({call_id: blank})).ignore_element()

    def _screen_event(self, context: InvocationContext, event: Event) -> Completable:
        def refuse(_: object) -> None:
            # Its calls stay, without their arguments, since the run goes on to give each a result.
            kept = [Part(function_call=call.model_copy(update={"args": {}})) for call in calls]
            _empty(event)
            event.content = Content(role="model", parts=[Part(text=self._message), *kept])

        calls, results = event.get_function_calls(), event.get_function_responses()
        screened = Flowable.from_iterable(results).concat_map_completable(
            lambda result: self._screen_result(context, result.response or {})
        )
        # A question was judged when it was asked, and the ids in it must stay as they are.
        is_question = event.long_running_tool_ids and all(call.name == CONFIRMATION for call in calls)
        if (results or is_question) and not event.text:
            return screened
        return screened.concat(self._output.deny(context, event).do_on_success(refuse).ignore_element())


def _empty(event: Event) -> None:
    for name in RESPONSE_FIELDS:
        setattr(event, name, None)
