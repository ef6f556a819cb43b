"""The messages here have the wording of the providers that their ids name."""

import json

import pytest

from rxadk import LlmResponse
from rxadk.models import is_too_long, is_transient, retry_after
from rxadk.plugins import RetryPlugin
from tests.support.gemini_server import GeminiServer, Raw, Status, reply, text
from tests.support.models import ask, request, runner_for, turn
from tests.support.openai_server import OpenAIServer, completion, delta

openai = pytest.importorskip("openai")
both_ways = pytest.mark.parametrize("stream", [False, True])

TOO_LONG = {
    "gemini": "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
    "openai": "Your input exceeds the context window of this model.",
    "vllm": "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens.",
    "llama.cpp": "request (4390 tokens) exceeds the available context size (4096 tokens), try increasing it",
    "llama.cpp 500": "Context size has been exceeded.",
    "llama-cpp-python": "Requested tokens (2285) exceed context window of 2048",
    "ollama": "prompt too long; exceeded max context length by 12 tokens",
    "ollama local": "the input length exceeds the context length",
    "anthropic": "prompt is too long: 213462 tokens > 200000 maximum",
    "anthropic output": "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000",
    "bedrock": "Input is too long for requested model.",
    "mistral": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    "xai": "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "groq": "Please reduce the length of the messages or completion.",
    "lm studio": "The number of tokens to keep from the initial prompt is greater than the context length",
    "kimi": "Your request exceeded model token limit: 262144 (requested: 291351)",
}


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status_code = status


@pytest.fixture
def server():
    with OpenAIServer() as server:
        yield server


async def failure_of(server, answer, stream=False):
    with pytest.raises(openai.APIError) as raised:
        await ask(server.script([answer]).model(), stream=stream)
    return raised.value


@pytest.mark.parametrize("provider", TOO_LONG)
def test_a_request_that_is_too_long_is_known_by_its_words_and_never_transient(provider):
    message = TOO_LONG[provider]
    failures = [
        Refusal(400, message),
        Refusal(500, message),
        LlmResponse(error_code="INVALID_ARGUMENT", error_message=message),
        ExceptionGroup("both", [Refusal(400, message), Refusal(413, "")]),
    ]
    assert [(is_too_long(each), is_transient(each)) for each in failures] == [(True, False)] * 4


@pytest.mark.parametrize(
    "failure",
    [
        Refusal(429, "Too many input tokens. Please wait."),
        Refusal(413, "Request too large for model on tokens per minute (TPM): Limit 6000."),
        Refusal(400, "Invalid 'user': string too long."),
        Refusal(400, "max_tokens must be less than 8192."),
        TimeoutError("context deadline exceeded"),
        LlmResponse(error_code="MAX_TOKENS"),
        LlmResponse(error_code="SAFETY", error_message="I cannot say whether your prompt is too long."),
        LlmResponse.from_text("Your prompt is too long."),
    ],
)
def test_other_failures_are_not_too_long(failure):
    assert not is_too_long(failure)


@both_ways
@pytest.mark.parametrize(("kind", "answer"), [(GeminiServer, text("ok")), (OpenAIServer, completion("ok"))])
async def test_each_stand_in_refuses_what_passes_its_window(kind, answer, stream):
    with kind([answer], window=100) as server:
        with pytest.raises(Exception, match="tokens") as raised:
            await ask(server.model(), request("word " * 100), stream=stream)
        assert (is_too_long(raised.value), server.too_long) == (True, 1)
        assert (await ask(server.model()))[-1].text == "ok"


BUSY, LONG = {"code": 502, "message": "Down."}, {"code": 500, "message": TOO_LONG["llama.cpp"]}
NESTED = {"code": 400, "message": "Provider returned error", "metadata": {"raw": TOO_LONG["anthropic"]}}


@pytest.mark.parametrize(
    ("answer", "transient", "too_long"),
    [
        ({"error": BUSY}, True, False),
        ({"error": {"code": "429", "message": "Slow down."}}, True, False),
        ({"error": {"type": "overloaded_error", "message": "Overloaded."}}, True, False),
        ({"error": {"type": "insufficient_quota", "code": 429, "message": "Pay."}}, False, False),
        ({"error": "Unexpected endpoint."}, False, False),
        ({"error": NESTED}, False, True),
        ({"object": "error", **LONG}, False, True),
        ({"choices": [{"finish_reason": "error", "message": {"content": "Ha"}, "error": BUSY}]}, True, False),
        ([delta("a"), {"choices": [{"delta": {}, "error": BUSY}]}], True, False),
        ([{"error": LONG}], False, True),
    ],
)
async def test_an_error_inside_a_200_reply_is_raised_and_counts_by_its_own_code(
    server, answer, transient, too_long
):
    error = await failure_of(server, answer, stream=isinstance(answer, list))
    assert (is_transient(error), is_too_long(error)) == (transient, too_long)
    assert error.message in json.dumps(answer)


async def test_geminis_refusal_inside_a_stream_is_too_long():
    event = {"error": {"code": 400, "message": TOO_LONG["gemini"], "status": "INVALID_ARGUMENT"}}
    with GeminiServer([Raw(json.dumps(event).encode())]) as server, pytest.raises(Exception) as raised:
        await ask(server.model(), stream=True)
    assert is_too_long(raised.value)


@pytest.mark.parametrize(
    "failure", [{"error": BUSY}, {"choices": None}, completion("Ha", finish="network_error")]
)
async def test_a_passing_fault_under_status_200_is_retried(server, failure):
    async with runner_for(
        model := server.script([failure, completion("Back.")]).model(), RetryPlugin(delay=0.001)
    ) as runner:
        assert [event.text for event in await turn(runner).to_list()] == ["Back."]
    await model.close()


async def test_a_reply_that_filled_the_window_is_too_long(server):
    [whole] = await ask(server.script([completion("Once", finish="model_length")]).model())
    assert (whole.error_code, is_too_long(whole)) == ("CONTEXT_WINDOW_EXCEEDED", True)


async def test_a_stop_after_a_bad_ending_does_not_hide_it(server):
    cut = await ask(server.script([[delta("a", finish="length"), delta(finish="stop")]]).model(), stream=True)
    with GeminiServer([[reply("a", finish="SAFETY"), reply()]]) as google:
        blocked = await ask(google.model(), stream=True)
    assert (cut[-1].error_code, blocked[-1].error_code) == ("MAX_TOKENS", "SAFETY")


@pytest.mark.parametrize(
    ("milliseconds", "seconds"), [("4500", 4.5), ("soon", 5), ("inf", 5)], ids=["exact", "word", "endless"]
)
async def test_a_wait_in_milliseconds_wins_over_the_rounded_one(server, milliseconds, seconds):
    answer = Status(429, headers={"retry-after-ms": milliseconds, "Retry-After": "5"})
    assert retry_after(await failure_of(server, answer)) == seconds
