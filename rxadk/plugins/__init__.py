"""Shipped plugins. Each is written with public names alone, so each is also an example."""

from rxadk.plugins.guards._detectors import API_KEY, CARD_NUMBER
from rxadk.plugins.guards._guardrail import GuardrailPlugin
from rxadk.plugins.guards._maintenance import MaintenancePlugin
from rxadk.plugins.guards._rate_limit import RateLimitPlugin
from rxadk.plugins.guards._redaction import RedactionPlugin
from rxadk.plugins.guards._token_budget import TokenBudgetPlugin
from rxadk.plugins.prompts._context_filter import ContextFilterPlugin
from rxadk.plugins.prompts._global_instruction import GlobalInstructionPlugin
from rxadk.plugins.prompts._multimodal import MultimodalToolResultsPlugin
from rxadk.plugins.prompts._save_files import SaveFilesAsArtifactsPlugin
from rxadk.plugins.recording._plugin import RecordingPlugin
from rxadk.plugins.resilience._cache import CachePlugin
from rxadk.plugins.resilience._circuit_breaker import CircuitBreakerPlugin
from rxadk.plugins.resilience._failures import CircuitOpenError
from rxadk.plugins.resilience._fallback import FallbackPlugin
from rxadk.plugins.resilience._hedge import HedgePlugin
from rxadk.plugins.resilience._reflect_and_retry import (
    ReflectAndRetryToolPlugin,
    ToolReflectionContext,
    TrackingScope,
)
from rxadk.plugins.resilience._retry import RetryPlugin
from rxadk.plugins.resilience._timeout import TimeoutPlugin
from rxadk.plugins.telemetry._analytics import AnalyticsPlugin
from rxadk.plugins.telemetry._analytics_sinks import AnalyticsSink
from rxadk.plugins.telemetry._audit import AuditLogPlugin
from rxadk.plugins.telemetry._auto_tracing import AutoTracingPlugin
from rxadk.plugins.telemetry._bigquery import BigQueryAgentAnalyticsPlugin, BigQueryLoggerConfig
from rxadk.plugins.telemetry._debug_logging import DebugLoggingPlugin
from rxadk.plugins.telemetry._delivery import RetryConfig
from rxadk.plugins.telemetry._hook_logger import ToolResultClassification
from rxadk.plugins.telemetry._logging import LoggingPlugin
from rxadk.plugins.telemetry._open_telemetry import OpenTelemetryPlugin

__all__ = [
    "API_KEY",
    "CARD_NUMBER",
    "AnalyticsPlugin",
    "AnalyticsSink",
    "AuditLogPlugin",
    "AutoTracingPlugin",
    "BigQueryAgentAnalyticsPlugin",
    "BigQueryLoggerConfig",
    "CachePlugin",
    "CircuitBreakerPlugin",
    "CircuitOpenError",
    "ContextFilterPlugin",
    "DebugLoggingPlugin",
    "FallbackPlugin",
    "GlobalInstructionPlugin",
    "GuardrailPlugin",
    "HedgePlugin",
    "LoggingPlugin",
    "MaintenancePlugin",
    "MultimodalToolResultsPlugin",
    "OpenTelemetryPlugin",
    "RateLimitPlugin",
    "RecordingPlugin",
    "RedactionPlugin",
    "ReflectAndRetryToolPlugin",
    "RetryConfig",
    "RetryPlugin",
    "SaveFilesAsArtifactsPlugin",
    "TimeoutPlugin",
    "TokenBudgetPlugin",
    "ToolReflectionContext",
    "ToolResultClassification",
    "TrackingScope",
]
