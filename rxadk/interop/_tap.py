"""Standing in for an attribute of the user's object while runs need that, and then putting it back.

ADK has no hook around a model call, a tool call, an agent's callback or a write to its store. A stand-in is
set on that one instance, and passes all other callers straight through.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rxadk.rx import fork_safe_lock

Release = Callable[[], None]

_NOT_OWN = object()  # The attribute was the class's.

_lock = fork_safe_lock()


@dataclass
class _Loan:
    own: object
    stand_in: object
    borrowers: set[object]


_loans: dict[tuple[int, str], _Loan] = {}


def borrow(owner: object, name: str, stand_in_for: Callable[[Any], object]) -> Release:
    """Replace the attribute with `stand_in_for(its value)`, until its last borrower has let go."""
    key, borrower, attributes = (id(owner), name), object(), vars(owner)
    with _lock:
        if key not in _loans:
            _loans[key] = _Loan(attributes.get(name, _NOT_OWN), stand_in_for(getattr(owner, name)), set())
            attributes[name] = _loans[key].stand_in
        (loan := _loans[key]).borrowers.add(borrower)

    def release() -> None:
        with _lock:
            if borrower not in loan.borrowers:
                return
            loan.borrowers.remove(borrower)
            if loan.borrowers:
                return
            del _loans[key]
            if vars(owner).get(name) is not loan.stand_in:  # The user has set it since.
                return
            if loan.own is _NOT_OWN:
                del vars(owner)[name]
            else:
                vars(owner)[name] = loan.own

    return release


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
    found: Any = _loans[id(owner), name].stand_in
    found.handlers[id(argument)] = handler

    def remove() -> None:
        if found.handlers.get(id(argument)) is handler:
            del found.handlers[id(argument)]
        release()

    return remove
