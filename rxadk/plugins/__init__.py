"""Shipped plugins. Each is written with public names alone, so each is also an example."""

from rxadk.plugins._audit import AuditLogPlugin
from rxadk.plugins._cache import CachePlugin
from rxadk.plugins._fallback import FallbackPlugin
from rxadk.plugins._guardrail import GuardrailPlugin
from rxadk.plugins._maintenance import MaintenancePlugin
from rxadk.plugins._open_telemetry import OpenTelemetryPlugin
from rxadk.plugins._rate_limit import RateLimitPlugin
from rxadk.plugins._redaction import RedactionPlugin
from rxadk.plugins._retry import RetryPlugin
from rxadk.plugins._timeout import TimeoutPlugin
from rxadk.plugins._token_budget import TokenBudgetPlugin

__all__ = [
    "AuditLogPlugin",
    "CachePlugin",
    "FallbackPlugin",
    "GuardrailPlugin",
    "MaintenancePlugin",
    "OpenTelemetryPlugin",
    "RateLimitPlugin",
    "RedactionPlugin",
    "RetryPlugin",
    "TimeoutPlugin",
    "TokenBudgetPlugin",
]
