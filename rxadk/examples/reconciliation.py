"""The app of `rxadk demo`: it reconciles three accounts, and its token budget runs out mid-turn."""

from decimal import Decimal
from itertools import takewhile
from typing import Any, Literal

from rxadk import App, BasePlugin, Context, LlmAgent, LlmRequest, LlmResponse, Maybe
from rxadk.plugins import TokenBudgetPlugin
from rxadk.testing import ScriptedLlm

QUESTION = "Reconcile the operating, payroll and savings accounts with the bank."

# For each account, the entries in our books and the balance that the bank reports.
_ACCOUNTS = {
    "operating": (["12400.00", "-3150.25", "-980.00"], "8269.75"),
    "payroll": (["30000.00", "-14210.40", "-14210.40"], "1549.20"),
    "savings": (["50000.00", "104.17"], "50104.17"),
}
# Each call resends the history, so each costs more than the last.
_SCRIPTED_TOKENS = (9_200, 14_100, 16_800, 19_500)


def lookup_ledger(account: Literal["operating", "payroll", "savings"]) -> dict[str, Any]:
    """Compare one account's books with the bank's balance.

    Args:
        account: The account to look up.
    """
    entries, bank = _ACCOUNTS[account]
    books = sum(map(Decimal, entries), Decimal())
    return {"account": account, "books": books, "bank": bank, "gap": books - Decimal(bank)}


class HouseRules(BasePlugin):
    """Edits each request and passes, so that the next plugin and the model are still asked."""

    answers_in = ()

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        llm_request.append_instructions("Give amounts in euros, to the cent.")
        return Maybe.empty()


def _scripted_turn(request: LlmRequest) -> LlmResponse:
    """Look up the next account or, with all three in hand, sum up."""
    parts = [part for content in request.contents for part in content.parts or ()]
    this_turn = reversed(list(takewhile(lambda part: not part.text, reversed(parts))))
    results = [part.function_response.response or {} for part in this_turn if part.function_response]
    tokens = _SCRIPTED_TOKENS[len(results)]
    if len(results) < len(_ACCOUNTS):
        return ScriptedLlm.call("lookup_ledger", {"account": list(_ACCOUNTS)[len(results)]}, tokens=tokens)
    gaps = ", ".join(f"{result['account']} EUR {result['gap']}" for result in results)
    return ScriptedLlm.say(f"Our books exceed the bank's balance by: {gaps}.", tokens=tokens)


def build_app(budget: TokenBudgetPlugin) -> App:
    agent = LlmAgent(
        name="reconciler",
        model=ScriptedLlm([_scripted_turn], repeat=True),
        instruction="Reconcile the accounts. Look them up one at a time, and then report every gap.",
        tools=[lookup_ledger],
    )
    return App(name="reconciliation", root_agent=agent, plugins=[budget, HouseRules("house_rules")])


app = build_app(TokenBudgetPlugin(40_000))
