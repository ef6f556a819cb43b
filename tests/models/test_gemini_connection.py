import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from google import genai

from rxadk import Plugin
from rxadk.models import Gemini, is_transient, resolve_model
from tests.support.gemini_server import CUT, STALL, Status, call, chunk, text
from tests.support.models import ask, request, runner_for, turn


@pytest.fixture
def no_garbage_collection():
    gc.disable()
    yield
    gc.enable()


class Endings(Plugin):
    name = "endings"

    def __init__(self):
        self.outcomes = []

    async def on_run_end_callback(self, *, invocation_context, outcome):
        self.outcomes.append(outcome)


@pytest.mark.usefixtures("transport", "no_garbage_collection")
@pytest.mark.parametrize("how", ["dispose", "cancel"])
@pytest.mark.parametrize("answer", [STALL, [call("pay"), STALL]], ids=["unary", "stream"])
async def test_cancelling_a_pending_call_closes_its_connection_and_runs_no_tool(server, how, answer):
    paid, endings = [], Endings()

    def pay():
        paid.append(True)

    runner = runner_for(server.script([answer]).model(), endings, tools=[pay])
    events = turn(runner, stream=answer != STALL)
    stop = events.subscribe().dispose if how == "dispose" else asyncio.ensure_future(events.to_list()).cancel
    await server.until(lambda: server.stalled)
    stop()
    await server.until(lambda: server.closed)
    await runner.close()
    assert (paid, endings.outcomes, len(server.requests)) == ([], ["cancelled"], 1)


@pytest.mark.usefixtures("transport", "no_garbage_collection")
@pytest.mark.parametrize("unread", [0, 200])
async def test_leaving_a_stream_that_is_parked_by_backpressure_closes_its_connection(server, unread):
    endings = Endings()
    runner = runner_for(server.script([[chunk("a")] * (1 + unread) + [STALL]]).model(), endings)
    async with turn(runner, stream=True).open() as events:
        assert (await anext(events)).text == "a"
        await server.until(lambda: server.stalled)
    await server.until(lambda: server.closed)
    assert endings.outcomes == ["cancelled"]


def test_breaking_out_of_a_blocking_loop_closes_the_connection(server):
    model = server.script([[chunk("a"), STALL]]).model()
    for event in turn(runner_for(model), stream=True).blocking_iterable():
        assert event.text == "a"
        break
    server.wait_until(lambda: server.closed)
    model.close().blocking_await()


@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize(
    ("answer", "stream", "transient"),
    [
        (Status(429), False, True),
        (Status(503), True, True),
        (Status(400), False, False),
        (Status(403), True, False),
        (CUT, False, True),
        (CUT, True, True),
        (STALL, False, True),
        ([chunk("a"), CUT], True, True),
        ([chunk("a"), STALL], True, True),
        ([chunk("a"), {"error": {"code": 503, "message": "Overloaded."}}], True, True),
    ],
)
async def test_a_failure_is_raised_after_one_request_and_classified(server, answer, stream, transient):
    stalls = STALL in (answer if isinstance(answer, list) else [answer])
    model = server.script([answer, text("retried")]).model(timeout=0.2 if stalls else None)
    with pytest.raises(Exception) as raised:
        await ask(model, stream=stream)
    assert is_transient(raised.value) is transient
    assert ("timeout" in type(raised.value).__name__.lower()) is stalls
    # On a busy machine, time may run out before the one request has arrived.
    assert len(server.requests) in ((0, 1) if stalls else (1,))


async def test_a_name_uses_the_sdks_variables_with_v1beta_and_a_timeout(server, monkeypatch):
    model = resolve_model("gemini-3.5-flash")
    for name, value in server.script([text("ok")]).env.items():
        monkeypatch.setenv(name, value)
    await ask(model, stream=True)
    [sent] = server.requests
    assert sent.path == "/v1beta/models/gemini-3.5-flash:streamGenerateContent?alt=sse"
    assert (sent.headers["x-goog-api-key"], sent.headers["X-Server-Timeout"]) == ("dummy", "600")


async def test_a_missing_key_names_the_variable_at_the_first_call(server):
    model = Gemini(base_url=server.url)
    with pytest.raises(ValueError, match="Set GOOGLE_API_KEY"):
        await ask(model)


@pytest.mark.usefixtures("transport")
async def test_a_runner_reuses_one_connection_and_closes_it(server, monkeypatch):
    for name, value in server.script([text("ok")], repeat=True).env.items():
        monkeypatch.setenv(name, value)
    async with runner_for("gemini-3.5-flash") as runner:
        for stream in (False, True, False):
            await turn(runner, stream=stream).to_list()
        assert (server.opened, server.closed) == (1, 0)
    await server.until(lambda: server.closed)


async def test_closing_spares_a_call_in_flight_and_the_model_works_again(server):
    model = server.script([[chunk("a"), text("b")], text("again")]).model()
    async with model.generate_content(request(), stream=True).open() as responses:
        await anext(responses)
        await model.close()
        assert [each.text async for each in responses] == ["b", "ab"]
    await server.until(lambda: server.closed)
    assert (await ask(model))[0].text == "again"


async def test_a_given_client_is_not_closed(server):
    client = genai.Client(api_key="dummy", http_options={"base_url": server.url})
    server.script([text("one"), text("two")])
    async with client.aio:
        assert [(await ask(Gemini(client=client)))[0].text for _ in range(2)] == ["one", "two"]
        assert server.opened == 1


@pytest.mark.usefixtures("transport")
def test_one_model_serves_many_threads_and_short_lived_loops(server):
    model = server.script([lambda body: text(body["contents"][0]["parts"][0]["text"])], repeat=True).model()

    async def echo(number):
        return (await model.generate_content(request(str(number)), stream=number % 2).to_list())[-1].text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: asyncio.run(echo(number)), range(12))) == [*map(str, range(12))]
    model.close().blocking_await()


@pytest.mark.usefixtures("transport")
@pytest.mark.slow
async def test_more_than_a_hundred_calls_are_in_flight_at_once(server):
    model = server.script([STALL], repeat=True).model()
    calls = [model.generate_content(request()).subscribe() for _ in range(110)]
    await server.until(lambda: server.stalled == 110)
    for each in calls:
        each.dispose()
    await server.until(lambda: server.closed == 110)
    await model.close()


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"timeout": float("nan")}, {"client": object(), "api_key": "k"}]
)
def test_settings_that_cannot_work_are_refused(options):
    with pytest.raises(ValueError, match=r"timeout|either"):
        Gemini(**options)
