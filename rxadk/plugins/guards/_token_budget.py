"""`TokenBudgetPlugin`."""

from rxadk import BasePlugin, Context, Flowable, InvocationContext, LlmRequest, LlmResponse, Maybe
from rxadk.plugins import _options


class TokenBudgetPlugin(BasePlugin):
    """Once a run has spent `limit` tokens, answers its further model calls with `message`.

    Sub-agents and `AgentTool`s spend from the same budget. A call's cost is known only afterwards, so the
    call that crosses the limit completes.
    """

    answers_in = ("before_model",)
    is_guard = True

    def __init__(
        self,
        limit: int,
        *,
        message: str = "This request has used up its token budget.",
        name: str = "token_budget",
    ) -> None:
        super().__init__(name)
        self.limit = _options.whole_number("TokenBudgetPlugin's limit", limit)
        self._message = _options.text("TokenBudgetPlugin's message", message)
        # The count lives on the run and goes with it, so there is nothing to sweep.
        self._key = f"{name}:spent"

    def spent(self, context: Context | InvocationContext) -> int:
        """The tokens that the run of `context` has spent so far."""
        return int(context.invocation_context.callback_context_data.get(self._key, 0))

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        if self.spent(callback_context) < self.limit:
            return Maybe.empty()
        callback_context.actions.escalate = True  # Else a LoopAgent would go on asking.
        return Maybe.just(LlmResponse.from_text(self._message))

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Counts here, because an earlier plugin's answer would hide `after_model_callback`."""
        run_data = callback_context.invocation_context.callback_context_data
        charged = 0

        def charge(response: LlmResponse) -> None:
            nonlocal charged
            so_far = max(charged, _tokens(response))  # Each chunk reports the call's running total.
            run_data[self._key] = self.spent(callback_context) + so_far - charged
            charged = so_far

        return source.do_on_next(charge)


def _tokens(response: LlmResponse) -> int:
    if (usage := response.usage_metadata) is None:
        return 0
    shares = (usage.prompt_token_count, usage.candidates_token_count, usage.thoughts_token_count)
    return usage.total_token_count or sum(filter(None, shares))
