"""A small conversation for the tests of the observing plugins."""

from contextlib import suppress

from google.genai import types

from rxadk import BasePlugin, InMemoryRunner, LlmAgent, LlmResponse, Maybe
from rxadk.testing import ScriptedLlm


def lookup(order: int, password: str = "") -> dict:
    """Find an order."""
    return {"status": "shipped"}


def broken() -> dict:
    """Fail."""
    raise OSError("GET /orders?api_key=hunter2 failed")


def shipped():
    usage = types.GenerateContentResponseUsageMetadata(
        prompt_token_count=10, candidates_token_count=3, thoughts_token_count=2, total_token_count=15
    )
    return LlmResponse.from_text(
        "It shipped.", usage_metadata=usage, finish_reason="STOP", model_version="v1"
    )


def support(*turns, tools=(lookup, broken), **options):
    """By default it looks up an order and then answers, as often as it is asked."""
    turns = turns or (ScriptedLlm.call("lookup", {"order": 7, "password": "hunter2"}), shipped())
    model = ScriptedLlm(turns, model="gemini-test", repeat=True)
    return LlmAgent(name="support", model=model, tools=list(tools), **options)


def runner_for(*plugins, agent=None):
    return InMemoryRunner(agent or support(), app_name="shop", plugins=plugins, auto_create_session=True)


def ask(runner, message="Where is order 7?", **options):
    return runner.run_async(**({"user_id": "ann", "session_id": "s1", "new_message": message} | options))


def converse(*plugins, agent=None, fails=(), **options):
    """One run, and then the runner closes."""
    with runner_for(*plugins, agent=agent) as runner, suppress(fails):
        return ask(runner, **options).to_list().blocking_get()


def answering(name, hook, answer):
    """A plugin that gives `answer` at `hook`."""
    return type("Answering", (BasePlugin,), {f"{hook}_callback": lambda *_: Maybe.just(answer)})(name)


class Retry(BasePlugin):
    def wrap_model(self, callback_context, llm_request, source):
        return source.retry(1)
