"""Several runs or turns in one diagram, and the ways to narrow it."""

import threading

import pytest
import reactivex
from reactivex import operators as ops

from rxadk import App, BasePlugin, InMemoryRunner, LlmAgent, PluginManager
from rxadk.hooks.internal import POINTS
from rxadk.rx import Limiter
from rxadk.testing import marbles

USERS = {"a": {"user_id": "ann"}, "b": {"user_id": "bo"}}


class Cap(BasePlugin):
    def __init__(self):
        super().__init__("cap")
        self.limiter = Limiter(1)

    def wrap_model(self, callback_context, llm_request, source):
        return source.pipe(self.limiter)


def test_two_runs_share_a_runner_and_a_clock():
    runner = InMemoryRunner(LlmAgent("agent", model=marbles.model("--p|", "-q|")), plugins=[Cap()])
    result = marbles.run_together(runner, **USERS)
    result.expect("""
        a/model  ^--p|
        b/model       ^-q|
    """)
    result.expect("model ^--p|^-q|")
    result["b"].expect("model --^-q|")
    result.expect(str(result))
    assert [(run.session.user_id, run.session.id, run.events[0].text) for run in result.runs.values()] == [
        ("ann", "a", "p"),
        ("bo", "b", "q"),
    ]
    with pytest.raises(AssertionError, match="differs"):
        result.expect("a/model --^-q|")


def test_a_run_may_start_late_and_be_cancelled():
    model = marbles.model("---p|", per_run=True)
    result = marbles.run_together(model=model, a={}, b={"after": "-", "cancel": "-!"})
    result.expect("""
        a/events    -p|
        b/events --!
    """)
    assert [run.outcome for run in result.runs.values()] == ["completed", "cancelled"]


def test_runs_in_one_session_take_turns():
    same = {"session_id": "s"}
    marbles.run_together(model="--p|", a=same, b=same).expect("a/model ^--p|\nb/model      ^--p|")


@pytest.mark.parametrize("script", ["#", "-"])
def test_one_runs_lanes_do_not_excuse_anothers_failure_or_hang(script):
    result = marbles.run_together(model=marbles.model("#", script), **USERS)
    with pytest.raises(AssertionError, match="add the `b/events` lane"):
        result.expect("a/events #")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the runs"),
        ({"a": "hi"}, "is not a run"),
        ({"a": {"userid": "ann"}}, "Did you mean 'user_id'"),
        ({"a": {}, "schedule": "b/model=#"}, "the runs are: a"),
        ({"a": {}, "schedule": "a/modle=#"}, "The points are"),
        ({"a": {}, "schedule": "a/step:1=5ms"}, "takes only: !, >"),
        ({"a": {"message": []}}, "one for each turn"),
    ],
)
def test_mistakes_in_the_call(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        marbles.run_together(**options)


def test_a_lane_of_an_unknown_run_is_refused():
    with pytest.raises(ValueError, match="Its runs are: a, b"):
        marbles.run_together(**USERS).expect("c/model")


def test_several_turns():
    run = marbles.run(model=marbles.model("-a|", "#", "-b|"), message=["one", "two", "three"], after="1h")
    run.expect("events -a| 1h # 1h -b|")
    assert [event.text for event in run.session.events] == ["one", "a", "two", "three", "b"]


def test_order_alone():
    run = marbles.run(plugins=[marbles.plugin("p", before_model="7ms |")], model="3s a|")
    assert run.diagram("p.before_model", "model", times=False) == "p.before_model  ^|\nmodel             ^a|"
    run.expect("p.before_model ^|\nmodel            ^-a|", times=False)
    with pytest.raises(AssertionError):
        run.expect("p.before_model    ^|\nmodel          ^a|", times=False)


def test_a_hooks_lane_narrowed_to_one_tool():
    run = marbles.run(
        plugins=[marbles.plugin("p", after_tool="|")],
        model=marbles.model("C|", "a|"),
        tools=[marbles.tool("slow", "---r|"), marbles.tool("quick", "-r|")],
    )
    run.expect("p.after_tool@quick        -^|\np.after_tool@agent@slow      --^|")
    with pytest.raises(ValueError, match=r"Did you mean 'p\.after_tool@slow'"):
        run.expect("p.after_tool@slwo")
    with pytest.raises(ValueError, match="no lane"):
        run.expect("model@slow")


def test_progress_is_drawn_in_the_callers_lane():
    tool = marbles.tool("job", "-a-h-r|", values={"h": 0.5})
    run = marbles.run(model=marbles.model("C|", "z|"), tools=[tool])
    run.expect("events C-a-P-Rz|")
    run.expect("events@job -a-h", values={"h": 0.5})


@pytest.mark.parametrize("hook", [name for name, point in POINTS.items() if point.source])
def test_every_wrap_hook_has_a_stand_in_and_a_lane(hook):
    def play(script):
        model = marbles.model("C|", "a|") if hook.endswith("_tool") else "a|"
        tools = [marbles.tool("t", "r|")]
        return marbles.run(plugins=[marbles.plugin("p", **{hook: script})], model=model, tools=tools)

    play("--|").expect(f"p.{hook} ^--|")
    answered = play("-b|")
    answered.expect(f"p.{hook} ^-b")
    assert "'b'" in repr(answered.events)


def test_members_of_a_bundle_subclass_have_lanes_even_if_never_asked():
    class Bundle(PluginManager):
        pass

    member = marbles.plugin("inner", before_model="-|", before_tool="|")
    marbles.run(plugins=[Bundle([member], name="outer")]).expect("inner.before_model ^-|\ninner.before_tool")


def test_timers_of_stock_subscriptions_follow_the_virtual_clock():
    batches, ticks, threads = [], [], set(threading.enumerate())

    class Metrics(BasePlugin):
        def observe_dispatch(self, records):
            records.pipe(ops.buffer_with_time(25)).subscribe(batches.append)

        def before_run_callback(self, invocation_context):
            reactivex.interval(20).pipe(ops.take(2)).subscribe(ticks.append)

    agent = LlmAgent("agent", model=marbles.model("1m a|"))
    marbles.run(App(name="app", root_agent=agent, plugins=[Metrics("metrics")]))
    assert ([bool(batch) for batch in batches], ticks) == ([True, False], [0, 1])
    assert set(threading.enumerate()) <= threads
    assert reactivex.timer(0.001).run() == 0  # Outside a marble test it has its thread.


def test_dashes_alone_mean_never_subscribed():
    used, unused = marbles.cold("-a"), marbles.cold("-a")
    marbles.expect(used, "-a")
    marbles.expect_subscriptions(unused, "-----")
    with pytest.raises(AssertionError):
        marbles.expect_subscriptions(used, "-----")


def test_edits_are_noted_only_on_request():
    class Cools(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            llm_request.config.temperature = 0.2

    def edits(**options):
        records = marbles.run(plugins=[Cools("cools")], **options).records
        return [edit.after for record in records for edit in getattr(record, "edits", None) or ()]

    assert (edits(edits=True), edits()) == ([0.2], [])
