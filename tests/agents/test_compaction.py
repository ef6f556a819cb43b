import itertools
import re

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    App,
    DatabaseSessionService,
    EventsCompactionConfig,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmEventSummarizer,
    LlmResponse,
    LongRunningFunctionTool,
    Maybe,
    ParallelAgent,
    Runner,
    SequentialAgent,
    step_outcomes,
)
from rxadk.data import EventCompaction
from rxadk.plugins import (
    CachePlugin,
    ContextFilterPlugin,
    FallbackPlugin,
    GlobalInstructionPlugin,
    GuardrailPlugin,
    MultimodalToolResultsPlugin,
    RecordingPlugin,
    RedactionPlugin,
    RetryPlugin,
    TokenBudgetPlugin,
)
from rxadk.testing import ScriptedLlm, marbles
from tests.support.core import SSE, Chat, agent, call, outline, plugin, raising, reply, say, texts
from tests.support.gemini_server import GeminiServer
from tests.support.openai_server import OpenAIServer, completion

EVERY_TURN = {"compaction_interval": 1, "overlap_size": 0}
AT_100 = {"token_threshold": 100, "event_retention_size": 2}
NEVER = {"token_threshold": 10**9, "event_retention_size": 2}
TOO_LONG = "This model's maximum context length is 4096 tokens."
PADDING = "x" * 200


def prompt_of(request):
    return request.contents[0].parts[0].text


def facts(request):
    """A summarizer that loses nothing: it lists each word like `F12` that it is shown."""
    return " ".join(dict.fromkeys(["Noted", *re.findall(r"F\w*\d+", prompt_of(request))]))


def talker(*turns, name="a", **options):
    return LlmAgent(name, model=ScriptedLlm(turns or ["ok"], repeat=True), **options)


class Compacting(Chat):
    def __init__(self, root, settings, *plugins, summaries=(facts,), **options):
        super().__init__(root)
        self.writer = ScriptedLlm(summaries, model="writer", repeat=True)
        config = EventsCompactionConfig(**settings, summarizer=LlmEventSummarizer(llm=self.writer))
        self.app = App(name="app", root_agent=root, plugins=plugins, events_compaction_config=config)
        self.runner = Runner(app=self.app, auto_create_session=True, **options)

    @property
    def summaries(self):
        return [event for event in self.session.events if event.actions.compaction]

    def seen(self, by=None):
        request = (by or self.agent).canonical_model.requests[-1]
        return [line.replace(EventCompaction.PREFACE, "SUMMARY ") for line in outline(request)]

    def talk(self, *messages, **options):
        return [event for message in messages for event in self.ask(message, **options)]


def test_a_summary_names_what_it_covers_and_builds_on_the_last():
    chat = Compacting(talker(output_key="last"), {"compaction_interval": 2, "overlap_size": 0})
    assert texts(chat.talk("F1", "F2", "F3", "F4", "F5")) == ["ok"] * 5
    assert chat.seen() == ["user: SUMMARY Noted F1 F2 F3 F4", "user: F5"]
    first, second = chat.summaries
    said = [event.id for event in chat.session.events if event.content]
    assert [first.actions.compaction.event_ids, second.actions.compaction.event_ids] == [said[:4], said[4:8]]
    assert (first.actions.compaction.builds_on, second.actions.compaction.builds_on) == (None, first.id)
    assert (len(said), chat.session.state, second.is_final_response()) == (10, {"last": "ok"}, False)
    assert list(step_outcomes(chat.session).values()) == ["done"] * 5


def test_the_summarizer_rereads_the_overlap():
    chat = Compacting(talker(), {"compaction_interval": 2, "overlap_size": 1})
    chat.talk("F1", "F2", "F3", "F4", "F5")
    assert re.findall(r"user: (\w+)", prompt_of(chat.writer.requests[1])) == ["F2", "F3", "F4"]


def test_the_threshold_is_the_latest_prompts_size():
    def counted(tokens):
        return LlmResponse.from_text("ok", usage_metadata={"prompt_token_count": tokens})

    chat = Compacting(talker(*map(counted, [60, 60, 60, 120, 30, 30, 30])), AT_100)
    chat.talk("F1", "F2", "F3", "F4")
    assert chat.summaries == []
    chat.talk("F5", "F6", "F7")
    assert chat.seen()[:3] == ["user: SUMMARY Noted F1 F2 F3 F4", "model: ok", "user: F5"]
    assert len(chat.writer.requests) == 1


def fetching():
    count = itertools.count(1)

    def fetch():
        return {"page": f"F{next(count)} {PADDING}"}

    return fetch


@pytest.mark.parametrize("include_contents", ["default", "none"])
@pytest.mark.parametrize("retained", [0, 1, 3])
def test_one_long_turn_stays_short(retained, include_contents):
    worker = agent(*[call("fetch")] * 30, "done", tools=[fetching()], include_contents=include_contents)
    chat = Compacting(worker, {"token_threshold": 200, "event_retention_size": retained})
    assert len(chat.ask("go")) == 61
    assert max(len(request.contents) for request in chat.requests) <= 8
    opening, summary, *rest = chat.seen()
    assert (opening, rest[0]) == ("user: go", "model: call fetch")
    assert re.findall(r"F(\d+)", summary + str(rest)) == [str(number) for number in range(1, 31)]


def test_an_agent_that_sees_one_turn_gets_no_summary_of_others():
    one, other = talker(name="one"), talker(name="other", include_contents="none")
    chat = Compacting(SequentialAgent("steps", sub_agents=[one, other]), EVERY_TURN)
    chat.talk("F1", "F2")
    assert (chat.seen(one)[0], chat.seen(other)) == (
        "user: SUMMARY Noted F1",
        ["user: For context:, [one] said: ok"],
    )


def test_agents_of_one_branch_share_a_summary():
    one, other = talker(name="one"), talker(name="other")
    chat = Compacting(SequentialAgent("steps", sub_agents=[one, other]), EVERY_TURN)
    chat.talk("F1", "F2")
    assert (len(chat.summaries), chat.seen(other)[0]) == (1, "user: SUMMARY Noted F1")


def test_no_branch_learns_anothers_messages():
    left, right, after = talker("Fleft1", name="left"), talker("Fright1", name="right"), talker(name="after")
    both = ParallelAgent("both", sub_agents=[left, right])
    chat = Compacting(SequentialAgent("steps", sub_agents=[both, after]), EVERY_TURN)
    chat.talk("F1", "F2", "F3")
    assert chat.seen(left)[0] == "user: SUMMARY Noted F1 Fleft1 F2"
    assert chat.seen(right)[0] == "user: SUMMARY Noted F1 Fright1 F2"
    assert chat.seen(after)[0] == "user: SUMMARY Noted F1 Fleft1 Fright1 F2"


def test_an_agent_tools_own_conversation_is_summarized_and_not_stored():
    expert = agent(*[call("fetch")] * 9, "found", name="expert", tools=[fetching()])
    chat = Compacting(agent(call("expert", {"request": "go"}), "done", tools=[AgentTool(expert)]), AT_100)
    assert chat.ask()[1].get_function_responses()[0].response == {"result": "found"}
    assert (chat.seen(expert)[1].startswith("user: SUMMARY Noted F1"), chat.summaries) == (True, [])


def test_a_pending_approval_outlasts_summaries():
    paid = []

    def pay():
        paid.append(1)
        return {"paid": True}

    tool = FunctionTool(pay, require_confirmation=True)
    chat = Compacting(agent(call("pay"), *["ok"] * 6, tools=[tool]), EVERY_TURN)
    (question,) = [
        each for event in chat.ask("F1") for each in event.get_function_calls() if each.name != "pay"
    ]
    chat.talk("F2", "F3", reply(question, {"confirmed": True}))
    summary, meanwhile, *rest = chat.seen()
    assert (summary, rest) == (
        "user: SUMMARY Noted F1 F2",
        ["model: call pay", "user: result pay {'paid': True}"],
    )
    assert "[user] said: F3" in meanwhile
    chat.talk("F4", "F5")
    assert (paid, chat.seen()) == ([1], ["user: SUMMARY Noted F1 F2 F3 F4", "user: F5"])


def test_a_long_running_call_stays_until_its_result_and_a_later_one_is_retold():
    def export():
        return {"status": "started"}

    chat = Compacting(agent(call("export"), *["ok"] * 9, tools=[LongRunningFunctionTool(export)]), EVERY_TURN)
    (pending,) = chat.ask("F1")[0].get_function_calls()
    chat.talk("F2", "F3", reply(pending, {"rows": 3}))
    assert chat.seen()[2:] == ["model: call export", "user: result export {'rows': 3}"]
    chat.talk("F4", "F5", reply(pending, {"rows": 4}))
    assert "call export" not in str(chat.seen())
    assert chat.seen()[-1].endswith('`export` tool returned result: {"rows":4}')


def test_neither_an_interrupted_call_nor_a_reused_id_holds_summaries_up():
    answers = iter([Maybe.never(), {}, {}, {}])

    def work():
        return next(answers)

    same_id = types.Part(function_call=types.FunctionCall(name="work", id="call_0"))
    chat = Compacting(agent(same_id, *[same_id, "ok"] * 3, tools=[work]), EVERY_TURN)
    chat.finish("F1").dispose()
    chat.talk("F2", "F3", "F4")
    assert 'work #1 returned: {"error": "This call was interrupted' in prompt_of(chat.writer.requests[0])
    assert chat.seen() == [
        "user: SUMMARY Noted F1 F2 F3",
        "user: F4",
        "model: call work",
        "user: result work {}",
    ]


def test_a_resend_goes_on_from_the_step_that_failed():
    one, other = agent("1", "2", name="one"), agent("1", KeyError(), "2", name="other")
    chat = Compacting(SequentialAgent("steps", sub_agents=[one, other]), EVERY_TURN)
    chat.ask("F1")
    chat.finish("F2").assert_error(KeyError)
    assert [event.author for event in chat.ask("F2")] == ["other"]


APOLOGY = LlmResponse.from_text("Sorry.")
LONG_SUMMARY = "The user sent F1, and the agent agreed to it."


@pytest.mark.parametrize(
    ("summary", "hooks"),
    [
        (KeyError(), {}),
        (" \n", {}),
        (Flowable.empty(), {}),
        (Flowable.just(LlmResponse.from_text("Half", partial=True)), {}),
        (LlmResponse.from_text("Half", finish_reason="MAX_TOKENS"), {}),
        (LlmResponse(error_code="SAFETY"), {}),
        (types.Part(text="Hm", thought=True), {}),
        (KeyError(), {"on_model_error": lambda *_: APOLOGY}),
        (KeyError(), {"wrap_model": lambda context, request, source: source.on_error_return_item(APOLOGY)}),
        (LONG_SUMMARY, {"before_model": lambda context, request: APOLOGY if context.is_compaction else None}),
        (LONG_SUMMARY, {"after_model": lambda context, response: APOLOGY if context.is_compaction else None}),
        (
            LONG_SUMMARY,
            {"before_model": lambda context, _: raising(KeyError())() if context.is_compaction else None},
        ),
    ],
)
def test_a_summary_that_went_wrong_covers_nothing(summary, hooks, caplog):
    chat = Compacting(talker(), EVERY_TURN, plugin(**hooks), summaries=[summary])
    assert texts(chat.talk("F1", "F2")) == ["ok", "ok"]
    assert (chat.summaries, chat.seen()) == ([], ["user: F1", "model: ok", "user: F2"])
    assert "got no summary" in caplog.text


def test_a_summarizer_that_is_down_is_asked_ever_less_often():
    chat = Compacting(
        agent(*[call("fetch")] * 40, "done", tools=[fetching()]), AT_100, summaries=[KeyError()]
    )
    assert (chat.ask()[-1].text, len(chat.writer.requests)) == ("done", 6)


def test_plugins_see_the_call_and_the_agents_callbacks_do_not():
    seen, own = [], []
    watcher = plugin(before_model=lambda context, request: seen.append(context.is_compaction))
    chat = Compacting(
        talker(after_model_callback=lambda _, response: own.append(response.text)), EVERY_TURN, watcher
    )
    assert texts(chat.talk("F1", "F2", run_config=SSE)) == ["ok"] * 4
    assert (seen, set(own), len(chat.summaries)) == ([False, True, False], {"ok"}, 1)


def test_it_is_redacted_retried_and_paid_for():
    budget, spent = TokenBudgetPlugin(1000), []
    meter = plugin(after_run=lambda context: spent.append(budget.spent(context)))
    plugins = RetryPlugin(), RedactionPlugin([r"\S+@\S+"]), budget, meter
    chat = Compacting(
        talker(), EVERY_TURN, *plugins, summaries=[TimeoutError(), say("Mail ann@example.com", tokens=7)]
    )
    chat.talk("F1", "F2")
    assert (len(chat.summaries), spent) == (1, [0, 7])
    assert "ann@" not in chat.session.model_dump_json()


@pytest.mark.parametrize(
    ("rule", "first"), [("deny_input", "user: SUMMARY Noted F1"), ("deny_output", "user: F1")]
)
def test_a_summary_is_judged_as_an_agents_words(rule, first):
    chat = Compacting(talker(), EVERY_TURN, GuardrailPlugin(**{rule: ["Noted"]}))
    chat.talk("F1", "F2")
    assert chat.seen()[0] == first


@pytest.mark.parametrize("rule", ["password", lambda text: len(text) > 1200])
def test_a_rule_for_the_users_words_does_not_blank_the_summary(rule):
    chat = Compacting(
        talker("No password."),
        {"compaction_interval": 6, "overlap_size": 0},
        GuardrailPlugin(deny_input=[rule]),
    )
    chat.talk(*(f"F{number} {PADDING}" for number in range(7)))
    assert chat.seen()[0] == "user: SUMMARY Noted F0 F1 F2 F3 F4 F5"


@pytest.mark.parametrize(("rule", "kept"), [("deny_input", "F2"), ("deny_output", "F1")])
def test_each_message_in_a_summary_is_judged_as_its_speakers(rule, kept):
    chat = Compacting(talker("Your password is F2."), EVERY_TURN, GuardrailPlugin(**{rule: "password"}))
    chat.talk("My password is F1.", "Again.", "Thanks.")
    assert any(f"password is {kept}" in prompt_of(request) for request in chat.writer.requests)
    assert chat.seen()[0] == f"user: SUMMARY Noted {kept}"


def test_a_fallback_may_write_it():
    chat = Compacting(talker(), EVERY_TURN, FallbackPlugin(ScriptedLlm([facts])), summaries=[TimeoutError()])
    chat.talk("F1", "F2")
    assert chat.seen()[0] == "user: SUMMARY Noted F1"


def test_plugins_that_shape_the_agents_prompt_leave_it_alone():
    def look():
        return types.Part.from_bytes(data=b"png", mime_type="image/png")

    filters = ContextFilterPlugin(
        1, custom_filter=lambda contents: [each for each in contents if "F1" not in str(each)]
    )
    plugins = GlobalInstructionPlugin("Rhyme."), MultimodalToolResultsPlugin(), filters
    chat = Compacting(
        agent("ok", call("look"), "ok", tools=[look]),
        {"token_threshold": 10, "event_retention_size": 1},
        *plugins,
    )
    chat.talk("F1", "F2")
    (request,) = chat.writer.requests
    assert (request.instruction_text, facts(request), len(request.contents[0].parts)) == ("", "Noted F1", 1)
    assert chat.requests[-1].contents[-1].parts[-1].inline_data.data == b"png"


def test_a_context_filter_keeps_the_summary():
    chat = Compacting(talker(), {"compaction_interval": 3, "overlap_size": 0}, ContextFilterPlugin(1))
    chat.talk("F1", "F2", "F3", "F4", "F5")
    assert chat.seen() == ["user: SUMMARY Noted F1 F2 F3", "user: F5"]


def test_two_like_conversations_both_get_a_summary_under_a_cache():
    chat = Compacting(talker(), EVERY_TURN, CachePlugin(scope="app"))
    chat.talk("F1", "F2", user_id="first")
    chat.talk("F1", "F2")
    assert len(chat.summaries) == 1


@pytest.mark.parametrize(
    "refusal", [RuntimeError(TOO_LONG), LlmResponse(error_code="CONTEXT_WINDOW_EXCEEDED")]
)
def test_a_refused_request_is_summarized_and_sent_once_more(refusal):
    heard = []
    hooks = plugin(
        before_model=lambda context, _: heard.append("before"),
        after_model=lambda *_: heard.append("end"),
        on_model_error=lambda *_: heard.append("end") or APOLOGY,
    )
    chat = Compacting(agent("ok", refusal, "fits"), NEVER, hooks)
    assert texts(chat.talk(f"F1 {PADDING}", "F2")) == ["ok", "fits"]
    assert (chat.seen(), heard) == (
        ["user: SUMMARY Noted F1", "model: ok", "user: F2"],
        ["before", "end"] * 4,
    )


def test_a_second_refusal_is_an_error_that_names_the_setting():
    chat = Compacting(agent("ok", RuntimeError(TOO_LONG), RuntimeError(TOO_LONG)), NEVER)
    chat.ask("F1")
    with pytest.raises(RuntimeError, match="events_compaction_config could not"):
        chat.run("F2").to_list().blocking_get()


def test_an_app_without_compaction_is_told_the_setting():
    (event,) = Chat(agent(LlmResponse(error_code="CONTEXT_WINDOW_EXCEEDED"))).ask()
    assert "App(..., events_compaction_config=" in event.error_message
    with (
        GeminiServer(window=1) as server,
        pytest.raises(Exception, match="events_compaction_config=") as caught,
    ):
        Chat(LlmAgent("a", model=server.model())).run().to_list().blocking_get()
    assert (caught.value.code, "events_compaction_config=" in str(caught.value)) == (400, True)


def test_more_than_the_summarizer_can_take_is_folded_in_by_pieces():
    def fetch():
        return {"page": " ".join(f"F{number} {PADDING}" for number in range(60))}

    def small(answer):
        return lambda request: (
            RuntimeError(TOO_LONG) if len(str(outline(request))) > 3000 else answer(request)
        )

    worker = agent(call("fetch"), *[small(lambda _: "done")] * 2, tools=[fetch])
    chat = Compacting(worker, NEVER, summaries=[small(facts)])
    assert chat.ask("go")[-1].text == "done"
    assert chat.seen() == [
        "user: go",
        "user: SUMMARY Noted " + " ".join(f"F{number}" for number in range(60)),
    ]


def test_a_prompt_that_leaves_no_room_for_the_summary_is_halved():
    def cramped(request):
        return (
            LlmResponse.from_text("No", finish_reason="MAX_TOKENS")
            if len(prompt_of(request)) > 3000
            else facts(request)
        )

    chat = Compacting(talker(), EVERY_TURN, summaries=[cramped])
    chat.talk(f"F1 {PADDING * 15} F2", "F3")
    assert chat.seen() == ["user: SUMMARY Noted F1 F2", "user: F3"]


def test_it_has_a_lane_and_is_replayed(tmp_path):
    chat = Compacting(talker(), EVERY_TURN, RecordingPlugin(tmp_path))
    chat.talk("F1", "F2", "F3")
    chat.runner.close().blocking_await()
    (file,) = tmp_path.rglob("*.jsonl")
    marbles.replay(file, Compacting(talker("unused"), EVERY_TURN, summaries=[KeyError()]).app).expect_same()
    busy = Compacting(agent(*[call("fetch")] * 2, "done", tools=[fetching()]), AT_100)
    assert "model.writer" in str(marbles.run(busy.app))


@pytest.mark.parametrize("turns", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_conversation_on_sqlite_never_outgrows_the_window(turns, tmp_path):
    replies = [completion("All right. " + PADDING)]
    config = EventsCompactionConfig(token_threshold=500, event_retention_size=2)
    with OpenAIServer(replies, repeat=True, window=1000) as server:
        for _ in range(4):  # Each time as after a restart.
            store = DatabaseSessionService(tmp_path / "sessions.db")
            app = App(
                name="app", root_agent=LlmAgent("a", model=server.model()), events_compaction_config=config
            )
            with Runner(app=app, session_service=store, auto_create_session=True) as runner:
                for number in range(turns // 4):
                    message = PADDING * (12 if number % 10 == 9 else 1)  # Some pass the window at one step.
                    (event,) = runner.run(user_id="u", session_id="s", new_message=message)
                    assert event.text.startswith("All right.")
            session = store.get_session(app_name="app", user_id="u", session_id="s").blocking_get()
            store.close().blocking_await()
    said = [event.id for event in session.events if event.content]
    covered = [
        id
        for event in session.events
        if event.actions.compaction
        for id in event.actions.compaction.event_ids
    ]
    assert (len(said), covered, server.refused) == (2 * turns, said[: len(covered)], [])
    assert len(said) - len(covered) < 12
    assert len(server.requests) < 1.6 * turns


@pytest.mark.parametrize(
    "build",
    [
        lambda: EventsCompactionConfig(),
        lambda: EventsCompactionConfig(token_threshold=5),
        lambda: EventsCompactionConfig(**AT_100, overlap_size=1),
        lambda: EventsCompactionConfig(token_threshold=0, event_retention_size=1),
        lambda: EventsCompactionConfig(**AT_100, summarizer=ScriptedLlm()),
        lambda: LlmEventSummarizer(prompt_template="Sum it up."),
        lambda: LlmEventSummarizer(prompt_template='{"json": 1} {conversation_history}'),
        lambda: App(name="app", root_agent=agent(), events_compaction_config=AT_100),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises((ValueError, TypeError), match=r"token_threshold|[sS]ummarizer"):
        build()
