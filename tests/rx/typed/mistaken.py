"""A user's file in which `mypy --strict` must report each marked line, and no other."""

from rxadk import BasePlugin, Context, Flowable, LlmRequest, LlmResponse, Maybe, Single


class RxStyle(BasePlugin):
    def before_model_callback(self, context: Context, request: LlmRequest) -> Maybe[str]:  # wrong
        return Maybe.just("no")


class AsyncStyle(BasePlugin):
    async def before_model_callback(self, context: Context, request: LlmRequest) -> str | None:  # wrong
        return "no"


class PlainStyle(BasePlugin):
    def before_model_callback(self, context: Context, request: LlmRequest) -> str:  # wrong
        return "no"


def of_a_maybe() -> Maybe[LlmResponse]:
    return Maybe.just(1).flat_map(lambda _: Maybe.just("no"))  # wrong


def of_a_single() -> Single[LlmResponse]:
    return Single.just(1).flat_map(lambda _: Single.just("no"))  # wrong


def of_a_flowable() -> Flowable[LlmResponse]:
    return Flowable.just(1).flat_map(lambda _: Flowable.just("no"))  # wrong


def of_a_function() -> Maybe[LlmResponse]:
    return Maybe.from_callable(lambda: "no")  # wrong
