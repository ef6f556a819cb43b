"""The dispatch record."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from reactivex import operators as ops

from rxadk import BasePlugin, InMemoryRunner, LlmAgent, PluginManager, SequentialAgent
from rxadk.records import ChunkRecord, EventRecord, HookRecord, ModelRecord, Outcome, RunRecord, ToolRecord
from rxadk.testing import ScriptedLlm
from rxadk.testing.marbles import callbacks, model, plugin, run, tool


def of(kind, done):
    return [record for record in done.records if type(record) is kind]


def told(records):
    return [(record.name, record.outcome, record.hidden_by) for record in records]


def runner_with(*plugins):
    agent = LlmAgent("a", model=ScriptedLlm(["ok"], repeat=True))
    return InMemoryRunner(agent, plugins=plugins, auto_create_session=True)


def say(runner, session_id="s"):
    return [event.text for event in runner.run(user_id="u", session_id=session_id, new_message="hi")]


def test_a_hook_record_tells_who_where_when_and_what():
    root = SequentialAgent("root", sub_agents=[LlmAgent("leaf", model=model("b|"))])
    done = run(root, plugins=[plugin("p", before_run="2s |", before_model="3s a|")])
    record = of(HookRecord, done)[1]
    assert (record.name, record.hook, record.is_plugin, record.agent_name) == (
        "p",
        "before_model",
        True,
        "leaf",
    )
    assert (record.start, record.end, record.outcome, record.answer.text) == (2, 5, Outcome.ANSWERED, "a")
    assert list(record.arguments) == ["callback_context", "llm_request"]
    assert {each.invocation_id for each in done.records} == {done.events[0].invocation_id}


@pytest.mark.parametrize(("script", "outcome"), [("a|", Outcome.ANSWERED), ("#", Outcome.FAILED)])
def test_those_never_asked_name_who_hid_them(script, outcome):
    agent = LlmAgent("own", model=model("b|"), **callbacks(before_model="|"))
    plugins = [plugin(name, before_model=script if name == "b" else "|") for name in "abc"]
    records = of(HookRecord, run(agent, plugins=plugins))
    assert told(records) == [
        ("a", Outcome.PASSED, None),
        ("b", outcome, None),
        ("c", Outcome.NEVER_ASKED, "b"),
        ("own", Outcome.NEVER_ASKED, "b"),
    ]
    assert [record.is_plugin for record in records] == [True, True, True, False]


def test_a_failure_carries_its_error():
    error = KeyError("k")
    done = run(model=model("C|"), tools=[tool("t", "#", error=error)])
    failed = [record for record in done.records if record.outcome is Outcome.FAILED]
    assert [(record.name, record.error) for record in failed] == [
        ("t", error),
        ("agent", error),
        ("app", error),
    ]


def test_cancelled_work_is_recorded_from_the_inside_out():
    done = run(plugins=[plugin("p", wrap_model="|")], model=model("1h a|", name="m"), cancel="2s !")
    cancelled = [(each.name, each.end) for each in done.records if each.outcome is Outcome.CANCELLED]
    assert cancelled == [("m", 2), ("p", 2), ("agent", 2), ("app", 2)]


def test_calls_chunks_and_writes_are_recorded():
    call = {"C": ScriptedLlm.call("t", {"n": 1})}
    done = run(model=model("C|", "ab|", values=call), tools=[tool("t", "r|")])
    (tool_call,), (_, streamed) = of(ToolRecord, done), of(ModelRecord, done)
    assert (tool_call.args, tool_call.result) == ({"n": 1}, {"result": "r"})
    assert (len(streamed.request.contents), streamed.response.text) == (3, "b")
    chunks = [
        each.response.text for each in of(ChunkRecord, done) if each.attempt_order == streamed.start_order
    ]
    assert chunks == ["a", "b"]
    assert [each.event.id for each in of(EventRecord, done)] == [event.id for event in done.session.events]


def test_records_come_as_they_end_and_no_two_share_an_order():
    done = run(
        plugins=[plugin("p", before_tool="|", on_run_end="|")],
        model=model("C|", "a|"),
        tools=[tool("t", "r|")],
    )
    ends = [record.end_order for record in done.records]
    assert ends == sorted(ends)
    assert len({*ends, *(record.start_order for record in done.records)}) == 2 * len(ends)
    assert [type(record) for record in done.records[-2:]] == [RunRecord, HookRecord]


def test_a_hook_that_a_plugin_does_not_have_leaves_no_record():
    assert of(HookRecord, run(plugins=[BasePlugin("idle")])) == []


class Timer(BasePlugin):
    def __init__(self):
        super().__init__("timer")
        self.started, self.ended, self.after_model = set(), [], 0

    async def before_model_callback(self, *, callback_context, llm_request):
        self.started.add(callback_context.event_id)

    async def after_model_callback(self, *, callback_context, llm_response):
        self.after_model += 1

    def observe_dispatch(self, records):
        records.pipe(ops.filter(lambda record: isinstance(record, ModelRecord))).subscribe(self._call_ended)

    def _call_ended(self, record):
        self.started.remove(record.context.event_id)
        self.ended.append((record.hidden_by, record.end))


@pytest.mark.parametrize("hook", ["before_model", "wrap_model"])
def test_a_timer_learns_that_a_cache_ended_the_call(hook):
    run(plugins=[timer := Timer(), plugin("cache", **{hook: "2s a|"})]).expect("model 2s x")
    assert (timer.started, timer.ended) == (set(), [("cache", 2)])
    assert timer.after_model == (hook == "wrap_model")


def test_a_call_whose_before_hook_failed_or_was_cancelled_has_that_hooks_record():
    for script, cancel, outcome in (("#", None, Outcome.FAILED), ("1h |", "-!", Outcome.CANCELLED)):
        done = run(plugins=[plugin("p", before_model=script)], cancel=cancel)
        assert told(of(HookRecord, done)) == [("p", outcome, None)]


def test_plugins_in_bundles_and_late_ones_observe_once():
    runner = runner_with(PluginManager([bundled := Timer()], name="bundle"))
    late = Timer()
    late.name = "late"
    runner.plugin_manager.register_plugin(late)
    say(runner)
    assert (len(bundled.ended), len(late.ended)) == (1, 1)


def broken(*_):
    raise RuntimeError("subscriber")


@pytest.mark.parametrize(
    "subscribe",
    [
        lambda records: records.subscribe(broken),
        lambda records: records.pipe(ops.map(broken)).subscribe(),
        lambda records: records.subscribe(on_completed=broken),
    ],
)
def test_a_failing_subscriber_hurts_neither_the_run_nor_other_subscribers(subscribe, caplog):
    alone, beside = [], []
    with runner_with(plugin("p", before_model="|")) as runner:
        with runner.dispatch_records.subscribe(alone.append):
            say(runner)
        subscribe(runner.dispatch_records)
        runner.dispatch_records.subscribe(beside.append)
        assert say(runner) == ["ok"]
    assert told(beside) == told(alone) != []
    assert "A subscriber to the dispatch record failed" in caplog.text


def test_no_record_is_built_without_a_subscriber(monkeypatch):
    runner = runner_with(plugin("p", before_model="|", wrap_model="|", on_run_end="|"))
    runner.dispatch_records.subscribe().dispose()
    monkeypatch.setattr("rxadk.records._recorder.Span.__init__", broken)
    assert say(runner) == ["ok"]


def test_the_record_completes_after_the_last_close():
    seen = []
    with runner_with(plugin("p", close="|")) as runner:
        runner.dispatch_records.subscribe(
            lambda each: seen.append(each.hook), None, lambda: seen.append("end")
        )
    runner.dispatch_records.subscribe(on_completed=lambda: seen.append("late"))
    assert seen == ["close", "end", "late"]


def test_a_subscriber_gets_one_record_at_a_time_from_many_threads():
    runner, inside, overlaps, runs = runner_with(), threading.Lock(), [], []

    def on_record(record):
        if not inside.acquire(blocking=False):
            overlaps.append(record)
            return
        time.sleep(0)  # Gives the other threads their chance.
        runs.extend([record.invocation_id] * isinstance(record, RunRecord))
        inside.release()

    runner.dispatch_records.subscribe(on_record)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: say(runner, str(number)), range(40)))
    assert (overlaps, len(set(runs))) == ([], 40)
