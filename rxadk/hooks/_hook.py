"""One plugin's method, or one agent callback, at one hook."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.genai.types import Content

from rxadk.context.internal import ScopeView
from rxadk.data import Event, LlmResponse
from rxadk.hooks._table import HookPoint
from rxadk.records.internal import note_origin
from rxadk.text.internal import log_error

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
        expected = self.point.answer
        if expected is not None and isinstance(answer, expected):
            return answer
        got = type(answer).__name__
        if expected is None:
            raise TypeError(
                f"The {self} gave a {got}, but that hook has no answer. Write:\n    return Completable.complete()"
            )
        carry_on = "source" if self.point.source else "Maybe.empty()"
        article = "an" if expected.__name__[0] in "AEIOU" else "a"
        raise TypeError(
            f"The {self} gave a {got}, where an answer must be {article} {expected.__name__}. Write:\n"
            f"    return Maybe.just({_EXAMPLES.get(expected, '...')})\nor, to carry on:\n    return {carry_on}"
        )

    def report(self, error: Exception, args: tuple[Any, ...]) -> None:
        note_origin(error, str(self))
        context = next((each for each in args if isinstance(each, ScopeView)), None)
        message = f"[{self.name}] Error during callback '{self.point.method}'"
        log_error(context.invocation_context.exit if context else None, message, error)
