import pytest

from rxadk import Flowable, LlmAgent, LlmResponse
from rxadk.plugins import CircuitBreakerPlugin, CircuitOpenError, FallbackPlugin, RetryPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat

DOWN, CUT = ConnectionError(), LlmResponse(error_code="INCOMPLETE_RESPONSE")
OPEN = "CircuitOpenError"


def breaker(failures=2):
    return CircuitBreakerPlugin(failures, reset_after=30)


def outcomes(chat, count):
    """Of runs that are one second apart: each one's text, or the name of its error."""
    runs = [chat.run(seconds=1) for _ in range(count)]
    return [type(run.error).__name__ if run.error else run.values[-1].text for run in runs]


def slow(source, seconds):
    return source.delay_subscription(seconds)


def test_it_opens_after_failures_in_a_row_and_then_calls_no_model():
    chat = Chat([DOWN, "ok", DOWN, DOWN], breaker())
    assert outcomes(chat, 6) == ["ConnectionError", "ok", "ConnectionError", "ConnectionError", OPEN, OPEN]
    assert len(chat.model.requests) == 4


def test_a_failure_that_is_not_transient_does_not_count():
    assert outcomes(Chat([KeyError(), KeyError(), "ok"], breaker()), 3) == ["KeyError", "KeyError", "ok"]


def test_a_cut_reply_and_a_failure_in_mid_stream_count():
    stream = Flowable.just(LlmResponse.from_text("a", partial=True)).concat_with(Flowable.error(DOWN))
    assert outcomes(Chat([CUT, stream], breaker()), 3)[-1] == OPEN


@pytest.mark.parametrize(
    ("probe", "expected"), [("ok", ["ok", "ConnectionError", "ok"]), (DOWN, ["ConnectionError", OPEN, OPEN])]
)
def test_a_probe_closes_it_or_opens_it_again(probe, expected):
    chat = Chat([DOWN, DOWN, probe, DOWN, "ok"], breaker())
    outcomes(chat, 2)
    chat.clock.advance_by(30)
    assert outcomes(chat, 3) == expected


@pytest.mark.parametrize("release", ["cancel", "wait"])
def test_one_probe_at_a_time_and_one_that_proves_nothing_makes_way(release):
    chat = Chat([DOWN, Flowable.never(), "ok"], breaker(1))
    chat.run(seconds=30)
    probe = chat.run(session="probe", seconds=1)
    assert outcomes(chat, 1) == [OPEN]
    probe.dispose() if release == "cancel" else chat.clock.advance_by(30)
    chat.clock.advance_by(1)
    assert outcomes(chat, 1) == ["ok"]


def test_a_call_from_before_it_opened_does_not_close_it():
    chat = Chat([slow(Flowable.just(LlmResponse.from_text("late")), 5), DOWN], breaker(1))
    early = chat.run(session="early", seconds=1)
    chat.run(seconds=10)
    assert (early.values[-1].text, outcomes(chat, 1)) == ("late", [OPEN])


def test_each_model_has_a_circuit_of_its_own():
    shared = breaker(1)
    assert outcomes(Chat([DOWN], shared), 2)[-1] == OPEN
    assert Chat(LlmAgent(name="other", model=ScriptedLlm(["ok"], model="other")), shared).say() == "ok"


def test_while_it_is_open_the_fallback_answers_at_once_and_the_retry_does_not_wait():
    spare = ScriptedLlm(["spare"], model="spare", repeat=True)
    chat = Chat([CUT, CUT], FallbackPlugin(spare), RetryPlugin(delay=5, jitter=False), breaker())
    assert chat.say(seconds=20) == "spare"
    assert outcomes(chat, 1) == ["spare"]
    assert len(chat.model.requests) == 2


def test_the_error_names_the_model_and_the_wait():
    chat = Chat([DOWN], breaker(1))
    chat.run(seconds=10)
    error = chat.run().assert_error(CircuitOpenError).error
    assert "'scripted'" in str(error) and "20.0 s" in str(error)


@pytest.mark.parametrize("options", [{"failures": 0}, {"reset_after": "30"}, {"when": 3}])
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"CircuitBreakerPlugin's {next(iter(options))}"):
        CircuitBreakerPlugin(**options)


def test_a_spare_with_the_name_of_the_failing_model_has_its_own_circuit():
    down, spare = (ScriptedLlm([turn], model="qwen3", repeat=True) for turn in (DOWN, "spare"))
    chat = Chat(LlmAgent("agent", model=down), FallbackPlugin(spare), breaker(1))
    assert outcomes(chat, 3) == ["spare"] * 3
    assert len(down.requests) == 1


def test_apps_share_a_circuit_for_one_name_on_one_server():
    shared = breaker(1)

    def outcome(turn, base_url):
        model = ScriptedLlm([turn], model="qwen3")
        model.base_url = base_url
        return outcomes(Chat(LlmAgent("agent", model=model), shared), 1)[0]

    assert outcome(DOWN, "http://one") == "ConnectionError"
    assert outcome("ok", "http://one") == OPEN
    assert outcome("ok", "http://two") == "ok"
