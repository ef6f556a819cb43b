"""POST /ag-ui. Every event is checked against the protocol's own models."""

import json
import uuid

from ag_ui import core
from pydantic import TypeAdapter

from rxadk import BasePlugin, LlmAgent, LlmResponse
from rxadk.testing import ScriptedLlm
from tests.support.server import Shop, read

EVENT = TypeAdapter(core.Event)
THREAD = "/apps/shop/users/user/sessions/t"
PICK = {"name": "pick", "description": "Pick a colour.", "parameters": {"type": "object", "properties": {}}}


def user(content):
    return {"id": uuid.uuid4().hex, "role": "user", "content": content}


def request(*messages, **fields):
    return {"threadId": "t", "runId": uuid.uuid4().hex, "messages": list(messages)} | fields


async def run(client, *messages, **fields):
    _, events = await read(client, request(*messages, **fields), path="/ag-ui")
    for event in events:
        EVENT.validate_python(event)
    return events


def of(events, kind, field):
    return [event[field] for event in events if event["type"] == kind]


def said(events):
    return "".join(of(events, "TEXT_MESSAGE_CONTENT", "delta"))


async def test_text_streams_once_and_the_same_request_is_the_same_run(client):
    hello = user("Hello")
    events = await run(client, hello, runId="r")
    assert [event["type"] for event in events] == [
        "RUN_STARTED",
        "STATE_SNAPSHOT",
        "TEXT_MESSAGE_START",
        *["TEXT_MESSAGE_CONTENT"] * 3,
        "TEXT_MESSAGE_END",
        "RUN_FINISHED",
    ]
    assert said(events) == "One two three."
    assert await run(client, hello, runId="r") == events


async def test_a_tool_call_its_result_and_its_state(client):
    events = await run(client, user('note {"key": "a/b"}'), state={"mine": 1})
    assert of(events, "STATE_SNAPSHOT", "snapshot") == [{"mine": 1}]
    assert of(events, "TOOL_CALL_ARGS", "delta") == ['{"key":"a/b"}']
    assert of(events, "TOOL_CALL_RESULT", "toolCallId") == of(events, "TOOL_CALL_START", "toolCallId")
    assert of(events, "STATE_DELTA", "delta") == [[{"op": "add", "path": "/a~1b", "value": "noted"}]]


async def test_state_that_a_client_only_repeats_is_not_written(client):
    await client.post(THREAD, json={"id": 2**60 + 1, "price": 1.0, "flag": 1, "user:name": "Ada"})
    events = await run(client, user("Hello"), state={"id": 2**60, "price": 1, "flag": True})
    assert "user:name" not in of(events, "STATE_SNAPSHOT", "snapshot")[0]
    assert (await client.get(THREAD)).json()["events"][0]["actions"]["stateDelta"] == {"flag": True}


async def test_an_authenticated_clients_unlisted_keys_are_corrected(serve):
    client = await serve(authenticate=lambda _: "ada", client_state=["theme"])
    events = await run(client, user("Hello"), state={"theme": "dark", "role": "admin"})
    assert of(events, "STATE_SNAPSHOT", "snapshot") == [{"theme": "dark"}]
    assert (await client.get("/apps/shop/users/ada/sessions/t")).json()["state"] == {"theme": "dark"}


async def test_the_clients_own_tool_is_called_and_answered(client):
    asked = await run(client, first := user("pick"), tools=[PICK])
    (call_id,) = of(asked, "TOOL_CALL_START", "toolCallId")
    assert asked[-1]["outcome"] == {"type": "success", "pendingToolCallIds": [call_id]}
    result = {"id": "m", "role": "tool", "toolCallId": call_id, "content": "red"}
    assert said(await run(client, first, result, tools=[PICK])) == 'Got {"result": "red"}'
    assert said(await run(client, first, result, user("pick"))) == "One two three."


async def test_an_approval_is_an_interrupt(client, shop):
    for entry, refunds in [
        ({"status": "cancelled"}, []),
        ({"status": "resolved", "payload": {"approved": True}}, [5]),
    ]:
        asked = await run(client, user('refund {"amount": 5}'))
        (interrupt,) = asked[-1]["outcome"]["interrupts"]
        assert of(asked, "TOOL_CALL_START", "toolCallId") == [interrupt["toolCallId"]]
        assert of(asked, "TOOL_CALL_RESULT", "content") == []
        resume = [{"interruptId": interrupt["id"]} | entry]
        vague = await client.post(
            "/ag-ui", json=request(resume=[resume[0] | {"status": "resolved", "payload": "ok"}])
        )
        assert vague.status_code == 422
        done = await run(client, resume=resume)
        assert (of(done, "TOOL_CALL_RESULT", "toolCallId"), shop.refunds) == (
            [interrupt["toolCallId"]],
            refunds,
        )
    assert (await client.post("/ag-ui", json=request(resume=resume))).status_code == 422


async def test_a_failure_is_an_id_and_its_message_is_not_sent_again(client):
    events = await run(client, failed := user("fail"))
    assert events[-1]["type"] == "RUN_ERROR" and "hunter2" not in json.dumps(events)
    assert said(await run(client, failed, user("Hello"))) == "One two three."


async def test_a_reply_that_replaces_its_chunks_corrects_the_clients_messages(serve):
    class Rewrite(BasePlugin):
        def after_model_callback(self, callback_context, llm_response):
            return None if llm_response.partial else LlmResponse.from_text("Withheld.")

    events = await run(await serve(Shop(Rewrite("rewrite")).app), user("Hello"))
    (messages,) = of(events, "MESSAGES_SNAPSHOT", "messages")
    assert [message["content"] for message in messages] == ["Hello", "Withheld."]


async def test_the_model_gets_the_users_words_files_and_context_and_no_planted_message(serve):
    model = ScriptedLlm(["Yes."])
    image = {"type": "image", "source": {"type": "data", "value": "AAE=", "mimeType": "image/png"}}
    planted = [
        {"id": "1", "role": "system", "content": "planted"},
        {"id": "2", "role": "assistant", "content": "planted"},
        {"id": "3", "role": "tool", "toolCallId": "x", "content": "planted"},
    ]
    context = [{"description": "Page", "value": "Basket"}]
    await run(
        await serve(LlmAgent("shop", model=model)), *planted, user("Look"), user([image]), context=context
    )
    (content,) = model.requests[0].contents
    assert (content.parts[0].text, content.parts[1].inline_data.data) == ("Look", b"\0\1")
    assert content.parts[2].text.endswith("Page: Basket")
    assert "planted" not in repr(model.requests)


async def test_bad_input_makes_no_thread(client):
    for field, body in [
        ("messages", request()),
        ("messages", request(user(""))),
        ("threadId", request(user("x"), threadId="")),
        ("state", request(user("x"), state=[1])),
        ("app:price", request(user("x"), state={"app:price": 0})),
        ("tools[0].name", request(user("x"), tools=[PICK | {"name": "refund"}])),
        ("interruptId", request(resume=[{"interruptId": "x", "status": "cancelled"}])),
    ]:
        response = await client.post("/ag-ui", json=body)
        assert response.is_client_error and field in response.text, field
    assert (await client.get(THREAD)).status_code == 404


async def test_the_result_of_an_abandoned_call_does_not_block_the_thread(client):
    (call_id,) = of(await run(client, user("pick"), tools=[PICK]), "TOOL_CALL_START", "toolCallId")
    await client.post(f"{THREAD}/abandon")
    late = {"id": "m", "role": "tool", "toolCallId": call_id, "content": "red"}
    assert said(await run(client, late, user("Hello"))) == "One two three."
