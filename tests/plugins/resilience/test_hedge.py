import pytest

from rxadk import BasePlugin, Flowable, LlmResponse, Refusal, RunConfig
from rxadk.plugins import HedgePlugin
from tests.support.guards import Chat, chunks

CUT = LlmResponse(error_code="INCOMPLETE_RESPONSE")
FAILURES = [Flowable.error(ConnectionError()), Flowable.just(CUT), Flowable.empty()]


def after(seconds, text):
    return Flowable.just(LlmResponse.from_text(text)).delay_subscription(seconds)


def test_a_call_that_answers_in_time_is_made_once():
    chat = Chat([after(1, "first")], HedgePlugin(2))
    assert (chat.say(), len(chat.model.requests)) == ("first", 1)


@pytest.mark.parametrize(("first", "winner", "loser"), [(9, "hedge", "first"), (3, "first", "hedge")])
def test_the_slower_call_is_cancelled(first, winner, loser):
    finished = []
    script = [
        after(seconds, text).do_on_next(finished.append) for seconds, text in [(first, "first"), (2, "hedge")]
    ]
    chat = Chat(script, HedgePlugin(2))
    assert chat.say() == winner
    assert loser not in [each.text for each in finished]
    assert chat.model.requests[0].contents == chat.model.requests[1].contents


@pytest.mark.parametrize("failure", FAILURES)
def test_a_call_that_fails_leaves_the_other_running(failure):
    assert Chat([after(9, "first"), failure], HedgePlugin(2)).say() == "first"
    assert Chat([failure.delay_subscription(3), after(9, "hedge")], HedgePlugin(2)).say() == "hedge"


@pytest.mark.parametrize("seconds", [3, 9], ids=["the first call fails first", "the hedge fails first"])
def test_if_both_fail_the_first_calls_failure_is_passed_on(seconds):
    hedge = Flowable.error(KeyError()).delay_subscription(3)
    Chat([FAILURES[0].delay_subscription(seconds), hedge], HedgePlugin(2)).run().assert_error(ConnectionError)
    [event] = Chat([FAILURES[1].delay_subscription(seconds), hedge], HedgePlugin(2)).events()
    assert event.error_code == CUT.error_code
    assert Chat([FAILURES[2].delay_subscription(seconds), hedge], HedgePlugin(2)).events() == []


def test_a_failure_before_the_delay_is_not_hedged():
    chat = Chat([ConnectionError(), "never"], HedgePlugin(2))
    chat.run().assert_error(ConnectionError)
    assert len(chat.model.requests) == 1


def test_a_stream_that_has_begun_is_not_hedged_and_its_failure_is_passed_on():
    stream = Flowable.just(LlmResponse.from_text("a", partial=True)).concat_with(
        FAILURES[0].delay_subscription(9)
    )
    chat = Chat([stream, "never"], HedgePlugin(2))
    assert chunks(chat.run(stream=True).assert_error(ConnectionError).values) == "a"
    assert len(chat.model.requests) == 1


def test_cancelling_the_run_cancels_both_calls():
    disposed = []
    chat = Chat([Flowable.never().do_on_dispose(lambda: disposed.append(1))] * 2, HedgePlugin(2))
    chat.run().dispose()
    chat.clock.advance_by(1)
    assert disposed == [1, 1]


@pytest.mark.parametrize("delay", [0, -1, "2", None])
def test_a_bad_delay_is_refused(delay):
    with pytest.raises(ValueError, match="HedgePlugin's delay"):
        HedgePlugin(delay)


def test_a_hedge_that_a_guard_refuses_leaves_the_first_call_running():
    class OneCall(BasePlugin):
        def gate_model(self, callback_context, llm_request, source):
            if chat.model.requests:
                raise Refusal("no")

    chat = Chat([after(9, "first")], HedgePlugin(2), OneCall("one"))
    [event] = chat.events()
    assert (event.text, event.custom_metadata) == ("first", None)
    assert chat.say() == "no"


def test_no_hedge_is_sent_past_max_llm_calls():
    chat = Chat([after(9, "first")], HedgePlugin(2))
    config = RunConfig(max_llm_calls=1)
    run = chat.runner.run_async(user_id="u", session_id="s", new_message="hi", run_config=config).test(
        chat.clock
    )
    chat.clock.advance_by(10)
    assert [event.text for event in run.assert_complete().values] == ["first"]
