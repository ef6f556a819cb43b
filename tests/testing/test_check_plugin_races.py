"""check_plugin finds the faults that need two runs, a failure or a cancellation, and passes their sound twins."""

import asyncio
import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from reactivex.subject import ReplaySubject, Subject

from rxadk import Completable, Flowable, LlmResponse, Plugin, Single
from rxadk.rx import Limiter
from rxadk.testing import check_plugin
from tests.support.scenarios import OVERLAPS

pytestmark = pytest.mark.usefixtures("few_scenarios")


CALLS = ("that twice calls two tools at once",)


class Twins(Plugin):
    """Each subclass has its fault unless `is_sound`."""

    name = "twins"
    needs = ()  # Scenarios beyond the few.
    schedules = 0
    timeout = 5  # While it has its fault.

    on_purpose = ("keeps_runs",)  # Their tables have no bounds, to be short.

    def __init__(self, is_sound):
        self.is_sound, self.count, self.rows, self.table = is_sound, 0, [], {}
        self.lock, self.bus, self.tasks = asyncio.Semaphore(3), Subject(), set()
        self.limiter = Limiter(1)


class KeepsTheUser(Twins):
    needs = OVERLAPS
    expected = r"Cross-talk: \w+\.user holds one run's data"

    async def before_model_callback(self, context, request):
        self.user = user = context.user_id
        await asyncio.sleep(0.001)
        if self.is_sound:
            request.append_instructions(user)
        else:
            request.append_instructions(self.user)


class StacksItsAgents(Twins):
    needs = ("that has parallel agents",)
    expected = r"\w+\.rows is a stack, and one call pops the entry of another"

    def wrap_agent(self, agent, context, source):
        self.rows.append(agent.name)
        return source.do_finally(lambda: self.rows.remove(agent.name) if self.is_sound else self.rows.pop())


class TimesToolsByRun(Twins):
    needs = CALLS
    expected = r"\w+\.table\S+ holds one call's data"

    def wrap_tool(self, tool, args, context, source):
        key = context.function_call_id if self.is_sound else context.invocation_id
        self.table[key] = time.monotonic()
        return source.do_finally(lambda: time.monotonic() - self.table.pop(key, 0))


class CachesByToolName(Twins):
    expected = r"turned up in another.*\n.*CachesByToolName\.table"

    def before_tool_callback(self, tool, args, context):
        return self.table.get((tool.name, str(args) * self.is_sound))

    def after_tool_callback(self, tool, args, context, result):
        self.table[tool.name, str(args) * self.is_sound] = dict(result)


class Counts(Twins):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.count is read, and written back(?s:.*)self\.count = seen \+ 1"

    async def after_run_callback(self, context):
        seen = self.count
        await asyncio.sleep(0)
        if self.is_sound:
            seen = self.count
        self.count = seen + 1


class NotesThroughHelpers(Twins):
    needs = CALLS
    expected = r"holds one call's data"

    def notes(self, context):
        return context.invocation_context.callback_context_data

    def key(self, context):
        return context.function_call_id if self.is_sound else "query"

    def before_tool_callback(self, tool, args, context):
        self.notes(context)[self.key(context)] = args["query"]

    def after_tool_callback(self, tool, args, context, result):
        result["asked"] = f"For {self.notes(context).get(self.key(context))}"


class CountsInOperators(Twins):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.count"

    def after_run_callback(self, context):
        counted = Single.from_callable(lambda: self.count + 1)
        stored = counted.delay_subscription(0.002) if self.is_sound else counted.delay(0.002)
        return stored.do_on_success(lambda count: setattr(self, "count", count)).ignore_element()


class Merges(Twins):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.table"

    async def on_event_callback(self, context, event):
        await asyncio.sleep(0)
        totals = {"events": self.table.get("events", 0) + 1}
        if not self.is_sound:
            await asyncio.sleep(0.001)
        self.table.update(totals)


class Flushes(Twins):
    needs = OVERLAPS
    expected = r"\w+\.rows is read, and emptied"

    async def after_run_callback(self, context):
        self.rows.append(1)
        if self.rows:
            batch = list(self.rows)
        if self.is_sound:
            self.rows.clear()
        await asyncio.sleep(len(batch) / 1000)
        if not self.is_sound:
            self.rows.clear()


class Gauges(Twins):
    expected = r"Not given back: Gauges\.count is off by 1 after a run that is cancelled"

    def wrap_model(self, context, request, source):
        self.count += 1
        operator = source.do_finally if self.is_sound else source.do_on_terminate
        return operator(lambda: setattr(self, "count", self.count - 1))


class HoldsAPermit(Twins):
    """Only the search cancels a run in this `sleep`."""

    expected = r"Not given back: HoldsAPermit\.lock(?s:.*)step:\d+=!"
    schedules = 4

    async def after_run_callback(self, context):
        await self.lock.acquire()
        try:
            await asyncio.sleep(0.002)
        except asyncio.CancelledError:
            if self.is_sound:
                self.lock.release()
            raise
        self.lock.release()


class SubscribesItself(Twins):
    expected = "A model call outlives its run"

    def wrap_model(self, context, request, source):
        subscription = source.subscribe(replies := ReplaySubject())
        return (
            type(source).from_observable(replies).do_finally(subscription.dispose if self.is_sound else list)
        )


class Watches(Twins):
    expected = r"A timer outlives its run(?s:.*)call_later"

    def wrap_model(self, context, request, source):
        alarm = asyncio.get_running_loop().call_later(30, list)
        return (source.do_finally if self.is_sound else source.do_on_complete)(alarm.cancel)


class WatchesOnAThread(Twins):
    expected = r"A threading\.Timer outlives its run"

    def wrap_model(self, context, request, source):
        alarm = threading.Timer(60, list)
        alarm.daemon = True
        alarm.start()
        return (source.do_finally if self.is_sound else source.do_on_complete)(alarm.cancel)


class Uploads(Twins):
    expected = "A thread outlives its run"

    def __init__(self, is_sound):
        super().__init__(is_sound)
        self.is_closing = threading.Event()

    def after_run_callback(self, context):
        self.tasks.add(thread := threading.Thread(target=self.is_closing.wait, args=(60,), daemon=True))
        thread.start()

    def close(self):
        for thread in self.tasks if self.is_sound else ():
            self.is_closing.set()
            thread.join()


class KeepsAThread(Twins):
    expected = r"a thread outlives close\(\)(?s:.*)\.start\(\)"
    timeout = 0.2

    def __init__(self, is_sound):
        super().__init__(is_sound)
        self.is_closing = threading.Event()
        threading.Thread(target=self.is_closing.wait, args=(60,), daemon=True).start()

    def close(self):
        if self.is_sound:
            self.is_closing.set()


class KeepsAPool(Twins):
    expected = r"the pool in KeepsAPool\.writers outlives close"
    timeout = 0.2

    def __init__(self, is_sound):
        super().__init__(is_sound)
        self.writers = ThreadPoolExecutor(2)

    async def after_run_callback(self, context):
        await asyncio.get_running_loop().run_in_executor(self.writers, list)

    def close(self):
        if self.is_sound:
            self.writers.shutdown()


class StopsItsWorkerEarly(Twins):
    expected = r"rows are still waiting in \w+\.rows"

    async def send(self):
        while await self.rows.get():
            await asyncio.sleep(0.05)
            self.rows.task_done()

    def on_event_callback(self, context, event):
        if not self.tasks:
            self.rows, self.tasks = asyncio.Queue(), {asyncio.create_task(self.send())}
        self.rows.put_nowait(event.invocation_id)

    async def close(self):
        for task in self.tasks:
            if self.is_sound:
                await self.rows.join()
            task.cancel()


class KeepsAWorker(Twins):
    expected = "close.. leaves work undone: a task goes on"

    def before_run_callback(self, context):
        self.tasks = self.tasks or {asyncio.create_task(asyncio.Event().wait())}

    def close(self):
        for task in self.tasks if self.is_sound else ():
            task.cancel()


class FillsUp(Twins):
    """What cancelled runs leave stops growing, but only since it then refuses every run."""

    expected, on_purpose = r"FillsUp\.tasks still holds state", ()

    def wrap_model(self, context, request, source):
        if len(self.tasks) >= 4:
            return Flowable.just(LlmResponse.from_text("Busy."))
        self.tasks.add(context.event_id)
        operator = source.do_finally if self.is_sound else source.do_on_terminate
        return operator(lambda: self.tasks.discard(context.event_id))


class Reports(Twins):
    expected = r"A task outlives its run(?s:.*)create_task"

    def after_run_callback(self, context):
        self.tasks.add(task := asyncio.create_task(asyncio.sleep(1)))
        task.add_done_callback(self.tasks.discard)

    async def close(self):
        await asyncio.gather(*self.tasks if self.is_sound else ())


class Listens(Twins):
    expected = r"A subscription outlives its run: Listens\.bus"

    def wrap_model(self, context, request, source):
        subscription = self.bus.subscribe(print)
        return source.do_finally(subscription.dispose) if self.is_sound else source


class Throttles(Twins):
    expected = "no whole response after them"

    def wrap_model(self, context, request, source):
        return source.filter(lambda reply: not reply.partial) if self.is_sound else source.take(1)


class StopsAfterTheTool(Twins):
    expected = "Dropped reply"

    def wrap_run(self, context, source):
        return source.take(200) if self.is_sound else source.take_while(lambda event: not event.text)


class ShedsLoad(Twins):
    expected, needs = "Dropped reply", ("in a crowd",)

    def wrap_run(self, context, source):
        if self.count >= 8:
            return Flowable.error(PermissionError("Busy.")) if self.is_sound else Flowable.empty()
        self.count += 1
        return source.do_finally(lambda: setattr(self, "count", self.count - 1))


class WantsSentences(Twins):
    expected, needs = "no whole response after them", ("whose reply stops in mid-sentence",)

    def wrap_model(self, context, request, source):
        return source.filter(lambda it: it.partial or it.text[-1:] in "." or self.is_sound)


class WantsContent(Twins):
    expected, needs = "Dropped reply", ("whose reply is blocked by the provider",)

    def wrap_model(self, context, request, source):
        return source.filter(lambda it: it.content or (self.is_sound and it.error_code))


class KeepsTheError(Twins):
    expected, needs = (
        "one user's error turned up in another's request",
        ("that fails in a tool", "after one that failed in a tool"),
    )

    def on_tool_error_callback(self, tool, args, context, error):
        self.table[context.user_id * self.is_sound] = str(error)

    def before_model_callback(self, context, request):
        request.append_instructions(self.table.get(context.user_id * self.is_sound, "No errors."))


class ServesTheLastReply(Twins):
    expected, needs = "Cross-talk", ("after one that succeeded, and whose model fails",)

    def after_model_callback(self, context, response):
        self.table[context.user_id * self.is_sound] = response.text

    def on_model_error_callback(self, context, request, error):
        return LlmResponse.from_text(self.table.get(context.user_id * self.is_sound) or "Sorry.")


class Stores(Twins):
    async def get(self):
        await asyncio.sleep(0.001)
        return self.table.get("runs", 0)

    async def put(self, count):
        await asyncio.sleep(0.001)
        self.table["runs"] = count


class CountsInAChain(Stores):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.table"

    def after_run_callback(self, context):
        chain = Single.from_async(self.get).flat_map_completable(
            lambda count: Completable.from_async(lambda: self.put(count + 1))
        )
        return Completable.from_observable(chain.pipe(self.limiter)) if self.is_sound else chain


class CountsInTasks(Stores):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.table"

    async def after_run_callback(self, context):
        async with self.limiter if self.is_sound else self.lock:
            count = await asyncio.wait_for(self.get(), 1)
            await asyncio.gather(self.put(count + 1))


class CountsInAClosure(Twins):
    needs = OVERLAPS
    expected = "Lost update: total is read"

    def __init__(self, is_sound):
        total = 0

        async def count(context):
            nonlocal total
            if is_sound:
                await asyncio.sleep(0.001)
            total += 1 if is_sound else await asyncio.sleep(0.001, 1)

        self.after_run_callback = count


class OpensAnAccount(Twins):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.table\.runs is found missing"

    async def before_run_callback(self, context):
        if "runs" not in self.table:
            await asyncio.sleep(0.001)
            if not self.is_sound:
                self.table["runs"] = []
        self.table.setdefault("runs", []).append(1)


class FlushesThroughHelpers(Twins):
    needs = OVERLAPS
    expected = r"\w+\.rows is read, and emptied"

    def on_event_callback(self, context, event):
        self.rows.append(1)

    def batch(self):
        return list(self.rows)

    def forget(self, count):
        if self.is_sound:
            self.rows = self.rows[count:]
        else:
            self.rows = []

    async def on_run_end_callback(self, context, outcome):
        async with self.limiter:
            self.forget(await asyncio.sleep(0.05, len(self.batch())))


class FlushesAKey(Twins):
    needs = OVERLAPS
    expected = r"\w+\.table\.runs is read, and emptied"

    async def after_run_callback(self, context):
        self.table["runs"] = self.table.get("runs", 0) + 1
        await asyncio.sleep(0.001, str(self.table.pop("runs") if self.is_sound else self.table["runs"]))
        if not self.is_sound:
            self.table.pop("runs", None)


class Leases(Twins):
    """The pool grows when it is empty."""

    expected = r"Leases\.rows"

    def __init__(self, is_sound):
        super().__init__(is_sound)
        self.rows = ["box"] * (1 if is_sound else 50)

    def wrap_model(self, context, request, source):
        box = self.rows.pop() if self.rows else "box"
        return (source.do_finally if self.is_sound else source.do_on_terminate)(lambda: self.rows.append(box))


class BacksOff(Twins):
    expected, needs, schedules = r"Not given back: BacksOff\.lock is", ("that recovers from errors",), 6

    def on_model_error_callback(self, context, request, error):
        return Completable.from_async(self.pause)

    async def pause(self):
        await self.lock.acquire()
        if self.is_sound:
            asyncio.get_running_loop().call_later(1, self.lock.release)
        await asyncio.sleep(1)
        if not self.is_sound:
            self.lock.release()


class Shadows(Twins):
    """Its task counts itself, which is not what the task is for."""

    expected = "A task outlives its run"

    async def shadow(self):
        self.count += 1
        try:
            await asyncio.sleep(5)
        finally:
            self.count -= 1

    def wrap_model(self, context, request, source):
        task = asyncio.create_task(self.shadow())
        return source.do_finally(task.cancel) if self.is_sound else source


class CountsInACopy(Twins):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.table\.runs"

    async def after_run_callback(self, context):
        self.table.setdefault("runs", 0)
        async with self.limiter if self.is_sound else self.lock:
            copy = await asyncio.sleep(0.001, dict(self.table))
            self.table["runs"] = copy["runs"] + 1


class CountsInTheBackground(Twins):
    needs = OVERLAPS
    expected = r"Lost update: \w+\.count"

    async def bump(self):
        async with self.limiter if self.is_sound else self.lock:
            self.count += await asyncio.sleep(0.05, 1)

    def after_run_callback(self, context):
        self.tasks.add(task := asyncio.create_task(self.bump()))
        task.add_done_callback(self.tasks.discard)

    async def close(self):
        await asyncio.gather(*self.tasks)


class CountsWhoWaits(Twins):
    """Only in a crowd does a run wait."""

    expected = r"Not given back: CountsWhoWaits\.count"
    needs = ("that is cancelled while it waits behind a crowd",)

    def __init__(self, is_sound):
        super().__init__(is_sound)
        self.lock = asyncio.Semaphore(8)

    async def before_run_callback(self, context):
        self.count += 1
        try:
            await self.lock.acquire()
        finally:
            self.count -= self.is_sound
        self.count -= not self.is_sound
        self.tasks.add(context.invocation_id)

    def on_run_end_callback(self, context, outcome):
        if context.invocation_id in self.tasks:
            self.tasks.remove(context.invocation_id)
            self.lock.release()


def with_faults(kind=Twins):
    return [
        found
        for each in kind.__subclasses__()
        for found in ([each] if hasattr(each, "expected") else with_faults(each))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", with_faults())
def test_the_fault_is_named_and_its_twin_passes(kind, few_scenarios):
    few_scenarios(*kind.needs)
    with pytest.raises(AssertionError, match=kind.expected) as caught:
        check_plugin(lambda: kind(False), schedules=kind.schedules, timeout=kind.timeout)
    assert "Fix: " in str(caught.value)
    assert "The smallest case" in str(caught.value)
    few_scenarios(*kind.needs, *OVERLAPS)
    check_plugin(lambda: kind(True), schedules=kind.schedules)


@pytest.mark.slow
def test_the_smallest_case_replays():
    def failure(**options):
        with pytest.raises(AssertionError) as caught:
            check_plugin(lambda: Gauges(False), **options)
        return re.search('case="(.*)"', str(caught.value))[1]

    assert failure() == "1 run | that is cancelled in a model call | a/model:1=!" == failure(case=failure())
    check_plugin(lambda: Gauges(False), case="2 runs | that streams | b/chunk:2=#")


def test_what_is_shared_on_purpose_passes(few_scenarios):
    few_scenarios(*OVERLAPS)

    class Shares(Twins):
        config = worker = None

        async def before_run_callback(self, context):
            self.worker = self.worker or asyncio.create_task(asyncio.sleep(1e6))
            if self.config is None:
                self.config = await asyncio.sleep(0.001, {"tone": "kind"})
            await self.lock.acquire()
            asyncio.get_running_loop().call_later(1, self.lock.release)
            self.count += 1
            self.last_user = context.user_id

    check_plugin(lambda: Shares(True), schedules=10)


def test_a_pool_and_a_batch_are_no_stacks(few_scenarios):
    few_scenarios("that has parallel agents")

    class Pops(Twins):
        def wrap_agent(self, agent, context, source):
            pool = self.table.setdefault("pool", [])
            box = pool.pop() if pool else object()
            self.rows.append(agent.name)
            return source.do_finally(lambda: self.end(box))

        def end(self, box):
            self.table["pool"].append(box)
            while self.rows:
                self.rows.pop()

    check_plugin(lambda: Pops(True), case="1 run | that has parallel agents")


def test_a_setting_that_parallel_agents_both_load_and_a_files_buffer_pass(few_scenarios):
    few_scenarios("that overlaps another", "that has parallel agents", "that fails in the model")

    class Loads(Plugin):
        name, rule = "loads", None

        def __init__(self):
            self.file = tempfile.TemporaryFile("w")  # noqa: SIM115

        async def before_model_callback(self, context, request):
            if self.rule is None:
                self.rule = await asyncio.sleep(0.05, {"tone": "Be kind."})
            self.file.write(f"{context.invocation_id} {self.rule['tone']}")

        def close(self):
            self.file.close()

    check_plugin(Loads, schedules=0)


def test_it_says_what_it_never_reached_and_takes_your_data():
    def refund(euros: int, reason: str) -> str:
        return "paid"

    class Picky(Plugin):
        name = "picky"

        def on_user_message_callback(self, context, message):
            if message.parts[0].text == "Money back!":
                context.state["is_angry"] = True

        def after_tool_callback(self, tool, args, context, result):
            if args.get("euros") == 900 and result == {"result": "paid"}:
                context.state["is_large"] = True

        def on_tool_error_callback(self, tool, args, context, error):
            pass

    report, first = check_plugin(Picky, schedules=0), Picky.on_user_message_callback.__code__.co_firstlineno
    assert report.hooks_not_reached == ["on_tool_error_callback"]
    assert report.lines_not_reached == {__file__: [first + 2, first + 6, first + 9]}
    own = {"messages": ["Hello", "Money back!"], "tools": [refund], "tool_args": {"refund": {"euros": 900}}}
    assert check_plugin(Picky, **own, schedules=0).lines_not_reached == {__file__: [first + 9]}


@pytest.mark.slow
def test_it_looks_inside_an_adk_plugin():
    adk = pytest.importorskip("google.adk.plugins")
    from rxadk.interop import from_adk

    class Theirs(adk.BasePlugin):
        open = 0

        async def before_model_callback(self, *, callback_context, llm_request):
            self.open += 1

        async def after_model_callback(self, *, callback_context, llm_response):
            self.open -= not llm_response.partial

    with pytest.raises(AssertionError, match=r"Not given back: Theirs\.open"):
        check_plugin(lambda: from_adk(Theirs("theirs")))


@pytest.mark.slow
def test_the_slips_that_only_adks_runner_allows_and_a_tool_of_adks(few_scenarios):
    few_scenarios("in a conversation of several turns")
    adk, tools = pytest.importorskip("google.adk.plugins"), pytest.importorskip("google.adk.tools")
    paid = []

    def refund(euros: int) -> str:
        paid.append(euros)
        return "paid"

    class Theirs(adk.BasePlugin):
        async def before_llm_callback(self, *, callback_context, llm_request):
            print(llm_request)

        async def before_run_callback(self, *, invocation_context):
            invocation_context.session.state["visits"] = 1

    with pytest.raises(
        AssertionError, match=r"has 2 faults(?s:.*)before_llm_callback is never(?s:.*)Lost write"
    ):
        check_plugin(lambda: Theirs("theirs"), tools=[tools.FunctionTool(refund)], schedules=0)
    assert set(paid) == {1}


@pytest.mark.slow
def test_an_adk_hook_that_returns_its_argument_is_found_through_from_adk():
    adk = pytest.importorskip("google.adk.plugins")
    from rxadk.interop import from_adk

    class Theirs(adk.BasePlugin):
        async def after_model_callback(self, *, callback_context, llm_response):
            return llm_response

    with pytest.raises(AssertionError, match="returns the very llm_response"):
        check_plugin(lambda: from_adk(Theirs("theirs")), schedules=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"messages": "hi"}, r"messages=\[\.\.\.\]"),
        ({"tool_args": {"refund": {}}}, "tools= has only: none"),
        ({"case": "2 runs | that flies"}, "is not a case"),
        ({"schedules": -1}, "0 or more"),
    ],
)
def test_mistakes_in_the_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_plugin(lambda: Twins(True), **options)
