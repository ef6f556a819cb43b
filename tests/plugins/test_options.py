"""Mistakes in options that would otherwise pass silently, or show only in a run."""

import pytest

from rxadk import plugins
from rxadk.plugins import RetryPlugin, TimeoutPlugin
from rxadk.testing import ScriptedLlm


@pytest.mark.parametrize(
    ("plugin", "option"),
    [
        (plugins.AuditLogPlugin, "include_content"),
        (plugins.OpenTelemetryPlugin, "include_content"),
        (plugins.AnalyticsPlugin, "enabled"),
        (plugins.AnalyticsPlugin, "log_multi_modal_content"),
        (plugins.AnalyticsPlugin, "log_session_metadata"),
        (plugins.RetryPlugin, "jitter"),
    ],
)
def test_the_text_false_does_not_turn_a_switch_on(plugin, option):
    with pytest.raises(TypeError, match=f"{option} is True or False"):
        plugin(**{option: "false"})


@pytest.mark.parametrize(
    "build",
    [
        lambda function: plugins.RetryPlugin(when=function),
        lambda function: plugins.FallbackPlugin(ScriptedLlm(), when=function),
        lambda function: plugins.CachePlugin(scope=function),
        lambda function: plugins.RateLimitPlugin("1/minute", key=function),
        lambda function: plugins.RedactionPlugin(["secret", function]),
        lambda function: plugins.LoggingPlugin(tool_result_classifier=function),
    ],
)
def test_an_async_function_is_refused_where_it_would_not_be_awaited(build):
    async def never(value):
        return False

    with pytest.raises(TypeError, match="write def, not async def"):
        build(never)


@pytest.mark.parametrize(
    "build", [lambda: RetryPlugin(tools=["find_*"]), lambda: TimeoutPlugin(tools={"*": 1})]
)
def test_a_wildcard_that_would_match_nothing_is_refused(build):
    with pytest.raises(ValueError, match="whole name"):
        build()
