import shutil
import socket
import subprocess
import sys
import time

import pytest

from rxadk.plugins import CachePlugin, RateLimitPlugin, RedactionPlugin
from rxadk.plugins.guards._storage import MemoryWindows
from tests.support.guards import Chat

limits = pytest.importorskip("limits")


def limited(limit, **options):
    return Chat(["ok"] * 20, RateLimitPlugin(limit, **{"message": "wait {seconds}"} | options))


@pytest.fixture
def clock(monkeypatch):
    """`limits` reads the wall clock."""
    reading = [1e9]
    monkeypatch.setattr(time, "time", lambda: reading[0])
    return reading


def test_each_user_has_a_moving_window(clock):
    chat = limited("2/minute")
    assert chat.say() == "ok"
    clock[0] += 20
    assert [chat.say(session="another"), chat.say(), chat.say(user="other")] == ["ok", "wait 40", "ok"]
    clock[0] += 41
    assert [chat.say(), chat.say()] == ["ok", "wait 19"]
    assert len(chat.model.requests) == 4


def test_a_refused_burst_does_not_use_up_the_longer_limit(clock):
    chat = limited("2/hour; 1/second")
    assert [chat.say() for _ in range(3)] == ["ok", "wait 1", "wait 1"]
    clock[0] += 2
    assert chat.say() == "ok"
    clock[0] += 2
    assert chat.say() == "wait 3596"


def test_a_user_whose_window_has_ended_holds_no_memory(clock):
    windows = MemoryWindows(allowed=1, seconds=60)
    for user in range(100):
        assert windows.hit(str(user))
        clock[0] += 10
    assert list(windows._hits) == [str(user) for user in range(93, 100)]


def test_a_key_counts_by_tenant():
    chat = limited("1/hour", key=lambda context: context.state.get("tenant"), message="no")
    runs = [("ann", "acme"), ("bo", "acme"), ("cy", "zeta")]
    assert [chat.say(user=user, state={"tenant": tenant}) for user, tenant in runs] == ["ok", "no", "ok"]
    assert "must return a str, not None" in str(chat.run(user="no tenant").assert_error(TypeError).error)


def test_names_with_slashes_do_not_share_a_count():
    shared = limits.storage.MemoryStorage()
    assert limited("1/hour", storage=shared, name="a").say(user="b/c") == "ok"
    assert limited("1/hour", storage=shared, name="a/b").say(user="c") == "ok"
    assert limited("1/hour", storage=shared, name="a/b").say(user="c") != "ok"


@pytest.mark.parametrize(
    "options",
    [{"limit": "ten a minute"}, {"limit": 10}, {"key": "tenant"}, {"storage": "reddis://:hunter2@db"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"RateLimitPlugin's {next(iter(options))}") as refusal:
        RateLimitPlugin(**{"limit": "1/hour"} | options)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("extra", ["limits", "redis"])
def test_a_missing_extra_is_named(monkeypatch, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=f"'{extra}' extra"):
        RateLimitPlugin("1/hour", storage="redis://127.0.0.1:1")


@pytest.fixture
def redis_server(tmp_path):
    pytest.importorskip("redis")
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            server.url = f"redis://127.0.0.1:{port}"
            yield server
        finally:
            server.terminate()


WORKER = """
import asyncio, sys
from rxadk import InMemoryRunner, LlmAgent
from rxadk.plugins import RateLimitPlugin, TokenBudgetPlugin
from rxadk.testing import ScriptedLlm

async def main():
    model = ScriptedLlm([ScriptedLlm.say("ok", tokens=1000)], repeat=True)
    plugin = RateLimitPlugin("30/hour", storage=sys.argv[1])
    if sys.argv[2] == "budget":
        plugin = TokenBudgetPlugin(30_000, per="day", storage=sys.argv[1])
    async with InMemoryRunner(LlmAgent(name="a", model=model), plugins=[plugin], auto_create_session=True) as runner:
        print("ready", flush=True)
        input()
        runs = [runner.run_async(user_id="u", session_id=str(n), new_message="hi") for n in range(20)]
        await asyncio.gather(*(run.to_list() for run in runs))
    print(len(model.requests))

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["rate", "budget"])
def test_two_processes_share_one_limit_through_redis(redis_server, limit):
    command = [sys.executable, "-c", WORKER, redis_server.url, limit]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert [one.stdout.readline(), two.stdout.readline()] == ["ready\n"] * 2
        for worker in (one, two):
            print(file=worker.stdin, flush=True)
        assert int(one.stdout.read()) + int(two.stdout.read()) == 30


def test_runs_fail_closed_once_redis_is_gone(redis_server):
    import redis

    chat = limited("9/hour", storage=redis_server.url)
    assert chat.say() == "ok"
    redis_server.terminate()
    redis_server.wait()
    chat.run().assert_error(redis.ConnectionError)
    assert len(chat.model.requests) == 1


def test_closing_lets_go_of_redis(redis_server):
    import redis

    plugin = RateLimitPlugin("9/hour", storage=redis_server.url)
    assert Chat(["ok"], plugin).say() == "ok"
    with redis.Redis.from_url(redis_server.url) as watcher:
        assert len(watcher.client_list()) == 2
        plugin.close().blocking_await()
        watcher.ping()  # By its answer, the server has read what came before.
        assert len(watcher.client_list()) == 1


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_wait_is_that_of_the_fullest_window(clock, is_shared):
    chat = limited("2/minute; 2/hour", storage=limits.storage.MemoryStorage() if is_shared else "memory://")
    assert [chat.say() for _ in range(3)] == ["ok", "ok", "wait 3600"]


@pytest.mark.parametrize("options", [{}, {"replacement": "***"}, {"restore_for": "find"}])
@pytest.mark.parametrize(
    "keyed", [lambda key: RateLimitPlugin("9/hour", key=key), lambda key: CachePlugin(scope=key)]
)
def test_a_key_that_was_redacted_is_an_error(keyed, options):
    def run(key):
        plugins = keyed(lambda context: context.state[key]), RedactionPlugin("acme", **options)
        return Chat(["ok"], *plugins).run(state={key: "acme"})

    assert "'temp:' key" in str(run("tenant").assert_error(ValueError).error)
    run("temp:tenant").assert_complete()


def test_a_key_may_hold_the_one_character_that_replaces_secrets():
    plugins = RateLimitPlugin("9/hour", key=lambda _: "acme-eu"), RedactionPlugin("secret", replacement="-")
    assert Chat(["ok"], *plugins).say() == "ok"
