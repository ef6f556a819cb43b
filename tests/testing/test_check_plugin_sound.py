"""check_plugin passes sound plugins, and really drives them."""

import asyncio
import queue
import socketserver
import sys
import threading
import time
import weakref
from collections import Counter, OrderedDict, deque

import pytest
from google.genai import types

from rxadk import BasePlugin, Completable, Flowable, LlmResponse, Maybe, Plugin
from rxadk.testing import check_plugin
from rxadk.testing._check_plugin.watchdog import _Usage
from tests.support.scenarios import OVERLAPS

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.slow]


class Named(Plugin):
    name = "sound"


class Budget(Named):
    def __init__(self):
        self.spent = {}

    def after_model_callback(self, context, response):
        self.spent[context.invocation_id] = 1

    def on_run_end_callback(self, context, outcome):
        return Completable.from_action(lambda: self.spent.pop(context.invocation_id, None))


class Cache(Named):
    """Its keys hold the ids of tool calls, and a queue beside it has their order."""

    def __init__(self):
        self.replies, self.order = {}, deque()

    def wrap_model(self, context, request, source):
        if (key := (context.user_id, request.model_dump_json())) in self.replies:
            return Flowable.just(self.replies[key])
        return source.do_on_next(lambda reply: reply.partial or self.keep(key, reply))

    def keep(self, key, reply):
        self.replies[key] = reply
        self.order.append(key)
        if len(self.order) > 10_000:
            self.replies.pop(self.order.popleft(), None)


class Counters(Named):
    def __init__(self):
        self.calls, self.latest, self.seconds = Counter(), {}, []
        self.first = self.last = None

    def before_model_callback(self, context, request):
        self.calls[context.user_id, context.agent_name] += 1
        self.latest[context.user_id] = context.invocation_id
        self.seconds = [*self.seconds[-4999:], time.time()]
        self.first, self.last = self.first or context.invocation_id, context


class BoundedLogs(Named):
    def __init__(self):
        self.ring, self.trimmed, self.recent = deque(maxlen=100_000), [], OrderedDict()

    def before_run_callback(self, context):
        self.ring.append(context.invocation_id)
        self.trimmed = [*self.trimmed[-39:], {"run": context.invocation_id}]
        self.recent[context.invocation_id] = time.time()
        while len(self.recent) > 80:
            self.recent.popitem(last=False)


class Weak(Named):
    def __init__(self):
        self.by_context, self.finalized = weakref.WeakKeyDictionary(), {}

    def before_run_callback(self, context):
        self.by_context[context] = context.invocation_id
        self.finalized[context.invocation_id] = 1
        weakref.finalize(context, self.finalized.pop, context.invocation_id)


class Exporter(Named):
    def __init__(self):
        self.waiting, self.exported = queue.Queue(), []
        self.worker = threading.Thread(target=self._work, daemon=True)
        self.worker.start()

    def _work(self):
        while (row := self.waiting.get()) is not None:
            time.sleep(0.001)
            self.exported.append(row)

    def after_run_callback(self, context):
        self.waiting.put({"run": context.invocation_id})

    def close(self):
        self.waiting.put(None)
        self.worker.join()


class Batcher(Named):
    def __init__(self):
        self.batch = []

    def on_event_callback(self, context, event):
        self.batch = [] if len(self.batch) == 80 else [*self.batch, event]

    def close(self):
        self.batch = []


class TimerByAgent(Named):
    """What a failed call leaves is overwritten by the next. Failures are counted by user."""

    blocked = frozenset(map(str, range(100_000)))

    def __init__(self):
        self.started, self.failures = {}, Counter()

    def before_model_callback(self, context, request):
        self.started[context.agent_name] = time.time()

    def after_model_callback(self, context, response):
        self.started.pop(context.agent_name, None)
        self.failures.pop(context.user_id, None)

    def on_model_error_callback(self, context, request, error):
        self.failures[context.user_id] += 1


class Halter(Named):
    answers_in = ("before_run",)

    def before_run_callback(self, context):
        return Maybe.just(types.ModelContent("Closed."))


class Refuser(Named):
    is_guard = True

    def before_tool_callback(self, tool, args, context):
        raise PermissionError(tool.name)


class Rewriter(Named):
    async def on_user_message_callback(self, *, invocation_context, user_message):
        return user_message.model_copy(deep=True)

    async def after_model_callback(self, *, callback_context, llm_response):
        for part in llm_response.content.parts:
            part.text = part.text and part.text.upper()
        return llm_response

    async def on_model_error_callback(self, *, callback_context, llm_request, error):
        return LlmResponse.from_text("Sorry.")


class BacksOff(Named):
    def wrap_model(self, context, request, source):
        return source.on_error_resume_next(source.delay_subscription(8))


class ReadsItsSource(Named):
    async def wrap_tool(self, tool, args, context, source):
        return await source


class OffTheThread(Named):
    def on_run_error_callback(self, context, error):
        return Completable.from_blocking(lambda: time.sleep(0.04))


@pytest.mark.parametrize(
    "factory",
    [
        Budget,
        Cache,
        Counters,
        BoundedLogs,
        Weak,
        Exporter,
        Batcher,
        TimerByAgent,
        Halter,
        Refuser,
        Rewriter,
        BacksOff,
        ReadsItsSource,
        OffTheThread,
    ],
)
def test_a_sound_plugin_passes(factory, few_scenarios):
    few_scenarios("that fails in the model", "that calls a tool that does not exist", *OVERLAPS)
    check_plugin(factory, max_kept=96, schedules=4)


async def test_it_takes_every_scenario_from_an_async_test_and_closes_each_plugin():
    seen, built, active, rows = Counter(), [], set(), []

    class Spy(BasePlugin):
        def before_run_callback(self, context):
            active.add(context.invocation_id)
            seen["overlap"] += len(active) > 1
            seen["state"] += context.state["tenant"] == "a"

        def after_model_callback(self, context, response):
            seen["chunk"] += bool(response.partial)

        def on_run_end_callback(self, context, outcome):
            active.discard(context.invocation_id)
            rows.append(context.invocation_id)  # A list that it was given is its output.
            seen[outcome] += 1

        def close(self):
            seen["closed"] += 1

    check_plugin(lambda: built.append(1) or Spy("spy"), state={"tenant": "a"}, schedules=4)
    assert all(seen[key] for key in ("completed", "failed", "cancelled", "overlap", "chunk", "state"))
    assert seen["closed"] == len(built) > 1


def test_real_async_io_keeps_real_time(few_scenarios):
    few_scenarios("that fails in a tool")
    replies = []

    class Slow(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(0.04)
            self.request.sendall(b"ok")

    class Reporter(Named):
        async def on_tool_error_callback(self, *, tool, tool_args, tool_context, error):
            reader, writer = await asyncio.open_connection(*server.server_address)
            try:
                replies.append(await asyncio.wait_for(reader.read(), 2))
            except TimeoutError:
                replies.append(b"late")
            finally:
                writer.close()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        check_plugin(Reporter, schedules=4)
        server.shutdown()
    assert set(replies) == {b"ok"}


def test_a_close_may_take_as_long_as_the_plugin_says(few_scenarios):
    first = iter([0.8])

    class Drains(Named):
        close_timeout = 10

        def close(self):
            return Completable.timer(next(first, 0))

    check_plugin(Drains, timeout=0.5, schedules=0)
    assert next(first, None) is None


def test_a_stall_that_happens_once_is_not_a_fault(few_scenarios):
    first = iter([0.1])

    class WarmsUp(Named):
        def before_run_callback(self, context):
            for seconds in first:
                time.sleep(seconds)

    check_plugin(WarmsUp, schedules=0)
    assert next(first, None) is None


def test_a_hook_is_not_blamed_for_its_wait_while_other_threads_compute(few_scenarios):
    def spin(seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass

    def write():
        while rows.get():
            spin(0.1)

    class HandsOver(Named):
        def on_model_error_callback(self, *_):
            rows.put("row")
            spin(0.06)

    few_scenarios("that fails in the model")
    rows = queue.SimpleQueue()
    threading.Thread(target=write).start()
    try:
        check_plugin(HandsOver, max_blocking=0.09, case="1 run | that fails in the model")
    finally:
        rows.put(None)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells which threads are ready to run.")
def test_a_thread_that_is_ready_and_gets_no_core_is_not_taken_to_sleep():
    def spin():
        while not stop.is_set():
            pass

    stop = threading.Event()
    threading.Thread(target=spin).start()
    try:
        no_work = {"watched": 0, "all_threads": 0}
        assert _Usage(wall=1, **no_work).held_since(_Usage(wall=0, **no_work)) == 0
    finally:
        stop.set()


def test_a_run_that_is_stuck_once_is_not_a_fault(few_scenarios):
    first = iter([Maybe.never()])

    class HeldUp(Named):
        def before_run_callback(self, context):
            return next(first, None)

    check_plugin(HeldUp, timeout=0.5, schedules=0)
    assert next(first, None) is None


def test_a_last_hook_that_waits_for_a_thread_is_not_hurried_into_a_fault(monkeypatch, few_scenarios):
    monkeypatch.setattr("rxadk.hooks._chain.TELL_TIMEOUT", 1)
    waits = [0.2, 0.2]

    class Flusher(Named):
        async def on_run_end_callback(self, *, invocation_context, outcome):
            if waits:
                await asyncio.to_thread(time.sleep, waits.pop())

    check_plugin(Flusher, schedules=0)
    assert not waits


def test_a_workers_own_state_is_no_gauge_though_it_once_looked_like_one(few_scenarios):
    is_late = iter([True])

    class Dozer(Exporter):
        def __init__(self):
            self.mode = 0
            super().__init__()

        def _work(self):
            while (done := self.waiting.get()) is not None:
                self.mode = 5
                done.set()

        def before_run_callback(self, context):
            self.mode = 1

        def after_run_callback(self, context):
            self.mode = 0
            if not next(is_late, False):  # As if the worker had not yet woken when the first run ended.
                self.waiting.put(done := threading.Event())
                done.wait()

    check_plugin(Dozer, max_kept=96, schedules=0)
