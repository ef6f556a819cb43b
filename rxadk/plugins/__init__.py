"""Shipped plugins. Each is written with public names alone, so each is also an example."""

from rxadk.plugins._analytics import AnalyticsPlugin
from rxadk.plugins._analytics_sinks import AnalyticsSink
from rxadk.plugins._audit import AuditLogPlugin
from rxadk.plugins._auto_tracing import AutoTracingPlugin
from rxadk.plugins._bigquery import BigQueryAgentAnalyticsPlugin, BigQueryLoggerConfig
from rxadk.plugins._cache import CachePlugin
from rxadk.plugins._context_filter import ContextFilterPlugin
from rxadk.plugins._debug_logging import DebugLoggingPlugin
from rxadk.plugins._fallback import FallbackPlugin
from rxadk.plugins._global_instruction import GlobalInstructionPlugin
from rxadk.plugins._guardrail import GuardrailPlugin
from rxadk.plugins._logging import LoggingPlugin
from rxadk.plugins._maintenance import MaintenancePlugin
from rxadk.plugins._multimodal import MultimodalToolResultsPlugin
from rxadk.plugins._open_telemetry import OpenTelemetryPlugin
from rxadk.plugins._outbox import RetryConfig
from rxadk.plugins._rate_limit import RateLimitPlugin
from rxadk.plugins._redaction import RedactionPlugin
from rxadk.plugins._reflect_and_retry import ReflectAndRetryToolPlugin, ToolReflectionContext, TrackingScope
from rxadk.plugins._retry import RetryPlugin
from rxadk.plugins._save_files import SaveFilesAsArtifactsPlugin
from rxadk.plugins._timeout import TimeoutPlugin
from rxadk.plugins._token_budget import TokenBudgetPlugin
from rxadk.plugins._witness import ToolResultClassification

__all__ = [
    "AnalyticsPlugin",
    "AnalyticsSink",
    "AuditLogPlugin",
    "AutoTracingPlugin",
    "BigQueryAgentAnalyticsPlugin",
    "BigQueryLoggerConfig",
    "CachePlugin",
    "ContextFilterPlugin",
    "DebugLoggingPlugin",
    "FallbackPlugin",
    "GlobalInstructionPlugin",
    "GuardrailPlugin",
    "LoggingPlugin",
    "MaintenancePlugin",
    "MultimodalToolResultsPlugin",
    "OpenTelemetryPlugin",
    "RateLimitPlugin",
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
