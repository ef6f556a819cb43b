"""Which of the guardrail's text rules judge each part of a run, and what takes the place of denied text."""

from collections.abc import Callable
from functools import partial
from typing import Any

from google.genai.types import Content, Part

from rxadk import (
    Completable,
    Context,
    Event,
    EventActions,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    Single,
)
from rxadk.data import ToolConfirmation
from rxadk.plugins.guards._guardrail_rules import TextRules
from rxadk.plugins.text._readable import (
    CONFIRMATION,
    REFUSED_BY,
    RESPONSE_FIELDS,
    is_chunk,
    without_live_objects,
)

AnyContext = Context | InvocationContext

WITHHELD = "[Withheld by policy.]"


class TextPolicy:
    """Each `screen_` method gives the step, or the steps, that edit its argument in place. Most events need none."""

    def __init__(self, plugin: str, message: str, deny_input: object, deny_output: object) -> None:
        own_words = (message, WITHHELD, f"error\n{WITHHELD}")
        self.input = TextRules(plugin, "deny_input", deny_input, own_words)
        self.output = TextRules(plugin, "deny_output", deny_output, own_words)
        self._plugin, self._message = plugin, message

    def screen_message(self, context: InvocationContext, message: Content) -> Completable:
        """The message is replaced as well as refused, or the next turn's history would carry it to the model."""

        def refuse() -> None:
            _withhold(message)
            context.callback_context_data[f"{self._plugin}:refused"] = True

        return _if(self.input.deny(context, message), refuse)

    def has_refused_the_message(self, context: Context) -> bool:
        return f"{self._plugin}:refused" in context.invocation_context.callback_context_data

    def screen_artifacts(self, context: Context, request: LlmRequest) -> Completable:
        return Flowable.from_iterable(_loaded_artifacts(request)).concat_map_completable(
            lambda files: _if(self.input.deny(context, files), partial(_withhold, files))
        )

    def reply_or_refusal(self, context: Context, reply: LlmResponse) -> Single[LlmResponse]:
        def refusal(_: object) -> LlmResponse:
            mark = {REFUSED_BY: self._plugin}
            return LlmResponse.from_text(
                self._message, usage_metadata=reply.usage_metadata, custom_metadata=mark
            )

        return self.output.deny(context, reply).map(refusal).default_if_empty(reply)

    def screen_result(self, context: AnyContext, result: dict[str, Any]) -> Completable:
        def withhold() -> None:
            result.clear()
            result["error"] = WITHHELD

        return _if(self._deny_either(context, result), withhold)

    def screen_questions(self, context: AnyContext, actions: EventActions) -> list[Completable]:
        questions = actions.requested_tool_confirmations

        def withhold(call_id: str) -> None:
            questions[call_id] = ToolConfirmation(hint=WITHHELD)

        return [
            _if(self.output.deny(context, [asked.hint, asked.payload]), partial(withhold, call_id))
            for call_id, asked in questions.items()
        ]

    def screen_for_the_store(self, context: InvocationContext, event: Event) -> list[Completable]:
        if event.author != "user":
            return self._screen_whole_event(context, event)
        message = self.screen_message(context, event.content or Content())
        return [message, *_screen_state(self.input, context, event)]

    def screen_for_the_caller(self, context: InvocationContext, event: Event) -> list[Completable]:
        if self.output.rules:  # Neither a chunk nor a `temp:` object can be judged, so they are dropped.
            event.actions.state_delta = (
                {} if event.partial else without_live_objects(event.actions.state_delta)
            )
            if is_chunk(event):
                _empty(event)
        steps = [] if is_chunk(event) else self._screen_whole_event(context, event)
        if progress := event.progress:  # As a result, which a streaming tool's last item also is.
            blank = progress.model_copy(update={"value": WITHHELD})
            steps.append(
                _if(self._deny_either(context, progress.value), partial(setattr, event, "progress", blank))
            )
        return steps

    def _screen_whole_event(self, context: InvocationContext, event: Event) -> list[Completable]:
        results = event.get_function_responses()
        steps = [self.screen_result(context, result.response or {}) for result in results]
        if not self.output.rules:
            return steps
        # A question is judged by its hint, and the ids in its call must stay as they are.
        calls = event.get_function_calls()
        is_question = event.long_running_tool_ids and all(call.name == CONFIRMATION for call in calls)
        if event.text or not (results or is_question):
            steps.append(_if(self.output.deny(context, event), partial(self._refuse, event)))
        return (
            steps + self.screen_questions(context, event.actions) + _screen_state(self.output, context, event)
        )

    def _refuse(self, event: Event) -> None:
        # Its calls stay, without their arguments, since the run goes on to give each a result.
        kept = [
            Part(function_call=call.model_copy(update={"args": {}})) for call in event.get_function_calls()
        ]
        _empty(event)
        event.content = Content(role="model", parts=[Part(text=self._message), *kept])
        event.custom_metadata = {REFUSED_BY: self._plugin}

    def _deny_either(self, context: AnyContext, value: object) -> Maybe[object]:
        """A tool's result is both input and output: the model reads it, and the caller gets it in an event."""
        return self.input.deny(context, value).switch_if_empty(self.output.deny(context, value))


def _screen_state(rules: TextRules, context: InvocationContext, event: Event) -> list[Completable]:
    delta = event.actions.state_delta

    def withhold(key: str) -> None:
        agent = context.agent.root_agent.find_agent(event.author)
        if key == getattr(agent, "output_key", None) and key in context.session.state:
            del delta[key]  # A refusal never replaces an agent's earlier output.
        else:
            delta[key] = WITHHELD

    return [
        _if(rules.deny(context, value), partial(withhold, key))
        for key, value in without_live_objects(delta).items()
    ]


def _loaded_artifacts(request: LlmRequest) -> list[Content]:
    """The messages that `load_artifacts` added after its result. They are never stored, so no other hook sees them."""
    messages = request.peek_contents()
    for index in reversed(range(len(messages))):
        parts = messages[index].parts or ()
        if results := [part.function_response.name for part in parts if part.function_response]:
            return request.contents[index + 1 :] if "load_artifacts" in results else []
        if messages[index].role != "user":
            break
    return []


def _if(denied: Maybe[object], action: Callable[[], None]) -> Completable:
    return denied.do_on_success(lambda _: action()).ignore_element()


def _withhold(message: Content) -> None:
    message.parts = [Part(text=WITHHELD)]


def _empty(event: Event) -> None:
    for name in RESPONSE_FIELDS:
        setattr(event, name, None)
