"""The guardrail's rules. Each question is a `Maybe` that is empty if the answer is no."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from rxadk import Context, Flowable, InvocationContext, Maybe
from rxadk.plugins import _options
from rxadk.plugins._readable import readable

TextRule = str | re.Pattern[str] | Callable[[str], object]
ToolRule = bool | Callable[[dict[str, Any]], object]

logger = logging.getLogger("rxadk.plugins")


class ToolRules:
    def __init__(self, option: str, given: Iterable[str] | Mapping[str, ToolRule]) -> None:
        names = _options.tool_names(f"GuardrailPlugin's {option}", given)
        rules = given if isinstance(given, Mapping) else dict.fromkeys(names, True)
        if not all(rule is True or callable(rule) for rule in rules.values()):
            raise TypeError(
                f"GuardrailPlugin's {option} maps names to True or to functions, "
                'as in {"refund": lambda args: args["amount"] < 50}.'
            )
        self.rules = {name: rule if callable(rule) else lambda _: True for name, rule in rules.items()}

    def match(self, tool: str, args: dict[str, Any]) -> Maybe[object]:
        return _any([rule for name, rule in self.rules.items() if fnmatchcase(tool, name)], args)


class TextRules:
    """`own_words` are what the guardrail itself writes, which it must not deny again."""

    def __init__(self, plugin: str, option: str, given: object, own_words: Iterable[str]) -> None:
        rules = _options.text_rules(f"GuardrailPlugin's {option}", given)
        self.rules = [rule if callable(rule) else rule.search for rule in rules]
        self._plugin, self._option, self._exempt = plugin, option, {"", *own_words}

    def deny(self, context: Context | InvocationContext, value: object) -> Maybe[object]:
        return (
            Maybe.defer(lambda: self._verdict(context, readable(value))).filter(bool)
            if self.rules
            else Maybe.empty()
        )

    def _verdict(self, context: Context | InvocationContext, text: str) -> object:
        # A run asks about each text once, since a rule may be a paid service.
        known = context.invocation_context.callback_context_data.setdefault(
            f"{self._plugin}:{self._option}", {}
        )

        def note(denied: bool) -> None:
            known[text] = denied
            if denied:
                logger.warning(
                    "[%s] A %s rule matched in run %s.", self._plugin, self._option, context.invocation_id
                )

        if text in self._exempt or text in known:
            return known.get(text)
        return _any(self.rules, text).map(bool).default_if_empty(False).do_on_success(note)


def _any(rules: list[Callable[[Any], object]], value: object) -> Maybe[object]:
    return (
        Flowable.from_iterable(rules).concat_map_maybe(lambda rule: rule(value)).filter(bool).first_element()
    )
