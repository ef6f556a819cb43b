"""Each request repeats its session's messages. Remembering them makes a turn cost only what is new in it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from google.genai.types import Content

from rxadk import LlmRequest
from rxadk.plugins.recording._format import Json, key_of

_FEWEST = 8  # Fewer are as quick to write down again.
_MOST_CHARACTERS = 30_000_000
_ENTRY = 1000  # What remembering a message costs besides its characters.


class Written(NamedTuple):
    messages: list[Content]
    contents: list[Json]
    keys: list[int]
    redacted: list[bool]


class Messages:
    """The last request of each agent in each session. Forgetting one changes nothing that is written."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Written] = {}
        self._size = 0

    def written(
        self, request: LlmRequest, place: Hashable, write: Callable[[Content], tuple[Json, str, bool]]
    ) -> Written:
        """`write` gives a message as JSON and as text, and whether it held a secret."""
        messages = request.peek_contents()
        is_kept = place is not None and len(messages) >= _FEWEST
        last = self._last.get(place) if is_kept else None
        if is_kept:  # A clone shares only the messages that no one edits, and those compare at no cost.
            messages = request.clone().peek_contents()
        same = shared_start(last.messages, messages) if last else 0
        new = (
            Written(messages, *(each[:same] for each in last[1:])) if last else Written(messages, [], [], [])
        )
        for content, text, was_redacted in map(write, messages[same:]):
            new.contents.append(content)
            new.keys.append(key_of(len(new.contents), text, new.keys[-1] if new.keys else 0))
            new.redacted.append(was_redacted)
            self._size += len(text) + _ENTRY if is_kept else 0
        if self._size > _MOST_CHARACTERS:
            self._last, self._size = {}, 0
        if is_kept:
            self._last[place] = new
        return new


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items or characters the two have in common at their start."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:
        return length
    return next(at for at in range(length) if one[at] is not other[at] and one[at] != other[at])
