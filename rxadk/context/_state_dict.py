"""`ctx.session.state` for a tool or a custom agent, which in ADK may read and write state there."""

from collections.abc import Iterator, MutableMapping
from typing import Any, Self

from rxadk.context._transaction import Transaction

_Dict: Any = dict  # mypy cannot reconcile its methods with those that `MutableMapping` puts in their place.


class StateDict(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """A real dict, for code that needs one, whose reads and writes go through the step's transaction."""

    def __init__(self, state: Transaction) -> None:
        self._state = state
        self.refresh()

    def refresh(self) -> None:
        """Native code, such as Pydantic's, reads the dict's own storage."""
        _Dict.clear(self)
        _Dict.update(self, self._state.uncopied())

    def __getitem__(self, key: str) -> Any:
        return self._state[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._state[key] = value
        _Dict.__setitem__(self, key, value)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __delitem__(self, key: str) -> None:
        del self._state[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (dict(self),)
