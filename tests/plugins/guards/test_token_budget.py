import pytest
from google.genai.types import GenerateContentResponseUsageMetadata as Usage

from rxadk import AgentTool, BasePlugin, Flowable, LlmAgent, LlmResponse, LoopAgent, Maybe
from rxadk.plugins import FallbackPlugin, HedgePlugin, RetryPlugin, TokenBudgetPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat

say, call = ScriptedLlm.say, ScriptedLlm.call


def look() -> str:
    return "found"


class Spent(BasePlugin):
    def __init__(self, budget):
        super().__init__("spent")
        self.budget, self.totals = budget, []

    async def on_run_end_callback(self, invocation_context, outcome):
        self.totals.append(self.budget.spent(invocation_context))


def test_it_answers_the_call_after_the_limit_is_crossed():
    looks, after_model = [], []

    def search() -> None:
        looks.append(1)

    budget = TokenBudgetPlugin(40_000)
    chat = Chat(
        [call("search", tokens=tokens) for tokens in (9_200, 14_100, 16_800)] + ["never"],
        budget,
        tools=[search],
        after_model_callback=lambda context, response: after_model.append(response),
    )
    assert chat.say() == "This request has used up its token budget."
    assert (len(chat.model.requests), len(looks), len(after_model)) == (3, 3, 3)


@pytest.mark.parametrize(("first", "reply"), [(9, "done"), (10, "out")])
def test_the_limit_itself_is_used_up(first, reply):
    chat = Chat([call("look", tokens=first), "done"], TokenBudgetPlugin(10, message="out"), tools=[look])
    assert chat.say() == reply


def chunk(text, tokens):
    return say(text, tokens=tokens).model_copy(update={"partial": True})


@pytest.mark.parametrize(
    ("ending", "total"),
    [
        (Flowable.just(say("ab", tokens=43)), 43),
        (Flowable.just(say("ab"), LlmResponse(usage_metadata=Usage(total_token_count=43))), 43),
        (
            Flowable.just(LlmResponse(usage_metadata=Usage(prompt_token_count=40, candidates_token_count=5))),
            45,
        ),
        (Flowable.error(ConnectionError()), 40),
    ],
)
def test_chunks_report_a_running_total(ending, total):
    spent = Spent(budget := TokenBudgetPlugin(100))
    chat = Chat([Flowable.just(chunk("a", 12), chunk("b", 40)).concat_with(ending)], budget, spent)
    chat.run(stream=True)
    assert spent.totals == [total]
    assert all(event.text for event in chat.session().events)


def test_an_earlier_after_model_answer_does_not_hide_the_cost():
    class Rewrite(BasePlugin):
        def after_model_callback(self, callback_context, llm_response):
            return Maybe.just(LlmResponse(content=llm_response.content))

    plugins = Rewrite("rewrite"), TokenBudgetPlugin(10, message="out")
    assert Chat([call("look", tokens=10), "done"], *plugins, tools=[look]).say() == "out"


def test_an_agent_tool_spends_from_the_same_budget():
    child = LlmAgent(name="child", model=ScriptedLlm([say("found", tokens=8)]))
    script = [call("child", {"request": "go"}, tokens=2), "done"]
    assert Chat(script, TokenBudgetPlugin(10, message="out"), tools=[AgentTool(child)]).say() == "out"


def test_it_ends_an_endless_loop():
    worker = LlmAgent(name="worker", model=ScriptedLlm([say("more", tokens=6)], repeat=True))
    events = Chat(LoopAgent(name="loop", sub_agents=[worker]), TokenBudgetPlugin(10, message="out")).events()
    assert [event.text for event in events] == ["more", "more", "out"]


def test_concurrent_runs_each_have_their_own_budget():
    spent = Spent(budget := TokenBudgetPlugin(10))
    slow = [Flowable.just(say("ok", tokens=tokens)).delay_subscription(1) for tokens in (30, 7)]
    chat = Chat(slow, budget, spent)
    chat.start(user="a")
    assert chat.say(user="b") == "ok"
    assert spent.totals == [30, 7]


@pytest.mark.parametrize("limit", [0, -1, 1.5, "40000", True, None])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match="TokenBudgetPlugin's limit must be a whole number"):
        TokenBudgetPlugin(limit)


BILLED = LlmResponse(error_code="INCOMPLETE_RESPONSE", usage_metadata=Usage(total_token_count=100))


@pytest.mark.parametrize("place", [0, 1], ids=["budget outside", "budget inside"])
@pytest.mark.parametrize(
    ("other", "script"),
    [
        (RetryPlugin(), [BILLED, say("ok", tokens=7)]),
        (FallbackPlugin(ScriptedLlm([say("ok", tokens=7)], repeat=True)), [BILLED]),
        (HedgePlugin(1), [Flowable.just(say("ok", tokens=7)).delay_subscription(5), BILLED]),
    ],
    ids=["retry", "fallback", "hedge"],
)
def test_every_billed_attempt_counts_once_wherever_the_budget_stands(other, script, place):
    plugins = [other, spent := Spent(budget := TokenBudgetPlugin(1000))]
    plugins.insert(place, budget)
    assert Chat(script, *plugins).say() == "ok"
    assert spent.totals == [107]


def test_a_model_that_a_later_plugin_asks_directly_counts_too():
    class OwnModel(BasePlugin):
        def wrap_model(self, callback_context, llm_request, source):
            return ScriptedLlm([say("ok", tokens=7)]).generate_content(llm_request)

    spent = Spent(budget := TokenBudgetPlugin(1000))
    Chat([], budget, OwnModel("own"), spent).say()
    assert spent.totals == [7]


@pytest.mark.parametrize(("max_parallel", "total"), [(None, 3000), (1, 300), (4, 400)])
def test_max_parallel_bounds_the_overshoot(max_parallel, total):
    slow = Flowable.just(say("found", tokens=100)).delay_subscription(1)
    child = LlmAgent(name="child", model=ScriptedLlm([slow], repeat=True))
    spent = Spent(budget := TokenBudgetPlugin(250, max_parallel=max_parallel, message="out"))
    chat = Chat([[call("child", {"request": "go"})] * 30], budget, spent, tools=[AgentTool(child)])
    assert chat.say() == "out"
    assert spent.totals == [total]
