import pytest

from rxadk import Completable, Gemini, InMemoryRunner, LlmAgent, LlmResponse
from rxadk.plugins import FallbackPlugin, GuardrailPlugin, RedactionPlugin, RetryPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, chunks, dump


@pytest.mark.parametrize("failure", [ConnectionError(), LlmResponse(error_code="INCOMPLETE_RESPONSE")])
def test_each_model_is_tried_in_turn_with_the_same_request(failure):
    second, third, fourth = (
        ScriptedLlm([turn], model=name) for name, turn in [("b", failure), ("c", ["o", "k"]), ("d", "")]
    )
    chat = Chat([failure], FallbackPlugin(second, third, fourth))
    assert chunks(chat.events(stream=True)) == "ok"
    assert (third.requests[0].model, third.requests[0].contents) == ("c", chat.model.requests[0].contents)
    assert fourth.requests == []


def test_the_last_models_error_comes_through():
    Chat([ConnectionError()], FallbackPlugin(ScriptedLlm([last := TimeoutError()]))).run().assert_error(last)


@pytest.mark.parametrize("turn", [ValueError(), ["a", ConnectionError()]])
def test_no_fallback_for_a_lasting_failure_or_after_a_chunk(turn):
    spare = ScriptedLlm(["never"])
    Chat([turn], FallbackPlugin(spare)).run(stream=True).assert_error(Exception)
    assert spare.requests == []


def test_a_retry_after_it_is_used_up_first():
    chat = Chat([ConnectionError()] * 3, FallbackPlugin(ScriptedLlm(["spare"])), RetryPlugin(2))
    assert (chat.say(), len(chat.model.requests)) == ("spare", 3)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "guard", [RedactionPlugin("secret", longest=6), GuardrailPlugin(deny_output="secret")]
)
def test_guards_hold_for_the_fallback_in_either_order(guard, order):
    spare = ScriptedLlm([["the sec", "ret is not for you to know"]])
    events = Chat([ConnectionError()], *[guard, FallbackPlugin(spare)][::order]).events(stream=True)
    assert len(spare.requests) == 1
    assert "sec" not in dump(*events)


@pytest.mark.parametrize("order", [1, -1])
def test_the_fallback_gets_a_redacted_request_in_either_order(order):
    spare = ScriptedLlm(["ok"])
    plugins = [RedactionPlugin("secret"), FallbackPlugin(spare)][::order]
    Chat([ConnectionError()], *plugins, instruction="Use {temp:key}.").say(state={"temp:key": "secret"})
    assert spare.requests[0].instruction_text.startswith("Use [REDACTED].")


def test_it_closes_only_the_models_that_it_built(monkeypatch):
    closed = []
    monkeypatch.setattr(
        Gemini, "close", lambda self: Completable.from_action(lambda: closed.append(self.model))
    )
    plugin = FallbackPlugin("gemini-by-name", Gemini("gemini-lent"))
    InMemoryRunner(LlmAgent(name="a", model=ScriptedLlm()), plugins=[plugin]).close().blocking_await()
    assert closed == ["gemini-by-name"]


@pytest.mark.parametrize("models", [(), (["gemini-3.5-flash"],), (None,)])
def test_bad_models_are_refused(models):
    with pytest.raises(TypeError, match="takes models or their names"):
        FallbackPlugin(*models)
