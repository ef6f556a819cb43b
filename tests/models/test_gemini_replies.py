import json
import uuid
from pathlib import Path

import pytest
from google.genai.errors import APIError

from rxadk.models import is_transient
from tests.support.gemini_server import Raw, call, chunk, reply, text
from tests.support.models import ask, request

BODIES = Path(__file__).parents[3] / "shared" / "data" / "gemini-responses"
both_ways = pytest.mark.parametrize("stream", [False, True])


def recorded(kind):
    files = sorted(BODIES.glob(f"*-{kind}-*"))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="The recorded Gemini responses are absent."))
    return pytest.mark.parametrize("file", [pytest.param(file, id=file.name) for file in files] or [absent])


async def replay(server, file):
    data, stream = file.read_bytes(), file.name.startswith("streaming")
    code = 200 if stream else json.loads(data).get("error", {}).get("code", 200)
    return await ask(server.script([Raw(data, code)]).model(), stream=stream)


@recorded("success")
async def test_a_recorded_success_gives_all_its_text_and_its_last_usage(server, file):
    *chunks, whole = await replay(server, file)
    source = file.read_text(encoding="utf-8")
    events = [json.loads(line[6:]) for line in source.split("\n") if line.startswith("data: ")]
    events = events or [json.loads(source)]
    parts = [part for event in events for part in event["candidates"][0].get("content", {}).get("parts", ())]
    assert whole.error_code is None
    assert whole.text or whole.get_function_calls()
    assert whole.text == "".join(part.get("text", "") for part in parts if not part.get("thought"))
    assert not chunks or "".join(each.text for each in chunks) == whole.text
    if "usageMetadata" in events[-1]:
        assert whole.usage_metadata.total_token_count == events[-1]["usageMetadata"]["totalTokenCount"]


@recorded("failure")
async def test_a_recorded_failure_is_never_silent(server, file):
    if file.read_text(encoding="utf-8").split()[1] == '"error":':
        with pytest.raises(APIError) as raised:
            await replay(server, file)
        assert not is_transient(raised.value)
    else:
        whole = (await replay(server, file))[-1]
        assert whole.error_code in ("SAFETY", "RECITATION", "OTHER")
        assert whole.error_message


@both_ways
@pytest.mark.parametrize(
    ("body", "code", "kept"),
    [
        ({"promptFeedback": {"blockReason": "JAILBREAK"}}, "JAILBREAK", ""),
        (reply(), "EMPTY_RESPONSE", ""),
        (reply("", {}), "EMPTY_RESPONSE", ""),
        (
            reply({"text": "hm", "thought": True}, {"text": "", "thoughtSignature": "YQ=="}),
            "EMPTY_RESPONSE",
            "",
        ),
        (reply(finish="MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL", ""),
        (reply("Once upon", finish="MAX_TOKENS"), "MAX_TOKENS", "Once upon"),
        (reply("Bad", {"functionCall": {"name": "pay"}}, finish="SAFETY"), "SAFETY", "Bad"),
    ],
)
async def test_a_failed_reply_has_an_error_code_keeps_its_text_and_calls_no_tool(
    server, stream, body, code, kept
):
    whole = (await ask(server.script([body]).model(), stream=stream))[-1]
    assert (whole.error_code, whole.text, whole.get_function_calls()) == (code, kept, [])
    assert type(whole.error_code) is str
    assert whole.error_message
    assert not is_transient(whole)


async def test_a_body_with_no_candidates_is_an_empty_response(server):
    [whole] = await ask(server.script([{}]).model())
    assert whole.error_code == "EMPTY_RESPONSE"


@pytest.mark.parametrize("events", [[], [chunk("Half a")]])
async def test_a_stream_that_ends_with_no_finish_reason_is_incomplete_and_transient(server, events):
    whole = (await ask(server.script([events]).model(), stream=True))[-1]
    assert whole.error_code == "INCOMPLETE_RESPONSE"
    assert is_transient(whole)


async def test_stop_on_every_chunk_does_not_end_the_stream(server):
    responses = await ask(server.script([[text("a"), text("b"), text("c")]]).model(), stream=True)
    assert [(each.text, each.partial) for each in responses] == [
        ("a", True),
        ("b", True),
        ("c", True),
        ("abc", None),
    ]


async def test_only_neighbouring_unsigned_text_of_one_kind_is_merged(server):
    thought = {"text": "t", "thought": True}
    parts = [thought, thought, "a", "b", {"text": "c", "thoughtSignature": "c2ln"}, "d", thought, "e"]
    whole = (await ask(server.script([[*map(chunk, parts), reply()]]).model(), stream=True))[-1]
    assert [(part.text, part.thought, part.thought_signature) for part in whole.content.parts] == [
        ("tt", True, None),
        ("ab", None, None),
        ("c", None, b"sig"),
        ("d", None, None),
        ("t", True, None),
        ("e", None, None),
    ]


async def test_a_call_has_one_id_in_its_chunk_and_in_the_whole_response(server):
    first, second, whole = await ask(server.script([[call("f"), call("f", id="given")]]).model(), stream=True)
    ids = [each.id for each in whole.get_function_calls()]
    assert ids == [first.get_function_calls()[0].id, second.get_function_calls()[0].id]
    assert ids[0] == f"adk-{uuid.UUID(ids[0][4:])}"
    assert ids[1] == "given"


async def test_editing_a_chunk_leaves_the_whole_response_alone(server):
    model = server.script([[call("f", {"n": 1})]]).model()
    async for response in model.generate_content(request(), stream=True):
        if response.partial:
            response.get_function_calls()[0].args["n"] = 2
    await model.close()
    assert response.get_function_calls()[0].args == {"n": 1}


async def test_citations_of_every_chunk_are_kept_and_other_candidates_are_not(server):
    def cited(uri):
        return reply("x", citationMetadata={"citationSources": [{"uri": uri}]})

    events = [cited("one"), reply("other", index=1, finish="SAFETY"), cited("two")]
    whole = (await ask(server.script([events]).model(), stream=True))[-1]
    assert (whole.text, whole.error_code) == ("xx", None)
    assert [each.uri for each in whole.citation_metadata.citations] == ["one", "two"]


@both_ways
async def test_a_continuation_is_reported_with_a_token_that_resumes_it(server, stream):
    model = server.script([reply("a", finish="CONTINUATION", continuationToken="-_8="), text("b")]).model()
    whole = (await ask(model, stream=stream))[-1]
    assert (whole.text, whole.error_code, len(server.requests)) == ("a", "CONTINUATION", 1)
    await ask(model, request(continuation_token=whole.custom_metadata["continuation_token"]), stream=stream)
    assert server.bodies[1]["continuationToken"] == "-_8="
