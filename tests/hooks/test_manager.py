import asyncio
import functools

import pytest
import reactivex
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st
from reactivex import operators as ops
from reactivex.testing import TestScheduler

from rxadk import BasePlugin, Completable, LlmAgent, LlmResponse, Maybe, Plugin, PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.rx import now
from tests.support.core import plugin, raising

ANSWER = LlmResponse.from_text("answer")


def behaving(index, style, delay, does, log):
    value = LlmResponse.from_text(str(index)) if does == "answer" else None
    error = KeyError(index) if does == "fail" else None

    async def in_asyncio():
        await asyncio.sleep(delay)
        if error:
            raise error
        return value

    def hook(callback_context, llm_request):
        log.append((index, now()))
        if does == "throw":
            raise KeyError(index)
        ending = Maybe.error(error) if error else Maybe.from_optional(value)
        if style == "async":
            return in_asyncio()
        if style == "stock":
            return reactivex.timer(delay).pipe(ops.flat_map(lambda _: ending))
        return ending.delay_subscription(delay) if delay else ending

    return plugin(f"p{index}", before_model=hook)


def reference_loop(behaviours, dispose_at):
    asked, time = [], 0
    for index, (_, delay, does) in enumerate(behaviours):
        asked.append((index, time))
        time += 0 if does == "throw" else delay
        if time > dispose_at:
            return asked, ("disposed", None)
        if does != "pass":
            return asked, ("answer" if does == "answer" else "error", str(index))
    return asked, ("empty", None)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["rx", "async", "stock"]),
            st.integers(0, 3),
            st.sampled_from(["pass"] * 6 + ["answer", "fail", "throw"]),
        ),
        max_size=8,
    ),
    st.integers(0, 25),
    st.integers(0, 8),
    st.booleans(),
)
def test_the_manager_matches_a_plain_loop(behaviours, dispose_at, bundle_from, recorded):
    log, clock = [], TestScheduler()
    plugins = [behaving(index, *behaviour, log) for index, behaviour in enumerate(behaviours)]
    manager = PluginManager([*plugins[:bundle_from], PluginManager(plugins[bundle_from:], name="bundle")])
    if recorded:
        registry_of(manager).recorder.records.subscribe()
    observer = manager.before_model_callback(None, None).test(clock)
    clock.advance_to(dispose_at + 0.5)
    observer.dispose()
    clock.advance_by(100)
    if observer.values:
        ending = ("answer", observer.values[0].text)
    elif observer.error:
        ending = ("error", str(observer.error))
    else:
        ending = ("empty" if observer.completed else "disposed", None)
    assert (log, ending) == reference_loop(behaviours, dispose_at + 0.5)


def test_nothing_is_asked_before_subscription():
    asked = []
    answer = PluginManager([plugin(before_model=lambda *_: asked.append(1))]).before_model_callback(
        None, None
    )
    assert asked == []
    answer.test(), answer.test()
    assert asked == [1, 1]


def passes_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class OwnNames(BasePlugin):
    def before_model_callback(self, ctx, req):
        return Maybe.just(ANSWER).filter(lambda _: (ctx, req) == ("context", "request"))


class KeywordOnly(BasePlugin):
    async def before_model_callback(self, *, callback_context, llm_request):
        assert (
            await super().before_model_callback(callback_context=callback_context, llm_request=llm_request)
            is None
        )
        return ANSWER if (callback_context, llm_request) == ("context", "request") else None


class Reordered(BasePlugin):
    async def before_model_callback(self, llm_request, callback_context):
        return ANSWER if (callback_context, llm_request) == ("context", "request") else None


class OnlyWhatItNeeds(BasePlugin):
    def before_model_callback(self, *, llm_request, **_):
        return reactivex.of(ANSWER) if llm_request == "request" else reactivex.empty()


class Decorated(BasePlugin):
    @passes_through
    async def before_model_callback(self, *, callback_context, llm_request):
        return Maybe.just(ANSWER) if llm_request == "request" else None


class WithoutBase(Plugin):
    def __init__(self, name):
        self._name = name

    def get_name(self):
        return self._name

    def before_model_callback(self, callback_context, llm_request):
        return super().before_model_callback(callback_context, llm_request).default_if_empty(ANSWER)


@pytest.mark.parametrize("kind", [OwnNames, KeywordOnly, Reordered, OnlyWhatItNeeds, Decorated, WithoutBase])
def test_every_way_of_writing_a_hook(kind):
    assert PluginManager([kind("p")]).before_model_callback("context", "request").blocking_get() is ANSWER


def test_a_failure_is_the_original_error_with_a_note_and_a_log_line(caplog):
    error = KeyError("mine")
    manager = PluginManager([plugin("audit", before_model=raising(error))])
    for _ in range(2):
        manager.before_model_callback(None, None).test().assert_failure(error)
    assert error.__notes__ == ["rxadk: raised by plugin 'audit' in before_model_callback"]
    assert "[audit] Error during callback 'before_model_callback'" in caplog.text


@pytest.mark.parametrize(
    "name", ["beforeModelCallback", "before_model", "before_modle_callback", "on_before_model"]
)
def test_a_near_miss_name_shows_the_corrected_line(name):
    kind = type("P", (BasePlugin,), {name: lambda self, ctx, request: None})
    with pytest.raises(TypeError, match=r"def before_model_callback\(self, callback_context, llm_request\):"):
        PluginManager([kind("p")])


def test_helpers_with_similar_names_are_left_alone():
    class Helpers(OwnNames):
        def before_model(self): ...
        def event(self): ...
        def closed(self): ...
        def run_error(self): ...
        def user_message(self): ...

    assert PluginManager([Helpers("p")]).get_plugin("p")


def test_a_wrong_signature_shows_the_corrected_line():
    with pytest.raises(
        TypeError,
        match=r"(?s)Plugin 'p'.*def after_tool_callback\(self, tool, tool_args, tool_context, result",
    ):
        PluginManager([plugin(after_tool=lambda tool, result: None)])
    with pytest.raises(TypeError, match=r"(?s)Agent 'a'.*def before_agent_callback\(callback_context\)"):
        LlmAgent("a", before_agent_callback=lambda agent, context: None)


def test_an_answer_of_the_wrong_type_shows_the_fix():
    manager = PluginManager(
        [plugin(before_model=lambda *_: types.ModelContent("no"), after_run=lambda _: Maybe.just(1))]
    )
    assert "LlmResponse.from_text" in str(manager.before_model_callback(None, None).test().error)
    assert "Completable.complete()" in str(manager.after_run_callback(None).test().error)


def test_an_undeclared_answer_is_an_error():
    observer = OwnNames("metrics")
    observer.answers_in = ()
    assert "answers_in" in str(
        PluginManager([observer]).before_model_callback("context", "request").test().error
    )
    observer.answers_in = ["before_modle"]
    with pytest.raises(ValueError, match="Choose from"):
        PluginManager([observer])


@pytest.mark.parametrize(
    ("plugins", "advice"),
    [
        ([OwnNames("p"), OwnNames("p")], "already registered"),
        ([OwnNames], "instance"),
        ([object()], "Subclass"),
        ([Plugin()], "no name"),
        (OwnNames("p"), "list"),
    ],
)
def test_registration_mistakes(plugins, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        PluginManager(plugins)


def test_a_bundle_can_grow_after_it_is_nested_but_cannot_contain_itself():
    inner = PluginManager(name="inner")
    outer = PluginManager([inner], name="outer")
    inner.register_plugin(OwnNames("late"))
    outer.before_model_callback("context", "request").test().assert_result(ANSWER)
    with pytest.raises(ValueError, match="inside itself"):
        inner.register_plugin(outer)


@pytest.mark.parametrize(
    ("hook", "reaches_second"),
    [("after_run", False), ("on_run_error", False), ("on_run_end", True), ("on_agent_error", True)],
)
def test_whether_a_failure_stops_later_plugins(hook, reaches_second):
    reached = []
    manager = PluginManager(
        [plugin("a", **{hook: raising(KeyError())}), plugin("b", **{hook: lambda *_: reached.append(1)})]
    )
    arguments = {"after_run": 1, "on_agent_error": 3}.get(hook, 2)
    observer = getattr(manager, f"{hook}_callback")(*[None] * arguments).test()
    assert (bool(reached), observer.completed) == (reaches_second, reaches_second)


def test_every_plugin_closes_once_and_errors_wait_for_the_end():
    clock, closed, first = TestScheduler(), [], KeyError()
    last = plugin("last", close=lambda: closed.append(clock.clock))
    manager = PluginManager(
        [
            plugin("throws", close=raising(first)),
            plugin("hangs", close=Completable.never),
            last,
            PluginManager([last]),
        ]
    )
    observer = manager.close().test(clock)
    clock.advance_by(60)
    assert closed == [5]
    assert observer.error.exceptions[0] is first
    assert "'hangs' did not close within 5 s" in str(observer.error.exceptions[1])
    manager.close().test().assert_result()


def test_a_plugin_may_ask_for_longer_to_close():
    slow = plugin(close=lambda: Completable.timer(8))
    slow.close_timeout = 10
    observer = PluginManager([slow]).close().test(clock := TestScheduler())
    clock.advance_by(8)
    observer.assert_result()
