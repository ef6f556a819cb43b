import asyncio
import functools
import threading

import pytest

from rxadk import DatabaseSessionService, Single
from rxadk.rx._engine import off_loop, workers
from rxadk.services import FileArtifactService


@pytest.fixture
def hung(monkeypatch):
    """Fills a small pool with calls whose callers have given up."""
    gate, started = threading.Event(), threading.Semaphore(0)
    monkeypatch.setattr(workers, "SLOW", 0.0)
    monkeypatch.setattr(
        off_loop, "_blocking_calls", workers.Workers("rxadk-worker", 2, ceiling=3, patience=0.1)
    )

    def fetch():
        started.release()
        gate.wait()

    async def hang(count):
        for _ in range(count):
            call = asyncio.ensure_future(off_loop.off_loop(functools.partial(fetch)))
            await asyncio.to_thread(started.acquire)
            call.cancel()

    yield hang
    gate.set()


async def test_slow_calls_make_room_for_others(hung):
    await hung(2)
    assert await off_loop.off_loop(lambda: "ran") == "ran"


async def test_a_full_pool_refuses_by_name_and_the_stores_go_on(hung, tmp_path):
    await hung(3)
    with pytest.raises(RuntimeError, match=r"No thread is free.*All 3 have been held.*fetch \(3 calls\)"):
        await off_loop.off_loop(lambda: "never")
    store = DatabaseSessionService("sqlite://")
    assert (await store.create_session(app_name="a", user_id="u")).id
    await store.close()
    files = FileArtifactService(tmp_path)
    assert await files.list_artifact_keys(app_name="a", user_id="u", session_id="s") == []


def test_a_child_that_a_timeout_left_behind_finishes_after_the_blocking_call():
    may_end, ended = threading.Event(), threading.Event()
    slow = Single.from_blocking(may_end.wait).uncancellable().do_finally(ended.set)
    with pytest.raises(TimeoutError):
        slow.timeout(0.01).blocking_get()
    may_end.set()
    assert ended.wait(30)


def test_at_exit_a_call_in_progress_ends_and_a_hung_one_is_named(monkeypatch, caplog):
    monkeypatch.setattr(workers, "WAIT_AT_EXIT", 0.5)
    pool, gate = workers.Workers("rxadk-worker", 2, ceiling=2, patience=60), threading.Event()
    pool.start(brief := workers.Job(lambda: None, "brief"))
    pool.start(workers.Job(gate.wait, "hung"))
    workers._finish_at_exit()
    gate.set()
    assert brief.is_done and "exits without waiting for" in caplog.text and "hung" in caplog.text
