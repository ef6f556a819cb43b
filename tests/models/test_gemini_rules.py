import base64
import json

import pytest
from google import genai
from google.genai import errors, types
from google.genai.types import ModelContent, Part, UserContent

from rxadk.models import Gemini, retry_after
from tests.support.gemini_server import Status, call, over_quota, text
from tests.support.models import ask, calling, request, result, runner_for, turn

HI = UserContent("hi")
SEARCH, FUNCTION = {"google_search": {}}, {"function_declarations": [{"name": "f"}]}
OLD = "gemini-2.5-flash"


async def sent(server, contents="hi", model=None, **config):
    llm_request = request(contents, **config)
    before = llm_request.model_dump()
    await ask(server.script([text("ok")]).model(model or Gemini().model), llm_request)
    assert llm_request.model_dump() == before
    return server.bodies[-1]


def outline(body):
    def word(part):
        if found := part.get("functionResponse"):
            return f"{found['name']}={found['response']}"
        return f"{part['functionCall']['name']}()" if "functionCall" in part else part["text"]

    return [" ".join([each["role"], *map(word, each["parts"])]) for each in body["contents"]]


GO_ON, MISSING = (
    "user Go on as your instructions say.",
    {"error": "The result of this call is not available."},
)
BROKEN = {
    "starts with a call": (
        [ModelContent([calling("f")]), UserContent([result("f")])],
        [GO_ON, "model f()", "user f={}"],
    ),
    "a call follows the model's own text": (
        [HI, ModelContent("a"), ModelContent([calling("f")]), UserContent([result("f")])],
        ["user hi", "model a f()", "user f={}"],
    ),
    "a result has lost its call": (
        [UserContent([result("f", n=1)]), HI],
        ['user For context: tool `f` returned {"n": 1}', "user hi"],
    ),
    "a call has lost its result": (
        [HI, ModelContent([calling("f"), calling("g")]), UserContent([result("g")])],
        ["user hi", "model f() g()", f"user f={MISSING} g={{}}"],
    ),
    "a message stands before the results, which are apart and out of order": (
        [
            *(HI, ModelContent([calling("f", id="1"), calling("f", id="2")]), HI),
            *(UserContent([result("f", id="2", n=2)]), UserContent([result("f", id="1", n=1)])),
        ],
        ["user hi", "model f() f()", "user f={'n': 1} f={'n': 2}", "user hi"],
    ),
    "roles are wrong": (
        [UserContent([Part(text="hi"), calling("f")]), types.Content(role="tool", parts=[result("f")])],
        ["user hi", "model f()", "user f={}"],
    ),
    "messages and parts are empty": (
        [types.Content(role="model"), UserContent([Part(text=""), Part(), Part(text="hi")])],
        ["user hi"],
    ),
}


@pytest.mark.parametrize("case", BROKEN)
async def test_a_broken_history_is_refused_as_it_is_and_accepted_once_mended(server, case):
    history, expected = BROKEN[case]
    with genai.Client(api_key="dummy", http_options={"base_url": server.url}) as client:
        with pytest.raises(errors.ClientError):
            client.models.generate_content(model=OLD, contents=history)
        assert server.refused
    assert outline(await sent(server, history)) == expected


async def test_only_an_unsigned_first_call_gets_the_placeholder_and_only_from_gemini_3(server):
    own = Part(function_call={"name": "g"}, thought_signature=b"own")
    history = [
        *(HI, ModelContent([Part(text="a"), calling("f"), calling("f")]), UserContent([result("f")] * 2)),
        *(ModelContent([own, calling("f")]), UserContent([result("g"), result("f")])),
    ]

    def signatures(body):
        parts = [part for each in body["contents"] for part in each["parts"] if "functionCall" in part]
        return [base64.urlsafe_b64decode(part.get("thoughtSignature", "")) for part in parts]

    assert signatures(await sent(server, history)) == [b"skip_thought_signature_validator", b"", b"own", b""]
    assert signatures(await sent(server, history, OLD)) == [b"", b"", b"own", b""]


async def test_a_result_with_a_ref_goes_as_text_and_is_stored_as_it_was(server):
    document = {"pets": [{"$ref": "#/$defs/Pet"}]}

    def describe():
        return document

    runner = runner_for(server.script([call("describe"), text("one"), text("two")]).model(), tools=[describe])
    events = await turn(runner).to_list() + await turn(runner).to_list()
    [part] = server.bodies[-1]["contents"][2]["parts"]
    assert json.loads(part["functionResponse"]["response"]["output"]) == document
    assert (events[1].get_function_responses()[0].response, events[-1].text) == (document, "two")


async def test_a_ref_to_the_results_own_file_is_kept(server):
    file = {"inline_data": {"mime_type": "image/png", "data": b"x", "display_name": "a.png"}}
    answer = Part(function_response={"name": "f", "response": {"image": {"$ref": "a.png"}}, "parts": [file]})
    body = await sent(server, [HI, ModelContent([calling("f")]), UserContent([answer])])
    assert outline(body)[-1] == "user f={'image': {'$ref': 'a.png'}}"


async def test_a_file_that_is_refused_fails_one_turn_and_not_the_next(server):
    runner = runner_for(server.script([text("ok")]).model())
    with pytest.raises(errors.ClientError, match="MIME"):
        await turn(runner, UserContent([Part.from_bytes(data=b"PK", mime_type="application/zip")])).to_list()
    assert (await turn(runner).to_list())[-1].text == "ok"
    assert "application/zip is left out" in outline(server.bodies[-1])[0]


@pytest.mark.parametrize(
    ("tools", "model", "given", "expected"),
    [
        ([SEARCH, FUNCTION], None, None, True),
        ([{"url_context": {}} | FUNCTION], "gemini-flash-latest", None, True),
        ([SEARCH], None, None, None),
        ([FUNCTION], None, None, None),
        ([SEARCH, FUNCTION], OLD, True, None),
        ([SEARCH, FUNCTION], "projects/p/locations/l/endpoints/1", True, None),
    ],
)
async def test_the_flag_for_mixed_tools_is_sent_only_where_it_is_needed(
    server, tools, model, given, expected
):
    tool_config = {"include_server_side_tool_invocations": given}
    body = await sent(server, model=model, tools=tools, tool_config=tool_config)
    assert body["toolConfig"].get("includeServerSideToolInvocations") is expected


async def test_with_cached_content_the_instruction_is_a_message(server):
    body = await sent(server, cached_content="cachedContents/x", system_instruction="Be brief.")
    assert (outline(body), body["cachedContent"]) == (["user Be brief.", "user hi"], "cachedContents/x")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"cached_content": "cachedContents/x", "tools": [FUNCTION]}, "beside cached_content"),
        ({"cached_content": "cachedContents/x", "tool_config": {}}, "beside cached_content"),
        ({"candidate_count": 2}, "candidate_count"),
        ({"automatic_continuation": True}, "automatic_continuation"),
    ],
)
async def test_what_cannot_be_done_is_refused_before_anything_is_sent(server, config, cause):
    with pytest.raises(ValueError, match=cause):
        await sent(server, **config)
    assert not server.requests


async def test_tools_that_the_cache_declares_run_as_the_error_advises(server):
    def in_the_cache(callback_context, llm_request):
        llm_request.config.tools = None

    def lookup():
        return {"found": True}

    runner = runner_for(
        server.script([call("lookup"), text("ok")]).model(),
        tools=[lookup],
        generate_content_config={"cached_content": "cachedContents/x"},
        before_model_callback=in_the_cache,
    )
    await turn(runner).to_list()
    assert outline(server.bodies[1])[-1] == "user lookup={'found': True}"


@pytest.mark.parametrize("model", ["gemma-3-27b-it", "models/gemma-3n-e4b-it"])
async def test_gemma_3_gets_its_instruction_and_schema_as_a_message(server, model):
    schema = {"response_mime_type": "application/json", "response_json_schema": {"required": ["total"]}}
    first, second = outline(await sent(server, model=model, system_instruction="Be brief.", **schema))
    assert first.startswith("user Be brief.") and '["total"]' in first
    assert second == "user hi"


async def test_gemma_4_gets_a_system_instruction(server):
    assert "systemInstruction" in await sent(server, model="gemma-4-31b-it", system_instruction="Be brief.")


async def test_a_tools_text_file_goes_as_utf8_too(server):
    file = types.FunctionResponsePart.from_bytes(data=b"\xe9", mime_type="text/plain; charset=latin-1")
    answer = Part(function_response={"name": "f", "response": {}, "parts": [file]})
    body = await sent(server, [HI, ModelContent([calling("f")]), UserContent([answer])])
    assert base64.b64encode("é".encode()).decode() in json.dumps(body["contents"][-1])


async def test_text_in_a_declared_charset_goes_as_utf8_with_its_name_and_the_labels(server):
    file = {"data": "café".encode("cp1252"), "mime_type": "text/csv; charset=cp1252", "display_name": "a.csv"}
    body = await sent(server, [UserContent([Part(inline_data=file)])], labels={"team": "a"})
    received = types.Blob.model_validate_json(json.dumps(body["contents"][0]["parts"][0]["inlineData"]))
    assert received == types.Blob(data="café".encode(), mime_type="text/csv", display_name="a.csv")
    assert body["labels"] == {"team": "a"}


async def test_an_older_model_with_tools_gets_the_schema_in_its_instruction(server):
    schema = {"response_mime_type": "application/json", "response_json_schema": {"required": ["total"]}}
    body = await sent(server, model=OLD, tools=[FUNCTION], **schema)
    assert '["total"]' in body["systemInstruction"]["parts"][0]["text"]


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (over_quota("12s"), 13),
        (over_quota("0.25s"), 0.25),
        (over_quota("soon"), 0),
        (Status(429, headers={"Retry-After": "7"}), 7),
        (Status(503, headers={"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}), 0),
        (Status(503, headers={"Retry-After": "nan"}), 0),
    ],
)
async def test_the_servers_delay_is_read(server, answer, seconds):
    with pytest.raises(errors.APIError) as raised:
        await ask(server.script([answer]).model())
    assert retry_after(raised.value) == seconds


@pytest.mark.parametrize(
    ("chosen", "variable", "used"), [(None, "", "v1beta"), ("v1", "", "v1"), (None, "v1", "v1")]
)
async def test_a_given_client_is_on_v1beta_unless_a_version_was_chosen(
    server, monkeypatch, chosen, variable, used
):
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", variable)
    options = {"base_url": server.script([text("ok")]).url, "api_version": chosen}
    async with (client := genai.Client(api_key="dummy", http_options=options)).aio:
        await ask(Gemini(client=client))
    assert server.requests[0].path.startswith(f"/{used}/models/")


async def test_a_projects_name_goes_to_vertex_also_when_a_hook_chose_it(server):
    name, llm_request = "projects/p/locations/l/endpoints/1", request()
    llm_request.model = name
    await ask(server.script([text("ok")]).model(), llm_request)
    assert server.requests[0].path == f"/v1beta1/{name}:generateContent"
    with genai.Client(api_key="dummy", http_options={"base_url": server.url}) as client:
        model = Gemini(name, client=client)
        with pytest.raises(ValueError, match="vertexai=True"):
            await ask(model)


async def test_a_name_that_is_too_long_is_mapped_there_and_back(server):
    name = "x" * 133

    def call_it(body):
        return call(body["toolConfig"]["functionCallingConfig"]["allowedFunctionNames"][0])

    config = {"function_calling_config": {"mode": "ANY", "allowed_function_names": [name]}}
    history = [HI, ModelContent([calling(name)]), UserContent([result(name)])]
    llm_request = request(history, tools=[{"function_declarations": [{"name": name}]}], tool_config=config)
    [whole] = await ask(server.script([call_it]).model(), llm_request)
    assert whole.get_function_calls()[0].name == name


async def test_with_no_key_the_client_is_built_for_the_names_own_project_and_location(monkeypatch):
    def stop(**options):  # A real one would look for cloud credentials.
        raise LookupError(options["vertexai"], options["project"], options["location"])

    monkeypatch.setattr(genai, "Client", stop)
    with pytest.raises(LookupError) as raised:
        await ask(Gemini("projects/p/locations/europe-west4/endpoints/1"))
    assert raised.value.args == (True, "p", "europe-west4")
