"""ADK's routes, through ADK's own client and models where it has them."""

import pytest
from google.adk.cli.api_server import RunAgentRequest
from google.adk.cli.conformance.adk_web_server_client import AdkWebServerClient
from google.adk.events import Event as AdkEvent
from google.genai import types

from rxadk import Event, EventActions, InMemoryRunner, LlmAgent, State
from rxadk.server._adk_json import event_json
from rxadk.testing import ScriptedLlm
from tests.support.server import SESSION, SESSIONS, answer, last_call, read, texts, turn

NAMES = {"app_name": "shop", "user_id": "u"}


@pytest.fixture
async def adk(client):
    theirs = AdkWebServerClient(str(client.base_url))
    theirs._client = client  # Its own would read the environment's proxy, and load every certificate.
    return theirs


async def ask(adk, part, session_id="s"):
    message = types.Content(role="user", parts=[part])
    request = RunAgentRequest(**NAMES, session_id=session_id, new_message=message, streaming=True)
    return [event async for event in adk.run_agent(request)]


async def test_adks_client_makes_runs_changes_and_deletes_a_session(adk, client):
    assert (await adk.get_version_data())["language"] == "python"
    made = await adk.create_session(**NAMES, state={"tier": "gold"})
    events = await ask(adk, types.Part(text="Hello"), made.id)
    assert [(event.content.parts[0].text, event.partial) for event in events] == [
        ("One ", True),
        ("two ", True),
        ("three.", True),
        ("One two three.", None),
    ]
    await adk.update_session(**NAMES, session_id=made.id, state_delta={"user:name": "Ada"})
    session = await adk.get_session(**NAMES, session_id=made.id)
    assert session.state == {"tier": "gold", "user:name": "Ada"}
    assert [event.author for event in session.events] == ["user", "clerk", "user"]
    await adk.delete_session(**NAMES, session_id=made.id)
    assert [each["id"] for each in (await client.get(SESSIONS)).json()] == ["s"]


async def test_adks_client_approves_a_tool_and_history_has_no_bookkeeping(adk, shop):
    *_, asked = await ask(adk, types.Part(text='refund {"amount": 5}'))
    (question,) = asked.get_function_calls()
    assert shop.refunds == []
    approval = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    *_, done = await ask(adk, types.Part(function_response=approval))
    assert (shop.refunds, done.content.parts[0].text) == ([5], 'Got {"refunded": 5}')
    session = await adk.get_session(**NAMES, session_id="s")
    assert all(event.content for event in session.events)


async def test_adks_client_raises_for_a_failed_run(adk):
    with pytest.raises(RuntimeError, match="Its error id is"):
        await ask(adk, types.Part(text="fail"))


async def test_a_long_running_result_goes_in_as_a_function_response(client):
    call = last_call((await client.post("/run", json=turn("ask_manager"))).json())
    done = await client.post("/run", json=turn(answer(call, approved=True), functionCallEventId="any"))
    assert texts(done.json()) == ['Got {"approved": true}']


async def test_every_field_that_is_sent_is_one_of_adks(client, shop):
    shop.go_on.set()
    sent = [event for text in ("count", 'note {"key": "k"}') for event in (await read(client, turn(text)))[1]]
    sent.append(event_json(Event(author="a", actions=EventActions(end_invocation=True))))
    known = {field.alias for field in AdkEvent.model_fields.values()}
    for event in sent:
        assert set(event) <= known
        AdkEvent.model_validate(event)
    assert sent[1]["customMetadata"]["progress"]["value"] == {"counted": 1}
    assert [delta for event in sent if (delta := event["actions"]["stateDelta"])] == [{"k": "noted"}]


def test_a_removed_key_is_null_and_a_value_with_no_json_is_its_type():
    delta = {"gone": State.REMOVED, "odd": object(), "nan": float("nan")}
    sent = event_json(Event(author="a", actions=EventActions(state_delta=delta)))
    assert sent["actions"]["stateDelta"] == {"gone": None, "odd": "<object>", "nan": None}


async def test_the_small_routes(client):
    assert (await client.get("/list-apps")).json() == ["shop"]
    assert (await client.get("/list-apps?detailed=true")).json()["apps"][0]["rootAgentName"] == "clerk"
    assert (await client.post(SESSION)).status_code == 409
    assert (await client.post(f"{SESSIONS}/t", json={"a": 1})).json()["state"] == {"a": 1}
    assert (await client.get(f"{SESSIONS}/none")).status_code == 404
    assert (await client.get("/apps/other/users/u/sessions")).status_code == 404
    assert (await client.get("/dev-ui/")).status_code == 404


async def test_a_history_can_be_imported_and_the_model_reads_it(serve):
    model = ScriptedLlm(["Yes."])
    client = await serve(InMemoryRunner(LlmAgent("shop", model=model)))
    said = AdkEvent(author="shop", content=types.ModelContent("Hello")).model_dump(mode="json", by_alias=True)
    await client.post(SESSIONS, json={"sessionId": "t", "events": [said]})
    await client.post("/run", json=turn("Again?", sessionId="t"))
    assert [content.parts[0].text for content in model.requests[0].contents] == ["Hello", "Again?"]


async def test_artifacts_have_versions_and_are_never_a_page(adk, client):
    files, page = f"{SESSION}/artifacts", {"inlineData": {"mimeType": "text/html", "data": "PHA-Pz8_"}}
    for number, artifact in enumerate([{"text": "first"}, page]):
        saved = await client.post(files, json={"filename": "../a/b.html", "artifact": artifact})
        assert saved.json()["version"] == number
    name = "..%2Fa%2Fb.html"
    assert (await client.get(files)).json() == ["../a/b.html"]
    latest = await client.get(f"{files}/{name}")
    assert (latest.json(), latest.headers["content-type"]) == (page, "application/json")
    assert latest.headers["x-content-type-options"] == "nosniff"
    for first in ("?version=0", "/versions/0"):
        assert (await client.get(f"{files}/{name}{first}")).json() == {"text": "first"}
    assert (await client.get(f"{files}/{name}/versions")).json() == [0, 1]
    assert (await client.get(f"{files}/{name}/versions/-1")).status_code == 404
    assert (await client.get(f"{files}/{name}/versions/x")).status_code == 422
    where = NAMES | {"session_id": "s", "artifact_name": name}
    metadata = await adk.get_artifact_version_metadata(**where, version=1)
    assert (await client.get(metadata.canonical_uri)).json() == page
    assert [each.mime_type for each in await adk.list_artifact_versions_metadata(**where)] == [
        None,
        "text/html",
    ]
    await client.delete(f"{files}/{name}")
    assert (await client.get(f"{files}/{name}")).status_code == 404


async def test_the_dev_ui_is_served_with_its_telemetry_off(serve):
    client = await serve(ui=True)
    assert "<app-root" in (await client.get("/", follow_redirects=True)).text
    for path in ("/dev-ui/assets/config/runtime-config.json", "/config/telemetry"):
        assert (await client.get(path)).json()["telemetry"] is False
    assert (await client.get("/dev/apps/shop/eval_sets")).json() == []
