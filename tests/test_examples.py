"""Whole programs, as users write them."""

from collections import Counter

from google.genai import types

from rxadk import BasePlugin, Completable, LlmResponse, Maybe
from rxadk.examples import briefing
from tests.support.core import Chat, agent, call, results, texts


def test_the_briefing_fans_out_retries_and_loops():
    chat = Chat(briefing.app.root_agent, *briefing.app.plugins)
    authors = [event.author for event in chat.ask()]
    assert authors == ["optimist", "pessimist", "writer", "critic", "writer", "critic", "critic"]
    assert chat.session.state["draft"].endswith("meet the rent.")


def test_a_stateful_plugin_in_javas_shape():
    class Allowance(BasePlugin):
        def __init__(self, tokens):
            super().__init__("allowance")
            self.tokens, self.used = tokens, Counter()

        def before_model_callback(self, ctx, req):
            if self.used[ctx.invocation_id] < self.tokens:
                return Maybe.empty()
            return Maybe.just(LlmResponse(content=types.Content(parts=[types.Part.from_text(text="Spent.")])))

        def after_model_callback(self, ctx, resp):
            self.used[ctx.invocation_id] += resp.usage_metadata.total_token_count
            return Maybe.empty()

        def after_run_callback(self, ctx):
            return Completable.from_action(lambda: self.used.pop(ctx.invocation_id))

    def ledger():
        return {}

    allowance, seen = Allowance(40_000), []
    turns = [call("ledger", tokens=tokens) for tokens in (9_200, 14_100, 16_800)]
    chat = Chat(agent(*turns, tools=[ledger], after_model_callback=lambda *_: seen.append(1)), allowance)
    events = chat.ask()
    assert (events[-1].text, events[-1].content.role, len(results(events)), len(seen)) == (
        "Spent.",
        "model",
        3,
        3,
    )
    assert (chat.runner.plugin_manager.get_plugin("allowance"), allowance.used) == (allowance, {})


def test_callbacks_in_adk_pythons_shape():
    def screen(callback_context, llm_request):
        if any("forbidden" in (part.text or "") for part in llm_request.contents[-1].parts):
            return LlmResponse(content=types.ModelContent("Not that."))
        return None

    def apologise(callback_context, llm_request, error):
        return LlmResponse(content=types.ModelContent("Try later."))

    chat = Chat(agent(ConnectionError(), before_model_callback=screen, on_model_error_callback=apologise))
    assert texts(chat.ask("forbidden") + chat.ask("fine")) == ["Not that.", "Try later."]
