"""`HedgePlugin`."""

from rxadk import BasePlugin, Context, Flowable, InvocationContext, LlmRequest, LlmResponse
from rxadk.plugins import _options
from rxadk.plugins.resilience._failures import Failure, on_early_failure


class HedgePlugin(BasePlugin):
    """Sends a model request a second time if the first call is silent for `delay` seconds.

    The first call to give a response is followed, and the other is cancelled. A call that fails or is refused
    leaves the other running. If both fail, the first call's failure is passed on.
    """

    answers_in = ()
    acts_as = ("hedge",)
    not_live_because = "a live model gives one reply at a time"

    def __init__(self, delay: float, *, name: str = "hedge") -> None:
        super().__init__(name)
        self._delay = _options.seconds("HedgePlugin's delay", delay)

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Races two subscriptions to `source`."""
        return Flowable.defer(lambda: _race(source, self._delay, callback_context.invocation_context))


def _race(source: Flowable[LlmResponse], delay: float, run: InvocationContext) -> Flowable[LlmResponse]:
    running: set[str] = set()
    endings: dict[str, Flowable[LlmResponse]] = {}

    def attempt(which: str) -> Flowable[LlmResponse]:
        def drop_out(ending: Flowable[LlmResponse]) -> Flowable[LlmResponse]:
            running.remove(which)
            endings[which] = ending
            return Flowable.never() if running else endings["first"]

        def failed(failure: Failure) -> Flowable[LlmResponse]:
            is_response = isinstance(failure, LlmResponse)
            return drop_out(Flowable.just(failure) if is_response else Flowable.error(failure))  # type: ignore[arg-type]

        running.add(which)
        ended_empty: Flowable[LlmResponse] = Flowable.defer(
            lambda: drop_out(Flowable.empty()) if which in running else ()
        )
        return on_early_failure(source, failed, or_refusal=True).switch_if_empty(ended_empty)

    hedge: Flowable[LlmResponse] = Flowable.defer(
        lambda: attempt("hedge") if run.has_llm_calls_left else Flowable.never()
    )
    return attempt("first").amb(hedge.delay_subscription(delay))
