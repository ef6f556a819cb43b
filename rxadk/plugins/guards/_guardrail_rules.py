"""The guardrail's rules. Each question is a `Maybe` that is empty if the answer is no."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from rxadk import Context, Flowable, InvocationContext, Maybe
from rxadk.plugins import _options
from rxadk.plugins.guards._detectors import CardNumbers
from rxadk.plugins.guards._verdicts import Verdicts
from rxadk.plugins.text._escapes import readings
from rxadk.plugins.text._readable import readable

TextRule = str | re.Pattern[str] | CardNumbers | Callable[[str], object]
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
        self.rules = _options.text_rules(f"GuardrailPlugin's {option}", given)
        self._functions = [rule for rule in self.rules if callable(rule)]
        self._patterns = [rule for rule in self.rules if not callable(rule)]
        self._plugin, self._option = plugin, option
        self._exempt = dict.fromkeys(("", *own_words), False)

    def deny(self, context: Context | InvocationContext, value: object) -> Maybe[object]:
        return Maybe.defer(lambda: self._judge(context, readable(value))) if self.rules else Maybe.empty()

    def verdict(self, context: Context | InvocationContext, text: str) -> bool | None:
        """Whether this run has denied `text`, or None if it has not judged it."""
        return self._exempt.get(text, Verdicts.of(context).denied.get((self, text)))

    def has_matching_pattern(self, text: str) -> bool:
        return any(pattern.search(each) for each in readings(text) for pattern in self._patterns)

    def _judge(self, context: Context | InvocationContext, text: str) -> object:
        """True to deny and None to allow, or a `Maybe` of that."""

        def note(is_denied: bool) -> bool | None:
            if is_denied:
                logger.warning(
                    "[%s] A %s rule matched in run %s.", self._plugin, self._option, context.invocation_id
                )
            Verdicts.of(context).add(self, text, is_denied)
            return is_denied or None

        # A run asks about each text once, since a rule may be a paid service.
        if (known := self.verdict(context, text)) is not None:
            return known or None
        if (is_denied := self.has_matching_pattern(text)) or not self._functions:
            return note(is_denied)
        answers = Flowable.from_iterable(readings(text)).concat_map_maybe(
            lambda each: _any(self._functions, each)
        )
        return answers.first_element().map(bool).default_if_empty(False).do_on_success(note).filter(bool)


def _any(rules: list[Callable[[Any], Any]], value: object) -> Maybe[object]:
    if not rules:
        return Maybe.empty()
    return (
        Flowable.from_iterable(rules).concat_map_maybe(lambda rule: rule(value)).filter(bool).first_element()
    )
