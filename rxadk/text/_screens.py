"""The plugins that stand at the exit, and what they may say."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

Origin = Literal["user", "agent", "tool", "instruction"]
"""Where a text came from. "agent" is all that a model, an agent or a hook says or writes, errors included."""

WITHHELD = "[Withheld by policy.]"
"""Stands in the place of refused text."""

Passage = tuple[str, ...]
"""A value's origin, and then its texts."""

_REMEMBERED = 4_000_000  # Characters in each of two generations.
_ENTRY = 100  # What remembering a text costs besides its characters.


class Refusal(Exception):
    """Raise it in `gate_model`, `gate_tool` or `screen_text` to refuse. `message` becomes the reply."""

    def __init__(self, message: str = "I can't help with that.") -> None:
        super().__init__(message)
        self.message = message
        self.by = ""  # The plugin's name, which the runtime fills in.


class Joined(str):
    """Several texts as one. `texts` has each by itself, for a rule about how a text begins or ends."""

    texts: tuple[str, ...]

    def __new__(cls, whole: str, texts: Iterable[str] = ()) -> "Joined":
        joined = super().__new__(cls, whole)
        joined.texts = tuple(texts)
        return joined


@dataclass(frozen=True, slots=True, eq=False)
class Screen:
    """One plugin's `screen_text` and `hold_back`."""

    name: str
    ask: Callable[[Any, str, Origin], Any]
    hold_back: Callable[[str, Origin], int | None]
    may_clean: bool
    is_remembered: bool


class Screens:
    """An app's screens, and the texts that they have passed. Those that were used longest ago are forgotten."""

    def __init__(self, screens: Iterable[Screen]) -> None:
        self.all = tuple(screens)
        self.forgetful = tuple(each for each in self.all if not each.is_remembered)
        self._young: set[Passage] = set()
        self._old: set[Passage] = set()
        self._size = 0

    def have_passed(self, passage: Passage) -> bool:
        if passage in self._young:
            return True
        if is_known := passage in self._old:
            self.remember(passage)
        return is_known

    def remember(self, passage: Passage) -> None:
        if len(self.forgetful) == len(self.all):
            return
        if self._size > _REMEMBERED:
            self._old, self._young, self._size = self._young, set(), 0
        self._young.add(passage)
        self._size += sum(map(len, passage)) + _ENTRY


NO_SCREENS = Screens(())
