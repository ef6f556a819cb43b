"""One model call, with its hooks, and the tool calls that it leads to."""

from collections.abc import AsyncGenerator, AsyncIterator
from operator import attrgetter

from google.genai.types import Content, FunctionCall
from pydantic import ValidationError

from rxadk.agents._compaction import Compactor
from rxadk.agents._output import conclude
from rxadk.agents._tool_call import ToolCall
from rxadk.agents._tool_step import finished_results, run_tools
from rxadk.context.internal import AgentScope, Step, model_source
from rxadk.data import Event, LlmRequest, LlmResponse, StepOutcome
from rxadk.data.internal import (
    REFUSED_BY,
    clone,
    content,
    copy_actions,
    ends_turn,
    excess,
    new_call_id,
    outcome_of,
    parts_of,
    peek_back,
    replace,
    replacement,
    with_role,
)
from rxadk.hooks.internal import ask_agent
from rxadk.models import BaseLlm, is_too_long
from rxadk.models.internal import INCOMPLETE_RESPONSE
from rxadk.records import ModelRecord
from rxadk.records.internal import record_never_asked
from rxadk.rx import Flowable, Maybe, Single
from rxadk.text.internal import screened_replies, screened_reply

_CUT_OFF = LlmResponse(
    error_code=INCOMPLETE_RESPONSE, error_message="The reply ended on a chunk, and never came whole."
)
_WORTH_AN_EVENT = (
    "error_code",
    "turn_complete",
    "grounding_metadata",
    "interrupted",
    "input_transcription",
    "output_transcription",
)
_RESPONSE_FIELDS = frozenset(LlmResponse.model_fields)
_call_in = attrgetter("function_call")


class ModelStep:
    def __init__(
        self, scope: AgentScope, model: BaseLlm, request: LlmRequest, compactor: Compactor | None = None
    ) -> None:
        # A reply that broke the schema, and made no event.
        self.misfit: tuple[str, ValidationError] | None = None
        self.has_replied = False
        self.was_too_long = False  # It made no event, and the agent asks again with a summary.
        self._compactor = compactor
        self._scope, self._model, self._request = scope, model, request
        self._step = Step(scope)
        self._read_ahead: list[LlmResponse | Exception] = []  # The next is last.
        self._is_from_hook = False
        self._is_in_mid_reply = False
        self._unused_id: str | None = self._step.event_id

    async def events(self) -> AsyncGenerator[Event, None]:
        scope, step, request, plugins = self._scope, self._step, self._request, self._scope.plugins
        context = step.context
        scope.run.count_model_call(scope.agent.name)
        step.is_counted = True
        try:
            answer = await plugins.before_model_callback(context, request).switch_if_empty(
                ask_agent("before_model", step, context, request)
            )
            step.flush()
            async with self._responses(answer).open() as stream:
                while (
                    item := self._read_ahead.pop() if self._read_ahead else await self._read(stream)
                ) is not None:
                    response = await self._recovered(item) if isinstance(item, Exception) else item
                    if answer is None:
                        response = await self._after_model(response)
                    if scope.exit.is_guarded and not response.partial:  # Hooks may have changed it since.
                        response = await screened_reply(scope.exit, response)
                    if (event := self._event(response)) is None:
                        continue
                    # Taken first, since what hooks and the caller do to the event must not change the calls.
                    calls = (
                        []
                        if event.partial
                        else [self._tool_call(call) for call in event.get_function_calls()]
                    )
                    try:
                        yield event
                        if calls:
                            await self._finish_model_call(stream)
                    except BaseException:
                        self._give_up(event, calls)
                        raise
                    if calls:
                        async with self._run_tools(calls).open() as events:
                            async for event in events:
                                yield event
            if self._is_in_mid_reply and (event := self._event(_CUT_OFF)):
                yield event
        except BaseException:
            step.fail("the model call")
            raise
        if answer is None and step.is_counted:  # A wrap hook answered.
            record_never_asked(ModelRecord, self._model.model, step, request=request)
        step.finish("the model call")

    def _responses(self, answer: LlmResponse | None) -> Flowable[LlmResponse]:
        step, request = self._step, self._request
        if answer is None:
            exit = self._scope.exit
            replies = self._scope.plugins.wrap_model(
                step.context, request, model_source(step, self._model, request)
            )
            author = self._scope.agent.name
            return Flowable(lambda: screened_replies(exit, replies, author)) if exit.is_guarded else replies
        self._is_from_hook = True
        record_never_asked(ModelRecord, self._model.model, step, request=request)
        return Flowable.just(clone(answer))

    async def _after_model(self, response: LlmResponse) -> LlmResponse:
        step, context = self._step, self._step.context
        edited = await self._scope.plugins.after_model_callback(context, response).switch_if_empty(
            ask_agent("after_model", step, context, response)
        )
        return response if edited is None else replacement(response, clone(edited))

    def _run_tools(self, calls: list[ToolCall]) -> Flowable[Event]:
        return run_tools(self._scope, calls)

    async def _read(self, stream: AsyncIterator[LlmResponse]) -> LlmResponse | Exception | None:
        """The next response, the error for the hooks, or None at the end. A limit is not for the hooks."""
        item: LlmResponse | Exception | None
        try:
            item = await anext(stream, None)
        except Exception as error:
            item = error
        self._scope.run.raise_if_fatal()
        return None if item and is_too_long(item) and await self._gives_way(item) else item

    async def _finish_model_call(self, stream: AsyncIterator[LlmResponse]) -> None:
        """Tools must not run while the call still holds its connection, or its place under a cap."""
        rest = []
        while (item := await self._read(stream)) is not None:
            rest.append(item)
        self._read_ahead[:0] = reversed(rest)

    async def _gives_way(self, refusal: LlmResponse | Exception) -> bool:
        """The hooks hear how this call ended, but a summary and another try come before any answer of theirs."""
        step, has_spoken = self._step, self.has_replied or self._is_in_mid_reply or self._is_from_hook
        self.was_too_long = bool(not has_spoken and self._compactor and self._compactor.takes_up(refusal))
        if self.was_too_long:
            if isinstance(refusal, Exception):
                await (
                    self._recovered(refusal)
                    .ignore_element()
                    .on_error_complete(lambda error: error is refusal)
                )
            else:
                await self._scope.plugins.after_model_callback(step.context, refusal).switch_if_empty(
                    ask_agent("after_model", step, step.context, refusal)
                )
            step.discard()
        return self.was_too_long

    def _give_up(self, event: Event, calls: list[ToolCall]) -> None:
        """Long-running calls that were stored and never started must not be waited for."""
        if event.long_running_tool_ids and event.id in self._scope.conversation.journal.event_ids:
            self._scope.conversation.stranded += finished_results(self._scope, calls)

    def _recovered(self, error: Exception) -> Single[LlmResponse]:
        self._is_from_hook = True
        args = (self._step.context, self._request, error)
        answer: Maybe[LlmResponse] = self._scope.plugins.on_model_error_callback(*args).switch_if_empty(
            ask_agent("on_model_error", self._step, *args)
        )
        return answer.map(clone).switch_if_empty(Single[LlmResponse].error(error))

    def _event(self, response: LlmResponse) -> Event | None:
        step = self._step
        if response.error_code or response.finish_reason:
            response = _without_unsound_calls(response)
        values = response.__dict__
        parts = parts_of(message := values["content"])
        if not (parts or self._is_worth_an_event(response)):
            return None
        fields = {name: values[name] for name in response.__pydantic_fields_set__ & _RESPONSE_FIELDS}
        has_calls = any(map(_call_in, parts))
        if parts:
            message = with_role(message, "model")
            fields["content"] = self._with_call_ids(message) if has_calls else message
        if values["partial"]:
            self._is_in_mid_reply = self._is_in_mid_reply or bool(parts)
            return self._scope.new_event(
                actions=step.given_actions and copy_actions(step.given_actions), **fields
            )
        self._is_in_mid_reply = False
        if has_calls and (ids := self._long_running_ids(fields["content"])):
            fields["long_running_tool_ids"] = ids
            self._scope.run.long_running_ids |= ids
        if step.refused_by:
            fields["custom_metadata"] = {REFUSED_BY: step.refused_by} | (response.custom_metadata or {})
        if self._breaks_schema(response):
            return None
        event = step.new_event(id=self._unused_id, **fields)
        self._unused_id = None
        if has_calls or _is_a_reply(event):
            self.has_replied = True
            is_a_plain_call = has_calls and not event.long_running_tool_ids
            if not is_a_plain_call and ends_turn(event):
                conclude(event, self._scope)
        return event

    def _is_worth_an_event(self, response: LlmResponse) -> bool:
        if any(getattr(response, name) for name in _WORTH_AN_EVENT):
            return True
        has_gone_wrong = self._step.refused_by is not None or outcome_of(response) is not StepOutcome.DONE
        return has_gone_wrong and not response.partial

    def _breaks_schema(self, response: LlmResponse) -> bool:
        """Only the model can be asked again. A hook's answer that does not fit fails the step."""
        scope = self._scope
        if (
            (schema := scope.agent.canonical_output_schema) is None
            or self._is_from_hook
            or not response.content
        ):
            return False
        is_final = not response.get_function_calls() and outcome_of(response) is StepOutcome.DONE
        if not is_final or scope.conversation.journal.holding(scope.address):
            return False
        self.misfit = None
        try:
            schema.parse(response.text)
        except ValidationError as error:
            self.misfit = (response.text, error)
        return self.misfit is not None

    def _with_call_ids(self, message: Content) -> Content:
        """Each call gets an id of ours if it has none, or one that a result for another call may come with."""
        scope, unfit = self._scope, {None, "", *self._scope.run.long_running_ids}
        for wait in scope.conversation.journal.waits.values():
            if wait.is_open:
                unfit.add(wait.call.id)
        if self._long_running_ids(message) - unfit:  # An old result may be sent again at any time.
            for event in peek_back(scope.conversation.session.events):
                unfit.update(event.long_running_tool_ids or ())
        parts = list(message.parts or ())
        for index, part in enumerate(parts):
            if (call := part.function_call) and call.id in unfit:
                parts[index] = replace(part, function_call=replace(call, id=new_call_id()))
        return content(message.role or "model", parts)

    def _long_running_ids(self, message: Content) -> set[str | None]:
        tools = self._request.tools_dict
        return {
            call.id
            for part in message.parts or ()
            if (call := part.function_call) and (tool := tools.get(call.name or "")) and tool.is_long_running
        }

    def _tool_call(self, call: FunctionCall) -> ToolCall:
        if reason := excess(call.args):
            raise ValueError(f"The arguments that the model gave tool {call.name!r} are refused: {reason}.")
        return ToolCall(self._scope, self._request.tools_dict, clone(call))


def _is_a_reply(event: Event) -> bool:
    """Thoughts and blank text are none, and nor is a closing response that only says that the turn is complete."""
    for part in parts_of(event.content):
        if not part.thought and ((text := part.text) is None or text.strip()):
            return True
    return outcome_of(event) is not StepOutcome.DONE


def _without_unsound_calls(response: LlmResponse) -> LlmResponse:
    """No tool runs on the word of a reply that was blocked or cut."""
    if outcome_of(response) is StepOutcome.DONE or not response.get_function_calls():
        return response
    parts = [part for part in parts_of(response.content) if not part.function_call]
    return replace(response, content=content("model", parts) if parts else None)
