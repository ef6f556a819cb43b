"""`wrap_agent` and `wrap_run`: any operator may be used, and the session stays valid."""

import asyncio

import pytest
from reactivex import operators as ops

from rxadk import BasePlugin, Event, Flowable, FunctionTool, RunConfig, SequentialAgent
from rxadk.context import LlmCallsLimitExceededError
from tests.support.core import SSE, Chat, agent, call, outline, plugin, results, spy, texts


def look_up():
    return {"found": True}


def clerk(*before, **options):
    return agent(*before, call("look_up"), "done", tools=[look_up], **options)


def wrapping(hook, operator, name="wrap"):
    return plugin(name, **{hook: lambda *args: operator(args[-1])})


def shouted(event):
    if not event.text:
        return event
    return event.model_copy(update={"content": Event.from_text(event.text.upper(), author="a").content})


HOOKS = pytest.mark.parametrize("hook", ["wrap_agent", "wrap_run"])
KEEPING = {
    "identity": lambda source: source,
    "map": lambda source: source.map(lambda event: event),
    "timeout": lambda source: source.timeout(60),
    "delay": lambda source: source.delay(0.01),
    "to_list": lambda source: source.to_list().flat_map_publisher(Flowable.from_iterable),
    "by_count": lambda source: source.pipe(ops.buffer_with_count(2), ops.flat_map(lambda batch: batch)),
    "by_time": lambda source: source.pipe(ops.buffer_with_time(0.01), ops.flat_map(lambda batch: batch)),
}


@HOOKS
@pytest.mark.parametrize("operator", KEEPING)
def test_an_operator_that_keeps_every_event_changes_nothing(hook, operator):
    plain, chat = Chat(clerk()), Chat(clerk(), wrapping(hook, KEEPING[operator]))
    assert texts(chat.ask()) == texts(plain.ask())
    assert list(map(outline, chat.requests)) == list(map(outline, plain.requests))
    assert results(chat.session.events) == [{"found": True}]
    assert texts(chat.session.events) == ["hi", "", "", "done"]


@HOOKS
@pytest.mark.parametrize("operator", KEEPING)
async def test_the_same_on_an_event_loop(hook, operator):
    chat = Chat(clerk(), wrapping(hook, KEEPING[operator]))
    assert texts(await asyncio.wait_for(chat.run().to_list(), 30)) == ["", "", "done"]
    assert outline(chat.requests[1])[-1] == "user: result look_up {'found': True}"


@pytest.mark.parametrize("operator", KEEPING)
def test_a_later_agent_reads_an_earlier_ones_output_however_they_are_held_back(operator):
    second = agent("two", name="second", instruction="Edit {draft}.")
    flow = SequentialAgent("flow", sub_agents=[agent("one", name="first", output_key="draft"), second])
    chat = Chat(flow, wrapping("wrap_agent", KEEPING[operator]))
    assert texts(chat.ask()) == ["one", "two"]
    assert "Edit one." in second.canonical_model.requests[0].config.system_instruction
    assert chat.session.state == {"draft": "one"}


@pytest.mark.parametrize(("hook", "stored"), [("wrap_agent", "DONE"), ("wrap_run", "done")])
def test_only_wrap_agent_changes_what_is_stored(hook, stored):
    seen = []
    watcher = plugin("watcher", on_event=lambda _, event: seen.append(event.text))
    chat = Chat(clerk(output_key="out"), wrapping(hook, lambda source: source.map(shouted)), watcher)
    assert texts(chat.ask()) == seen == ["", "", "DONE"]
    assert (chat.session.events[-1].text, chat.session.state) == (stored, {"out": stored})


def test_an_agent_whose_events_are_dropped_still_sees_them():
    chat = Chat(clerk(), wrapping("wrap_agent", lambda source: source.filter(Event.is_final_response)))
    assert texts(chat.ask()) == ["done"]
    assert outline(chat.requests[1])[-1] == "user: result look_up {'found': True}"
    assert texts(chat.session.events) == ["hi", "done"]


def test_a_held_back_attempt_that_fails_leaves_only_its_finished_calls():
    def all_or_nothing(source):
        return source.to_list().retry(1).flat_map_publisher(Flowable.from_iterable)

    root = agent(
        call("look_up"), RuntimeError("down"), "done", tools=[FunctionTool(lambda: 1, name="look_up")]
    )
    chat = Chat(root, wrapping("wrap_agent", all_or_nothing))
    assert texts(chat.ask()) == ["", "", "done"]
    assert outline(chat.requests[2]) == outline(chat.requests[1])
    assert len(chat.session.events) == 4


@pytest.mark.parametrize(("hook", "agent_runs"), [("wrap_agent", 1), ("wrap_run", 2)])
def test_subscribing_again_runs_it_again(hook, agent_runs):
    log = []
    chat = Chat(agent(RuntimeError("down"), "up"), wrapping(hook, lambda source: source.retry(1)), spy(log))
    assert texts(chat.ask()) == ["up"]
    assert log.count("before_agent") == agent_runs
    assert log[-2:] == ["after_run", "on_run_end:completed"]


@HOOKS
@pytest.mark.parametrize("endless", [Flowable.retry, Flowable.repeat])
def test_the_call_limit_ends_an_endless_operator(hook, endless):
    reply = RuntimeError("down") if endless is Flowable.retry else "again"
    chat = Chat(agent(*[reply] * 9), wrapping(hook, endless))
    chat.finish(run_config=RunConfig(max_llm_calls=3)).assert_error(LlmCallsLimitExceededError)


@HOOKS
@pytest.mark.parametrize(
    ("operator", "ending"),
    [
        (lambda source: source.take(1), ["after_run", "on_run_end:completed"]),
        (
            lambda source: source.take(1).concat_with(Flowable.error(KeyError())),
            ["on_run_error", "on_run_end:failed"],
        ),
        (lambda source: Flowable.empty(), ["after_run", "on_run_end:completed"]),
    ],
)
def test_the_end_hooks_see_how_the_wrapped_stream_ended(hook, operator, ending):
    log = []
    ends = spy(log, only=["after_run", "on_run_error", "on_run_end"])
    Chat(clerk(), wrapping(hook, operator), ends).finish()
    assert log == ending


@HOOKS
def test_the_next_run_works_after_a_cut_between_a_call_and_its_result(hook):
    cuts = iter([1, 9])
    chat = Chat(clerk(), wrapping(hook, lambda source: source.take(next(cuts))))
    chat.ask()
    assert texts(chat.ask("again")) == ["done"]
    assert "result look_up" in outline(chat.requests[1])[2]


@HOOKS
def test_two_subscriptions_at_once_store_each_event_once(hook):
    chat = Chat(agent("one", "two"), wrapping(hook, lambda source: source.merge_with(source)))
    assert sorted(texts(chat.ask())) == sorted(texts(chat.session.events[1:])) == ["one", "two"]


def test_a_repeated_event_is_stored_under_a_new_id():
    chat = Chat(agent("one"), wrapping("wrap_agent", lambda source: source.concat_map(lambda e: [e, e])))
    chat.ask()
    assert len({event.id for event in chat.session.events}) == 3


def test_a_source_that_outlives_its_run_stores_nothing():
    errors = []

    def detach(source):
        source.delay_subscription(5).subscribe(on_error=errors.append)
        return Flowable.empty()

    chat = Chat(agent("late"), wrapping("wrap_run", detach))
    assert chat.ask() == []
    assert "This run has ended" in str(errors[0])
    assert texts(chat.session.events) == ["hi"]


@HOOKS
def test_a_hook_may_answer_with_events_of_its_own(hook):
    chat = Chat(agent(), wrapping(hook, lambda _: Flowable.just(Event.from_text("mine", author="a"))))
    (event,) = chat.ask()
    assert (event.text, event.invocation_id) == ("mine", chat.session.events[0].invocation_id)


def test_wrap_agents_own_state_writes_are_stored():
    def note(agent, context, source):
        context.state["began"] = True
        return source.do_on_complete(lambda: context.state.update(ended=True))

    chat = Chat(agent("one"), plugin(wrap_agent=note))
    chat.ask()
    assert chat.session.state == {"began": True, "ended": True}


@HOOKS
def test_an_item_that_is_no_event_names_the_hook(hook):
    error = Chat(agent("one"), wrapping(hook, lambda source: source.map(lambda e: e.text))).finish().error
    assert f"plugin 'wrap' in {hook} gave a str" in str(error)


@pytest.mark.parametrize("hook", ["wrap_model", "wrap_agent"])
@pytest.mark.parametrize(
    "cut", [lambda source: source.take(1), lambda source: source.filter(lambda e: e.partial)]
)
def test_only_the_hook_that_drops_the_whole_response_is_named(hook, cut):
    plugins = [wrapping(hook, KEEPING["map"], "outer"), wrapping(hook, cut, "cutter")]
    error = Chat(agent(["a", "b"]), *plugins).finish(run_config=SSE).error
    assert str(error).startswith(f"The plugin 'cutter' in {hook} let chunks out but no whole response")


@HOOKS
def test_an_error_that_only_passes_through_is_not_blamed_on_the_hook(hook, caplog):
    chat = Chat(agent("one", instruction="{missing}"), wrapping(hook, KEEPING["map"]))
    assert not getattr(chat.finish().assert_error(KeyError).error, "__notes__", None)
    assert caplog.messages == []


def test_a_misshapen_wrap_hook_is_refused():
    class Misshapen(BasePlugin):
        def wrap_run(self, events):
            return events

    with pytest.raises(TypeError, match=r"def wrap_run\(self, invocation_context, source\)"):
        Chat(agent("ok"), Misshapen("p"))


@pytest.mark.parametrize("name", ["wrap_agent", "wrap_agent_callback"])
def test_a_mistaken_hook_is_refused(name):
    mistaken = type("Mistaken", (BasePlugin,), {name: lambda self, agent, source: source})
    with pytest.raises(TypeError, match=r"def wrap_agent\(self, agent, callback_context, source\)"):
        Chat(agent(), mistaken("mistaken"))
