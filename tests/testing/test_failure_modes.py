"""The six well-known ways to get an ADK Java plugin wrong. Each does its harm here, and a tool catches it."""

import logging
import time

import pytest

from rxadk import BasePlugin, Completable, LlmAgent, Maybe
from rxadk.plugins import LoggingPlugin
from rxadk.testing import check_plugin, marbles
from tests.support.command import rxadk, write  # noqa: F401


class Metrics(BasePlugin):
    def after_model_callback(self, callback_context, llm_response):
        return Maybe.just(llm_response)


class Policy(BasePlugin):
    is_guard = True

    def after_model_callback(self, callback_context, llm_response):
        return Maybe.empty()


class Hider(BasePlugin):
    def on_event_callback(self, invocation_context, event):
        return Maybe.just(event.model_copy(update={"content": None}))


class Budget(BasePlugin):
    """Cleans up in both of Java's end hooks."""

    def __init__(self):
        super().__init__("budget")
        self.spent = {}

    def after_model_callback(self, callback_context, llm_response):
        self.spent[callback_context.invocation_id] = 1
        return Maybe.empty()

    def after_run_callback(self, invocation_context):
        return Completable.from_action(lambda: self.spent.pop(invocation_context.invocation_id, None))

    def on_run_error_callback(self, invocation_context, error):
        return self.after_run_callback(invocation_context)


@pytest.fixture
def check(rxadk, few_scenarios):  # noqa: F811
    def run(plugins, callbacks=""):
        imports = "from rxadk.plugins import *\nfrom tests.testing.test_failure_modes import Hider, Metrics, Policy\n"
        agent = f"LlmAgent('a', model=ScriptedLlm(), {callbacks})"
        write("app.py", f"{imports}app = App(name='a', root_agent={agent}, plugins=[{plugins}])")
        result = rxadk("check", "app.py")
        assert result.status == 1, result
        return result.out

    return run


def test_answering_where_you_meant_to_observe(check, few_scenarios):
    agent = LlmAgent("agent", model=marbles.model("a|"), **marbles.callbacks(after_model="|"))
    marbles.run(agent, plugins=[Metrics("metrics")]).expect("""
        metrics.after_model  ^a
        agent.after_model      x
    """)
    with pytest.raises(AssertionError, match="returns the very llm_response"):
        check_plugin(lambda: Metrics("metrics"))
    assert "[hides-callback]" in check("Metrics('metrics')", "after_model_callback=print")


def test_order_inversion(check):
    run = marbles.run(
        plugins=[marbles.plugin("cache", before_model="a|"), marbles.plugin("policy", before_model="|")]
    )
    with pytest.raises(AssertionError, match="never asked"):
        run.expect("policy.before_model  ^|")
    assert "Register 'metrics' after 'policy'" in check("Metrics('metrics'), Policy('policy')")


def test_state_leaks(few_scenarios):
    few_scenarios("that is cancelled in a tool call")
    budget = Budget()
    marbles.run(plugins=[marbles.plugin("exporter", after_run="#", on_run_error="#"), budget])
    assert len(budget.spent) == 1
    with pytest.raises(AssertionError, match=r"Budget\.spent still holds state"):
        check_plugin(Budget, max_kept=32, schedules=0)


def test_redacting_in_the_wrong_hook(check):
    run = marbles.run(plugins=[Hider("hider")], model="s|")
    assert (run.events[-1].text, run.session.events[-1].text) == ("", "s")
    assert "Redact in screen_text" in check("Hider('hider')")


def test_blocking_io_in_a_hook(few_scenarios):
    class Exporter(BasePlugin):
        def after_run_callback(self, invocation_context):
            return Completable.from_action(lambda: time.sleep(0.06))

    with pytest.raises(AssertionError, match="after_run_callback blocks the thread"):
        check_plugin(lambda: Exporter("exporter"), schedules=0)


def test_logging_plugin_in_production(check, caplog):
    with caplog.at_level(logging.INFO, "rxadk.plugins.logging"):
        marbles.run(plugins=[LoggingPlugin()], message="my diagnosis")
    assert "my diagnosis" in caplog.text
    assert "include_content=False" in check("LoggingPlugin()")
