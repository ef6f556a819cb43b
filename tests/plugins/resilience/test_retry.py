import httpx2
import pytest
from google.genai.errors import ClientError

from rxadk import Flowable, LlmResponse
from rxadk.plugins import RetryPlugin
from rxadk.rx import now
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, chunks

CUT = LlmResponse(error_code="INCOMPLETE_RESPONSE")


def status(code, **headers):
    return ClientError(
        code, {}, httpx2.Response(code, headers={k.replace("_", "-"): v for k, v in headers.items()})
    )


def timed(turns, plugin):
    """When each call was made, and how the run ended."""
    times = []
    script = [lambda _, turn=turn: times.append(now()) or turn for turn in turns]
    return times, Chat(script, plugin).run(seconds=500)


def test_the_wait_doubles_up_to_its_limit():
    times, run = timed([status(429)] * 4 + ["ok"], RetryPlugin(4, max_delay=5, jitter=False))
    assert times == [0, 1, 3, 7, 12]
    assert run.assert_complete().values[-1].text == "ok"


def test_jitter_takes_up_to_half_off():
    waits = {timed([status(429), "ok"], RetryPlugin(delay=8))[0][1] for _ in range(10)}
    assert len(waits) > 1 and all(4 <= wait <= 8 for wait in waits)


@pytest.mark.parametrize("retries", [0, 2, 50])
def test_the_last_error_comes_through_as_itself(retries):
    errors = [ConnectionError(index) for index in range(retries + 2)]
    times, run = timed(errors, RetryPlugin(retries, max_delay=1))
    run.assert_error(errors[retries])
    assert len(times) == retries + 1


@pytest.mark.parametrize("failure", [status(400), ValueError(), LlmResponse(error_code="SAFETY")])
def test_a_lasting_failure_is_not_repeated(failure):
    assert timed([failure, "never"], RetryPlugin())[0] == [0]


@pytest.mark.parametrize(
    ("header", "times"), [("7", [0, 7]), ("nan", [0, 1]), ("3600", [0]), ("Fri, 1 Jan 2100", [0, 1])]
)
def test_retry_after_is_honoured_up_to_max_delay(header, times):
    assert timed([status(429, retry_after=header), "ok"], RetryPlugin(jitter=False))[0] == times


def test_a_reply_cut_before_any_chunk_is_repeated_and_the_last_one_is_kept():
    assert Chat([CUT, "ok"], RetryPlugin()).say() == "ok"
    assert [event.error_code for event in Chat([CUT, CUT], RetryPlugin(1)).events()] == [CUT.error_code]


@pytest.mark.parametrize("ending", [Flowable.error(ConnectionError()), Flowable.just(CUT)])
@pytest.mark.parametrize("earlier", [[], [ConnectionError()]])
def test_nothing_is_replayed_after_a_chunk(earlier, ending):
    stream = Flowable.just(LlmResponse.from_text("a", partial=True)).concat_with(ending)
    chat = Chat([*earlier, stream, ["never"]], RetryPlugin())
    assert chunks(chat.run(stream=True).values) == "a"
    assert len(chat.model.requests) == len(earlier) + 1


@pytest.mark.parametrize(("tools", "calls"), [((), 1), (["other"], 1), ("fetch", 2)])
def test_a_tool_is_repeated_only_when_named(tools, calls):
    made = []

    def fetch() -> None:
        made.append(1)
        if len(made) == 1:
            raise ConnectionError

    run = Chat([ScriptedLlm.call("fetch"), "ok"], RetryPlugin(tools=tools), tools=[fetch]).run()
    run.assert_complete() if calls == 2 else run.assert_error(ConnectionError)
    assert len(made) == calls


def test_it_waits_as_long_as_geminis_quota_error_asks():
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12s"}]
    quota = ClientError(429, {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}})
    chat = Chat([quota, "ok"], RetryPlugin())
    run = chat.run(seconds=12.5)
    assert len(chat.model.requests) == 1
    chat.clock.advance_by(1.0)
    assert run.values[-1].text == "ok"


def test_cancelling_ends_the_wait():
    chat = Chat([status(429), "never"], RetryPlugin(delay=10))
    chat.run(seconds=1).dispose()
    chat.clock.advance_by(100)
    assert len(chat.model.requests) == 1


def test_when_chooses_the_failures_and_the_log_has_no_error_text(caplog):
    plugin = RetryPlugin(when=lambda failure: isinstance(failure, KeyError), jitter=False)
    assert Chat([KeyError("private"), "ok"], plugin).say() == "ok"
    assert caplog.messages == ["[retry] The model 'scripted' failed (KeyError). Trying again in 1.0 s."]


@pytest.mark.parametrize(
    "options",
    [{"retries": -1}, {"retries": 51}, {"delay": 0}, {"max_delay": "9"}, {"tools": [len]}, {"when": 3}],
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"RetryPlugin's {next(iter(options))}"):
        RetryPlugin(**options)
