"""The messages of a history, in a list that is copied at no cost."""

from google.genai.types import Content

from rxadk.data.internal import CopyOnRead, Shared


class Messages:
    """A copy shares what it began with, and requests share all of it. So to change an old message takes a new list."""

    def __init__(self, inherited: Shared[Content] | None = None) -> None:
        self._inherited = Shared() if inherited is None else inherited
        self._inherited_count = len(self._inherited)
        self._own: Shared[Content] = Shared()
        self._in_use = self._inherited_count  # How many a request or a copy may hold.

    def copy(self) -> "Messages":
        if self._inherited_count:
            self._make_own()
        self._in_use = len(self)
        return Messages(self._own)

    def for_request(self, count: int) -> list[Content]:
        self._in_use = self._inherited_count + len(self._own)
        inherited = min(count, self._inherited_count)
        return CopyOnRead.unopened([(self._inherited, inherited), (self._own, count - inherited)])

    def append(self, message: Content) -> None:
        self._own.append(message)

    def __len__(self) -> int:
        return self._inherited_count + len(self._own)

    def __getitem__(self, index: int) -> Content:
        count = self._inherited_count
        return self._inherited[index] if index < count else self._own[index - count]

    def __setitem__(self, index: int, message: Content) -> None:
        if index < self._in_use:
            self._make_own()
        self._own[index - self._inherited_count] = message

    def _make_own(self) -> None:
        self._own = Shared(self._inherited[: self._inherited_count] + self._own)
        self._inherited, self._inherited_count, self._in_use = Shared(), 0, 0
