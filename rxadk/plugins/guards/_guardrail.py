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
    EventActions,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    RunOutcome,
    Single,
)
from rxadk.data import ToolConfirmation
from rxadk.plugins import _options
from rxadk.plugins.guards._guardrail_rules import TextRule, TextRules, ToolRule, ToolRules, logger
from rxadk.plugins.guards._verdicts import Verdicts
from rxadk.plugins.text._readable import (
    CONFIRMATION,
    REFUSED_BY,
    RESPONSE_FIELDS,
    is_chunk,
    without_live_objects,
)

Json = dict[str, Any]

WITHHELD = "[Withheld by policy.]"
_LOAD_ARTIFACTS = "load_artifacts"
_DONE = Completable.complete()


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
        own_words = (message, WITHHELD, f"error\n{WITHHELD}")
        self._input = TextRules(name, "deny_input", deny_input, own_words)
        self._output = TextRules(name, "deny_output", deny_output, own_words)
        if not (self._allowed or self._denied.rules or self._input.rules or self._output.rules):
            raise ValueError(
                "GuardrailPlugin needs a rule: allow_tools, deny_tools, deny_input or deny_output."
            )

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """Withholds a denied message, before later plugins see it."""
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
        """Puts `message` in the place of a denied reply."""

        def judged(reply: LlmResponse) -> Single[LlmResponse]:
            refusal = LlmResponse.from_text(
                self._message, usage_metadata=reply.usage_metadata, custom_metadata={REFUSED_BY: self.name}
            )
            return self._output.deny(callback_context, reply).map(lambda _: refusal).default_if_empty(reply)

        if self._input.rules and _LOAD_ARTIFACTS in llm_request.tools_dict:
            files = Flowable.from_iterable(_loaded_artifacts(llm_request))
            screened = files.concat_map_maybe(
                lambda each: self._input.deny(callback_context, each).map(lambda _: each)
            )
            source = screened.do_on_next(_withhold).ignore_elements().and_then(source)
        if not self._output.rules:
            return source
        return source.filter(lambda reply: not reply.partial).concat_map_single(judged)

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
        question = self._screen_question(
            tool_context, tool_context.actions, tool_context.function_call_id or ""
        )
        return _in_turn(self._screen_result(tool_context, result), question)

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For state, and all that the hooks above cannot see: other hooks' answers, and custom agents' events."""
        context = invocation_context
        if event.author == "user":
            rules, screened = self._input, self._screen_message(context, event.content or Content())
        else:
            rules, screened = self._output, self._screen_event(context, event)
        return _in_turn(screened, _screen_state(rules, context, event))

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For what only the caller gets: chunks, progress, and events that were never stored."""
        context, screened = invocation_context, _DONE
        if self._output.rules:  # Neither a chunk nor a `temp:` object can be judged, so they are dropped.
            event.actions.state_delta = (
                {} if event.partial else without_live_objects(event.actions.state_delta)
            )
        if not is_chunk(event):
            screened = self._screen_event(context, event)
        elif self._output.rules:
            _empty(event)
        return _in_turn(
            screened, self._screen_progress(context, event), _screen_state(self._output, context, event)
        )

    def on_run_end_callback(self, invocation_context: InvocationContext, outcome: RunOutcome) -> Completable:
        """Tells the cache and the exporters that no more verdicts will come."""
        Verdicts.of(invocation_context).end(is_complete=outcome is RunOutcome.COMPLETED)
        return _DONE

    def _text_rules(self, *, is_input: bool) -> list[TextRules]:
        return [each for each in (self._output, *([self._input] if is_input else ())) if each.rules]

    def _screen_progress(self, context: InvocationContext, event: Event) -> Completable:
        """As for a result, which a streaming tool's last item also is."""
        if (progress := event.progress) is None:
            return _DONE
        denied = self._input.deny(context, progress.value).switch_if_empty(
            self._output.deny(context, progress.value)
        )
        blank = progress.model_copy(update={"value": WITHHELD})
        return denied.do_on_success(lambda _: setattr(event, "progress", blank)).ignore_element()

    def _screen_message(self, context: InvocationContext, message: Content) -> Completable:
        """The message is replaced as well as refused, or the next turn's history would carry it to the model."""

        def withhold(_: object) -> None:
            _withhold(message)
            context.callback_context_data[f"{self.name}:refused"] = True

        return self._input.deny(context, message).do_on_success(withhold).ignore_element()

    def _screen_result(self, context: Context | InvocationContext, result: Json) -> Completable:
        """A tool's result is both input and output: the model reads it, and the caller gets it in an event."""

        def withhold(_: object) -> None:
            result.clear()
            result["error"] = WITHHELD

        denied = self._input.deny(context, result).switch_if_empty(self._output.deny(context, result))
        return denied.do_on_success(withhold).ignore_element()

    def _screen_question(
        self, context: Context | InvocationContext, actions: EventActions, call_id: str
    ) -> Completable:
        questions = actions.requested_tool_confirmations
        if (asked := questions.get(call_id)) is None:
            return _DONE
        denied, blank = (
            self._output.deny(context, [asked.hint, asked.payload]),
            ToolConfirmation(hint=WITHHELD),
        )
        return denied.do_on_success(lambda _: questions.update({call_id: blank})).ignore_element()

    def _screen_event(self, context: InvocationContext, event: Event) -> Completable:
        def refuse(_: object) -> None:
            # Its calls stay, without their arguments, since the run goes on to give each a result.
            kept = [Part(function_call=call.model_copy(update={"args": {}})) for call in calls]
            _empty(event)
            event.content = Content(role="model", parts=[Part(text=self._message), *kept])
            event.custom_metadata = {REFUSED_BY: self.name}

        calls, results = event.get_function_calls(), event.get_function_responses()
        steps = [self._screen_result(context, result.response or {}) for result in results]
        steps += [
            self._screen_question(context, event.actions, each)
            for each in event.actions.requested_tool_confirmations
        ]
        # A question was judged when it was asked, and the ids in it must stay as they are.
        is_question = event.long_running_tool_ids and all(call.name == CONFIRMATION for call in calls)
        if self._output.rules and (event.text or not (results or is_question)):
            steps.append(self._output.deny(context, event).do_on_success(refuse).ignore_element())
        return _all_of(steps)


def _screen_state(rules: TextRules, context: InvocationContext, event: Event) -> Completable:
    delta = event.actions.state_delta

    def withhold(key: str) -> None:
        agent = context.agent.root_agent.find_agent(event.author)
        if key == getattr(agent, "output_key", None) and key in context.session.state:
            del delta[key]  # A refusal never replaces an agent's earlier output.
        else:
            delta[key] = WITHHELD

    def screen(key: str) -> Completable:
        return rules.deny(context, delta[key]).do_on_success(lambda _: withhold(key)).ignore_element()

    return _all_of(map(screen, without_live_objects(delta))) if rules.rules and delta else _DONE


def _all_of(steps: Iterable[Completable]) -> Completable:
    """In turn. Most events leave nothing to do, and then nothing is built."""
    needed = [step for step in steps if step is not _DONE]
    if len(needed) > 1:
        return Flowable.from_iterable(needed).concat_map_completable(lambda step: step)
    return needed[0] if needed else _DONE


def _in_turn(*steps: Completable) -> Maybe[Any]:
    """What a hook returns to do `steps` and then carry on."""
    return Maybe.empty() if (work := _all_of(steps)) is _DONE else work.to_maybe()


def _loaded_artifacts(request: LlmRequest) -> list[Content]:
    """The messages that `load_artifacts` added after its result. They are never stored, so no other hook sees them."""
    added: list[Content] = []
    for message in reversed(request.contents):
        if results := [part.function_response for part in message.parts or () if part.function_response]:
            return added if any(result.name == _LOAD_ARTIFACTS for result in results) else []
        if message.role != "user":
            break
        added.append(message)
    return []


def _withhold(message: Content) -> None:
    message.parts = [Part(text=WITHHELD)]


def _empty(event: Event) -> None:
    for name in RESPONSE_FIELDS:
        setattr(event, name, None)
