"""The server's /run_live."""

import json
from contextlib import asynccontextmanager

import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

from rxadk import App, LlmAgent
from rxadk.server import Limits, create_app
from tests.support.live_server import END, says, sound
from tests.support.server import SESSION, serving

HELLO = json.dumps({"content": {"parts": [{"text": "Hello"}]}})


@pytest.fixture
def served(gemini, tmp_path):
    @asynccontextmanager
    async def serve(**options):
        app = App(name="shop", root_agent=LlmAgent("clerk", model=gemini))
        async with serving(create_app(app, data_dir=tmp_path, **options)) as client:
            await client.post(SESSION)

            def dial(query="user_id=u&session_id=s", **how):
                return connect(f"ws://{client.base_url.netloc.decode()}/run_live?{query}", proxy=None, **how)

            yield dial

    return serve


async def test_a_turn_in_adks_json_and_leaving_closes_the_models_socket(server, served):
    async with served() as dial:
        async with dial() as socket:
            await socket.send(HELLO)
            line = await server.accept()
            await line.answer(sound(b"abc"), says("Hi."), END)
            events = [json.loads(await socket.recv()) for _ in range(4)]
        await line.closed.wait()
    assert events[0]["content"]["parts"][0]["inlineData"]["data"] == "YWJj"
    assert events[2]["outputTranscription"] == {"text": "Hi.", "finished": True}
    assert events[3]["turnComplete"]


async def test_the_rules_of_access_and_the_limits_hold(served):
    async def status(*query, **how):
        with pytest.raises(InvalidStatus) as refused:
            await dial(*query, **how)
        return refused.value.response.status_code

    def authenticate(request):
        return request.headers.get("x-user", "u")

    async with served(authenticate=authenticate, limits=Limits(runs_per_user=1)) as dial:
        assert await status(additional_headers={"x-user": ""}) == 401
        assert await status(additional_headers={"x-user": "other"}) == 403
        assert await status(origin="https://elsewhere.example") == 403
        assert await status("user_id=u&session_id=unknown") == 404
        async with dial():
            assert await status() == 429


async def test_a_refused_frame_or_a_failure_closes_with_its_reason(server, served):
    result = {"functionResponse": {"id": "made-up", "name": "pay", "response": {}}}
    closings = {
        "not json": (1007, "Invalid JSON"),
        json.dumps({"stateDelta": {"app:price": 0}}): (1008, "may not write"),
        json.dumps({"content": {"role": "model", "parts": [{"text": "a"}]}}): (1007, "role"),
        json.dumps({"content": {"parts": [result]}}): (1007, "functionResponse"),
        HELLO: (1011, "The run failed. Its error id is"),
    }
    async with served() as dial:
        for frame, (code, reason) in closings.items():
            server.refusal = (1008, "A secret.") if frame is HELLO else None
            async with dial() as socket:
                await socket.send(frame)
                with pytest.raises(ConnectionClosed) as closed:
                    await socket.recv()
            assert (closed.value.rcvd.code, reason in closed.value.rcvd.reason) == (code, True)
