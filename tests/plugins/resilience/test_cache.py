from itertools import count

import pytest
from google.genai import types

from rxadk import BasePlugin, Flowable, LlmResponse, Maybe
from rxadk.plugins import CachePlugin, HedgePlugin, RetryPlugin, TimeoutPlugin, TokenBudgetPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, chunks

say, call = ScriptedLlm.say, ScriptedLlm.call


def asker(script, *plugins, **options):
    """Each question opens a new session, so that requests can repeat."""
    chat, sessions = Chat(script, *plugins, **options), count()
    return lambda text="hi", **run: chat.events(text, session=str(next(sessions)), **{"seconds": 1} | run)


def test_a_hit_is_marked_and_reports_no_tokens():
    ask = asker([say("a", tokens=9)], CachePlugin())
    [miss], [hit] = ask(), ask()
    assert (miss.text, miss.usage_metadata.total_token_count, miss.custom_metadata) == ("a", 9, None)
    assert (hit.text, hit.usage_metadata, hit.custom_metadata) == ("a", None, {"cache_hit": True})


@pytest.mark.parametrize(
    ("scope", "replies"),
    [("user", "aabc"), ("session", "abcd"), ("app", "aaaa"), (lambda context: context.user_id[0], "aaab")],
)
def test_scope_says_who_shares(scope, replies):
    ask = asker(list("abcd"), CachePlugin(scope=scope))
    assert "".join(ask(user=user)[0].text for user in ("ann", "ann", "al", "bo")) == replies


def test_users_do_not_share_by_default():
    ask = asker(["a", "b"], CachePlugin())
    assert [ask(user=user)[0].text for user in "xy"] == ["a", "b"]


def test_a_scope_function_that_finds_no_tenant_fails_the_call():
    Chat(["a"], CachePlugin(scope=lambda context: context.state.get("tenant"))).run().assert_error(TypeError)


@pytest.mark.parametrize(
    "edit",
    [
        lambda request: request.append_instructions("Be brief."),
        lambda request: setattr(request, "model", "other"),
        lambda request: setattr(request.config, "temperature", 0.0),
        lambda request: setattr(request.config, "response_schema", types.Part),
        lambda request: request.contents[0].parts.append(
            types.Part.from_bytes(data=b"\xff", mime_type="a/b")
        ),
    ],
)
def test_the_key_is_the_request_after_every_edit(edit):
    def maybe_edit(context, request):
        if context.session_id != "0":
            edit(request)

    ask = asker(["a", "b"], CachePlugin(), before_model_callback=maybe_edit)
    assert [ask()[0].text for _ in range(3)] == ["a", "b", "b"]


def test_it_cannot_answer_ahead_of_a_later_policy():
    class Policy(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            return Maybe.just(say("no")) if callback_context.session_id == "1" else Maybe.empty()

    ask = asker(["a"], CachePlugin(), Policy("policy"))
    assert [ask()[0].text for _ in range(3)] == ["a", "no", "a"]


def test_entries_expire_whether_or_not_they_are_used():
    ask = asker(["a", "b"], CachePlugin(max_age=10))
    assert [ask(seconds=5)[0].text for _ in range(3)] == ["a", "a", "b"]


def test_the_entry_used_longest_ago_goes():
    ask = asker(list("abcd"), CachePlugin(max_entries=2))
    assert "".join(ask(question)[0].text for question in "xyxzxy") == "abacad"


@pytest.mark.parametrize(
    "turn",
    [
        ConnectionError(),
        Flowable.just(say("a")).concat_with(Flowable.error(ConnectionError())),
        Flowable.just(say("a")).concat_with(Flowable.never()),
        LlmResponse.from_text("a", error_code="INCOMPLETE_RESPONSE"),
        LlmResponse.from_text("a", finish_reason="MAX_TOKENS"),
        LlmResponse.from_text("a", partial=True),
        LlmResponse(),
        LlmResponse.from_text("\n"),
    ],
)
def test_only_a_whole_good_reply_is_kept(turn):
    chat = Chat([turn, "fresh"], CachePlugin())
    chat.run(session="first").dispose()
    assert chat.say(session="second") == "fresh"


def test_a_hit_on_a_streamed_reply_has_no_chunks():
    ask = asker([["a", "b"]], CachePlugin())
    assert chunks(ask(stream=True)) == "ab"
    assert [(event.text, event.partial) for event in ask(stream=True)] == [("ab", None)]


def test_edits_to_a_reply_do_not_reach_the_entry():
    def shout(context, response):
        response.content.parts[0].text += "!"

    ask = asker(["a"], CachePlugin(), after_model_callback=shout)
    assert [ask()[0].text for _ in range(3)] == ["a!"] * 3


def test_a_turn_with_tools_is_served_with_new_call_ids_and_costs_no_budget():
    looks = []

    def look() -> None:
        looks.append(1)

    asked = call("look", tokens=50)
    asked.get_function_calls()[0].id = "from-the-model"
    ask = asker([asked, "done"], TokenBudgetPlugin(10, message="out"), CachePlugin(), tools=[look])
    first, second, third = ask(), ask(), ask()
    assert [events[-1].text for events in (first, second, third)] == ["out", "done", "done"]
    assert len({events[0].get_function_calls()[0].id for events in (first, second, third)}) == len(looks) == 3


def test_clear_forgets_everything():
    ask = asker(["a", "b"], cache := CachePlugin())
    ask()
    cache.clear()
    assert ask()[0].text == "b"


@pytest.mark.parametrize("options", [{"scope": "tenant"}, {"max_entries": 0}, {"max_age": None}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"CachePlugin's {next(iter(options))}"):
        CachePlugin(**options)


@pytest.mark.parametrize("others", [[], [RetryPlugin(), HedgePlugin(5), TimeoutPlugin(9)]])
def test_a_reply_that_after_model_refuses_is_not_kept(others):
    class Moderation(BasePlugin):
        def after_model_callback(self, callback_context, llm_response):
            if llm_response.text == "rude":
                return LlmResponse.from_text("no", custom_metadata={"refused_by": self.name})
            return None

    ask = asker(["rude", "nice"], CachePlugin(), *others, Moderation("moderation"))
    assert [ask()[-1].text for _ in range(3)] == ["no", "nice", "nice"]
