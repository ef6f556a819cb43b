"""Each request repeats its session's messages. Remembering them makes a turn cost only what is new in it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from google.genai.types import Content

from rxadk import LlmRequest
from rxadk.plugins.recording._format import key_of

_FEWEST = 8  # Fewer are as quick to write down again.
_MOST_CHARACTERS = 30_000_000
_ENTRY = 1000  # What remembering a message costs besides its characters.


class Written(NamedTuple):
    """A value as a recording has it. `origin` is the one that it was screened for."""

    data: Any
    text: str
    was_redacted: bool
    origin: str | None


class LastRequests:
    """The messages of each agent in each session. Forgetting them changes nothing that is written."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[list[Content], list[Written], list[int]]] = {}
        self._size = 0

    def messages(
        self, request: LlmRequest, place: Hashable, write: Callable[[Content], Written]
    ) -> tuple[list[Written], list[int]]:
        """The request's messages and their keys. With no `place`, they are not remembered."""
        place = place if len(request.peek_contents()) >= _FEWEST else None
        # A clone shares only the messages that no one edits, and those compare at no cost.
        given = (request.clone() if place else request).peek_contents()
        before, written, keys = self._last.get(place, ([], [], []))
        same = shared_start(before, given)
        written, keys = written[:same], keys[:same]
        for message in given[same:]:
            written.append(new := write(message))
            keys.append(key_of(len(written), new.text, keys[-1] if keys else 0))
        if place:
            self._last[place] = given, written, keys
            self._size += sum(len(each.text) + _ENTRY for each in written[same:])
        if self._size > _MOST_CHARACTERS:
            self._last, self._size = {}, 0
        return written, keys


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items or characters the two have in common at their start."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:
        return length
    return next(at for at in range(length) if one[at] is not other[at] and one[at] != other[at])
