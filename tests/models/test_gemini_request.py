import datetime

import pytest
from google import genai
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st

from rxadk.models import Gemini
from rxadk.models._gemini_request import sdk_arguments
from rxadk.models._gemini_rules import acceptable
from tests.support.gemini_server import text
from tests.support.models import ask, request


def optional(strategy):
    return st.none() | strategy


words, data = st.text(max_size=5), st.binary(max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
keys = words | st.sampled_from(["snake_case", "camelCase", "_private", "a.b", "parts"])
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=5)
objects = optional(st.dictionaries(keys, values, max_size=3))
ids = optional(st.sampled_from(["", "call_1"]))
usual_fields = {
    "text": words,
    "thought": st.booleans(),
    "thought_signature": data,
    "function_call": st.builds(types.FunctionCall, id=ids, name=optional(words), args=objects),
    "function_response": st.builds(types.FunctionResponse, id=ids, name=optional(words), response=objects),
    "inline_data": st.builds(types.Blob, data=optional(data), mime_type=words, display_name=optional(words)),
    "file_data": st.builds(types.FileData, file_uri=words, mime_type=optional(words)),
    "executable_code": st.builds(types.ExecutableCode, code=words, language=st.sampled_from(types.Language)),
    "code_execution_result": st.builds(
        types.CodeExecutionResult, output=optional(words), outcome=st.sampled_from(types.Outcome)
    ),
}
usual_parts = st.lists(st.sampled_from(list(usual_fields)), max_size=3, unique=True).flatmap(
    lambda names: st.builds(types.Part, **{name: usual_fields[name] for name in names})
)
histories = st.lists(
    st.builds(
        types.Content,
        role=st.sampled_from([None, "user", "model"]),
        parts=st.lists(usual_parts, min_size=1, max_size=3),
    ),
    max_size=4,
)
LAST = types.Content(role="user", parts=[types.Part(text="last")])


@pytest.fixture(params=[False, True], ids=["gemini_api", "vertex"])
def client(request, server):
    server.script([text("ok")], repeat=True).strict = False  # These parts need not make sense.
    options = types.HttpOptions(base_url=server.url, api_version="v1beta")
    with genai.Client(vertexai=request.param, api_key="dummy", http_options=options) as client:
        yield client


def assert_sent_as_the_sdk_sends_it(server, client, contents):
    llm_request = request(contents, system_instruction="Be brief.", temperature=0.5)
    mended = acceptable(llm_request, "gemini-x", on_vertex=client.vertexai)
    client.models.generate_content(model="gemini-x", contents=mended.contents, config=mended.config)
    Gemini("gemini-x", client=client).generate_content(llm_request).to_list().blocking_get()
    theirs, ours = server.requests[-2:]
    assert (ours.path, ours.body) == (theirs.path, theirs.body)


@pytest.mark.slow
@settings(max_examples=40)
@given(histories)
def test_the_short_cut_sends_the_body_that_the_sdk_would(server, client, history):
    contents = [*history, LAST]
    mended = acceptable(request(contents), "gemini-x", on_vertex=client.vertexai)
    assert "contents" in sdk_arguments(mended, None, client)["config"].http_options.extra_body
    assert_sent_as_the_sdk_sends_it(server, client, contents)


@pytest.mark.parametrize(
    "parts",
    [
        [types.Part(text="clip", video_metadata=types.VideoMetadata(fps=2))],
        [types.Part(tool_call=types.ToolCall(id="1", args={"a": 1}))],
        [types.Part(function_response=types.FunctionResponse(name="f", response={}, will_continue=True))],
    ],
)
def test_what_the_short_cut_does_not_know_is_left_to_the_sdk(server, client, parts):
    calling = types.ModelContent([types.Part(function_call={"name": "f"})])
    assert_sent_as_the_sdk_sends_it(server, client, [calling, types.Content(role="user", parts=parts), LAST])


@pytest.mark.parametrize("extra", [[], [types.Part(video_metadata=types.VideoMetadata(fps=2))]])
async def test_our_own_call_ids_are_not_sent_and_the_request_is_not_changed(server, extra):
    calls = [types.Part(function_call=types.FunctionCall(id=id, name="f")) for id in ("adk-1", "theirs")]
    results = [
        types.Part(function_response={"id": id, "name": "f", "response": {}}) for id in ("adk-1", "theirs")
    ]
    llm_request = request([types.ModelContent(calls), types.UserContent(results + extra)])
    before = llm_request.model_dump()
    await ask(server.script([text("ok")]).model(), llm_request)
    _, asked, answered = server.bodies[0]["contents"]
    assert [part["functionCall"].get("id") for part in asked["parts"]] == [None, "theirs"]
    assert [part["functionResponse"].get("id") for part in answered["parts"][:2]] == [None, "theirs"]
    assert llm_request.model_dump() == before


async def test_a_date_that_a_hook_put_in_a_result_is_sent_as_text(server):
    result = types.Part.from_function_response(name="f", response={"on": datetime.date(2025, 1, 2)})
    calling = types.ModelContent([types.Part(function_call={"name": "f"})])
    await ask(server.script([text("ok")]).model(), request([calling, types.UserContent([result])]))
    assert server.bodies[0]["contents"][-1]["parts"][0]["functionResponse"]["response"] == {
        "on": "2025-01-02"
    }


@pytest.mark.parametrize("contents", [[], [LAST, types.ModelContent("draft")]])
async def test_a_request_always_ends_with_a_users_turn(server, contents):
    await ask(server.script([text("ok")]).model(), request(contents))
    assert [each["role"] for each in server.bodies[0]["contents"]] == [
        *(each.role for each in contents),
        "user",
    ]


async def test_the_requests_own_http_options_and_model_are_kept(server):
    llm_request = request(http_options={"headers": {"X-Team": "a"}, "extra_body": {"n": 1}, "timeout": 7000})
    llm_request.model = "gemini-other"
    await ask(server.script([text("ok")]).model(timeout=30), llm_request)
    [sent] = server.requests
    assert (sent.headers["X-Team"], sent.headers["X-Server-Timeout"], sent.body["n"]) == ("a", "7", 1)
    assert sent.path == "/v1beta/models/gemini-other:generateContent"
    assert sent.body["contents"] == [{"role": "user", "parts": [{"text": "hi"}]}]


async def test_a_given_clients_extra_body_is_kept(server):
    options = types.HttpOptions(base_url=server.script([text("ok")]).url, extra_body={"tenant": "a"})
    async with (client := genai.Client(api_key="dummy", http_options=options)).aio:
        await ask(Gemini(client=client))
    assert server.bodies[0]["tenant"] == "a"


async def test_streamed_arguments_are_refused_before_anything_is_sent(server):
    config = {"function_calling_config": {"stream_function_call_arguments": True}}
    with pytest.raises(ValueError, match="whole calls"):
        await ask(server.model(), request(tool_config=config), stream=True)
    assert not server.requests
