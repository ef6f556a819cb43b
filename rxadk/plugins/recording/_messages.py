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
    """A value as a recording has it. `origin` is the one that it was screened for."""

    data: Any
    text: str
    was_redacted: bool
    origin: str | None


Messages = tuple[
    list[Content], list[Json], list[int], list[bool]
]  # As given, as written, their keys, and which held secrets.


class LastRequests:
    """The messages of each agent in each session. Forgetting them changes nothing that is written."""

    def __init__(self) -> None:
        self.by_place: dict[Hashable, Messages] = {}
        self.size = 0


class Memory(NamedTuple):
    requests: LastRequests
    session: Hashable
    agent: str


def messages_of(request: LlmRequest, write: Callable[[Content], Written], memory: Memory | None) -> Messages:
    given = request.peek_contents()
    last, place = (
        (memory.requests, memory[1:]) if memory and len(given) >= _FEWEST else (LastRequests(), None)
    )
    if place:  # A clone shares only the messages that no one edits, and those compare at no cost.
        given = request.clone().peek_contents()
    before, contents, keys, redacted = last.by_place.get(place, ([], [], [], []))
    same = shared_start(before, given)
    contents, keys, redacted = contents[:same], keys[:same], redacted[:same]
    for written in map(write, given[same:]):
        contents.append(written.data)
        keys.append(key_of(len(contents), written.text, keys[-1] if keys else 0))
        redacted.append(written.was_redacted)
        last.size += len(written.text) + _ENTRY
    if last.size > _MOST_CHARACTERS:
        last.by_place, last.size = {}, 0
    messages = last.by_place[place] = given, contents, keys, redacted
    return messages


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items or characters the two have in common at their start."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:
        return length
    return next(at for at in range(length) if one[at] is not other[at] and one[at] != other[at])
