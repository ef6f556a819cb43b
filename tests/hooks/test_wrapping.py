"""Stock RxPY operators on `source`, in virtual time."""

import gc
import threading
import weakref

import pytest
import reactivex
from reactivex import operators as ops
from reactivex.subject import Subject

from rxadk import AgentTool, BaseLlm, Flowable, LlmAgent, LlmResponse, Maybe, RunConfig
from rxadk.context import LlmCallsLimitExceededError
from rxadk.rx import Limiter, now
from rxadk.testing import ScriptedLlm
from tests.support.core import SSE, Chat, agent, call, plugin, raising, results, say, spy, texts

BOOM = RuntimeError("boom")


def wrapping(shape, name="p"):
    return plugin(name, wrap_model=lambda context, request, source: shape(source))


def late(text, seconds):
    return Maybe.just(say(text)).delay(seconds)


def test_retry_with_back_off():
    def back_off(source):
        return reactivex.catch(*(source.pipe(ops.delay_subscription(wait)) for wait in (0, 1, 2, 4)))

    assert Chat(agent(BOOM, BOOM, "ok"), wrapping(back_off)).timed() == [(3, "ok")]


def test_timeout_cancels_the_call_and_reaches_the_error_hook():
    log = []
    slow = agent(
        late("late", 60).do_on_dispose(lambda: log.append(now())),
        on_model_error_callback=lambda *_: say("sorry"),
    )
    assert Chat(slow, wrapping(ops.timeout(5))).timed() == [(5, "sorry")]
    assert log == [5]


def test_fallback_to_a_second_model():
    backup = ScriptedLlm(["backup"], model="small")
    falling_back = plugin(
        wrap_model=lambda ctx, request, source: source.pipe(ops.catch(ctx.call_model(backup, request)))
    )
    assert texts(Chat(agent(BOOM), falling_back).ask()) == ["backup"]
    assert backup.requests[0].model == "small"


def test_hedging_cancels_the_loser():
    log = []
    root = agent(late("slow", 60).do_on_dispose(lambda: log.append(now())), late("quick", 1))
    hedge = wrapping(lambda source: source.pipe(ops.amb(source.pipe(ops.delay_subscription(2)))))
    assert (Chat(root, hedge).timed(), log) == ([(3, "quick")], [3])


def test_coalescing_chunks_by_time():
    def joined(batch):
        text = "".join(response.text for response in batch if response.partial)
        return [LlmResponse.from_text(text, partial=True)] * bool(text) + [
            each for each in batch if not each.partial
        ]

    chunks = Flowable.just(*"abcd").concat_map(
        lambda text: Maybe.just(LlmResponse.from_text(text, partial=True)).delay(4)
    )
    coalesce = wrapping(lambda source: source.pipe(ops.buffer_with_time(10), ops.flat_map(joined)))
    chat = Chat(agent(chunks.concat_with(Flowable.just(say("abcd")))), coalesce)
    assert chat.timed(run_config=SSE) == [(10, "ab"), (16, "cd"), (16, "abcd")]


def stock_cap(limit):
    jobs = Subject()
    jobs.pipe(ops.merge(max_concurrent=limit)).subscribe()

    def capped(source):
        def enqueue(observer, scheduler):
            left = Subject()
            call = reactivex.create(lambda inner, _: source.subscribe(inner, scheduler=scheduler))
            jobs.on_next(call.pipe(ops.do(observer), ops.catch(reactivex.empty()), ops.take_until(left)))
            return lambda: left.on_next(None)

        return reactivex.create(enqueue)

    return capped


@pytest.mark.parametrize("cap", [Limiter, stock_cap])
def test_a_cap_on_concurrent_calls_is_shared_across_runs(cap):
    started = []
    turn = late("ok", 10).do_on_subscribe(lambda: started.append(now()))
    chat = Chat(agent(*[turn] * 5), wrapping(cap(2)))
    runs = [chat.start(user_id=user) for user in "vwxyz"]
    chat.clock.advance_by(100)
    assert started == [0, 0, 10, 10, 20]
    assert all(run.completed for run in runs)


def test_a_call_gives_up_its_place_under_a_cap_before_its_tools_run():
    root = agent(call("b", {"request": "go"}), "done", tools=[AgentTool(agent("child", name="b"))])
    assert texts(Chat(root, wrapping(Limiter(1))).ask())[-1] == "done"


def test_each_attempt_gets_an_unspoilt_request():
    seen = []

    class Spoils(BaseLlm):
        def generate_content(self, llm_request, stream=False):
            seen.append((llm_request.contents[0].parts[0].text, llm_request.config.temperature))
            llm_request.contents[0].parts[0].text = llm_request.config.temperature = None
            raise BOOM

    def edit(_, request):
        request.contents[0].parts[0].text, request.config.temperature = "edited", 0.5

    Chat(
        LlmAgent("a", model=Spoils(), before_model_callback=edit), wrapping(ops.retry(2))
    ).finish().assert_failure(BOOM)
    assert seen == [("edited", 0.5)] * 2


@pytest.mark.parametrize("forever", [ops.retry(), lambda source: source.retry()])
def test_attempts_count_toward_the_limit_which_no_hook_can_swallow(forever):
    root = LlmAgent(
        "a", model=ScriptedLlm([BOOM], repeat=True), on_model_error_callback=lambda *_: say("swallowed")
    )
    chat = Chat(root, wrapping(forever))
    chat.finish(run_config=RunConfig(max_llm_calls=4)).assert_failure(LlmCallsLimitExceededError)
    assert len(chat.requests) == 4


def test_a_stream_that_fails_after_chunks_stores_nothing_and_a_retry_starts_over():
    failed = Chat(agent(["a", BOOM]))
    assert texts(failed.finish(run_config=SSE).assert_error(BOOM).values) == ["a"]
    assert texts(failed.session.events) == ["hi"]
    retried = Chat(agent(["a", BOOM], ["a", "b"]), wrapping(ops.retry(2)))
    assert texts(retried.ask(run_config=SSE)) == ["a", "a", "b", "ab"]
    assert texts(retried.session.events) == ["hi", "ab"]


def test_the_first_plugin_is_outermost_and_after_hooks_see_what_comes_out():
    def adding(name):
        return wrapping(ops.map(lambda response: say(response.text + name)), name)

    chat = Chat(
        agent("x", after_model_callback=lambda _, r: say(r.text + "!")),
        adding("1"),
        wrapping(lambda s: s),
        adding("2"),
    )
    assert texts(chat.ask()) == ["x21!"]


def test_wrap_hooks_may_be_async():
    async def shout(context, request, source):
        async for response in source:
            yield say(response.text.upper()) if response.text else response

    async def twice(tool, args, context, source):
        return {"both": [await source, await source]}

    def work(items: list[int]):
        items.append(1)
        return items

    events = Chat(
        agent(call("work", {"items": []}), "done", tools=[work]), plugin(wrap_model=shout, wrap_tool=twice)
    ).ask()
    assert (results(events), events[-1].text) == ([{"both": [{"result": [1]}] * 2}], "DONE")


def test_a_tool_can_be_retried_with_a_stock_operator():
    outcomes, log = [Maybe.error(BOOM), {"ok": 1}], []

    def work():
        return outcomes.pop(0)

    retrying = plugin(wrap_tool=lambda *args: args[-1].pipe(ops.retry(2)))
    assert results(Chat(agent(call("work"), "done", tools=[work]), retrying, spy(log)).ask()) == [{"ok": 1}]
    assert (log.count("before_tool"), log.count("on_tool_error")) == (1, 0)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        (lambda _: None, "return source"),
        (ops.map(lambda r: r.text), "must be a LlmResponse"),
        (raising(KeyError("own")), "own"),
    ],
)
def test_a_wrappers_mistake_names_it(shape, advice):
    error = Chat(agent("x"), wrapping(shape, "mine")).finish().error
    assert advice in str(error)
    assert error.__notes__ == ["rxadk: raised by plugin 'mine' in wrap_model"]


def test_an_error_that_only_passes_through_is_not_blamed_on_the_wrapper():
    error = Chat(agent(KeyError()), wrapping(ops.map(lambda r: r))).finish().error
    assert error.__notes__ == ["rxadk: raised by model 'scripted' of agent 'a'"]


def test_a_tool_wrapper_that_gives_nothing_is_an_error():
    def work():
        return {}

    chat = Chat(agent(call("work"), tools=[work]), plugin(wrap_tool=lambda *_: reactivex.empty()))
    assert "ended with no result" in str(chat.finish().error)


def test_an_inner_hooks_edits_do_not_add_up_over_retries():
    sent = []

    def in_cents(tool, args, context, source):
        args["amount"] *= 100
        return source

    def instruct(context, request, source):
        request.append_instructions("Extra.")
        return source

    def pay(amount: int):
        sent.append(amount)
        return Maybe.error(BOOM) if len(sent) < 3 else {}

    retry = plugin(
        "retry", wrap_model=lambda *args: args[-1].retry(2), wrap_tool=lambda *args: args[-1].retry(2)
    )
    chat = Chat(
        agent(BOOM, BOOM, call("pay", {"amount": 5}), "done", tools=[pay]),
        retry,
        plugin(wrap_model=instruct, wrap_tool=in_cents),
    )
    chat.ask()
    assert (sent, [request.instruction_text.count("Extra.") for request in chat.requests]) == (
        [500] * 3,
        [1] * 4,
    )


def test_an_async_wrapper_that_returns_none_carries_on_unless_it_read_the_source():
    async def carries_on(*_):
        return None

    async def forgets(context, request, source):
        await source.to_list()

    assert texts(Chat(agent("x"), plugin(wrap_model=carries_on)).ask()) == ["x"]
    assert "return source" in str(Chat(agent("x"), plugin(wrap_model=forgets)).finish().error)


def test_the_call_limit_ends_an_endless_retry_of_an_agent_tool():
    child = LlmAgent("b", model=ScriptedLlm([BOOM], repeat=True))
    stubborn = plugin(wrap_tool=lambda *args: args[-1].retry(), on_tool_error=lambda *_: {})
    chat = Chat(agent(call("b", {"request": "go"}), tools=[AgentTool(child)]), stubborn)
    chat.finish(run_config=RunConfig(max_llm_calls=3)).assert_error(LlmCallsLimitExceededError)


@pytest.mark.parametrize("timeout", [lambda source: source.timeout(0.01), ops.timeout(0.01)])
def test_a_timeout_leaves_a_blocking_tool_behind_even_with_no_loop(timeout):
    release = threading.Event()

    def work():
        release.wait(60)

    limited = plugin(
        wrap_tool=lambda *args: timeout(args[-1]), on_tool_error=lambda *_: {"late": not release.is_set()}
    )
    assert results(Chat(agent(call("work"), "done", tools=[work]), limited).run().blocking_iterable()) == [
        {"late": True}
    ]
    release.set()


@pytest.mark.parametrize(("retries", "logged"), [(1, 0), (0, 1)])
def test_a_wrappers_error_is_logged_only_if_it_gets_out(retries, logged, caplog):
    plugins = (
        wrapping(lambda source: source.retry(retries), "retry"),
        wrapping(lambda source: source.timeout(1), "limit"),
    )
    Chat(agent(late("slow", 9), "quick"), *plugins).finish()
    assert caplog.text.count("[limit] Error during callback 'wrap_model'") == logged


@pytest.mark.parametrize("operator", [lambda source: source, lambda source: source.map(lambda item: item)])
def test_a_wrapped_call_is_freed_without_the_cycle_collector(operator):
    requests = []

    def wrap(context, request, source):
        requests.append(weakref.ref(request))
        return operator(source)

    model = type("Forgetful", (BaseLlm,), {"generate_content": lambda *_, **__: [LlmResponse.from_text("a")]})
    chat = Chat(LlmAgent("a", model=model()), plugin(wrap_model=wrap))
    gc.disable()
    try:
        chat.ask()
        assert requests[0]() is None
    finally:
        gc.enable()
