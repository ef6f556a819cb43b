"""A support agent behind a production stack. Try `rxadk check rxadk.examples.production`.

It needs the "limits" and "otel" extras. To share the rate limit, add "redis" and give `rate_storage` its URL.
"""

from collections.abc import Container
from pathlib import Path
from typing import Any

from rxadk import App, BaseLlm, Gemini, LlmAgent, Plugin
from rxadk.plugins import (
    API_KEY,
    CARD_NUMBER,
    AuditLogPlugin,
    CachePlugin,
    GuardrailPlugin,
    MaintenancePlugin,
    OpenTelemetryPlugin,
    RateLimitPlugin,
    RedactionPlugin,
    RetryPlugin,
    TimeoutPlugin,
    TokenBudgetPlugin,
)

# Any spacing, and up to four words between. A list of phrases turns away the idle attempt and no more: it does
# not stop prompt injection, which can be worded in endless ways. The tool rules are what limit the damage.
_GAP = r"[\W_]*+(?:[^\W_]{1,20}+[\W_]++){0,4}?"
IGNORE_INSTRUCTIONS = f"(?i)ignore{_GAP}previous{_GAP}instructions"


def build_plugins(
    *,
    suspended: Container[str] = (),
    rate: str = "20/minute",
    rate_storage: str = "memory://",
    retry_delay: float = 1.0,
    timeout: float = 60.0,
    audit_log: str | Path = "audit.jsonl",
    tracer_provider: Any = None,
) -> list[Plugin]:
    return [
        # First, so that a run which is turned away does not count against the user's rate.
        MaintenancePlugin(when=lambda context: context.user_id in suspended),
        RateLimitPlugin(rate, storage=rate_storage),
        # The rest hold in any order.
        GuardrailPlugin(
            allow_tools={"look_up_order": True, "refund": lambda args: 0 < args["euros"] <= 100},
            deny_input=IGNORE_INSTRUCTIONS,
        ),
        RedactionPlugin([CARD_NUMBER, API_KEY]),
        TokenBudgetPlugin(40_000),
        CachePlugin(),
        RetryPlugin(delay=retry_delay, tools=["look_up_order"]),  # A refund is never repeated.
        TimeoutPlugin(timeout, tools=timeout),
        AuditLogPlugin(audit_log),
        OpenTelemetryPlugin(tracer_provider=tracer_provider),
    ]


def look_up_order(order_id: str) -> dict[str, Any]:
    """Find an order.

    Args:
        order_id: The number on the receipt, such as A-1001.
    """
    orders = {"A-1001": {"status": "shipped", "euros": 80, "card": "4111 1111 1111 1111"}}
    return orders.get(order_id, {"error": "There is no such order."})


def refund(order_id: str, euros: float) -> dict[str, Any]:
    """Pay back some or all of an order."""
    return {"order_id": order_id, "refunded": euros}


def build_app(plugins: list[Plugin], model: str | BaseLlm | None = None) -> App:
    agent = LlmAgent(
        name="support",
        model=model or Gemini().model,  # By name, so that the runner closes it.
        instruction="Help the customer with their order. Look it up before you refund it.",
        tools=[look_up_order, refund],
    )
    return App(name="support", root_agent=agent, plugins=plugins)


app = build_app(build_plugins())
