"""Which write is stored when parallel tool calls write one state key."""

import threading
from collections.abc import Sequence
from typing import Any

from rxadk.context import Context
from rxadk.data import State


class ParallelWrites:
    """A write that follows a read of a sibling's write replaces it. Otherwise the later call wins."""

    def __init__(self, contexts: Sequence[Context]) -> None:
        self._contexts = contexts
        self.lock = threading.RLock()  # Blocking tools run on threads.
        self._last_writer: dict[
            str, int
        ] = {}  # By key, the position of the call whose value is in the state.
        self._winner: dict[str, int] = {}
        self._informed: set[tuple[int, str]] = set()  # The calls that have read a sibling's write to a key.
        for position, context in enumerate(contexts):
            context._parallel_state = _CallState(self, position, context)

    def note_read(self, position: int, key: str) -> None:
        if self._last_writer.get(key, position) != position:
            self._informed.add((position, key))

    def note_write(self, position: int, key: str) -> None:
        self._last_writer[key] = position
        if (position, key) in self._informed or position >= self._winner.get(key, position):
            self._winner[key] = position

    def drop_superseded(self) -> None:
        """Actions are merged in call order, so a winner is stored once no later call has its key."""
        with self.lock:
            for key, position in self._winner.items():
                if (position, key) in self._informed:
                    for context in self._contexts[position + 1 :]:
                        context.actions.state_delta.pop(key, None)
        for context in self._contexts:
            context._parallel_state = None


class _CallState(State):
    def __init__(self, writes: ParallelWrites, position: int, context: Context) -> None:
        super().__init__(context.session.state, lambda: context.actions.state_delta)
        self._writes, self._position = writes, position

    def __getitem__(self, key: str) -> Any:
        with self._writes.lock:
            self._writes.note_read(self._position, key)
            return super().__getitem__(key)

    def __setitem__(self, key: str, value: Any) -> None:
        with self._writes.lock:
            super().__setitem__(key, value)
            self._writes.note_write(self._position, key)

    def __delitem__(self, key: str) -> None:
        with self._writes.lock:
            self._writes.note_read(self._position, key)  # Only a key that is there can be deleted.
            super().__delitem__(key)
            self._writes.note_write(self._position, key)

    def to_dict(self) -> dict[str, Any]:
        with self._writes.lock:
            return dict(self)
