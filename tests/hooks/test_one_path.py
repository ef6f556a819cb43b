"""A run does the same whether or not something subscribes to its dispatch record."""

import asyncio
import contextvars
import copy
import inspect
import random

import pytest
import reactivex
from google.genai import types

from rxadk import BaseLlm, BasePlugin, Event, Flowable, LlmAgent, LlmResponse, Maybe, PluginManager
from rxadk.hooks.internal import POINTS
from rxadk.testing import ScriptedLlm
from tests.support.core import SSE, Chat, agent, call, outline, plugin, texts

trail = contextvars.ContextVar("trail", default=())

ANSWERS = {
    types.Content: lambda who: types.ModelContent(who),
    LlmResponse: LlmResponse.from_text,
    Event: lambda who: Event.from_text(who, author="a"),
    dict: lambda who: {"by": who},
    None: lambda _: None,
}
OPERATORS = [
    lambda source: source,
    lambda source: source.map(lambda item: item),
    lambda source: source.retry(1),
    lambda source: source.timeout(60),
    lambda source: Flowable.from_observable(source).take(1),
]


def random_hook(draw, who, point, log):
    """Notes the context variable, changes it and state, and passes, answers or fails in one of the hook styles."""
    deed = draw.choices(["pass", "answer", "fail", "wrong"], [30, 3, 1, 0.5])[0]
    style, operator = draw.choice(["plain", "maybe", "stock", "async", "pause"]), draw.choice(OPERATORS)

    def act(*args):
        log.append((who, trail.get()))
        trail.set((*trail.get()[-3:], who))
        for each in args:
            if hasattr(each, "invocation_context"):
                each.state[who] = len(log)
        if deed == "fail":
            raise KeyError(who)
        if deed == "pass":
            return operator(args[-1]) if point.source else None
        answer = ANSWERS[point.answer](who) if deed == "answer" else 7
        return Maybe.just(answer) if point.source else answer

    async def paused(*args):
        if style == "pause":
            await asyncio.sleep(0)
        return act(*args)

    def stock(*args):
        return reactivex.empty() if (answer := act(*args)) is None else reactivex.just(answer)

    if style in ("async", "pause"):
        return paused
    if point.source or style == "plain":
        return act
    return stock if style == "stock" else lambda *args: Maybe.from_callable(lambda: act(*args))


def random_chat(seed, log):
    draw = random.Random(seed)

    def hooks(owner, names, count):
        return {
            name: random_hook(draw, f"{owner}.{name}", POINTS[name], log)
            for name in draw.sample(names, count)
        }

    def look_up():
        log.append(("tool", trail.get()))
        return {"found": True}

    names = [name for name in POINTS if name != "close"]
    own = hooks("a", [name for name in names if hasattr(LlmAgent, f"{name}_callback")], 2)
    turns = [draw.choice([call("look_up"), ["a", "b"], "text", RuntimeError("down")]) for _ in range(4)]
    model = ScriptedLlm([*turns, "end"], repeat=True)
    callbacks = {f"{name}_callback": hook for name, hook in own.items()}
    root = LlmAgent("a", model=model, tools=[look_up], **callbacks)
    plugins = [plugin(name, **hooks(name, names, 7)) for name in "pqr"]
    return Chat(root, *plugins), draw.choice([None, SSE]), draw.choice([1, 99, 99])


async def awaited(events):
    async with events.open() as each:
        return [event async for event in each], trail.get()


def observed(seed, watched, on_a_loop):
    log, seen, records = [], [], []
    chat, config, count = random_chat(seed, log)
    if watched:
        chat.runner.dispatch_records.subscribe(records.append)
    events = chat.run(run_config=config).take(count).do_on_error(lambda error: seen.append(repr(error)))
    events = events.do_on_next(lambda event: seen.append((event.text, event.partial))).on_error_complete()
    if on_a_loop:
        seen.append(asyncio.run(awaited(events))[1])
    else:
        events.test(chat.clock)
        chat.clock.advance_by(1000)
    assert bool(records) == watched
    stored = [(event.author, event.text, event.actions.state_delta) for event in chat.session.events]
    return log, seen, stored, chat.session.state, list(map(outline, chat.requests))


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_random_runs_are_the_same_watched_or_not(on_a_loop, caplog):
    caplog.set_level("CRITICAL", "rxadk")
    for seed in range(150):
        assert observed(seed, True, on_a_loop) == observed(seed, False, on_a_loop), f"seed {seed}"


@pytest.mark.parametrize("watched", [False, True])
async def test_on_run_end_can_reset_a_context_variable(watched):
    tokens = []
    tenant = plugin(
        before_run=lambda _: tokens.append(trail.set("acme")), on_run_end=lambda *_: trail.reset(tokens[0])
    )
    chat = Chat(agent("ok"), tenant)
    if watched:
        chat.runner.dispatch_records.subscribe()
    assert (await awaited(chat.run()))[1] == ()


class Gate:
    def refuse(self, callback_context, llm_request):
        return LlmResponse.from_text("no")


class Plain(BaseLlm):
    async def generate_content(self, llm_request, stream=False):
        yield LlmResponse.from_text("ok")


def test_copies_of_an_agent_have_their_own_callbacks():
    original = LlmAgent("a", model=Plain())
    shallow = copy.copy(original)
    shallow.before_model_callback = Gate().refuse
    replies = [texts(Chat(each).ask()) for each in (original, shallow, copy.deepcopy(shallow))]
    assert replies == [["ok"], ["no"], ["no"]]


def test_plugins_that_share_a_function_are_told_apart():
    first, second = (plugin(name, before_model=Gate.refuse.__get__(Gate)) for name in ("first", "second"))
    second.before_model_callback, second.answers_in = first.before_model_callback, ()
    assert texts(Chat(agent(), first, second).ask()) == ["no"]


def test_a_managers_subclass_and_its_members_are_each_recorded_once():
    class Bundle(PluginManager):
        pass

    members = [plugin(name, before_model=Gate().refuse) for name in ("first", "second")]
    chat, records = Chat(agent(before_model_callback=Gate().refuse), Bundle(members, name="bundle")), []
    chat.runner.dispatch_records.subscribe(records.append)
    chat.ask()
    assert [(each.name, each.outcome) for each in records if getattr(each, "hook", "") == "before_model"] == [
        ("first", "answered"),
        ("second", "never_asked"),
        ("bundle", "answered"),
        ("a", "never_asked"),
    ]


def test_a_keyword_only_hook_is_called_as_it_was_written():
    class Keywords(BasePlugin):
        def before_run_callback(self, *, invocation_context):
            seen.append(inspect.currentframe().f_code)

    seen = []
    Chat(agent("ok"), Keywords("keywords")).ask()
    assert seen[0] is Keywords.before_run_callback.__code__
