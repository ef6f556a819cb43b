"""No shipped plugin raises an alarm, and nor does a sound one of ADK's. Each is checked here, and only here."""

import importlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.auth.credentials import AnonymousCredentials
from opentelemetry.sdk.trace import TracerProvider

from rxadk import plugins
from rxadk.testing import ScriptedLlm, check_plugin
from rxadk.testing._check_plugin.check import Check

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _lines_are_followed_only_in_short_plays(monkeypatch):
    """Following them doubles the cost of the long plays, and no test here asks which were reached."""

    def resting(play):
        # No frame of this module may stay on the stack, or the check would take all above it for the plugin's.
        return property(lambda check: check._subject.tracer.resting()(partial(play, check)))

    for name in ("_play_shapes", "_play_probes", "_search"):
        monkeypatch.setattr(Check, name, resting(getattr(Check, name)))


@pytest.fixture
def bigquery():
    class TakesAll(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"tableReference": {"projectId": "p", "datasetId": "d", "tableId": "t"}}')

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), TakesAll) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def arguments(name, request):
    """Settings under which the plugin acts in the check's runs. One that is not listed needs none."""
    folder, tracer = request.getfixturevalue("tmp_path"), TracerProvider(shutdown_on_exit=False)
    if name == "BigQueryAgentAnalyticsPlugin":
        endpoint = request.getfixturevalue("bigquery")
        return ["p", "d"], {
            "credentials": AnonymousCredentials(),
            "api_endpoint": endpoint,
            "batch_size": 1000,
        }
    return {
        "AnalyticsPlugin": ([folder / "events.db"], {}),
        "AuditLogPlugin": ([folder / "audit.jsonl"], {}),
        "AutoTracingPlugin": (
            [],
            {"extra_scope_prefixes": ["tests.support.traced_shop"], "tracer": tracer.get_tracer("t")},
        ),
        "CircuitBreakerPlugin": ([1], {}),
        "ContextFilterPlugin": ([1], {}),
        "DebugLoggingPlugin": ([], {"output_path": folder / "debug.yaml"}),
        "FallbackPlugin": ([ScriptedLlm(["Spare."], repeat=True)], {}),
        "GlobalInstructionPlugin": (["Serve {account}."], {}),
        "GuardrailPlugin": ([], {"deny_tools": "erase", "deny_input": "owl", "deny_output": "owl"}),
        "HedgePlugin": ([0.0005], {}),
        "MaintenancePlugin": ([], {"when": lambda context: context.state.get("suspended")}),
        "OpenTelemetryPlugin": ([], {"tracer_provider": tracer}),
        "RateLimitPlugin": (["3/hour"], {}),
        "RecordingPlugin": ([folder], {}),
        "RedactionPlugin": ([[plugins.CARD_NUMBER, plugins.API_KEY]], {}),
        "RetryPlugin": ([1], {"delay": 0.01}),
        "TimeoutPlugin": ([], {"tools": 60}),
        "TokenBudgetPlugin": ([1000], {}),
    }.get(name, ([], {}))


@pytest.mark.parametrize("name", [name for name in plugins.__all__ if name.endswith("Plugin")])
def test_a_shipped_plugin_passes(name, request):
    given, named = arguments(name, request)
    report = check_plugin(lambda: getattr(plugins, name)(*given, **named), schedules=6)
    assert report.scenarios > 50


@pytest.mark.parametrize(
    ("module", "name", "given"),
    [
        ("context_filter_plugin", "ContextFilterPlugin", [1]),
        ("save_files_as_artifacts_plugin", "SaveFilesAsArtifactsPlugin", []),
    ],
)
def test_a_plugin_of_adks_passes(module, name, given):
    pytest.importorskip("google.adk")
    kind = getattr(importlib.import_module(f"google.adk.plugins.{module}"), name)
    check_plugin(lambda: kind(*given), schedules=0)
