import time

import pytest
from google.genai.types import GenerateContentResponseUsageMetadata as Usage
from google.genai.types import Part

from rxadk import (
    AgentTool,
    BasePlugin,
    Flowable,
    LlmAgent,
    LlmRequest,
    LlmResponse,
    LoopAgent,
    Maybe,
    ParallelAgent,
)
from rxadk.plugins import FallbackPlugin, HedgePlugin, RetryPlugin, TimeoutPlugin, TokenBudgetPlugin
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
    assert (len(chat.model.requests), len(looks), len(after_model)) == (3, 3, 4)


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
    plugins = [other, spent := Spent(budget := TokenBudgetPlugin(10_000))]
    plugins.insert(place, budget)
    assert Chat(script, *plugins).say() == "ok"
    assert spent.totals == [107]


@pytest.mark.parametrize(("max_parallel", "total"), [(None, 300), (1, 300)])
def test_parallel_calls_overshoot_by_one_call_at_most(max_parallel, total):
    slow = Flowable.just(say("found", tokens=100)).delay_subscription(1)
    child = LlmAgent(name="child", model=ScriptedLlm([slow], repeat=True))
    spent = Spent(budget := TokenBudgetPlugin(250, max_parallel=max_parallel, message="out"))
    chat = Chat([[call("child", {"request": "go"})] * 30], budget, spent, tools=[AgentTool(child)])
    assert chat.say() == "out"
    assert spent.totals == [total]


def fan_out(*plugins):
    model = ScriptedLlm([Flowable.just(say("ok", tokens=1000)).delay_subscription(1)], repeat=True)
    return model, Chat(
        ParallelAgent("all", sub_agents=[LlmAgent(f"a{n}", model=model) for n in range(30)]), *plugins
    )


@pytest.mark.parametrize(("options", "at_once"), [({}, 30), ({"max_parallel": 4}, 4)])
def test_a_fan_out_with_budget_to_spare_is_not_slowed(options, at_once):
    model, chat = fan_out(TokenBudgetPlugin(100_000, **options))
    chat.run(seconds=0.5)
    assert len(model.requests) == at_once


def test_waiting_for_room_is_no_silence_of_the_model():
    model, chat = fan_out(TimeoutPlugin(1.5), TokenBudgetPlugin(4000))
    chat.events()
    assert len(model.requests) == 4


def test_a_call_that_a_hook_makes_during_a_reply_does_not_wait_for_it():
    def check(context, response):
        judge = ScriptedLlm([say("fine", tokens=1)])
        return context.call_model(judge, LlmRequest()).ignore_elements().to_maybe()

    chat = Chat([["a", "b"]], TokenBudgetPlugin(10, max_parallel=1), after_model_callback=check)
    assert chat.events(stream=True)[-1].text == "ab"


def spender(**options):
    return Chat([say("ok", tokens=6)] * 9, TokenBudgetPlugin(10, per="day", message="out", **options))


def test_a_period_has_a_budget_for_each_user(monkeypatch):
    chat, start = spender(), time.time() // 86_400 * 86_400
    monkeypatch.setattr(time, "time", lambda: start + 1)
    assert [chat.say(user=user, session=at) for user, at in ("a1", "a2", "a3", "b4")] == [
        "ok",
        "ok",
        "out",
        "ok",
    ]
    monkeypatch.setattr(time, "time", lambda: start + 86_401)
    assert chat.say(user="a") == "ok"


def test_plugins_with_one_storage_share_a_tenants_budget():
    shared = {"storage": pytest.importorskip("limits").storage.MemoryStorage(), "key": lambda _: "tenant"}
    assert [spender(**shared).say(user=user) for user in "abc"] == ["ok", "ok", "out"]


@pytest.mark.parametrize("options", [{"per": "year"}, {"key": str}, {"per": "day", "storage": "file://x"}])
def test_bad_periods_and_storages_are_refused(options):
    with pytest.raises(ValueError, match="TokenBudgetPlugin's"):
        TokenBudgetPlugin(10, **options)


def test_a_cheap_first_call_does_not_open_the_way_for_thirty_dear_ones():
    model = ScriptedLlm([Flowable.just(say("found", tokens=1000)).delay_subscription(1)], repeat=True)
    tool = AgentTool(LlmAgent(name="child", model=model))
    calls = [call("child", {"request": "go"}, tokens=5)] * 30
    Chat([calls], TokenBudgetPlugin(2000), tools=[tool]).say()
    assert len(model.requests) == 2


def test_a_stream_that_is_left_is_counted_by_its_length():
    spent = Spent(budget := TokenBudgetPlugin(10_000))
    Chat([["word" * 500, ConnectionError()]], budget, spent).run(stream=True)
    assert 500 < spent.totals[0] < 550


@pytest.mark.parametrize("reply", [say("word" * 500), call("look", {"for": "word" * 500})])
def test_a_model_that_reports_no_usage_is_counted_by_length(reply):
    spent = Spent(budget := TokenBudgetPlugin(500, per="day", message="Spent."))
    model = ScriptedLlm([reply, "Too late."])
    model.reports_all_usage = False
    chat = Chat(LlmAgent("clerk", model=model, tools=[look]), budget, spent)
    chat.run()
    assert chat.say() == "Spent."
    assert 500 < spent.totals[-1] < 550


@pytest.mark.parametrize(("kind", "size"), [("text/plain", 120_000), ("application/pdf", 6_000_000)])
def test_a_file_is_reserved_for(kind, size):
    reply = Flowable.just(say("ok", tokens=30_000)).delay_subscription(1)
    chat = Chat([reply] * 5, TokenBudgetPlugin(40_000, per="day"))
    for session in "abcde":
        chat.start(Part.from_bytes(data=b"a" * size, mime_type=kind), session=session)
    chat.clock.advance_by(10)
    assert len(chat.model.requests) == 2


@pytest.mark.parametrize(("kind", "size"), [("image/jpeg", 4_000_000), ("application/zip", 100_000)])
def test_a_binary_file_is_not_charged_as_if_it_were_text(kind, size):
    class Silent(ScriptedLlm):
        reports_all_usage = False

    chat = Chat(LlmAgent("a", model=Silent(["ok", "ok"])), TokenBudgetPlugin(10_000, per="day"))
    assert [chat.say(Part.from_bytes(data=bytes(size), mime_type=kind)), chat.say()] == ["ok", "ok"]
