"""One model call, with its hooks, and the tool calls that it leads to."""

from collections.abc import AsyncGenerator, AsyncIterator

from google.genai.types import Content, FunctionCall, Part

from rxadk.agents._events import new_event
from rxadk.agents._tool_call import ToolCall
from rxadk.agents._tool_step import run_tools
from rxadk.context import Context, InvocationContext, LlmCallsLimitExceededError
from rxadk.context.internal import model_source
from rxadk.data import Event, LlmRequest, LlmResponse
from rxadk.data.internal import (
    OWN_CALL_ID_PREFIX,
    REFUSED_BY,
    clone,
    content,
    excess,
    new_id,
    parts_of,
    replace,
    replacement,
    with_role,
)
from rxadk.models import BaseLlm
from rxadk.records import ModelRecord
from rxadk.records.internal import record_never_asked
from rxadk.rx import Flowable, Maybe, Single


class ModelStep:
    def __init__(self, invocation: InvocationContext, model: BaseLlm, request: LlmRequest) -> None:
        self._invocation, self._model, self._request = invocation, model, request
        self._context = Context(invocation)
        self._plugins, self._agent = invocation.plugin_manager, invocation.agent
        self._read_ahead: list[LlmResponse | Exception] = []  # The next is last.
        self._over_limit: list[Exception] = []
        self._stored_deltas: dict[str, dict[str, object]] = {}
        self._unused_id: str | None = self._context.event_id

    async def events(self) -> AsyncGenerator[Event, None]:
        context, request = self._context, self._request
        self._invocation._count_llm_call()
        context._call_is_counted = True
        answer = await self._plugins.before_model_callback(context, request).switch_if_empty(
            self._agent._ask("before_model", context, context, request)
        )
        if answer is not None:
            record_never_asked(ModelRecord, self._model.model, context, request=request)
        async with (
            self._wrapped_model() if answer is None else Flowable.just(clone(answer))
        ).open() as stream:
            while (
                item := self._read_ahead.pop() if self._read_ahead else await self._read(stream)
            ) is not None:
                response = await self._recovered(item) if isinstance(item, Exception) else item
                if answer is None:
                    edited = await self._plugins.after_model_callback(context, response).switch_if_empty(
                        self._agent._ask("after_model", context, context, response)
                    )
                    response = response if edited is None else replacement(response, clone(edited))
                if (event := self._event(response)) is None:
                    continue
                # Taken first, since what hooks and the caller do to the event must not change the calls.
                calls = (
                    [] if event.partial else [self._tool_call(call) for call in event.get_function_calls()]
                )
                yield event
                if calls:
                    await self._finish_model_call(stream)
                    async with run_tools(self._invocation, calls).open() as events:
                        async for event in events:
                            yield event
        if answer is None and context._call_is_counted:  # A wrap hook answered.
            record_never_asked(ModelRecord, self._model.model, context, request=request)
        self._keep_unsaved_writes()

    def _wrapped_model(self) -> Flowable[LlmResponse]:
        source = model_source(self._context, self._model, self._request, self._over_limit.append)
        return self._plugins.wrap_model(self._context, self._request, source)

    async def _read(self, stream: AsyncIterator[LlmResponse]) -> LlmResponse | Exception | None:
        """The next response, the error for the hooks, or None at the end. The call limit is not for the hooks."""
        item: LlmResponse | Exception | None
        try:
            item = await anext(stream, None)
        except LlmCallsLimitExceededError:
            raise
        except Exception as error:
            item = error
        if self._over_limit:
            raise self._over_limit[0]
        return item

    async def _finish_model_call(self, stream: AsyncIterator[LlmResponse]) -> None:
        """Tools must not run while the call still holds its connection, or its place under a cap."""
        rest = []
        while (item := await self._read(stream)) is not None:
            rest.append(item)
        self._read_ahead[:0] = reversed(rest)

    def _recovered(self, error: Exception) -> Single[LlmResponse]:
        step = (self._context, self._request, error)
        answer: Maybe[LlmResponse] = self._plugins.on_model_error_callback(*step).switch_if_empty(
            self._agent._ask("on_model_error", self._context, *step)
        )
        return answer.map(clone).switch_if_empty(Single[LlmResponse].error(error))

    def _event(self, response: LlmResponse) -> Event | None:
        has_parts = bool(parts_of(response.content))
        if not (has_parts or any(getattr(response, name) for name in _WORTH_AN_EVENT)):
            return None
        values = response.__dict__
        fields = {name: values[name] for name in response.__pydantic_fields_set__ & _RESPONSE_FIELDS}
        if response.content and has_parts:
            message = fields["content"] = _with_call_ids(with_role(response.content, "model"))
            if not response.partial and (ids := self._long_running_ids(message)):
                fields["long_running_tool_ids"] = ids
        if actions := self._context._actions:
            fields["actions"] = actions._snapshot()
        if not response.partial:
            self._stored_deltas = {name: dict(getattr(actions, name)) for name in _DELTAS} if actions else {}
            fields["id"], self._unused_id = self._unused_id or new_id(), None
            if guard := self._context._refused_by:
                fields["custom_metadata"] = {REFUSED_BY: guard} | (response.custom_metadata or {})
        return new_event(self._invocation, **fields)

    def _long_running_ids(self, message: Content) -> set[str | None]:
        tools = self._request.tools_dict
        return {
            call.id
            for part in message.parts or ()
            if (call := part.function_call) and call.name in tools and tools[call.name].is_long_running
        }

    def _tool_call(self, call: FunctionCall) -> ToolCall:
        if reason := excess(call.args):
            raise ValueError(f"The arguments that the model gave tool {call.name!r} are refused: {reason}.")
        return ToolCall(self._invocation, self._request.tools_dict, clone(call))

    def _keep_unsaved_writes(self) -> None:
        """Hooks may write after the last stored event, as on a closing chunk that only reports usage."""
        if (actions := self._context._actions) is None:
            return
        for name in _DELTAS:
            stored = self._stored_deltas.get(name, {})
            for key, value in getattr(actions, name).items():
                if key not in stored or stored[key] is not value:
                    getattr(self._invocation.actions, name)[key] = value


_DELTAS = ("state_delta", "artifact_delta")
_WORTH_AN_EVENT = (
    "error_code",
    "turn_complete",
    "grounding_metadata",
    "interrupted",
    "input_transcription",
    "output_transcription",
)
_RESPONSE_FIELDS = frozenset(LlmResponse.model_fields)


def _with_call_ids(message: Content) -> Content:
    for part in message.parts or ():
        if part.function_call and not part.function_call.id:
            return content(message.role or "model", [_with_call_id(each) for each in message.parts or ()])
    return message


def _with_call_id(part: Part) -> Part:
    if part.function_call is None or part.function_call.id:
        return part
    return replace(part, function_call=replace(part.function_call, id=OWN_CALL_ID_PREFIX + new_id()))
