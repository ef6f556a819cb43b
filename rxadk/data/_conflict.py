"""`StateConflictError`."""

from collections.abc import Mapping
from typing import Any


class StateConflictError(RuntimeError):
    """A step read a state key and then wrote it, and something else changed that key in between.

    Attributes:
        current: The stored value of each key that had changed, or `State.REMOVED` for one that is absent.
    """

    def __init__(self, current: Mapping[str, Any]) -> None:
        self.current = dict(current)
        # The values stay out of `args` and the message, which reach logs.
        super().__init__(dict.fromkeys(self.current))

    def __str__(self) -> str:
        keys = [repr(key[:200]) for key in self.current] or ["key"]
        return (
            f"State {', '.join(keys)} changed after this step read it, so the step's write would lose an update "
            f"and was not stored. Write state.modify({keys[0]}, function), which applies the function to the "
            "stored value and never clashes."
        )
