"""Each production plugin has its place in the order."""

import pytest

from rxadk import RunConfig, StreamingMode
from rxadk.plugins import (
    CachePlugin,
    FallbackPlugin,
    GuardrailPlugin,
    MaintenancePlugin,
    RateLimitPlugin,
    RetryPlugin,
    TimeoutPlugin,
)
from rxadk.testing import ScriptedLlm, marbles

STREAM = RunConfig(streaming_mode=StreamingMode.SSE)


def rate_limit(limit):
    pytest.importorskip("limits")
    return RateLimitPlugin(limit)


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


def test_the_guardrail_passes_on_only_the_whole_reply():
    marbles.run(plugins=[GuardrailPlugin(deny_output="z")], model="a-b-c|", run_config=STREAM).expect("""
        model   ^a-b-c |
        events        c |
    """)


def test_the_cache_answers_after_a_policy_that_is_registered_after_it():
    plugins = [CachePlugin(), marbles.plugin("policy", before_model="--|")]
    first = marbles.run(plugins=plugins, model="--a|", close=False)
    marbles.run(first.runner, session_id="second").expect("""
        policy.before_model  ^--|
        cache.gate_model         ^ a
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


def test_the_fallback_waits_for_a_retry_that_is_registered_after_it():
    plugins = [FallbackPlugin(ScriptedLlm(["b"], model="spare")), RetryPlugin(1, jitter=False)]
    marbles.run(plugins=plugins, model=marbles.model("-#", error=ConnectionError())).expect("""
        model.stand_in  ^-# 1s ^-#
        model.spare               ^b |
        events                      b |
    """)
