"""For plugins that keep a reply or a result, and get it before the guards have seen it."""

import logging
from collections.abc import Callable
from typing import Any

from rxadk import Context, InvocationContext, LlmResponse
from rxadk.plugins._registered import registered
from rxadk.plugins.guards._guardrail import GuardrailPlugin
from rxadk.plugins.guards._guardrail_rules import TextRules
from rxadk.plugins.guards._redaction import RedactionPlugin
from rxadk.plugins.guards._verdicts import Verdicts
from rxadk.plugins.text._readable import readable

logger = logging.getLogger("rxadk.plugins")


def redacted(context: Context | InvocationContext, value: Any) -> Any:
    """`value` after each of the run's `RedactionPlugin`s."""
    for redaction in registered(RedactionPlugin, context):
        value = redaction.redact(value)
    return value


def when_judged(
    context: Context | InvocationContext,
    value: object,
    keep: Callable[[bool], None],
    *,
    is_input: bool = False,
) -> None:
    """Call `keep(is_allowed)` once, as soon as the run's guardrails have judged `value`. No rule is asked again.

    With `is_input`, as for a tool's result, the `deny_input` rules count too.
    """
    guardrails = registered(GuardrailPlugin, context)
    judges = [each for guardrail in guardrails for each in guardrail._text_rules(with_input=is_input)]
    if isinstance(value, LlmResponse) and value.partial:
        # The last piece of a broken stream. No rule can judge it, and it may hold the end of a secret.
        return keep(not (judges or registered(RedactionPlugin, context)))
    if not judges:
        return keep(True)
    try:
        # A guardrail reads the one or the other, by its place in the order.
        texts = [readable(value), readable(redacted(context, value))]
    except Exception:  # The guards will fail on it too, and report that.
        return keep(False)

    def try_to_finish() -> bool:
        verdicts = {_is_denied(rules, context, texts) for rules in judges}
        if True not in verdicts and None in verdicts:
            return False
        try:
            keep(True not in verdicts)
        except Exception:  # This runs inside the guardrail's hook, which an observer must not fail.
            logger.exception("A plugin failed to keep a value that the guardrail had judged.")
        return True

    return Verdicts.of(context).wait(try_to_finish)


def _is_denied(rules: TextRules, context: Context | InvocationContext, texts: list[str]) -> bool | None:
    known = {rules.verdict(context, text) for text in texts} - {None}
    if known or not (verdicts := Verdicts.of(context)).is_final:
        return any(known) if known else None
    # It never reached the guardrail as it was: a retry replaced it, or a plugin rewrote it on the way.
    return verdicts.is_doubtful or rules.has_matching_pattern(texts[-1])
