"""A run's life, as two workers see it through each kind of log."""

import asyncio
import uuid

import pytest

from rxadk import BasePlugin, Completable, Event, InMemoryRunner, LlmAgent
from rxadk.server import Limits, create_app
from rxadk.testing import ScriptedLlm
from tests.support.server import SESSION, Shop, answer, last_call, messages, read, status, texts, turn


@pytest.fixture(params=["sqlite", "redis"])
def worker(request, serve, tmp_path):
    shared = {}
    if request.param == "redis":
        shared = {"redis_url": request.getfixturevalue("redis_url"), "db_url": str(tmp_path / "sessions.db")}
    return lambda *app, **options: serve(*app, **shared, **options)


def new_key():
    return {"idempotency-key": uuid.uuid4().hex}


def run_of(last_id):
    return f"/runs/{last_id.partition(':')[0]}"


async def test_a_dropped_stream_goes_on_at_any_worker_as_it_was_delivered(worker):
    class Shout(BasePlugin):
        def on_event_callback(self, invocation_context, event):
            return Event.from_text(event.text.upper(), author=event.author) if event.text else None

    shop = Shop(Shout("shout"))
    clients = [await worker(shop.app), await worker(shop.app)]
    last_id, events = await read(clients[0], turn("count"), limit=2)
    assert await status(clients[1], last_id) == "running"
    asyncio.get_running_loop().call_later(0.05, shop.go_on.set)
    while (more := await read(clients[len(events) % 2], turn("count"), {"last-event-id": last_id}, 1))[1]:
        last_id, events = more[0], events + more[1]
    assert texts(events) == ["GOT ", '{"COUNTED": 2}', 'GOT {"COUNTED": 2}']
    async with clients[1].stream("GET", f"{run_of(last_id)}/events") as whole:
        assert [event async for _, event in messages(whole)] == events
    assert await status(clients[1], last_id) == "completed"
    assert texts((await clients[0].get(SESSION)).json()["events"]).count("count") == 1
    for bad, code in [("7", 422), (last_id + "0", 422), ("0" * 32 + ":1", 404)]:
        response = await clients[0].post("/run_sse", json=turn("count"), headers={"last-event-id": bad})
        assert response.status_code == code


async def test_copies_of_a_request_with_one_key_are_one_run(worker, shop):
    clients, key = [await worker(), await worker()], new_key()
    last_id, events = await read(clients[0], turn('refund {"amount": 5}'))
    assert await status(clients[1], last_id) == "waiting"
    approval = turn(answer(last_call(events), confirmed=True))
    copies = await asyncio.gather(*(read(client, approval, key) for client in clients * 3))
    copies.append(await read(clients[1], approval, key))
    assert shop.refunds == [5] and all(copy == copies[0] for copy in copies)
    assert (await clients[0].post("/run_sse", json=approval)).status_code == 422
    other = await clients[0].post("/run_sse", json=turn("Hello"), headers=key)
    assert other.status_code == 422 and "Idempotency-Key" in other.text


async def test_any_worker_cancels_a_run_and_its_reader_is_told(worker):
    owner, other = await worker(limits=Limits(worker_timeout=2)), await worker()
    for canceller in (owner, other):
        last_id, _ = await read(owner, turn("count"), limit=2)
        assert (await canceller.post(f"{run_of(last_id)}/cancel")).json()["status"] == "cancelled"
        _, rest = await read(other, turn("count"), {"last-event-id": last_id})
        assert rest[-1] == {"error": "The run was cancelled.", "status": "cancelled"}


async def test_the_run_of_a_silent_worker_fails_and_stays_failed(worker, shop):
    limits = Limits(worker_timeout=0.5)
    owner, other = await worker(limits=limits), await worker(limits=limits)
    last_id, _ = await read(owner, turn("count"), limit=2)
    owner.api.state.service.runs._heartbeat.cancel()
    _, rest = await read(other, turn("count"), {"last-event-id": last_id})
    assert [event["status"] for event in rest] == ["failed"]
    shop.go_on.set()
    await owner.api.state.service.runs.drain()
    assert (await read(owner, turn("count"), {"last-event-id": last_id}))[1] == rest


async def test_events_that_are_no_longer_kept_are_gone_and_never_skipped(worker, shop):
    client, key = await worker(limits=Limits(run_bytes=1500)), new_key()
    last_id, _ = await read(client, turn("count"), key, limit=1)
    shop.go_on.set()
    while await status(client, last_id) == "running":
        await asyncio.sleep(0.01)
    for headers in (key, {"last-event-id": last_id}):
        assert (await client.post("/run_sse", json=turn("count"), headers=headers)).status_code == 410


async def test_a_runs_events_expire_and_then_the_run(worker):
    client = await worker(limits=Limits(keep_events_for=0.3, keep_runs_for=1.5, worker_timeout=0.4))
    run, seen = run_of((await read(client, turn("Hello"), limit=1))[0]), []
    while 404 not in seen:
        async with client.stream("GET", f"{run}/events") as response:
            seen.append(response.status_code)
        await asyncio.sleep(0.1)
    assert list(dict.fromkeys(seen))[-2:] == [410, 404]


async def test_runs_in_flight_are_limited_for_the_worker_and_for_each_user(serve, shop):
    client = await serve(
        authenticate=lambda request: request.headers.get("x-user"), limits=Limits(runs=2, runs_per_user=1)
    )
    codes = []
    for user in ("a", "a", "b", "c"):
        client.headers["x-user"] = user
        await client.post(f"/apps/shop/users/{user}/sessions/s")
        async with client.stream("POST", "/run_sse", json=turn("count", userId=user)) as response:
            codes.append(response.status_code)
    assert codes == [200, 429, 200, 503]


async def test_open_streams_count_as_requests_in_flight(serve):
    client = await serve(limits=Limits(requests=1))
    async with client.stream("POST", "/run_sse", json=turn("count")):
        assert (await client.get("/list-apps")).status_code == 503


async def test_a_reader_that_stops_reading_is_dropped_and_the_run_goes_on(shop):
    api = create_app(
        InMemoryRunner(app=shop.app, auto_create_session=True), limits=Limits(client_timeout=0.05)
    )
    scope = {"type": "http", "method": "POST", "path": "/run_sse", "query_string": b""}
    body = b'{"userId": "u", "sessionId": "s", "newMessage": {"parts": [{"text": "count"}]}}'
    incoming, sent = asyncio.Queue(), asyncio.Queue(1)
    incoming.put_nowait({"type": "http.request", "body": body})
    async with api.router.lifespan_context(api):
        await api(scope | {"headers": [(b"host", b"localhost")]}, incoming.get, sent.put)
        shop.go_on.set()
    session = await api.state.service.runner.session_service.get_session(
        app_name="shop", user_id="u", session_id="s"
    )
    assert 'Got {"counted": 2}' in [event.text for event in session.events]


@pytest.mark.parametrize(("seconds", "outcome"), [(60, "completed"), (0.05, "cancelled")])
async def test_a_shutdown_drains_and_then_closes_the_plugins(serve, seconds, outcome):
    heard = []

    class Listener(BasePlugin):
        def on_run_end_callback(self, invocation_context, outcome):
            heard.append(outcome)

        def close(self):
            return Completable.from_action(lambda: heard.append("closed"))

    shop = Shop(Listener("listener"))
    client = await serve(shop.app, limits=Limits(drain_timeout=seconds))
    await read(client, turn("count"), limit=2)
    draining = asyncio.create_task(client.api.state.service.runs.drain())
    assert (await client.post("/run", json=turn("Hello"))).status_code == 503
    if outcome == "completed":
        shop.go_on.set()
    await draining
    async with client.api.router.lifespan_context(client.api):
        assert heard == [outcome]
    assert heard == [outcome, "closed"]


async def test_a_wait_is_abandoned_through_its_session(client, shop):
    last_id, events = await read(client, turn('refund {"amount": 5}'))
    refused = await client.post(f"{run_of(last_id)}/cancel")
    assert refused.status_code == 409 and "/abandon" in refused.text
    assert (await client.post(f"{SESSION}/abandon")).status_code == 200
    late = await client.post("/run", json=turn(answer(last_call(events), confirmed=True)))
    assert (late.status_code, shop.refunds) == (422, [])


async def test_a_session_is_not_changed_under_a_run_and_a_queued_run_can_be_cancelled(serve):
    client = await serve(limits=Limits(client_timeout=0.3))
    await read(client, turn("count"), limit=2)
    assert (await client.patch(SESSION, json={"stateDelta": {"k": 1}})).status_code == 409
    async with client.stream("POST", "/run_sse", json=turn("Hello")) as queued:
        cancelled = await client.post(f"/runs/{queued.headers['x-run-id']}/cancel")
    assert cancelled.json()["status"] == "cancelled"
    session = (await client.get(SESSION)).json()
    assert (session["state"], texts(session["events"])) == ({}, ["count"])


async def test_a_burst_of_chunks_arrives_whole_and_in_order_before_the_failure(worker):
    words = [f"{number} " for number in range(300)]
    client = await worker(LlmAgent("shop", model=ScriptedLlm([[*words, RuntimeError("cut")]])))
    *chunks, ending = (await read(client, turn("Hello")))[1]
    assert (texts(chunks), ending["status"]) == (words, "failed")
