import importlib

import pytest

from rxadk import FunctionTool
from rxadk.plugins import ReflectAndRetryToolPlugin
from rxadk.testing import marbles
from tests.support.checks import Runtime, call, on_both

FAIL, WORK, OTHER = call("pay", how="raise"), call("pay", how="ok"), call("ship", how="raise")
SAME_WORDS = {"reflection_guidance": "Again.", "retry_exceeded_guidance": "Stop."}


def pay(how: str) -> dict:
    """Pay."""
    if how == "raise":
        raise ValueError("declined")
    return {"status": how}


def ship(how: str) -> dict:
    """Ship."""
    raise OSError("no van")


def results(played):
    parts = [part for content in played.stored for part in content["parts"]]
    return [part["function_response"]["response"] for part in parts if "function_response" in part]


def counts(played):
    return [result.get("retry_count") for result in results(played)]


def test_its_advice_hides_later_error_hooks_and_the_tool_runs_once():
    plugins = [ReflectAndRetryToolPlugin("reflect"), marbles.plugin("late", on_tool_error="|")]
    run = marbles.run(plugins=plugins, model=marbles.model("C|", "a|"), tools=[marbles.tool("pay", "-#")])
    run.expect(
        """
        tool                   ^-#
        reflect.on_tool_error     ^g
        late.on_tool_error          x
        """,
        values={"g": lambda result: "retry 1 of 3" in result["reflection_guidance"]},
    )


@pytest.mark.parametrize(
    ("options", "turns", "expected", "errors"),
    [
        ({}, [FAIL, FAIL, WORK, FAIL, OTHER, FAIL, "a", FAIL, "b"], [1, 2, None, 1, 1, 2, 1], []),
        ({}, [FAIL] * 4 + [FAIL, "b"], [1, 2, 3, 1], ["declined"]),
        ({}, [[FAIL, OTHER], "a", call("made_up"), "b"], [1, 1, 1], []),
        ({"max_retries": 0}, [FAIL, "b"], [], ["declined"]),
        ({"max_retries": 1, "throw_exception_if_retry_exceeded": False}, [FAIL, FAIL, "a", "b"], [1, 1], []),
        ({"tracking_scope": "global"}, [FAIL, "a", FAIL, WORK, FAIL, "b"], [1, 2, None, 1], []),
    ],
)
async def test_counts_and_results_are_as_in_adk_python(options, turns, expected, errors):
    async def conversation(on):
        scopes = importlib.import_module(on.ReflectAndRetryToolPlugin.__module__).TrackingScope
        scope = {"tracking_scope": scopes(options.get("tracking_scope", "invocation"))}
        plugin = on.ReflectAndRetryToolPlugin(**options | SAME_WORDS | scope)
        return await on.play([plugin], turns, "xy", tools=[pay, ship])

    ours, theirs = await on_both(conversation)
    assert counts(ours) == counts(theirs) == expected
    assert list(map(str, ours.errors)) == list(map(str, theirs.errors)) == errors
    if call("made_up") not in turns:  # Each runtime has its own words for an unknown tool.
        assert results(ours) == results(theirs)
        assert errors or ours.requests == theirs.requests


async def test_a_subclass_finds_errors_in_results_as_in_adk_python():
    async def conversation(on):
        class Picky(on.ReflectAndRetryToolPlugin):
            async def extract_error_from_result(self, *, tool, tool_args, tool_context, result):
                return result if result["status"] == "error" else None

        bad = call("pay", how="error")
        return await on.play([Picky(**SAME_WORDS)], [bad, FAIL, WORK, bad, "a"], tools=[pay])

    ours, theirs = await on_both(conversation)
    assert ours == theirs
    assert counts(ours) == [1, 2, None, 1]


async def test_a_function_finds_errors_in_results_and_widens_the_role():
    plugin = ReflectAndRetryToolPlugin(
        max_retries=1, extract_error_from_result=lambda result, **_: result["status"]
    )
    played = await Runtime(False).play([plugin], [call("pay", how="late")] * 2, tools=[pay])
    assert results(played)[0]["error_type"] == "ToolError"
    assert str(played.errors[0]) == "Tool 'pay' failed: late"
    assert (plugin.answers_in, ReflectAndRetryToolPlugin().answers_in) == (
        ("on_tool_error", "after_tool"),
        ("on_tool_error",),
    )


async def test_a_call_that_waits_for_confirmation_is_no_failure():
    plugin = ReflectAndRetryToolPlugin(extract_error_from_result=lambda result, **_: result.get("error"))
    played = await Runtime(False).play([plugin], [WORK], tools=[FunctionTool(pay, require_confirmation=True)])
    assert counts(played) == [None]


async def test_guidance_names_the_call_and_a_function_can_add_to_it():
    async def with_hint(failure):
        return f"{failure.default_guidance} Ask about {failure.tool_args['how']}."

    plugin = ReflectAndRetryToolPlugin(
        max_retries=1, throw_exception_if_retry_exceeded=False, reflection_guidance=with_hint
    )
    played = await Runtime(False).play([plugin], [FAIL, FAIL, "a"], tools=[pay])
    first, last = (result["reflection_guidance"] for result in results(played))
    assert all(
        text in first for text in ('{"how": "raise"}', "ValueError: declined", "1 of 1", "Ask about raise.")
    )
    assert "Do not call pay again" in last


@pytest.mark.parametrize(
    "options",
    [
        {"max_retries": -1},
        {"tracking_scope": "user"},
        {"reflection_guidance": 3},
        {"extract_error_from_result": "error"},
        {"throw_exception_if_retry_exceeded": "no"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises((ValueError, TypeError), match="ReflectAndRetryToolPlugin's"):
        ReflectAndRetryToolPlugin(**options)
