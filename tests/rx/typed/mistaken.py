"""A user's file in which `mypy --strict` must find each ignored error, since it reports an unused ignore."""

from rxadk import BasePlugin, Context, Flowable, LlmRequest, LlmResponse, Maybe, Single


class RxStyle(BasePlugin):
    def before_model_callback(self, context: Context, request: LlmRequest) -> Maybe[str]:  # type: ignore[override]
        return Maybe.just("no")


class AsyncStyle(BasePlugin):
    async def before_model_callback(self, context: Context, request: LlmRequest) -> str | None:  # type: ignore[override]
        return "no"


class PlainStyle(BasePlugin):
    def before_model_callback(self, context: Context, request: LlmRequest) -> str:  # type: ignore[override]
        return "no"


def of_a_maybe() -> Maybe[LlmResponse]:
    return Maybe.just(1).flat_map(lambda _: Maybe.just("no"))  # type: ignore[arg-type]


def of_a_single() -> Single[LlmResponse]:
    return Single.just(1).flat_map(lambda _: Single.just("no"))  # type: ignore[arg-type]


def of_a_flowable() -> Flowable[LlmResponse]:
    return Flowable.just(1).flat_map(lambda _: Flowable.just("no"))  # type: ignore[arg-type]


def of_a_function() -> Maybe[LlmResponse]:
    return Maybe.from_callable(lambda: "no")  # type: ignore[arg-type, return-value]
