import base64

import pytest
from pydantic import BaseModel

from rxadk import BasePlugin, Plugin
from rxadk.models import Gemini
from rxadk.plugins import TokenBudgetPlugin
from tests.support.gemini_server import call, chunk, reply, text
from tests.support.models import runner_for, turn

both_ways = pytest.mark.parametrize("stream", [False, True])


def lookup(account_id: int | None = None) -> dict:
    """Find an account."""
    return {"balance": account_id}


class ModelHooks(Plugin):
    name = "model_hooks"

    def __init__(self):
        self.seen, self.tokens = [], 0

    async def before_model_callback(self, *, callback_context, llm_request):
        self.seen.append("before")

    async def after_model_callback(self, *, callback_context, llm_response):
        self.seen += [] if llm_response.partial else ["after"]
        self.tokens += llm_response.usage_metadata.total_token_count if llm_response.usage_metadata else 0


@both_ways
async def test_three_tool_rounds_are_four_requests_and_four_pairs_of_hooks(server, stream):
    hooks = ModelHooks()
    server.script([*(call("lookup", {"account_id": n}) for n in range(3)), text("done")])
    events = await turn(runner_for(server.model(), hooks, tools=[lookup]), stream=stream).to_list()
    assert (events[-1].text, hooks.seen, len(server.requests)) == ("done", ["before", "after"] * 4, 4)
    assert server.bodies[-1]["contents"][-1]["parts"] == [
        {"functionResponse": {"name": "lookup", "response": {"balance": 2}}}
    ]


async def test_a_tools_schema_is_sent_untouched(server):
    runner = runner_for(server.script([text("ok")]).model(), tools=[lookup])
    await turn(runner).to_list()
    [sent] = server.bodies[0]["tools"][0]["functionDeclarations"]
    assert sent["parameters_json_schema"] == runner.agent.tools[0].declaration().parameters_json_schema


async def test_running_totals_count_once_and_a_closing_chunk_adds_no_message(server):
    hooks = ModelHooks()
    server.script([[chunk("a", tokens=12), chunk("b", tokens=40), reply(tokens=43)]])
    events = await turn(runner_for(server.model(), hooks), stream=True).to_list()
    assert [(event.text, event.partial) for event in events] == [("a", True), ("b", True), ("ab", None)]
    assert hooks.tokens == 43


@pytest.mark.parametrize(("limit", "requests"), [(42, 1), (44, 2)])
async def test_the_budget_counts_the_last_total_of_a_stream(server, limit, requests):
    server.script([[chunk("a", tokens=12), call("lookup", tokens=40), reply(tokens=43)], text("done")])
    await turn(runner_for(server.model(), TokenBudgetPlugin(limit), tools=[lookup]), stream=True).to_list()
    assert len(server.requests) == requests


@both_ways
async def test_a_signature_goes_back_on_its_part_after_hooks_the_store_and_trimming(server, stream):
    class Trim(Plugin):
        name = "trim"

        async def before_model_callback(self, *, callback_context, llm_request):
            llm_request.contents = llm_request.contents[-4:]

    signature = b"\xfb\xff\x00 not text"
    signed = call("lookup", signature=signature)["candidates"][0]["content"]["parts"][0]
    server.script([reply("Looking.", signed), text("one"), text("two")])
    runner = runner_for(server.model(), ModelHooks(), Trim(), tools=[lookup])
    for _ in range(2):
        await turn(runner, stream=stream).to_list()
    assert server.bodies[-1]["contents"][1]["parts"] == [
        {"text": "Looking."},
        {
            "functionCall": {"name": "lookup", "args": {}},
            "thoughtSignature": base64.urlsafe_b64encode(signature).decode(),
        },
    ]


@pytest.mark.parametrize(("name", "native"), [("gemini-2.5-flash", False), ("gemini-3-pro", True)])
async def test_a_schema_goes_with_tools_only_where_the_api_allows_it(server, name, native):
    class Answer(BaseModel):
        total: int

    runner = runner_for(
        server.script([text('{"total": 1}')]).model(name), tools=[lookup], output_schema=Answer
    )
    await turn(runner).to_list()
    assert ("responseJsonSchema" in server.bodies[0]["generationConfig"]) is native


@pytest.mark.parametrize(
    ("name", "vertex", "supported"),
    [
        ("gemini-1.5-pro", "0", False),
        ("models/gemini-2.0-flash", "0", False),
        ("gemini-2.5-flash", "TRUE", True),
        ("gemini-10-pro", "0", True),
    ],
)
def test_schema_support_is_known_without_a_client(monkeypatch, name, vertex, supported):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", vertex)
    assert Gemini(name).supports_schema_with_tools is supported


@pytest.mark.parametrize("hook", ["after_model_callback", "on_event_callback"])
async def test_an_edit_to_a_chunk_reaches_the_caller_but_not_the_history(server, hook):
    def edit(_, response):
        for part in response.content.parts if response.partial else ():
            if part.function_call:
                part.function_call.args["account_id"] = "EDITED"
            else:
                part.text = "EDITED"

    editor = BasePlugin("editor")
    setattr(editor, hook, edit)
    signed = {"text": "signed", "thoughtSignature": "YQ=="}
    calling = call("lookup", {"account_id": 7}, signature=b"b")
    server.script([[chunk("a"), chunk("b", signed), calling], text("done")])
    events = await turn(runner_for(server.model(), editor, tools=[lookup]), stream=True).to_list()
    assert events[0].text == "EDITED"
    assert server.bodies[1]["contents"][1]["parts"] == [
        {"text": "ab"},
        signed,
        {"functionCall": {"name": "lookup", "args": {"account_id": 7}}, "thoughtSignature": "Yg=="},
    ]
