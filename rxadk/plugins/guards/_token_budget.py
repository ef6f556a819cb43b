"""`TokenBudgetPlugin`."""

from collections.abc import Hashable

from reactivex import Observable

from rxadk import BasePlugin, Context, Flowable, InvocationContext, LlmRequest, LlmResponse, Maybe
from rxadk.plugins import _options
from rxadk.plugins.text._readable import REFUSED_BY
from rxadk.records import ChunkRecord, Record
from rxadk.rx import Limiter


class TokenBudgetPlugin(BasePlugin):
    """Once a run has spent `limit` tokens, answers its further model calls with `message`.

    Every attempt counts, and sub-agents and `AgentTool`s spend from the same budget. A call's cost is known
    only afterwards, so all the calls that are under way may cross the limit. `max_parallel` caps how many of a
    run's calls are under way at once. A refusal escalates, which ends a `LoopAgent` or a `ParallelAgent`.
    """

    answers_in: tuple[str, ...] = ("before_model",)
    acts_as = ("budget",)
    is_guard = True

    def __init__(
        self,
        limit: int,
        *,
        max_parallel: int | None = None,
        message: str = "This request has used up its token budget.",
        name: str = "token_budget",
    ) -> None:
        super().__init__(name)
        self.limit = _options.whole_number("TokenBudgetPlugin's limit", limit)
        self._message = _options.text("TokenBudgetPlugin's message", message)
        if max_parallel is not None:
            _options.whole_number("TokenBudgetPlugin's max_parallel", max_parallel)
            self.answers_in += ("wrap_model",)
        self._max_parallel = max_parallel
        # The count lives on the run and goes with it, so there is nothing to sweep.
        self._key = f"{name}:spent"

    def spent(self, context: Context | InvocationContext) -> int:
        """The tokens that the run of `context` has spent so far."""
        return self._account(context).spent

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        """Refuses the call if the budget is used up."""
        if self.spent(callback_context) < self.limit:
            return Maybe.empty()
        callback_context.actions.escalate = True  # Else a LoopAgent would go on asking.
        return Maybe.just(LlmResponse.from_text(self._message, custom_metadata={REFUSED_BY: self.name}))

    def observe_dispatch(self, records: Observable[Record]) -> None:
        """Counts here, because no retry, hedge or fallback can hide an attempt from the dispatch record."""
        records.subscribe(self._count_attempt)

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Also counts what comes out, for a later plugin that asks a model of its own and leaves no record."""
        account, subscription = self._account(callback_context), object()

        def count(response: LlmResponse) -> None:
            if response.usage_metadata:
                account.charge(callback_context, subscription, response, is_recorded=False)

        counted = source.do_on_next(count)
        if account.places is None:
            return counted
        # Asked again, since others have spent tokens while this call waited for its place.
        refusal: Flowable[LlmResponse] = Flowable.defer(
            lambda: self.before_model_callback(callback_context, llm_request)
        )
        return account.places(refusal.switch_if_empty(counted))

    def _count_attempt(self, record: Record) -> None:
        if (
            type(record) is ChunkRecord
            and record.response.usage_metadata
            and isinstance(step := record.context, Context)
        ):
            self._account(step).charge(step, record.attempt_order, record.response, is_recorded=True)

    def _account(self, context: Context | InvocationContext) -> "_Account":
        run_data = context.invocation_context.callback_context_data
        account: _Account = run_data.get(self._key) or run_data.setdefault(
            self._key, _Account(self._max_parallel)
        )
        return account


class _Account:
    """One run's tokens. Most of a step's are seen twice, recorded and passing through, so the larger sum counts."""

    def __init__(self, max_parallel: int | None) -> None:
        self.spent = 0
        self.places = None if max_parallel is None else Limiter(max_parallel)
        self._steps: dict[str, dict[bool, dict[Hashable, int]]] = {}

    def charge(self, step: Context, attempt: Hashable, response: LlmResponse, *, is_recorded: bool) -> None:
        if not (tokens := _tokens(response)):
            return
        seen = self._steps.setdefault(step.event_id, {True: {}, False: {}})
        before = max(sum(seen[True].values()), sum(seen[False].values()))
        # Each chunk reports its attempt's running total.
        seen[is_recorded][attempt] = max(tokens, seen[is_recorded].get(attempt, 0))
        self.spent += max(0, sum(seen[is_recorded].values()) - before)


def _tokens(response: LlmResponse) -> int:
    if (usage := response.usage_metadata) is None:
        return 0
    shares = (usage.prompt_token_count, usage.candidates_token_count, usage.thoughts_token_count)
    return usage.total_token_count or sum(filter(None, shares))
