"""Secrets and denied text stay out of the cache and the exporters, which get them before the guards do."""

import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rxadk import BasePlugin, Event, Flowable, LlmResponse
from rxadk.plugins import (
    AnalyticsPlugin,
    AnalyticsSink,
    AuditLogPlugin,
    CachePlugin,
    GuardrailPlugin,
    OpenTelemetryPlugin,
    RedactionPlugin,
    RetryPlugin,
    TimeoutPlugin,
)
from rxadk.testing import ScriptedLlm
from tests.support.exporters import answering
from tests.support.guards import Chat

BAD = "bluebird"


async def moderate(text):
    await asyncio.sleep(1)
    return BAD in text


class Shout(BasePlugin):
    """Reads ahead, and rewrites: the guardrail never sees the model's own reply."""

    def wrap_model(self, callback_context, llm_request, source):
        return source.map(lambda reply: LlmResponse.from_text(f"{reply.text}!")).delay(1)


each_rule = pytest.mark.parametrize("rule", [BAD, moderate])


@pytest.fixture
def logs(tmp_path):
    """Plays one run, and gives all that each exporter wrote."""

    def play(script, *plugins, stream=False, **options):
        rows, spans, provider = [], InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(spans))
        exporters = [
            AuditLogPlugin(path := tmp_path / "audit.jsonl", include_content=True),
            AnalyticsPlugin(type("Sink", (AnalyticsSink,), {"write": lambda _, batch: rows.extend(batch)})()),
            OpenTelemetryPlugin(tracer_provider=provider, include_content=True),
        ]
        (chat := Chat(script, *plugins, *exporters, **options)).run(stream=stream)
        chat.runner.close().blocking_await()
        written = [
            path.read_text(),
            json.dumps(rows),
            "".join(each.to_json() for each in spans.get_finished_spans()),
        ]
        path.unlink()
        assert all(
            mark in log
            for mark, log in zip(['"run"', "INVOCATION_STARTING", "invoke_workflow"], written, strict=True)
        )
        return written

    return play


@each_rule
@pytest.mark.parametrize("others", [[], [Shout("shout")]], ids=["alone", "rewritten"])
def test_a_denied_reply_is_not_logged_and_an_allowed_one_is(logs, rule, others):
    assert not any(BAD in log for log in logs([BAD], GuardrailPlugin(deny_output=rule), *others))
    assert all("sparrow" in log for log in logs(["sparrow"], GuardrailPlugin(deny_output=rule), *others))


@each_rule
@pytest.mark.parametrize("option", ["deny_input", "deny_output"])
def test_a_denied_tool_result_is_not_logged(logs, option, rule):
    def read(book: int) -> str:
        return [BAD, "sparrow"][book]

    script = [[ScriptedLlm.call("read", {"book": book}) for book in (0, 1)], "ok"]
    for log in logs(script, GuardrailPlugin(**{option: rule}), tools=[read]):
        assert BAD not in log and "sparrow" in log


@each_rule
def test_a_hooks_denied_answer_is_not_logged(logs, rule):
    plugins = (
        answering("canned", "before_model", LlmResponse.from_text(BAD)),
        GuardrailPlugin(deny_output=rule),
    )
    assert not any(BAD in log for log in logs([], *plugins))


def test_an_attempt_that_a_retry_replaced_is_held_to_the_patterns(logs):
    script = [LlmResponse.from_text(BAD, error_code="INCOMPLETE_RESPONSE"), "ok"]
    assert not any(BAD in log for log in logs(script, GuardrailPlugin(deny_output=BAD), RetryPlugin()))


@pytest.mark.parametrize("guard", [GuardrailPlugin(deny_output=BAD), RedactionPlugin(BAD)])
def test_the_last_chunk_of_a_broken_stream_is_not_logged(logs, guard):
    stream = Flowable.from_iterable([LlmResponse.from_text(each, partial=True) for each in ("bl", "uebird")])
    written = logs([stream.concat_with(Flowable.never())], guard, TimeoutPlugin(1), stream=True)
    assert not any("uebird" in log for log in written)


def test_a_secret_behind_an_escape_is_not_logged(logs):
    assert not any(BAD in log for log in logs([json.dumps(f"a\n{BAD}")], RedactionPlugin(rf"\b{BAD}")))


@each_rule
@pytest.mark.parametrize("others", [[], [Shout("shout")]], ids=["alone", "rewritten"])
def test_the_cache_keeps_an_allowed_reply_and_not_a_denied_one(rule, others):
    chat = Chat([BAD, "sparrow"], GuardrailPlugin(deny_output=rule, message="no"), *others, CachePlugin())
    assert [chat.say(session=each).rstrip("!") for each in "abc"] == ["no", "sparrow", "sparrow"]


def test_the_cache_holds_no_secret():
    chat = Chat([f"a {BAD}"], RedactionPlugin(BAD), cache := CachePlugin())
    assert [chat.say(session=each) for each in "ab"] == ["a [REDACTED]"] * 2
    assert BAD not in repr(cache._entries)


@pytest.mark.parametrize("hook", ["wrap_run", "wrap_agent"])
def test_a_wrap_hook_that_answers_for_a_run_or_an_agent_is_named_and_screened(logs, hook):
    canned = type(
        "Canned", (BasePlugin,), {hook: lambda *_: Flowable.just(Event.from_text(BAD, author="agent"))}
    )
    for guard in (GuardrailPlugin(deny_output=BAD), RedactionPlugin(BAD)):
        audit, analytics, spans = logs([], guard, canned("canned"))
        assert f'"hook":"{hook}"' in audit and BAD not in audit + analytics + spans
        assert '"answered_by": "canned"' in analytics and '"rxadk.answered_by": "canned"' in spans


@pytest.mark.parametrize("hook", ["wrap_run", "wrap_agent"])
def test_a_run_or_an_agent_that_is_repeated_has_each_attempt_logged(logs, hook):
    again = type("Again", (BasePlugin,), {hook: lambda *args: args[-1].retry(1)})
    audit, analytics, spans = logs([ConnectionError(), "ok"], again("again"))
    assert (
        audit.count('"type":"model"'),
        analytics.count("LLM_REQUEST"),
        spans.count("SpanKind.CLIENT"),
    ) == (2, 2, 2)
    assert '"type":"hook"' not in audit and "cancelled" not in spans
