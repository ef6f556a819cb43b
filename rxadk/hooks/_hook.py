"""One plugin's method, or one agent callback, at one hook."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.genai.types import Content

from rxadk.data import Event, LlmResponse
from rxadk.hooks._table import HookPoint
from rxadk.records.internal import note_origin

logger = logging.getLogger("rxadk")

_EXAMPLES: dict[type, str] = {
    Content: 'types.ModelContent("...")',
    LlmResponse: 'LlmResponse.from_text("...")',
    Event: 'Event.from_text("...", author="...")',
    dict: '{"result": ...}',
}


@dataclass(frozen=True, slots=True, eq=False)
class Hook:
    """`call` takes the hook's arguments in order."""

    name: str
    point: HookPoint
    call: Callable[..., Any]
    may_answer: bool = True
    is_plugin: bool = True
    is_guard: bool = False

    def __str__(self) -> str:
        return f"{'plugin' if self.is_plugin else 'callback'} {self.name!r} in {self.point.method}"

    def vet(self, answer: Any) -> Any:
        """Give `answer` back if the contract allows it."""
        self.check_type(answer)
        if not self.may_answer:
            raise TypeError(
                f"The {self} answered, but its answers_in does not list that hook. To observe, return "
                f"Maybe.empty() (or `source` from a wrap hook); to answer, add {self.point.name!r} to answers_in."
            )
        return answer

    def check_type(self, answer: Any) -> Any:
        expected, got = self.point.answer, type(answer).__name__
        if expected is None:
            raise TypeError(
                f"The {self} gave a {got}, but that hook has no answer. Write:\n    return Completable.complete()"
            )
        if not isinstance(answer, expected):
            carry_on = "source" if self.point.source else "Maybe.empty()"
            article = "an" if expected.__name__[0] in "AEIOU" else "a"
            raise TypeError(
                f"The {self} gave a {got}, where an answer must be {article} {expected.__name__}. Write:\n"
                f"    return Maybe.just({_EXAMPLES.get(expected, '...')})\nor, to carry on:\n    return {carry_on}"
            )
        return answer

    def report(self, error: Exception) -> None:
        note_origin(error, str(self))
        logger.error("[%s] Error during callback '%s'", self.name, self.point.method, exc_info=error)
