"""Batching, retries and losses, through AnalyticsPlugin. Each run gives one row."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reactivex.testing import TestScheduler

from rxadk import Completable
from rxadk.plugins import AnalyticsPlugin, AnalyticsSink, RetryConfig
from rxadk.rx import now
from tests.support.exporters import ask, runner_for, support

OK = Completable.complete()
FAIL = Completable.error(lambda: OSError("down; password=hunter2"))
HANG = Completable.never()


class Sink(AnalyticsSink):
    """Plays one result for each write, and the last for all the rest."""

    def __init__(self, *script):
        self.script, self.attempts, self.stored, self.closes = list(script or [OK]), [], [], 0

    def write(self, rows):
        self.attempts.append((round(now(), 3), len(rows)))
        result = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return result.do_on_complete(lambda: self.stored.extend(row["session_id"] for row in rows))

    def close(self):
        self.closes += 1


def one_row_a_run(sink, **options):
    plugin = AnalyticsPlugin(sink, event_allowlist=["INVOCATION_COMPLETED"], **options)
    return plugin, runner_for(plugin, agent=support("ok"))


class Virtual:
    def __init__(self, *script, **options):
        self.clock, self.sink, self.runs = TestScheduler(), Sink(*script), 0
        self.plugin, self.runner = one_row_a_run(self.sink, scheduler=self.clock, **options)

    def run_at(self, *times):
        for time in times:
            self.until(time)
            self.runs += 1
            ask(self.runner, session_id=str(self.runs)).test(self.clock).assert_complete()
        return self

    def until(self, time):
        self.clock.advance_by(time - self.clock.to_seconds(self.clock.now))
        return self.sink.attempts

    def close(self):
        """How long it took."""
        start, ends = self.clock.to_seconds(self.clock.now), []
        self.runner.close().do_on_complete(lambda: ends.append(now())).test(self.clock)
        self.clock.advance_by(100.0)
        return ends[0] - start


def test_by_default_each_row_is_written_at_once():
    assert Virtual().run_at(1, 2).until(9) == [(1, 1), (2, 1)]


def test_a_batch_goes_when_it_is_full_or_a_second_after_its_first_row():
    assert Virtual(batch_size=3).run_at(1, 1.25, 1.5, 5, 5.5).until(9) == [(1.5, 3), (6, 2)]


def test_writes_do_not_overlap_and_rows_that_piled_up_go_together():
    slow = Virtual(Completable.timer(4)).run_at(1, 2, 3, 4)
    assert slow.until(20) == [(1, 1), (5, 3)]
    assert slow.sink.stored == ["1", "2", "3", "4"]


def test_a_failed_write_is_tried_three_more_times_and_then_counted(caplog):
    failing = Virtual(FAIL, FAIL, FAIL, FAIL, OK).run_at(1, 2)
    assert [time for time, _ in failing.until(30)] == [1, 2, 4, 8, 8]
    assert (failing.sink.stored, failing.plugin.get_drop_stats()) == (["2"], {"write_failed": 1})
    assert (
        "[analytics] Rows lost so far: 1 (write_failed). 'OSError: down; password=[REDACTED]'" in caplog.text
    )


def test_back_off_stops_growing_at_max_delay():
    failing = Virtual(FAIL, retry_config=RetryConfig(max_retries=4, multiplier=3, max_delay=5)).run_at(1)
    assert [time for time, _ in failing.until(30)] == [1, 2, 5, 10, 15]


def test_behind_a_hanging_sink_the_queue_is_bounded_and_close_keeps_its_limit(caplog):
    hanging = Virtual(HANG, queue_max_size=5).run_at(*range(1, 21))
    assert hanging.plugin.get_drop_stats() == {"queue_full": 15}
    assert len(caplog.records) == 2  # At 1 and at 10.
    assert hanging.close() == 10
    assert hanging.plugin.get_drop_stats() == {"queue_full": 15, "shutdown_timeout": 5}
    assert hanging.sink.closes == 1


def test_close_sends_a_part_batch_and_may_outlast_the_runners_close_timeout():
    slow = Virtual(Completable.timer(8), batch_size=100, batch_flush_interval=60).run_at(1, 2)
    assert slow.close() == 8
    assert (slow.sink.stored, slow.sink.closes, slow.plugin.get_drop_stats()) == (["1", "2"], 1, {})


def test_flush_waits_for_the_rows_so_far_and_no_later_ones():
    slow = Virtual(Completable.timer(2), batch_size=100).run_at(1)
    flushed = slow.plugin.flush().test(slow.clock)
    slow.run_at(2).until(2.9)
    flushed.assert_not_complete()
    slow.until(3)
    flushed.assert_complete()


def test_flush_fails_at_the_limit():
    hanging = Virtual(HANG).run_at(1)
    flushed = hanging.plugin.flush().test(hanging.clock)
    hanging.until(11)
    flushed.assert_error(TimeoutError)


def test_rows_from_a_second_runner_after_close_are_counted():
    shared = Virtual()
    second = runner_for(shared.plugin, agent=support("ok"))
    shared.close()
    ask(second).blocking_last()
    assert shared.plugin.get_drop_stats() == {"closed": 1}


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    script=st.lists(st.sampled_from([OK, FAIL, HANG, Completable.timer(3)]), min_size=1, max_size=6),
    times=st.lists(st.integers(1, 20), max_size=10).map(sorted),
    batch_size=st.integers(1, 5),
    queue_max_size=st.integers(1, 5),
)
def test_every_row_is_stored_once_in_order_or_counted(script, times, batch_size, queue_max_size):
    case = Virtual(*script, batch_size=batch_size, queue_max_size=queue_max_size).run_at(*times)
    assert case.close() <= 10
    assert case.sink.stored == sorted(set(case.sink.stored), key=int)
    assert len(case.sink.stored) + sum(case.plugin.get_drop_stats().values()) == len(times)


async def test_a_sink_that_blocks_for_ever_holds_up_neither_runs_nor_close():
    entered, released = threading.Event(), threading.Event()

    class Blocking(AnalyticsSink):
        def write(self, rows):
            entered.set()
            released.wait()

    plugin, runner = one_row_a_run(Blocking(), queue_max_size=3, shutdown_timeout=0.05)
    for _ in range(5):
        await ask(runner).to_list()
        assert await asyncio.to_thread(entered.wait, 30)
    await runner.close()
    released.set()
    assert plugin.get_drop_stats() == {"queue_full": 2, "shutdown_timeout": 3}


def test_rows_from_many_threads_reach_an_async_sink_on_one_thread_that_then_ends():
    seen, threads = [], set()

    class Async(AnalyticsSink):
        async def write(self, rows):
            await asyncio.sleep(0)
            threads.add(threading.current_thread())
            seen.extend(int(row["session_id"]) for row in rows)

    _, runner = one_row_a_run(Async())
    with runner, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: ask(runner, session_id=str(index)).blocking_last(), range(200)))
    (thread,) = threads
    thread.join(30)
    assert (sorted(seen), thread.name, thread.is_alive()) == (list(range(200)), "analytics", False)


@pytest.mark.slow
def test_a_sink_that_hangs_does_not_keep_the_process_alive():
    script = """
import threading
from rxadk.plugins import AnalyticsPlugin, AnalyticsSink
from tests.support.exporters import ask, runner_for
class Hanging(AnalyticsSink):
    def write(self, rows):
        threading.Event().wait()
ask(runner_for(AnalyticsPlugin(Hanging(), shutdown_timeout=0.05))).blocking_last()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "[analytics] Rows lost so far: 12 (shutdown_timeout).\n")


@pytest.mark.parametrize(
    "options", [{"max_retries": -1}, {"initial_delay": 0}, {"multiplier": 0.5}, {"max_delay": float("nan")}]
)
def test_a_bad_retry_config_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RetryConfig(**options)
