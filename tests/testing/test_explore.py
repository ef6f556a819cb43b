"""marbles.explore finds races, shrinks them, and replays them."""

import asyncio
import itertools
import re

import pytest

from rxadk import App, BasePlugin, InMemoryRunner, LlmAgent, RunConfig, StreamingMode
from rxadk.testing import marbles


def app_with(plugin, *scripts):
    model = marbles.model(*scripts or ("C|", "z|"), per_run=True)
    agent = LlmAgent("agent", model=model, tools=[marbles.tool("lookup", "r|")])
    return App(name="app", root_agent=agent, plugins=[plugin("p")])


def plugin_of(result):
    return result.runner.plugin_manager.get_plugin("p")


def found(build, check, **options):
    with pytest.raises(AssertionError) as caught:
        marbles.explore(build, check, **options)
    return re.search('schedule="(.*?)"', str(caught.value))[1], str(caught.value)


class Signs(BasePlugin):
    def before_model_callback(self, callback_context, llm_request):
        self.user = callback_context.user_id

    def after_model_callback(self, callback_context, llm_response):
        callback_context.state["signed"] = self.user


def is_signed_by_its_user(result):
    for run in result.runs.values():
        signed = run.session.state.get("signed")
        assert signed in (None, run.session.user_id)


def test_a_race_is_shrunk_to_one_wait_that_replays_exactly():
    def build():
        return app_with(Signs, "z|")

    schedule, text = found(build, is_signed_by_its_user)
    assert schedule == "a/model:1=1ms"
    assert 'marbles.explore(build, is_signed_by_its_user, schedule="a/model:1=1ms")' in text
    replayed = marbles.run_together(build(), schedule=schedule, a={"user_id": "ann"}, b={"user_id": "bo"})
    assert all(line in text for line in str(replayed).splitlines())
    assert replayed["a"].session.state["signed"] == "bo"
    assert found(build, is_signed_by_its_user, schedule=schedule)[0] == schedule
    assert found(build, is_signed_by_its_user)[1].splitlines()[0] == text.splitlines()[0]


class Gauge(BasePlugin):
    open = 0

    def wrap_tool(self, tool, tool_args, tool_context, source):
        self.open += 1
        return getattr(source, self.operator)(lambda *_: setattr(self, "open", self.open - 1))


@pytest.mark.parametrize(
    ("operator", "option", "act"),
    [("do_on_terminate", "cancellations", "!"), ("do_on_success", "failures", "#")],
)
def test_where_a_cancellation_or_a_failure_lands(operator, option, act):
    def build():
        return app_with(type("Mine", (Gauge,), {"operator": operator}))

    def check(result):
        return plugin_of(result).open == 0

    neither = {"failures": False, "cancellations": False}
    schedule, text = found(build, check, **neither | {option: True})
    assert schedule.endswith(act)
    assert "on purpose" in text
    assert marbles.explore(build, check, 20, **neither).outcomes == {"completed": 40}


def test_a_cancellation_lands_in_a_plugins_own_await():
    class Holds(BasePlugin):
        held = 0

        async def before_run_callback(self, invocation_context):
            self.held += 1
            await asyncio.sleep(0.01)
            self.held -= 1

    schedule, _ = found(lambda: app_with(Holds, "z|"), lambda result: plugin_of(result).held == 0)
    assert re.fullmatch(r"[ab]/step:\d=!", schedule)


def test_another_ready_step_may_go_first():
    class Queues(BasePlugin):
        order = ""

        async def before_run_callback(self, invocation_context):
            await asyncio.sleep(0)
            self.order += invocation_context.session_id

    def order(schedule):
        result = marbles.run_together(app_with(Queues, "z|"), schedule=schedule, a={}, b={})
        return plugin_of(result).order

    assert (order(""), order("a/step:2=>")) == ("ab", "ba")


def test_a_sound_app_passes_and_the_search_says_what_it_saw():
    config, results = {"run_config": RunConfig(streaming_mode=StreamingMode.SSE)}, []
    seen = marbles.explore(lambda: app_with(BasePlugin, "C|", "y-z|"), results.append, 60, a=config, b=config)
    assert 45 < seen.distinct <= seen.schedules == len(results) == 60
    assert seen.outcomes.keys() == {"completed", "failed", "cancelled"}
    assert "Threads were not explored" in str(seen)
    assert {type(result.error) for result in results} == {type(None), marbles.ScheduledError}
    kinds = set(re.findall(r"/(\w+):", " ".join(result.schedule for result in results)))
    assert kinds == {"start", "model", "chunk", "tool", "store", "event", "step"}


def test_a_deadlock_fails_whatever_the_check_says():
    class Locks(BasePlugin):
        lock = None

        async def before_run_callback(self, invocation_context):
            self.lock = self.lock or asyncio.Lock()
            await self.lock.acquire()

        def after_run_callback(self, invocation_context):
            self.lock.release()

    assert "never ended" in found(lambda: app_with(Locks), lambda result: None)[1]


def test_a_failure_that_does_not_repeat_says_so():
    calls = itertools.count()
    assert "did not fail again" in found(lambda: app_with(BasePlugin), lambda _: next(calls) != 2)[1]


def test_shared_models_and_tools_are_left_as_they_were():
    model = marbles.model("z|")
    before = dict(vars(model))
    marbles.explore(lambda: LlmAgent("agent", model=model), lambda _: None, 3)
    assert vars(model).keys() == before.keys()


def test_mistakes_in_the_call():
    async def waits(result):
        pass

    runner = InMemoryRunner(LlmAgent("agent", model=marbles.model("z|")))
    with pytest.raises(TypeError, match="two plain functions"):
        marbles.explore(lambda: runner, waits)
    with pytest.raises(TypeError, match="must return an agent"):
        marbles.explore(lambda: None, print)
    with pytest.raises(ValueError, match="a new one on each call"):
        marbles.explore(lambda: runner, lambda _: None)
    with pytest.raises(ValueError, match="at least 1"):
        marbles.explore(lambda: runner, print, schedules=0)
