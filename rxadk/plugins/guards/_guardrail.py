"""`GuardrailPlugin`."""

from collections.abc import Iterable, Mapping
from typing import Any

from google.genai.types import Content, ModelContent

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
    RunOutcome,
    Single,
)
from rxadk.plugins import _options
from rxadk.plugins.guards._guardrail_rules import TextRule, TextRules, ToolRule, ToolRules, logger
from rxadk.plugins.guards._text_policy import TextPolicy
from rxadk.plugins.guards._verdicts import Verdicts

Json = dict[str, Any]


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
        self._policy = TextPolicy(name, message, deny_input, deny_output)
        if not (self._allowed or self._denied.rules or self._text_rules(with_input=True)):
            raise ValueError(
                "GuardrailPlugin needs a rule: allow_tools, deny_tools, deny_input or deny_output."
            )

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """Withholds a denied message, before later plugins see it."""
        return self._policy.screen_message(invocation_context, user_message).to_maybe()

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """Not `before_run`: this answer is stored, and this hook also sees the request of an `AgentTool`."""
        if self._policy.has_refused_the_message(callback_context):
            return Maybe.just(ModelContent(self._message))
        denied = self._policy.input.deny(callback_context, callback_context.user_content)
        return denied.map(lambda _: ModelContent(self._message))

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Withholds denied files that the model has loaded, and puts `message` in the place of a denied reply."""

        if self._policy.input.rules and "load_artifacts" in llm_request.tools_dict:
            source = self._policy.screen_artifacts(callback_context, llm_request).and_then(source)
        if not self._policy.output.rules:
            return source
        whole = source.filter(lambda reply: not reply.partial)
        return whole.concat_map_single(lambda reply: self._policy.reply_or_refusal(callback_context, reply))

    def before_tool_callback(self, tool: BaseTool, tool_args: Json, tool_context: Context) -> Maybe[Json]:
        """Answers a denied call with an error, so that the tool does not run."""

        def refusal(_: object) -> Json:
            logger.warning(
                "[%s] Denied a call to %r in run %s.", self.name, tool.name, tool_context.invocation_id
            )
            return {"error": f"This call to {tool.name} is not allowed by policy."}

        denied = self._denied.match(tool.name, tool_args)
        if self._allowed is not None:
            denied = denied.switch_if_empty(self._allowed.match(tool.name, tool_args).is_empty().filter(bool))
        return denied.switch_if_empty(self._policy.output.deny(tool_context, tool_args)).map(refusal)

    def wrap_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Single[Json]
    ) -> Single[Json]:
        """Asks again, because later `before_tool` hooks may have edited the arguments."""
        screened: Single[Json] = source.flat_map(
            lambda result: self._policy.screen_result(tool_context, result).to_single_default(result)
        )
        return self.before_tool_callback(tool, tool_args, tool_context).switch_if_empty(screened)

    def after_tool_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Json]:
        """For a result that a hook gave in the tool's place, and for a question to the person who approves."""
        questions = self._policy.screen_questions(tool_context, tool_context.actions)
        return _carry_on_after([self._policy.screen_result(tool_context, result), *questions])

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For state, and all that the hooks above cannot see: other hooks' answers, and custom agents' events."""
        return _carry_on_after(self._policy.screen_for_the_store(invocation_context, event))

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For what only the caller gets: chunks, progress, and events that were never stored."""
        return _carry_on_after(self._policy.screen_for_the_caller(invocation_context, event))

    def on_run_end_callback(self, invocation_context: InvocationContext, outcome: RunOutcome) -> Completable:
        """Tells the cache and the exporters that no more verdicts will come."""
        Verdicts.of(invocation_context).end(is_complete=outcome in (RunOutcome.COMPLETED, RunOutcome.WAITING))
        return Completable.complete()

    def _text_rules(self, with_input: bool) -> list[TextRules]:
        kinds = (self._policy.output, self._policy.input) if with_input else (self._policy.output,)
        return [each for each in kinds if each.rules]


def _carry_on_after(steps: list[Completable]) -> Maybe[Any]:
    if len(steps) > 1:
        return Flowable.from_iterable(steps).concat_map_completable(lambda step: step).to_maybe()
    return steps[0].to_maybe() if steps else Maybe.empty()
