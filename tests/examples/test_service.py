"""The example service, over real HTTP on loopback."""

import asyncio

import pytest

from benchmarks.reconnects import follow, messages, reconnecting_readers, serving, start
from rxadk.examples.service import build_app

ONE, TWO, OTHER_TENANT = ({"Authorization": f"Bearer token-{number}"} for number in (1, 2, 3))


async def test_a_reader_that_is_cut_off_resumes_with_progress_and_chunks():
    async with serving(build_app(seconds_per_shelf=0.01)) as (client, _):
        run = await start(client, ONE)
        events, ending = await follow(client, run, ONE, cut_after=lambda: 2)
    assert [event["progress"]["value"]["counted"] for event in events if "progress" in event] == [
        1,
        2,
        3,
        4,
        5,
    ]
    said = [event["content"]["parts"][0]["text"] for event in events[-3:]]
    assert (said, ending) == (
        ["The count ", "is finished.", "The count is finished."],
        {"outcome": "completed"},
    )


@pytest.mark.parametrize(
    ("headers", "status"), [({}, 401), ({"Authorization": "Bearer no"}, 401), (TWO, 404)]
)
async def test_only_its_own_user_can_read_or_stop_a_run(headers, status):
    async with serving(build_app(seconds_per_shelf=0.01)) as (client, _):
        run = await start(client, ONE)
        assert (await client.get(f"/runs/{run}/events", headers=headers)).status_code == status
        assert (await client.post(f"/runs/{run}/stop", headers=headers)).status_code == status
        assert (await follow(client, run, ONE))[1] == {"outcome": "completed"}


async def test_a_tenant_at_its_cap_waits_until_a_run_is_stopped_and_others_do_not():
    async def first_event(run, headers):
        async with client.stream("GET", f"/runs/{run}/events", headers=headers) as response:
            return await anext(messages(response))

    async with serving(build_app(seconds_per_shelf=3600, runs_per_tenant=1), close_timeout=0.01) as (
        client,
        runner,
    ):
        working, waiting, other = [await start(client, each) for each in (ONE, TWO, OTHER_TENANT)]
        await asyncio.gather(first_event(working, ONE), first_event(other, OTHER_TENANT))
        assert runner.find_run(waiting).events().test().values == []
        assert (await client.post(f"/runs/{working}/stop", headers=ONE)).status_code == 204
        assert (await follow(client, working, ONE))[1] == {"outcome": "cancelled"}
        assert (await first_event(waiting, TWO))["id"] == "1"


async def test_bad_input_is_refused():
    async with serving(build_app(seconds_per_shelf=0)) as (client, _):
        assert (await client.post("/sessions/s/runs", json={"message": ""}, headers=ONE)).status_code == 422
        bad_id = ONE | {"Last-Event-ID": "-1"}
        assert (
            await client.get(f"/runs/{await start(client, ONE)}/events", headers=bad_id)
        ).status_code == 422


async def test_many_readers_that_keep_reconnecting():
    result = await reconnecting_readers(runs=10, keep_runs_for=60, wait_for_expiry=False)
    assert result["runs with an event lost or doubled"] == 0
    assert result["connections"] > 3 * 10
