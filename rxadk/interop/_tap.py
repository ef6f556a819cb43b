"""Standing in for an attribute of the user's object while runs need that, and then putting it back.

ADK has no hook around a model call, a tool call, an agent's callback or a write to its store. A stand-in is
set on that one instance, and passes all other callers straight through.
"""

from collections.abc import Callable
from typing import Any

from rxadk.rx import fork_safe_lock

Release = Callable[[], None]

_lock = fork_safe_lock()
_loans: dict[tuple[int, str], tuple[set[object], Release]] = {}  # The borrowers, and what puts it back.


def borrow(owner: object, name: str, stand_in_for: Callable[[Any], object]) -> Release:
    """Replace the attribute with `stand_in_for(its value)`, until its last borrower has let go."""
    key, borrower = (id(owner), name), object()
    with _lock:
        if key not in _loans:
            _loans[key] = set(), _replace(owner, name, stand_in_for(getattr(owner, name)))
        _loans[key][0].add(borrower)
        borrowers = _loans[key][0]

    def release() -> None:
        with _lock:
            if borrowers == {borrower}:
                _loans.pop(key)[1]()
            borrowers.discard(borrower)

    return release


def _replace(owner: object, name: str, stand_in: object) -> Release:
    own = {name: vars(owner)[name]} if name in vars(owner) else {}  # Else it is the class's.
    vars(owner)[name] = stand_in

    def put_back() -> None:
        if vars(owner).get(name) is stand_in:  # Else the user has set it since.
            del vars(owner)[name]
            vars(owner).update(own)

    return put_back


class _Tap:
    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method
        self.handlers: dict[int, Callable[..., Any]] = {}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        for argument in (*args, *keywords.values()):
            if handler := self.handlers.get(id(argument)):
                return handler(self.method, *args, **keywords)
        return self.method(*args, **keywords)


def tap(owner: object, name: str, argument: object, handler: Callable[..., Any]) -> Release:
    """Send the calls that pass `argument` to `handler(method, ...)`."""
    release = borrow(owner, name, _Tap)
    found: Any = vars(owner)[name]
    found.handlers[id(argument)] = handler

    def remove() -> None:
        if found.handlers.get(id(argument)) is handler:
            del found.handlers[id(argument)]
        release()

    return remove
