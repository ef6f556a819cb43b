"""Every exporter applies the runner's RedactionPlugin."""

import pytest
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from rxadk import LlmResponse, PluginManager
from rxadk.plugins import AnalyticsPlugin, AuditLogPlugin, OpenTelemetryPlugin, RedactionPlugin
from rxadk.testing import ScriptedLlm
from tests.support.exporters import converse, support

CARD = "4111222233334444"


def wallet(tool_context) -> dict:
    """Find cards."""
    tool_context.state["card"] = CARD
    return {"text": f"card {CARD}", "number": int(CARD), CARD: "as a key"}


def charge(card: str) -> dict:
    """Fail."""
    raise OSError(f"{CARD} was declined")


@pytest.fixture(params=["audit", "analytics", "otel"])
def exported(request, tmp_path):
    """Gives all that an exporter wrote for a run with a card number everywhere."""

    def run(*plugins):
        halves = [types.Part(text=f"It is {CARD[:8]}"), types.Part(text=CARD[8:])]
        split = LlmResponse(content=types.ModelContent([*halves, *ScriptedLlm.call("wallet").content.parts]))
        agent = support(split, ScriptedLlm.call("charge", {"card": CARD}), tools=[wallet, charge])
        with (tmp_path / "spans").open("w") as spans:
            provider = TracerProvider(shutdown_on_exit=False)
            provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=spans)))
            exporter = {
                "audit": AuditLogPlugin(tmp_path / "audit", include_content=True),
                "analytics": AnalyticsPlugin(tmp_path / "events"),
                "otel": OpenTelemetryPlugin(tracer_provider=provider, include_content=True),
            }[request.param]
            converse(exporter, *plugins, agent=agent, message=f"Charge {CARD}", fails=OSError)
        return "".join(file.read_text("latin-1") for file in tmp_path.iterdir())

    return run


def test_without_redaction_a_card_number_is_written(exported):
    assert f"{CARD} was declined" in exported()


def test_with_redaction_even_in_a_bundle_it_is_written_nowhere(exported):
    written = exported(PluginManager([RedactionPlugin(r"4111\d{12}")]))
    assert "[REDACTED] was declined" in written
    assert CARD[:8] not in written


def test_what_a_redaction_function_fails_on_is_left_out(exported):
    def picky(text):
        if "declined" in text:
            raise ValueError("no")
        return text

    written = exported(RedactionPlugin(picky))
    assert "as a key" in written
    assert "declined" not in written
