import logging

import pytest

from rxadk import LlmResponse
from rxadk.plugins import LoggingPlugin, RedactionPlugin, ReflectAndRetryToolPlugin, ToolResultClassification
from rxadk.testing import ScriptedLlm, marbles
from tests.support.checks import call, on_both
from tests.support.guards import Chat


def echo(text: str) -> dict:
    """Echo."""
    if text.startswith("fail"):
        raise ValueError(text)
    return {"said": text, "isError": text == "mcp"}


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "rxadk.plugins.logging")

    def records(hook=None):
        own = [each for each in caplog.records if each.name == "rxadk.plugins.logging"]
        return own if hook is None else [each.rxadk for each in own if each.rxadk["hook"] == hook]

    return records


def every_road(plugin, text):
    calls = [ScriptedLlm.call("echo", {"text": each}) for each in (text, f"fail {text}")]
    blocked = LlmResponse(error_code="SAFETY", error_message=text)
    chat = Chat(
        [calls[0], [text, text], calls[1], RuntimeError(text), blocked],
        plugin,
        tools=[echo],
        instruction=text,
    )
    for _ in range(4):
        chat.run(text, stream=True)
    chat.runner.close().blocking_await()


def test_it_hides_no_one_and_an_earlier_answer_hides_it():
    plugins = [LoggingPlugin("first"), marbles.plugin("cache", before_model="a|"), LoggingPlugin("last")]
    marbles.run(plugins=plugins).expect("""
        first.before_model  ^|
        cache.before_model    ^a
        last.before_model       x
    """)


def test_every_hook_is_logged_and_failures_are_warnings(log):
    every_road(LoggingPlugin(), "hi")
    levels = {each.rxadk["hook"]: each.levelname for each in log()}
    failures = {f"on_{step}_error" for step in ("model", "tool", "agent", "run")}
    steps = {f"{when}_{step}" for when in ("before", "after") for step in ("model", "tool", "agent", "run")}
    assert set(levels) == failures | steps | {
        "on_user_message",
        "before_persist",
        "on_event",
        "on_run_end",
        "close",
    }
    assert {hook for hook, level in levels.items() if level == "WARNING"} == failures


def test_text_is_cut_at_200_arguments_at_300_and_tokens_are_given(log):
    script = [ScriptedLlm.call("echo", {"text": "b" * 999}, tokens=42), "c" * 200]
    Chat(script, LoggingPlugin(), tools=[echo]).run("a" * 201)
    assert log("on_user_message")[0]["text"] == "a" * 200 + "..."
    assert log("before_tool")[0]["args"] == ('{"text": "' + "b" * 999)[:300] + "..."
    assert log("after_model")[0]["total_tokens"] == 42
    assert log("after_model")[1]["text"] == "c" * 200


def test_limits_can_be_changed_or_lifted(log):
    Chat(["ok"], LoggingPlugin("short", max_content_length=3), LoggingPlugin(max_content_length=None)).run(
        "a" * 999
    )
    assert [each["text"] for each in log("on_user_message")] == ["aaa...", "a" * 999]


def test_without_content_nothing_that_was_said_is_logged(log):
    every_road(LoggingPlugin(include_content=False), "private")
    assert "private" not in str([vars(each) for each in log()])
    assert log("on_tool_error")[0].items() >= {"tool_name": "echo", "error_type": "ValueError"}.items()


def test_text_cannot_forge_lines_or_terminal_codes(log):
    nasty = "a\n[logging_plugin] forged\r\x1b[2J\x9b\x85\u2028\u202e\ud7ff%s é"
    every_road(LoggingPlugin(), nasty)
    Chat([ScriptedLlm.call(nasty), "ok"], LoggingPlugin()).run(user=nasty, session=nasty)
    assert all(each.getMessage().isprintable() for each in log())
    assert "é" in log()[0].getMessage()


def test_secrets_are_masked(log):
    every_road(LoggingPlugin(), "password=hunter2")
    assert "hunter2" not in str([vars(each) for each in log()])


def test_a_redaction_plugin_applies_in_any_position(log):
    script = [ScriptedLlm.call("echo", {"text": "hi"}), RuntimeError("card 4242")]
    Chat(script, LoggingPlugin(), RedactionPlugin(r"card \d+"), tools=[echo]).run("card 4242")
    assert log("on_user_message")[0]["text"] == log("on_run_error")[0]["error_message"] == "[REDACTED]"


def test_results_that_report_a_failure(log):
    def classify(*, tool, tool_args, tool_context, result):
        return {"odd": ToolResultClassification("ERROR", "Too odd."), "mcp": None, "fine": None}[
            result["said"]
        ]

    script = [
        *(ScriptedLlm.call("echo", {"text": each}) for each in ("odd", "mcp", "fine", "crash", "fail")),
        "ok",
    ]
    plugins = LoggingPlugin(tool_result_classifier=classify), ReflectAndRetryToolPlugin()
    assert Chat(script, *plugins, tools=[echo]).say() == "ok"
    assert [each.get("failed") for each in log("after_tool")] == [True, True, None, None, True]
    assert log("after_tool")[0]["error_message"] == "Too odd."


def test_an_error_that_cannot_be_printed_fails_nothing_more(caplog):
    class Unprintable(Exception):
        def __str__(self):
            raise OSError

    run = Chat(
        [Unprintable()], LoggingPlugin(), on_model_error_callback=lambda *_: LlmResponse.from_text("ok")
    )
    assert run.say() == "ok"
    assert "Could not log on_model_error" in caplog.text


async def test_it_changes_nothing_and_sees_the_hooks_that_adk_pythons_does(log, capsys):
    ours, theirs = await on_both(
        lambda on: on.play([on.LoggingPlugin()], [call("echo", text="x"), "a"], tools=[echo])
    )
    headings = {
        "USER MESSAGE RECEIVED": "on_user_message",
        "INVOCATION STARTING": "before_run",
        "AGENT STARTING": "before_agent",
        "LLM REQUEST": "before_model",
        "LLM RESPONSE": "after_model",
        "TOOL STARTING": "before_tool",
        "TOOL COMPLETED": "after_tool",
        "EVENT YIELDED": "on_event",
        "AGENT COMPLETED": "after_agent",
        "INVOCATION COMPLETED": "after_run",
    }
    printed = [
        hook
        for line in capsys.readouterr().out.splitlines()
        for text, hook in headings.items()
        if text in line
    ]
    assert ours == theirs
    assert [each.rxadk["hook"] for each in log() if each.rxadk["hook"] in headings.values()] == printed


@pytest.mark.parametrize(
    "options", [{"include_content": "false"}, {"max_args_length": -1}, {"tool_result_classifier": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        LoggingPlugin(**options)
