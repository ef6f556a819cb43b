"""`State`."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from rxadk.data._copying import clone
from rxadk.data._limits import excess


class State(MutableMapping[str, Any]):
    """Session state that records each write in an event's `state_delta`.

    `app:` keys are shared by all users, `user:` keys by one user's sessions, and `temp:` keys last for
    one invocation.
    """

    APP_PREFIX = "app:"
    USER_PREFIX = "user:"
    TEMP_PREFIX = "temp:"
    REMOVED = "__ADK_SENTINEL_REMOVED__"  # In a delta, deletes the key.

    def __init__(self, values: dict[str, Any], delta: Callable[[], dict[str, Any]]) -> None:
        self._values = values
        self._delta = delta  # Looked up at each write, since the event that it belongs to can change.

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if not is_temp(key):
            _check(key, value)
        self._delta()[key] = value
        apply_delta(self._values, {key: value})

    def __delitem__(self, key: str) -> None:
        del self._values[key]
        self._delta()[key] = State.REMOVED

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"State({self.to_dict()!r})"

    def modify(self, key: str, function: Callable[[Any], Any], default: Any = None) -> None:
        """Set `key` to `function(value)`, where the value is the stored one as the step commits, or `default`.

        So it never clashes with another writer. `function` may be called more than once: keep it free of effects.
        """
        self[key] = function(private_copy(key, self.get(key, default)))

    def has_delta(self) -> bool:
        """Whether this step has written anything."""
        return bool(self._delta())

    def to_dict(self) -> dict[str, Any]:
        """A shallow copy as a plain dict."""
        return dict(self)


def is_removed(value: object) -> bool:
    return isinstance(value, str) and value == State.REMOVED


def apply_delta(values: dict[str, Any], delta: Mapping[str, Any]) -> None:
    for key, value in delta.items():
        if is_removed(value):
            values.pop(key, None)
        else:
            values[key] = value


def storable(state: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy without the `temp:` keys, whose values may be any object, even one that cannot be copied."""
    return {key: private_copy(key, value) for key, value in state.items() if not is_temp(key)}


def refusal(key: str, reason: object) -> str:
    return (
        f"State key {key[:200]!r} cannot be stored: {reason}. "
        f"A key that starts with {State.TEMP_PREFIX!r} holds any object until the run ends."
    )


def is_temp(key: str) -> bool:
    if not isinstance(key, str):
        raise TypeError(f"State keys are strings, and {key!r} is not. Write state[str(key)].")
    return key.startswith(State.TEMP_PREFIX)


def _check(key: str, value: object) -> None:
    if reason := excess(value):
        raise ValueError(refusal(key, reason))


def private_copy(key: str, value: object) -> Any:
    """A copy of a value that is fit to be stored under `key`. A `temp:` value is shared instead."""
    if is_temp(key):
        return value
    _check(key, value)
    try:
        return clone(value)
    except Exception as error:  # An object's own copying can raise anything.
        raise TypeError(refusal(key, f"it cannot be copied ({error})")) from error


def split_by_scope(delta: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The app's, the user's and the session's share of `delta`. `temp:` keys are no one's."""
    app, user, session = shares = ({}, {}, {})  # type: ignore[var-annotated]
    for key, value in delta.items():
        if key.startswith(State.APP_PREFIX):
            app[key] = value
        elif key.startswith(State.USER_PREFIX):
            user[key] = value
        elif not key.startswith(State.TEMP_PREFIX):
            session[key] = value
    return shares
