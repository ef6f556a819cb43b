import json

import pytest
from google.genai.types import ModelContent, Part, UserContent

from rxadk import BasePlugin, FunctionTool
from rxadk.models import OpenAICompatible, retry_after
from tests.support.gemini_server import Raw, over_quota
from tests.support.models import ask, calling, request, result, runner_for, turn
from tests.support.openai_server import DONE, OpenAIServer, completion, delta, tool_call

openai = pytest.importorskip("openai")
both_ways = pytest.mark.parametrize("stream", [False, True])
HI = UserContent("hi")


@pytest.fixture
def server():
    with OpenAIServer([completion("ok")], repeat=True) as server:
        yield server


def said(stream, content=None, **fields):
    return [delta(content, **fields), delta(finish="stop"), DONE] if stream else completion(content, **fields)


def lookup() -> dict:
    return {"a": 1}


async def test_roles_alternate_and_nothing_said_is_lost(server):
    history = [
        *(ModelContent("Welcome."), HI, UserContent("again"), ModelContent("a"), ModelContent("b")),
        *(ModelContent([calling("f")]), UserContent([result("f")]), UserContent("hello?")),
    ]
    await ask(server.model(), request(history))
    assert [(each["role"], each["content"]) for each in server.bodies[0]["messages"]] == [
        ("user", "Go on as your instructions say."),
        ("assistant", "Welcome."),
        ("user", "hi\nagain"),
        ("assistant", "ab"),
        ("tool", "{}"),
        ("assistant", "I have the results."),
        ("user", "hello?"),
    ]


@both_ways
@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_and_signatures_go_back_to_their_own_model_alone(server, stream, field):
    extra = {"google": {"thought_signature": "c2ln"}}
    calls = [tool_call("lookup", "{}", id="c1", extra_content=extra)]
    server.script(
        [said(stream, tool_calls=calls, **{field: "I need it."}), said(stream, "done"), completion("ok")]
    )
    runner = runner_for(server.model(), tools=[lookup])
    await turn(runner, stream=stream).to_list()
    assert server.bodies[1]["messages"][2] == {
        "role": "assistant",
        "content": None,
        "tool_calls": calls,
        field: "I need it.",
    }
    runner.agent.model = server.model("mistral-small")
    await turn(runner).to_list()
    assert server.bodies[2]["messages"][2].keys() == {"role", "content", "tool_calls"}


@pytest.mark.parametrize("name", ["deepseek-chat", "gemini-3.5-flash", "mistral-small", "gpt-5"])
async def test_calls_that_another_model_made_are_accepted(server, name):
    ids = ["same", "same", "x" * 41, "call00001", None]
    calls, results = ([make("a.b", id) for id in ids] for make in (calling, result))
    llm_request = request([HI, ModelContent(calls), UserContent(results)], max_output_tokens=5)
    assert (await ask(server.model(name), llm_request))[-1].text == "ok"


@both_ways
async def test_content_blocks_are_read(server, stream):
    blocks = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
        {"type": "text", "text": "done"},
    ]
    whole = (await ask(server.script([said(stream, blocks)]).model(), stream=stream))[-1]
    assert [(part.text, part.thought) for part in whole.content.parts] == [("hm", True), ("done", None)]


@pytest.mark.parametrize("name", ["orders.find", "x" * 70])
async def test_a_refused_name_is_mapped_there_and_back_and_hooks_see_the_real_one(server, name):
    def call_the_first(body):
        return completion(tool_calls=[tool_call(body["tools"][0]["function"]["name"], "{}")])

    seen, watcher = [], BasePlugin("watcher")
    watcher.before_tool_callback = lambda tool, tool_args, tool_context: seen.append(tool.name)
    tools = [FunctionTool(lookup, name=each) for each in (name, "orders_find", "x" * 71)]
    runner = runner_for(server.script([call_the_first, completion("done")]).model(), watcher, tools=tools)
    events = await turn(runner).to_list()
    declared = [each["function"]["name"] for each in server.bodies[1]["tools"]]
    assert (seen, events[0].get_function_calls()[0].name, len(set(declared))) == ([name], name, 3)
    assert server.bodies[1]["messages"][2]["tool_calls"][0]["function"]["name"] == declared[0]


async def test_arguments_whose_root_is_refused_are_wrapped_there_and_back(server):
    schema = {"type": "object", "anyOf": [{"properties": {"a": {"type": "array"}, "more": {"$ref": "#"}}}]}
    tools = [{"function_declarations": [{"name": "f", "parameters_json_schema": schema}]}]
    server.script([completion(tool_calls=[tool_call("f", '{"value": {"a": [2]}}')])])
    history = [HI, ModelContent([calling("f", a=[1])]), UserContent([result("f")])]
    [whole] = await ask(server.model(), request(history, tools=tools))
    assert whole.get_function_calls()[0].args == {"a": [2]}
    [body] = server.bodies
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"value": {"a": [1]}}'
    assert body["tools"][0]["function"]["parameters"]["properties"]["value"]["anyOf"][0]["properties"] == {
        "a": {"type": "array", "items": {}},
        "more": {"$ref": "#/properties/value"},
    }


@both_ways
@pytest.mark.parametrize("answer", ['{"value": ["é"]}', '["é"]'], ids=["obeyed", "ignored"])
async def test_an_answer_that_is_not_an_object_is_wrapped_there_and_back(server, stream, answer):
    runner = runner_for(
        server.script([said(stream, answer)]).model(), output_schema=list[str], output_key="k"
    )
    events = await turn(runner, stream=stream).to_list()
    assert [event.text for event in events] == ['["é"]'] * (1 + stream)
    assert events[-1].actions.state_delta == {"k": ["é"]}


async def test_a_file_that_cannot_be_sent_fails_one_turn_and_not_the_next(server):
    runner = runner_for(server.model())
    with pytest.raises(ValueError, match="video/mp4"):
        await turn(runner, UserContent([Part.from_bytes(data=b"x", mime_type="video/mp4")])).to_list()
    assert (await turn(runner).to_list())[-1].text == "ok"
    assert "video/mp4 is left out" in server.bodies[0]["messages"][1]["content"]


@pytest.mark.parametrize(
    ("host", "key"),
    [
        ("api.openai.com", "max_completion_tokens"),
        ("eu.api.openai.com", "max_completion_tokens"),
        ("notapi.openai.com.example", "max_tokens"),
    ],
)
async def test_the_token_limit_has_the_name_that_the_host_wants(host, key):
    import httpx2

    bodies = []

    def answer(sent):
        bodies.append(json.loads(sent.content))
        return httpx2.Response(200, json=completion("ok"))

    in_memory = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), trust_env=False)
    async with openai.AsyncOpenAI(
        base_url=f"https://{host}/v1", api_key="k", http_client=in_memory
    ) as client:
        await ask(OpenAICompatible("deployed", client=client), request(max_output_tokens=5))
    assert {name: value for name, value in bodies[0].items() if "tokens" in name} == {key: 5}


async def test_geminis_delay_is_read_from_its_openai_endpoint_too(server):
    with pytest.raises(openai.RateLimitError) as raised:
        await ask(server.script([Raw(b"[%s]" % over_quota("3s").body, 429)]).model())
    assert retry_after(raised.value) == 4
