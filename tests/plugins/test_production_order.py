"""The production plugins: each passes `check_plugin`, and has its place in the order."""

import pytest

from rxadk import RunConfig, StreamingMode
from rxadk.plugins import (
    CachePlugin,
    CircuitBreakerPlugin,
    FallbackPlugin,
    GuardrailPlugin,
    HedgePlugin,
    MaintenancePlugin,
    RateLimitPlugin,
    RedactionPlugin,
    RetryPlugin,
    TimeoutPlugin,
    TokenBudgetPlugin,
)
from rxadk.testing import ScriptedLlm, check_plugin, marbles

STREAM = RunConfig(streaming_mode=StreamingMode.SSE)


def rate_limit(limit):
    pytest.importorskip("limits")
    return RateLimitPlugin(limit)


FACTORIES = {
    "maintenance": lambda: MaintenancePlugin(when=lambda context: context.user_id == "suspended"),
    "rate_limit": lambda: rate_limit("3/hour"),
    "guardrail": lambda: GuardrailPlugin(allow_tools="*", deny_input="owl", deny_output="owl"),
    "redaction": lambda: RedactionPlugin("e", replacement="#", longest=2),
    "token_budget": lambda: TokenBudgetPlugin(1000),
    "cache": CachePlugin,
    "fallback": lambda: FallbackPlugin(ScriptedLlm(["spare"], repeat=True), when=lambda failure: True),
    "retry": lambda: RetryPlugin(1, delay=0.01, when=lambda failure: True),
    "circuit_breaker": lambda: CircuitBreakerPlugin(1000),
    "hedge": lambda: HedgePlugin(600),
    "timeout": lambda: TimeoutPlugin(tools=60),
}


@pytest.mark.parametrize("name", FACTORIES)
def test_it_passes_check_plugin(name):
    assert FACTORIES[name]().name == name
    check_plugin(FACTORIES[name])


def test_maintenance_answers_before_the_rate_is_counted():
    marbles.run(plugins=[MaintenancePlugin(True), rate_limit("1/hour")]).expect("""
        maintenance.before_run  ^T
        rate_limit.before_run     x
        model
        events                     T|
    """)


def test_the_rate_limit_answers_before_any_agent_starts():
    marbles.run(plugins=[rate_limit("0/hour"), marbles.plugin("greeter", before_run="a|")]).expect("""
        rate_limit.before_run  ^T
        greeter.before_run       x
        agent
        events                    T|
    """)


def test_the_guardrail_denies_a_tool_before_a_later_plugin_can_answer_for_it():
    plugins = [GuardrailPlugin(deny_tools="lookup"), marbles.plugin("later", before_tool="a|")]
    run = marbles.run(
        plugins=plugins, model=marbles.model("-C|", "-b|"), tools=[marbles.tool("lookup", "a|")]
    )
    run.expect("""
        model                  ^-C|    ^-b|
        guardrail.before_tool      ^R
        later.before_tool            x
        tool                          x
    """)


def test_the_guardrail_passes_on_only_the_whole_reply():
    marbles.run(plugins=[GuardrailPlugin(deny_output="z")], model="a-b-c|", run_config=STREAM).expect("""
        model   ^a-b-c |
        events        c |
    """)


def test_redaction_comes_before_the_after_model_hooks_and_hides_none():
    plugins = [RedactionPlugin("a", replacement="r"), marbles.plugin("later", after_model="|")]
    marbles.run(plugins=plugins, model="--a|").expect("""
        model                        ^--a     |
        later.after_model                ^|
        redaction.before_persist  ^|       ^|
        events                               r  |
    """)


def test_the_budget_answers_the_next_call_and_lets_the_tool_run():
    run = marbles.run(
        plugins=[TokenBudgetPlugin(10), marbles.plugin("later", before_model="|")],
        model=marbles.model("--a|", values={"a": ScriptedLlm.call("lookup", tokens=10)}),
        tools=[marbles.tool("lookup", "--b|")],
    )
    run.expect("""
        token_budget.before_model  ^|           ^T
        later.before_model           ^|           x
        model                          ^--C|       x
        tool                                ^--b
    """)


def test_the_cache_answers_after_a_policy_that_is_registered_after_it():
    plugins = [CachePlugin(), marbles.plugin("policy", before_model="--|")]
    first = marbles.run(plugins=plugins, model="--a|", close=False)
    marbles.run(first.runner, session_id="second").expect("""
        policy.before_model  ^--|
        cache.wrap_model         ^ a
        model                       x
        events                    a  |
    """)


def test_a_timeout_after_the_retry_limits_each_attempt_and_no_error_hook_hears():
    plugins = [RetryPlugin(jitter=False), TimeoutPlugin(5), marbles.plugin("later", on_model_error="|")]
    marbles.run(plugins=plugins, model=marbles.model("1h a|", "-b|")).expect("""
        model                 ^ 5s ! 1s ^-b |
        later.on_model_error
        events                             b |
    """)


def test_a_timeout_before_the_retry_limits_all_attempts_together():
    plugins = [TimeoutPlugin(5), RetryPlugin(jitter=False)]
    run = marbles.run(plugins=plugins, model=marbles.model("3s #", error=ConnectionError()))
    diagram = """
        model   ^ 3s # 1s ^ 1s  !
        events                 #
    """
    run.expect(diagram, error=TimeoutError)


def test_the_fallback_waits_for_a_retry_that_is_registered_after_it():
    plugins = [FallbackPlugin(ScriptedLlm(["b"], model="spare")), RetryPlugin(1, jitter=False)]
    marbles.run(plugins=plugins, model=marbles.model("-#", error=ConnectionError())).expect("""
        model.stand_in  ^-# 1s ^-#
        model.spare               ^b |
        events                      b |
    """)
