"""Ctrl-C, a fork, or an event loop that ends leaves no session held."""

import asyncio
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rxadk import Flowable, InMemorySessionService, LlmAgent, Runner
from rxadk.services import SessionStoreError
from rxadk.services._holding import stalls
from rxadk.testing import ScriptedLlm

pytestmark = [
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore:.*(never awaited|fork|unclosed)"),
]


@pytest.fixture(autouse=True)
def collect_what_was_left_behind():
    yield
    gc.collect()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def stores(request, tmp_path, connect):
    """A store, and the same store as another process would see it."""
    if request.param == "memory":
        return [InMemorySessionService()] * 2
    url = tmp_path / "s.db" if request.param == "sqlite" else request.getfixturevalue("cluster").new_schema()
    return connect(url), connect(url)


def runner_on(service):
    def reply(request):
        answer = Flowable.just(ScriptedLlm.say("ok"))
        return answer.delay(3600) if request.contents[-1].parts[0].text == "slow" else answer

    agent = LlmAgent("app", model=ScriptedLlm([reply], repeat=True))
    return Runner(agent=agent, session_service=service, auto_create_session=True)


def run(runner, message="hi", session_id="s"):
    return runner.run_async(user_id="u", session_id=session_id, new_message=message)


def goes_on(runner, session_id="s"):
    return run(runner, session_id=session_id).timeout(60).blocking_last().text == "ok"


@pytest.mark.parametrize("how", ["shut down", "closed"])
def test_a_loop_that_ends_keeps_neither_a_session_nor_a_turn(how, stores):
    async def leave_runs_behind():
        for _ in range(3):
            run(runner_on(stores[0]), "slow").subscribe(on_error=lambda _: None)
        await asyncio.sleep(0.1)

    if how == "shut down":
        asyncio.run(leave_runs_behind())
    else:
        (loop := asyncio.new_event_loop()).run_until_complete(leave_runs_behind())
        loop.close()
    assert goes_on(runner_on(stores[1])) and goes_on(runner_on(stores[0]))


def test_a_stopped_loop_keeps_its_session_until_someone_waits_and_then_stores_nothing(stores, monkeypatch):
    def pay():
        return "paid"

    monkeypatch.setattr(stalls, "GRACE", 0.0)
    agent = LlmAgent("app", model=ScriptedLlm([ScriptedLlm.call("pay")], repeat=True), tools=[pay])
    events = aiter(run(Runner(agent=agent, session_service=stores[0], auto_create_session=True)))
    loop = asyncio.new_event_loop()
    loop.run_until_complete(anext(events))
    threading.Event().wait(0.6)
    assert loop.run_until_complete(anext(events)).get_function_responses()
    assert goes_on(runner_on(stores[1]))
    with pytest.raises(SessionStoreError, match=r"lost its hold on session 's'.*its event loop stopped"):
        loop.run_until_complete(anext(events))
    loop.close()
    assert (
        stores[0].get_session(app_name="app", user_id="u", session_id="s").blocking_get().events[-1].text
        == "ok"
    )


@pytest.mark.slow
def test_a_process_can_use_the_store_at_exit_and_ends_though_a_run_is_half_read(cluster):
    script = """if True:
        import atexit, sys
        from rxadk import DatabaseSessionService, LlmAgent, Runner
        from rxadk.testing import ScriptedLlm
        store = DatabaseSessionService(sys.argv[1])
        runner = Runner(agent=LlmAgent("a", model=ScriptedLlm(["ok"])), session_service=store, auto_create_session=True)
        next(half_read := runner.run(user_id="u", session_id="s", new_message="hi"))
        late = DatabaseSessionService("sqlite://").create_session(app_name="a", user_id="u", session_id="late")
        atexit.register(lambda: print(late.blocking_get().id))
    """
    done = subprocess.run(
        [sys.executable, "-c", script, cluster.new_schema()], capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stdout) == (0, "late\n")


def interrupted_at(point, action):
    """Python looks for signals as a function starts and as a C function returns. False if `action` has fewer."""
    points = itertools.count()

    def count(frame, event, _):
        if event in ("call", "c_return") and "rxadk" in frame.f_code.co_filename and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(count)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(points) > point


STRIDE = 37  # Between the points that are tried. With 1, every one is.


@pytest.mark.slow
def test_an_interrupt_at_any_point_of_a_blocking_run_leaves_nothing_held(stores):
    here, there = map(runner_on, stores)
    assert goes_on(here)
    for point in itertools.count(0, STRIDE):
        session_id = str(point)
        if not interrupted_at(point, run(here, session_id=session_id).to_list().blocking_get):
            break
        assert goes_on(there, session_id) and goes_on(here, session_id), point
    assert point > 200


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_that_leaves_its_parents_loop_neither_waits_nor_ends_the_source():
    async def numbers():
        await asyncio.sleep(0)
        yield 1
        yield 2

    items = Flowable.from_async_iterable(numbers()).blocking_iterable()
    assert next(items) == 1
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        items.close()
        os._exit(0)
    assert (os.waitpid(child, 0)[1], list(items)) == (0, [2])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_forks_among_runs_stop_neither_the_parent_nor_the_child(stores):
    runner, is_over = runner_on(stores[0]), threading.Event()

    def converse(session_id):
        while goes_on(runner, session_id) and not is_over.is_set():
            is_over.wait(0.005)

    assert goes_on(runner)
    with ThreadPoolExecutor(3) as threads:
        talking = [threads.submit(converse, session_id) for session_id in "ssb"]
        try:
            for _ in range(4):
                if (child := os.fork()) == 0:
                    try:
                        os._exit(not goes_on(runner))
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            is_over.set()
    assert [each.result() for each in talking] == [None] * 3
