import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.genai import types
from pydantic import BaseModel

from rxadk.models import OpenAICompatible, is_transient, resolve_model
from rxadk.plugins import TokenBudgetPlugin
from tests.support.gemini_server import CUT, STALL, Raw, Status
from tests.support.models import ask, request, runner_for, turn
from tests.support.openai_server import DONE, OpenAIServer, completion, delta, tool_call

openai = pytest.importorskip("openai")


@pytest.fixture
def server():
    with OpenAIServer([completion("ok")], repeat=True) as server:
        yield server


def add(a: int, b: int) -> dict:
    """Add two numbers."""
    return {"sum": a + b}


class Answer(BaseModel):
    total: int


async def sent(server, *contents, **config):
    await ask(server.model(), request(list(contents) or "hi", **config))
    return server.bodies[-1]


async def test_interleaved_call_deltas_become_whole_calls_whose_results_go_back_by_id(server):
    pieces = [
        tool_call("add", id="one", index=0),
        tool_call("add", '{"a": 10,', id="two", index=1),
        tool_call(None, '{"a": 1, ', index=0),
        tool_call(None, '"b": 20}', index=1),
        tool_call(None, '"b": 2}', index=0),
    ]
    calling = [
        delta("Adding."),
        *(delta(tool_calls=[each]) for each in pieces),
        delta(finish="tool_calls"),
        DONE,
    ]
    server.script([calling, [delta("3 and "), delta("30", finish="stop"), DONE]])
    runner = runner_for(server.model(), tools=[add])
    assert (await turn(runner, stream=True).to_list())[-1].text == "3 and 30"
    assert server.bodies[1]["messages"][1:] == [
        {"role": "user", "content": "hi"},
        {
            "role": "assistant",
            "content": "Adding.",
            "tool_calls": [
                tool_call("add", '{"a": 1, "b": 2}', id="one"),
                tool_call("add", '{"a": 10, "b": 20}', id="two"),
            ],
        },
        {"role": "tool", "tool_call_id": "one", "content": '{"sum": 3}'},
        {"role": "tool", "tool_call_id": "two", "content": '{"sum": 30}'},
    ]
    schema = runner.agent.tools[0].declaration().parameters_json_schema
    assert server.bodies[0]["tools"] == [
        {
            "type": "function",
            "function": {"name": "add", "description": "Add two numbers.", "parameters": schema},
        }
    ]


@pytest.mark.parametrize("index", [{"index": 0}, {}])
async def test_calls_that_share_an_index_are_told_apart_by_id(server, index):
    events = [delta(tool_calls=[tool_call(name, "{}", id=name, **index)]) for name in "fg"]
    whole = (await ask(server.script([[*events, delta(finish="stop")]]).model(), stream=True))[-1]
    assert [call.name for call in whole.get_function_calls()] == ["f", "g"]


async def test_usage_from_a_chunk_with_no_choices_is_on_the_whole_response_alone(server):
    usage = {
        "prompt_tokens": 30,
        "completion_tokens": 13,
        "total_tokens": 43,
        "prompt_tokens_details": {"cached_tokens": 20},
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    events = [
        delta(reasoning_content="hm"),
        delta("a"),
        delta("b", finish="stop"),
        {"choices": [], "usage": usage},
    ]
    *chunks, whole = await ask(server.script([events]).model(), stream=True)
    assert [(chunk.text, chunk.usage_metadata) for chunk in chunks] == [("", None), ("a", None), ("b", None)]
    assert [(part.text, part.thought) for part in whole.content.parts] == [("hm", True), ("ab", None)]
    assert whole.usage_metadata.model_dump(exclude_none=True) == {
        "prompt_token_count": 30,
        "cached_content_token_count": 20,
        "candidates_token_count": 9,
        "thoughts_token_count": 4,
        "total_token_count": 43,
    }
    assert server.bodies[0]["stream_options"] == {"include_usage": True}


async def test_a_budget_stops_the_second_call(server):
    calls = [tool_call("add", '{"a": 1, "b": 2}')]
    server.script([completion(tool_calls=calls, usage={"prompt_tokens": 40, "completion_tokens": 3})])
    events = await turn(
        runner_for(server.model(), TokenBudgetPlugin(43, message="spent"), tools=[add])
    ).to_list()
    assert (events[-1].text, len(server.requests)) == ("spent", 1)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (completion("Once", finish="length"), "MAX_TOKENS"),
        (completion(finish="content_filter"), "SAFETY"),
        (completion(refusal="I cannot."), "SAFETY"),
        (completion([{"type": "refusal", "refusal": "No."}]), "SAFETY"),
        (completion("Once", finish="odd"), "OTHER"),
        (completion(""), "EMPTY_RESPONSE"),
        ({"choices": []}, "EMPTY_RESPONSE"),
        (completion(tool_calls=[tool_call("f", "{}"), tool_call("g", '{"a": ')]), "MALFORMED_FUNCTION_CALL"),
        (completion(tool_calls=[tool_call("f", "[1]")], finish=None), "MALFORMED_FUNCTION_CALL"),
        (completion(tool_calls=[tool_call("f", "[" * 100_000)]), "MALFORMED_FUNCTION_CALL"),
        (completion(tool_calls=[tool_call("f", '{"a": ')], finish="length"), "MAX_TOKENS"),
        ([delta(tool_calls=[tool_call("f", index=0)])], "INCOMPLETE_RESPONSE"),
    ],
)
async def test_a_failed_reply_has_an_error_code_and_calls_no_tool(server, body, code):
    whole = (await ask(server.script([body]).model(), stream=isinstance(body, list)))[-1]
    assert (whole.error_code, whole.get_function_calls()) == (code, [])
    assert whole.error_message


@pytest.mark.parametrize(
    ("answer", "transient"),
    [
        (Status(429), True),
        (Status(500), True),
        (Status(401), False),
        (Raw(b'{"error": {"code": "insufficient_quota"}}', 429), False),
        (Raw(b'"<html>"'), False),
        (CUT, True),
        (STALL, True),
        ([delta("a"), CUT], True),
        ([delta("a"), STALL], True),
        ([delta("a"), {"error": {"type": "server_error", "message": "Oops."}}], True),
        ([delta("a"), {"error": {"code": 503, "message": "Busy."}}], True),
        ([delta("a"), {"error": {"code": 400, "message": "Too long."}}], False),
    ],
)
async def test_a_failure_is_raised_after_one_request_and_classified(server, answer, transient):
    stream = isinstance(answer, list)
    stalls = STALL in (answer if stream else [answer])
    model = server.script([answer, completion("retried")]).model(timeout=0.2 if stalls else None)
    with pytest.raises(Exception) as raised:
        await ask(model, stream=stream)
    assert is_transient(raised.value) is transient
    assert ("timeout" in type(raised.value).__name__.lower()) is stalls
    # On a busy machine, time may run out before the one request has arrived.
    assert len(server.requests) in ((0, 1) if stalls else (1,))


async def test_a_given_client_neither_retries_nor_is_closed(server):
    server.script([Status(500), completion("retried")])
    async with openai.AsyncOpenAI(base_url=server.url, api_key="k") as client:
        with pytest.raises(openai.InternalServerError):
            await ask(OpenAICompatible("m", client=client))
        assert not client.is_closed()


async def test_disposal_closes_the_connection_of_a_pending_call(server):
    subscription = server.script([STALL]).model().generate_content(request()).subscribe()
    await server.until(lambda: server.stalled)
    subscription.dispose()
    await server.until(lambda: server.closed)


async def test_leaving_a_parked_stream_closes_its_connection(server):
    model = server.script([[delta("a"), STALL]]).model()
    async with model.generate_content(request(), stream=True).open() as responses:
        assert (await anext(responses)).text == "a"
    server.wait_until(lambda: server.stalled)
    await server.until(lambda: server.closed)


def test_one_model_serves_many_threads_and_loops(server):
    model = server.script([lambda body: completion(body["messages"][0]["content"])], repeat=True).model()

    async def echo(number):
        return (await model.generate_content(request(str(number))).to_list())[-1].text

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda number: asyncio.run(echo(number)), range(6))) == [*map(str, range(6))]
    model.close().blocking_await()


async def test_closing_from_another_loop_closes_the_connection(server):
    model = server.model()
    await asyncio.to_thread(model.generate_content(request()).to_list().blocking_get)
    assert server.closed == 0
    await model.close()
    await server.until(lambda: server.closed)


async def test_attachments_go_as_content_items_and_a_tools_image_follows_the_results(server):
    picture = types.FunctionResponsePart.from_bytes(data=b"\xff\xfe", mime_type="image/jpeg")
    files = [
        types.Part(text="See:"),
        types.Part.from_bytes(data=b"\xfb\xff", mime_type="IMAGE/PNG"),
        types.Part.from_uri(file_uri="https://example.com/a.png", mime_type="image/png"),
        types.Part.from_bytes(data="é,b".encode("cp1252"), mime_type='text/csv; Charset="Windows-1252"'),
        types.Part.from_bytes(data="é".encode("utf-8-sig"), mime_type="text/plain; charset=utf-8"),
        types.Part.from_bytes(data=b"RIFF", mime_type="audio/wav"),
        types.Part.from_bytes(data=b"%PDF", mime_type="application/pdf"),
    ]
    body = await sent(
        server,
        types.UserContent(files),
        types.ModelContent(
            [types.Part(text="hm", thought=True), *[types.Part(function_call={"name": "f"})] * 2]
        ),
        types.UserContent(
            [types.Part(function_response={"name": "f", "parts": each}) for each in ([picture], [])]
        ),
    )
    user, assistant, first, second, image = body["messages"]
    assert [item[item["type"]] for item in user["content"]] == [
        "See:",
        {"url": "data:image/png;base64,+/8="},
        {"url": "https://example.com/a.png"},
        "é,b",
        "é",
        {"data": "UklGRg==", "format": "wav"},
        {"filename": "document.pdf", "file_data": "data:application/pdf;base64,JVBERg=="},
    ]
    assert assistant["content"] is None
    assert [call["id"] for call in assistant["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert first["tool_call_id"] != second["tool_call_id"]
    assert image["content"] == [{"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,//4="}}]


@pytest.mark.parametrize(
    ("part", "config", "cause"),
    [
        (types.Part.from_bytes(data=b"x", mime_type="video/mp4"), {}, "video/mp4"),
        (types.Part.from_uri(file_uri="gs://b/a.png", mime_type="image/png"), {}, "gs://b/a.png"),
        (types.Part(text="hi"), {"tools": [{"google_search": {}}]}, "google_search"),
        (types.Part.from_bytes(data=b"caf\xe9", mime_type="text/plain"), {}, "not utf-8 text"),
        (types.Part.from_bytes(data=b"x", mime_type="text/plain; charset=odd"), {}, "not odd text"),
        (types.Part(text="hi"), {"safety_settings": [{"threshold": "BLOCK_NONE"}]}, "safety_settings"),
        (types.Part(text="hi"), {"cached_content": "x", "candidate_count": 2}, "count or cached_content"),
        (types.Part(text="hi"), {"thinking_config": {"thinking_budget": 9}}, "thinking_budget"),
        (types.Part(text="hi"), {"response_mime_type": "text/x.enum"}, "response_mime_type"),
        (types.Part(text="hi"), {"http_options": {"retry_options": {"attempts": 3}}}, "retry_options"),
        (types.Part(text="hi"), {"system_instruction": types.Part(file_data={})}, "instruction is text"),
    ],
)
async def test_what_cannot_be_sent_is_refused_by_name(server, part, config, cause):
    with pytest.raises(ValueError, match=cause):
        await sent(server, types.UserContent([part]), **config)
    assert not server.requests


async def test_settings_are_translated(server):
    parameters = {"type": "OBJECT", "properties": {"n": {"type": "INTEGER"}}}
    body = await sent(
        server,
        system_instruction="Be brief.",
        temperature=0,
        max_output_tokens=9,
        stop_sequences=["END"],
        top_k=3,
        candidate_count=1,
        safety_settings=[],
        thinking_config={"thinking_level": "LOW", "include_thoughts": True},
        tools=[{"function_declarations": [{"name": "f", "parameters": parameters}, {"name": "g"}]}],
        tool_config={"function_calling_config": {"mode": "ANY", "allowed_function_names": ["f"]}},
        http_options={"extra_body": {"min_p": 0.1}, "headers": {"X-Team": "a"}},
    )
    converted = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert body == {
        "model": "local",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}],
        "temperature": 0,
        "max_tokens": 9,
        "stop": ["END"],
        "top_k": 3,
        "reasoning_effort": "low",
        "tools": [
            {"type": "function", "function": {"name": "f", "description": "", "parameters": converted}}
        ],
        "tool_choice": "required",
        "min_p": 0.1,
    }
    assert server.requests[0].headers["X-Team"] == "a"


async def test_an_output_schema_is_sent_as_the_response_format(server):
    runner = runner_for(
        server.script([completion('{"total": 3}')]).model(), output_schema=Answer, output_key="k"
    )
    [event] = await turn(runner).to_list()
    assert server.bodies[0]["response_format"]["json_schema"]["schema"]["required"] == ["total"]
    assert event.actions.state_delta == {"k": {"total": 3}}


@pytest.mark.parametrize(
    ("name", "extra_body", "answer_format"),
    [
        ("deepseek-chat", {}, {"type": "json_object"}),
        ("local", {"response_format": {"type": "json_object"}}, {"type": "json_object"}),
        ("local", {"response_format": None}, None),
    ],
)
async def test_a_server_that_refuses_a_schema_gets_it_in_the_instruction(
    server, name, extra_body, answer_format
):
    config = {"http_options": {"extra_body": extra_body}}
    model = server.script([completion('{"total": 3}')]).model(name)
    runner = runner_for(model, output_schema=Answer, output_key="k", generate_content_config=config)
    [event] = await turn(runner).to_list()
    [body] = server.bodies
    assert (body.get("response_format"), event.actions.state_delta) == (answer_format, {"k": {"total": 3}})
    assert '"required": ["total"]' in body["messages"][0]["content"]


async def test_code_that_gemini_ran_and_files_that_it_made_are_told_in_text(server):
    made = [
        types.Part(executable_code={"code": "print(6 * 7)"}),
        types.Part(code_execution_result={"output": "42"}),
        types.Part.from_bytes(data=b"x", mime_type="image/png"),
    ]
    body = await sent(server, types.UserContent("hi"), types.ModelContent(made), types.UserContent("so?"))
    assert all(each in body["messages"][1]["content"] for each in ("6 * 7", "42", "image/png"))


async def test_with_tools_the_schema_is_a_tool_too(server):
    def final_call(body):
        return completion(tool_calls=[tool_call(body["tools"][-1]["function"]["name"], '{"total": 3}')])

    events = await turn(
        runner_for(server.script([final_call]).model(), output_schema=Answer, tools=[add])
    ).to_list()
    assert "response_format" not in server.bodies[0]
    assert json.loads(events[-1].text) == {"total": 3}


async def test_a_name_keeps_its_own_slashes_and_uses_the_sdks_variables(server, monkeypatch):
    model = resolve_model("openai/openai/gpt-oss-20b")
    with pytest.raises(ValueError, match="OPENAI_BASE_URL"):
        await ask(model)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    await ask(model)
    [got] = server.requests
    assert (got.path, got.body["model"]) == ("/v1/chat/completions", "openai/gpt-oss-20b")
    assert got.headers["Authorization"] == "Bearer secret"


async def test_without_the_sdk_the_error_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ImportError, match=r"\.\[openai\]"):
        await ask(server.model())
