"""A user's file that `mypy --strict` must accept."""

from collections.abc import AsyncIterator
from typing import Any, assert_type

import reactivex

from rxadk import (
    BasePlugin,
    BaseTool,
    CallbackContext,
    Completable,
    Event,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    Single,
    ToolContext,
)
from rxadk.rx import Publisher, Subscriber, Subscription


class RxStyle(BasePlugin):
    def before_model_callback(
        self, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> Maybe[LlmResponse]:
        return Maybe.just(1).flat_map(lambda _: Maybe.just(LlmResponse())).timeout(1)

    def after_run_callback(self, invocation_context: InvocationContext) -> Completable:
        return Completable.from_action(print)

    def wrap_model(
        self, callback_context: CallbackContext, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        return source.skip(0).retry(2)


class AsyncStyle(BasePlugin):
    async def before_model_callback(
        self, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        return None

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        return {}

    async def after_run_callback(self, invocation_context: InvocationContext) -> None:
        pass

    async def wrap_model(
        self, callback_context: CallbackContext, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> AsyncIterator[LlmResponse]:
        async for response in source:
            yield response

    async def wrap_tool(
        self,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: ToolContext,
        source: Single[dict[str, Any]],
    ) -> dict[str, Any]:
        return await source

    async def close(self) -> None:
        pass


class PlainStyle(BasePlugin):
    def before_model_callback(self, context: CallbackContext, request: LlmRequest) -> LlmResponse | None:
        return None

    def after_model_callback(self, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        pass

    def on_event_callback(
        self, invocation_context: InvocationContext, event: Event
    ) -> reactivex.Observable[Event]:
        return reactivex.just(event)

    def after_run_callback(self, invocation_context: InvocationContext) -> None:
        pass


class Printer:
    def on_subscribe(self, subscription: Subscription) -> None: ...
    def on_next(self, item: int) -> None: ...
    def on_error(self, error: Exception) -> None: ...
    def on_complete(self) -> None: ...


async def name(number: int) -> str:
    return str(number)


numbers = Flowable.range(0, 3)
assert_type(Maybe.just(1).flat_map(lambda n: Maybe.just(str(n))), Maybe[str])
assert_type(Maybe.just(1).flat_map(name), Maybe[str])
assert_type(Single.just(1).flat_map(lambda n: Single.just(str(n))), Single[str])
assert_type(Single.just(1).flat_map_maybe(lambda n: Maybe.just(str(n))), Maybe[str])
assert_type(Single.just(1).flat_map_publisher(lambda n: Flowable.just(str(n))), Flowable[str])
assert_type(numbers.flat_map(lambda n: Flowable.just(str(n))), Flowable[str])
assert_type(numbers.concat_map(lambda n: [str(n)]), Flowable[str])
assert_type(numbers.switch_map(lambda n: Flowable.just(str(n))), Flowable[str])
assert_type(numbers.concat_map_maybe(lambda n: Maybe.just(str(n))).first_element(), Maybe[str])
assert_type(numbers.skip(1).buffer(2).to_list(), Single[list[list[int]]])
assert_type(numbers.skip(1).count(), Single[int])
assert_type(numbers.element_at(1), Maybe[int])
publisher: Publisher[int] = numbers
subscriber: Subscriber[int] = Printer()
publisher.subscribe(subscriber)
assert_type(Flowable.amb([numbers, numbers]), Flowable[int])
assert_type(Completable.merge([Completable.complete()]), Completable)
assert_type(Flowable.concat([numbers, numbers]), Flowable[Any])
assert_type(numbers.flat_map(name), Flowable[str])
assert_type(Maybe.just(1).flat_map(lambda n: name(n + 1)), Maybe[str])
assert_type(Maybe.just(1).flat_map(lambda n: LlmResponse() if n else None), Maybe[LlmResponse])
assert_type(Single.just(1).flat_map(lambda n: {"n": n}), Single[dict[str, int]])
assert_type(Single.from_async(lambda: name(1)).amb(Single.just("2")), Single[str])
assert_type(Maybe.just(1).switch_if_empty(Single.error(KeyError())), Single[int])
assert_type(Single.error(KeyError()).on_error_return_item(1), Single[int])
