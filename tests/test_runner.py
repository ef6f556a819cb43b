"""How a run starts and ends, and what it stores."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import reactivex
from google.genai import types
from reactivex import operators as ops
from reactivex.scheduler import NewThreadScheduler
from reactivex.subject import Subject

from rxadk import (
    App,
    BaseAgent,
    Completable,
    Event,
    Flowable,
    FunctionTool,
    InMemoryRunner,
    InMemorySessionService,
    LlmAgent,
    LoopAgent,
    Maybe,
    ParallelAgent,
    Runner,
    SequentialAgent,
)
from rxadk.services import SessionNotFoundError
from rxadk.testing import ScriptedLlm
from tests.support.core import Chat, agent, call, outline, plugin, raising, say, spy, texts

BOOM = RuntimeError("boom")


def late(text, seconds):
    return Maybe.just(say(text)).delay(seconds)


def test_a_failing_error_hook_changes_nothing_for_the_caller_or_other_plugins():
    log = []
    flaky = plugin(
        "flaky",
        on_run_error=raising(KeyError()),
        on_agent_error=raising(KeyError()),
        on_run_end=raising(KeyError()),
    )
    Chat(agent(BOOM), flaky, spy(log)).finish().assert_failure(BOOM)
    assert log[-3:] == ["on_model_error", "on_agent_error", "on_run_end:failed"]
    assert not [hook for hook in log if hook.startswith("after")]


@pytest.mark.parametrize("hook", ["on_user_message", "before_run"])
def test_a_failure_before_the_agent_reaches_the_error_hook(hook):
    errors, log = [], []
    chat = Chat(
        agent("a"),
        plugin(**{hook: raising(BOOM)}, on_run_error=lambda _, error: errors.append(error)),
        spy(log),
    )
    chat.finish().assert_failure(BOOM)
    assert (errors, log[-1], "before_agent" in log) == ([BOOM], "on_run_end:failed", False)


def test_the_error_hook_finishes_before_the_error_is_delivered():
    chat = Chat(agent(BOOM), plugin(on_run_error=lambda *_: Completable.timer(5)))
    observer = chat.start()
    chat.clock.advance_by(4)
    observer.assert_empty()
    chat.clock.advance_by(1)
    observer.assert_failure(BOOM)


def hanging_runner(log, started):
    async def never_answers():
        yield say("first").model_copy(update={"partial": True})
        started.set()
        await asyncio.Event().wait()

    model = ScriptedLlm([Flowable.defer(never_answers).do_on_dispose(lambda: log.append("model cancelled"))])
    return InMemoryRunner(
        LlmAgent("a", model=model), plugins=[spy(log, only=["on_run_end", "close"])], auto_create_session=True
    )


@pytest.mark.parametrize("how", ["dispose", "break", "cancel"])
async def test_every_way_of_leaving_cancels_the_model_and_tells_plugins_once(how):
    log, started = [], asyncio.Event()
    async with hanging_runner(log, started) as runner:
        events = runner.run_async(user_id="u", session_id="s", new_message="hi")
        if how == "break":
            async for _ in events:
                break
        else:
            work = events.subscribe() if how == "dispose" else asyncio.ensure_future(events.to_list())
            await started.wait()
            work.dispose() if how == "dispose" else work.cancel()
    assert log == ["model cancelled", "on_run_end:cancelled", "close"]


def test_leaving_a_blocking_loop_has_cancelled_the_run_when_it_returns():
    log = []
    for _ in hanging_runner(log, asyncio.Event()).run(user_id="u", session_id="s", new_message="hi"):
        break
    assert log == ["model cancelled", "on_run_end:cancelled"]


def test_a_stock_take_keeps_the_tool_from_running():
    ran, log = [], []

    def work():
        ran.append(1)

    Chat(agent(call("work"), "done", tools=[work]), spy(log)).run().pipe(ops.take(1)).subscribe()
    assert (ran, log[-1]) == ([], "on_run_end:cancelled")


def test_disposal_does_not_cut_the_end_hooks_short():
    released = []

    async def release(*_):
        await asyncio.sleep(10)
        released.append(1)

    chat = Chat(agent("a"), plugin("one", on_run_end=release), plugin("two", on_run_end=release))
    observer = chat.start()
    chat.clock.advance_by(5)
    observer.dispose()
    chat.clock.advance_by(50)
    assert released == [1, 1]


def test_a_blocking_iterator_yields_the_event_and_then_raises():
    class Fails(BaseAgent):
        async def run_async_impl(self, ctx):
            yield Event.from_text("one", author=self.name)
            raise BOOM

    events = InMemoryRunner(Fails("a"), auto_create_session=True).run(
        user_id="u", session_id="s", new_message="hi"
    )
    assert next(events).text == "one"
    with pytest.raises(RuntimeError) as caught:
        next(events)
    assert caught.value is BOOM


def test_each_runner_closes_a_plugin_at_most_once_and_a_borrower_never():
    log = []
    shared = spy(log, only=["close"])
    with InMemoryRunner(agent(), plugins=[shared], close_plugins=False):
        pass
    assert log == []
    with InMemoryRunner(agent(), plugins=[shared]) as runner:
        runner.close().blocking_await()
    assert log == ["close"]
    assert "closed" in str(runner.run_async(user_id="u", session_id="s", new_message="hi").test().error)


@pytest.mark.parametrize(
    "root",
    [
        agent,
        *(
            lambda kind=kind: kind("w", sub_agents=[agent()])
            for kind in (SequentialAgent, ParallelAgent, LoopAgent)
        ),
    ],
)
def test_a_before_run_answer_is_the_only_event(root):
    log = []
    chat = Chat(root(), spy(log), plugin(before_run=lambda _: types.ModelContent("closed")))
    assert texts(chat.ask()) == ["closed"]
    assert log[-4:] == ["before_run", "before_persist", "after_run", "on_run_end:completed"]
    assert texts(chat.session.events) == ["hi", "closed"]


def test_nothing_runs_until_subscription_and_each_one_is_an_invocation():
    chat = Chat(agent("one", "two"))
    events = chat.run()
    assert chat.session is None
    first, second = events.blocking_first(), events.blocking_first()
    assert (first.text, second.text) == ("one", "two")
    assert first.invocation_id != second.invocation_id


def test_a_state_delta_is_readable_at_once_and_stored():
    seen = []
    chat = Chat(agent("a"), plugin(on_user_message=lambda ctx, _: seen.append(ctx.session.state["txn"])))
    chat.ask(state_delta={"txn": 42})
    assert (seen, chat.session.state) == ([42], {"txn": 42})


def test_a_replaced_message_is_what_is_stored_and_sent():
    chat = Chat(agent("a"), plugin(on_user_message=lambda *_: types.UserContent("clean")))
    chat.ask("dirty")
    assert (chat.session.events[0].text, outline(chat.requests[0])) == ("clean", ["user: clean"])


def test_an_event_that_only_carries_state_is_not_a_final_response():
    chat = Chat(agent("a", before_agent_callback=lambda ctx: ctx.state.update(seen=True)))
    assert [event.text for event in chat.ask() if event.is_final_response()] == ["a"]
    assert chat.session.state == {"seen": True}


@pytest.mark.parametrize(("hook", "stored"), [("on_event", {"key": "a"}), ("before_persist", {})])
def test_where_a_hidden_key_ends_up(hook, stored):
    def hide(_, event):
        event.actions.state_delta.pop("key", None)

    chat = Chat(agent("a", output_key="key"), plugin(**{hook: hide}))
    assert chat.ask()[0].actions.state_delta == {}
    assert chat.session.state == stored


def test_run_level_hooks_can_write_state():
    writes = {
        hook: lambda ctx, *_, hook=hook: ctx.state.update({hook: 1})
        for hook in ("before_run", "on_event", "after_run")
    }
    chat = Chat(agent("a"), plugin(**writes))
    assert texts(chat.ask()) == ["a"]
    assert set(chat.session.state) == set(writes)


def test_state_prefixes():
    lock, seen = threading.Lock(), []

    def write(ctx):
        ctx.state.update({"app:a": 1, "user:u": 2, "temp:t": lock, "own": 3, "gone": 4})
        del ctx.state["gone"]

    chat = Chat(
        agent(
            "a",
            before_agent_callback=write,
            after_agent_callback=lambda ctx: seen.append(ctx.state["temp:t"]),
        )
    )
    chat.ask()

    def new_session(user):
        return chat.runner.session_service.create_session(app_name="a", user_id=user).blocking_get().state

    assert seen == [lock]
    assert chat.session.state == {"app:a": 1, "user:u": 2, "own": 3}
    assert (new_session("u"), new_session("other")) == ({"app:a": 1, "user:u": 2}, {"app:a": 1})


@pytest.mark.parametrize("first", ["completes", "fails", "is cancelled"])
def test_runs_on_one_session_queue_up(first):
    turn = Maybe.error(BOOM).delay_subscription(10) if first == "fails" else late("one", 10)
    chat = Chat(agent(turn, "other user", "two"))
    one, two, other = chat.start("1"), chat.start("2"), chat.start("3", user_id="v")
    chat.clock.advance_by(5)
    two.assert_empty(), other.assert_complete()
    if first == "is cancelled":
        one.dispose()
    chat.clock.advance_by(5)
    two.assert_complete()
    assert outline(chat.requests[-1]) == ["user: 1", *["model: one"] * (first == "completes"), "user: 2"]


def test_the_next_step_waits_for_a_slow_store():
    class Slow(InMemorySessionService):
        def append_event(self, session, event):
            return super().append_event(session, event).delay_subscription(10)

    def work():
        return {}

    asked = []
    root = agent(
        call("work"), "done", tools=[work], before_model_callback=lambda *_: asked.append(chat.clock.clock)
    )
    chat = Chat(root, session_service=Slow())
    assert [time for time, _ in chat.timed()] == [20, 30, 40]
    assert asked == [10, 30]


def test_context_variables_reach_hooks_and_tools_of_their_own_run():
    tenant, seen, together = contextvars.ContextVar("tenant"), [], threading.Barrier(2)

    def work(tool_context):
        together.wait(10)
        seen.append((tool_context.user_id, tenant.get()))

    async def note(ctx, _):
        seen.append((ctx.user_id, tenant.get()))

    model = ScriptedLlm([lambda request: call("work") if len(request.contents) == 1 else "done"], repeat=True)
    hopping = plugin(
        before_model=note, wrap_tool=lambda *args: args[-1].pipe(ops.subscribe_on(NewThreadScheduler()))
    )
    chat = Chat(LlmAgent("a", model=model, tools=[work]), hopping)

    def serve(user):
        tenant.set(user)
        return chat.run(user_id=user).blocking_last().text

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(serve, "xy")) == ["done", "done"]
    assert sorted(seen) == [("x", "x")] * 3 + [("y", "y")] * 3


async def test_disposal_does_not_wait_for_a_blocking_tool():
    started, release, log = threading.Event(), threading.Event(), []

    def work():
        started.set()
        release.wait(30)

    chat = Chat(agent(call("work"), "done", tools=[work]), spy(log, only=["after_tool", "on_run_end"]))
    subscription = chat.run().subscribe()
    await asyncio.to_thread(started.wait)
    await asyncio.to_thread(subscription.dispose)
    await chat.runner.close()
    assert log == ["on_run_end:cancelled"]
    release.set()


@pytest.mark.parametrize(("mode", "expected"), [("queue", ["one", "two"]), ("cancel", ["two"])])
def test_converse(mode, expected):
    chat, messages = Chat(agent(late("one", 10), late("two", 10))), Subject()
    observer = messages.pipe(chat.runner.converse(user_id="u", session_id="s", on_new_message=mode)).test(
        chat.clock
    )
    messages.on_next("1")
    chat.clock.advance_by(5)
    messages.on_next("2")
    messages.on_completed()
    chat.clock.advance_by(50)
    assert texts(observer.assert_complete().values) == expected


@pytest.mark.parametrize(
    ("message", "error"), [("", ValueError), (types.Content(parts=[]), ValueError), (7, TypeError)]
)
def test_a_bad_message_is_refused_before_anything_is_stored(message, error):
    chat = Chat(agent("a"))
    chat.finish(message).assert_failure(error)
    assert chat.session is None


def test_mistakes_in_building_and_calling_a_runner():
    app = App(name="x", root_agent=agent())
    Runner(app=app).run_async(user_id="u", session_id="s", new_message="hi").test().assert_failure(
        SessionNotFoundError
    )
    with pytest.raises(ValueError, match="not a mix"):
        Runner(app=app, plugins=[plugin()])
    with pytest.raises(ValueError, match="already registered"):
        App(name="x", root_agent=agent(), plugins=[plugin(), plugin()])


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_no_tool_starts_once_another_thread_has_disposed(on_a_loop):
    ran, ended, begin = [], threading.Event(), Subject()

    def dispose_meanwhile(*_):
        other = threading.Thread(target=subscription.dispose)
        other.start()
        other.join()

    async def reach_a_loop(*_):
        pass

    hooks = plugin(
        before_run=lambda _: begin,
        before_model=reach_a_loop if on_a_loop else lambda *_: None,
        before_tool=dispose_meanwhile,
        on_run_end=lambda *_: ended.set(),
    )
    tool = FunctionTool(lambda: ran.append(1), name="work")
    subscription = Chat(agent(call("work"), tools=[tool]), hooks).run().subscribe()
    begin.on_completed()
    assert (ended.wait(30), ran) == (True, [])


async def awaits_a_cancelled_task(*_):
    (task := asyncio.ensure_future(asyncio.Event().wait())).cancel()
    await task


@pytest.mark.parametrize("misbehave", [awaits_a_cancelled_task, lambda *_: Completable.never()])
def test_no_plugin_keeps_another_from_its_end_and_close(misbehave):
    log = []
    chat = Chat(
        agent("a"), plugin(on_run_end=misbehave, close=misbehave), spy(log, only=["on_run_end", "close"])
    )
    chat.ask()
    closing = chat.runner.close().test(chat.clock)
    chat.clock.advance_by(10)
    assert (log, closing.error is None) == (["on_run_end:completed", "close"], False)


def test_every_close_waits_for_the_closing_and_an_interrupted_one_can_be_finished():
    log = []
    chat = Chat(
        agent(),
        plugin("a", close=lambda: Completable.timer(2)),
        plugin("b", close=lambda: reactivex.timer(2)),
        spy(log, only=["close"]),
    )
    interrupted, second, third = (chat.runner.close().test(chat.clock) for _ in range(3))
    chat.clock.advance_by(1)
    interrupted.dispose()
    chat.clock.advance_by(1)
    third.assert_empty()
    chat.clock.advance_by(1)
    second.assert_result(), third.assert_result()
    assert log == ["close"]


def test_a_run_left_behind_by_its_loop_frees_its_session():
    log = []
    chat = Chat(agent(late("one", 3600), "two"), spy(log, only=["on_run_end"]))

    async def start_and_leave():
        return chat.run().subscribe(on_error=lambda _: None)

    kept = asyncio.run(start_and_leave())
    assert (log, chat.run().blocking_last().text) == (["on_run_end:cancelled", "on_run_end:completed"], "two")
    kept.dispose()


async def test_a_loop_that_never_waits_can_still_be_cancelled():
    class Silent(BaseAgent):
        def run_async_impl(self, ctx):
            return Flowable.empty()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Chat(LoopAgent("l", sub_agents=[Silent("s")])).run().to_list(), 0.01)


@pytest.mark.parametrize("turns_before_exit", [0, 10])
def test_every_plugin_hears_the_end_of_a_run_left_just_before_its_loop_ends(turns_before_exit):
    heard = []

    def listener(name):
        async def hear(*_):
            heard.append(name)
            for _ in range(50):
                await asyncio.sleep(0)

        return plugin(name, on_run_end=hear)

    async def leave(chat):
        async for _ in chat.run():
            break
        for _ in range(turns_before_exit):
            await asyncio.sleep(0)

    asyncio.run(leave(Chat(agent("a"), *map(listener, "xyz"))))
    assert heard == ["x", "y", "z"]
