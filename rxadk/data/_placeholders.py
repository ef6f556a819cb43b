"""Objects that stand for a shared model, and become a private copy of it when anything touches them."""

from __future__ import annotations

from abc import ABCMeta
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from rxadk.data._copying import _CLONERS, _new, _set_extra, _set_fields_set, _set_private, _set_values
from rxadk.rx.internal import fork_safe_lock

T = TypeVar("T")

REAL_CLASS: dict[type, type] = {}  # By a placeholder's class.
lock = fork_safe_lock()

_set_class = object.__dict__["__class__"].__set__

# Until it is filled, a placeholder keeps its original and its loan in two slots that it has no other use for.
original_of = BaseModel.__dict__["__pydantic_private__"].__get__
loan_of = BaseModel.__dict__["__pydantic_extra__"].__get__


class Loan:
    """Placeholders that many lists hold at once. Such a list swaps one for a copy of its own before giving it out.

    Native code, such as Pydantic's, can still take them out of a list. The first touch of one ends the loan:
    the lists all get new placeholders, so that an edit reaches none of them.
    """

    def __init__(self) -> None:
        self.is_over = False
        self.borrowers: WeakValueDictionary[int, list[Any]] = WeakValueDictionary()

    def end(self) -> None:
        for items in list(self.borrowers.values()):
            give_back(items)
        self.is_over = True


def give_back(items: list[Any]) -> None:
    """Put placeholders of its own in the place of those that `items` has borrowed."""
    with lock:
        for at, item in enumerate(list.copy(items)):
            if is_lent(item):
                items[at] = placeholder(original_of(item))


class _Classes(dict[type, type]):
    """For each model class, the subclass for its placeholders."""

    def __missing__(self, kind: type) -> type:
        members = {
            "__slots__": (),
            "__getattribute__": lambda self, name: getattr(filled(self), name),
            "__setattr__": lambda self, name, value: setattr(filled(self), name, value),
            "__copy__": lambda self: filled(self).__copy__(),
            "__eq__": lambda self, other: unread(self) is unread(other) or unread(self) == unread(other),
            "_cloner": lambda cloners: lambda self: cloners[kind](unread(self)),
        }
        # Not through Pydantic's metaclass, which would build a schema that nothing uses.
        made = ABCMeta.__new__(type(kind), kind.__name__, (kind,), members)
        REAL_CLASS[made] = kind
        return self.setdefault(kind, made)


_CLASSES = _Classes()


def placeholder(original: T, loan: Loan | None = None) -> T:
    made: T = _new(_CLASSES[type(original)])
    _set_private(made, original)
    _set_extra(made, loan)
    return made


def is_lent(item: object) -> bool:
    return type(item) in REAL_CLASS and (loan := loan_of(item)) is not None and not loan.is_over


def filled(item: T) -> T:
    """`item`, which is from now on a private copy if it was a placeholder."""
    if type(item) in REAL_CLASS:
        with lock:
            if is_lent(item):
                loan_of(item).end()
            if (kind := REAL_CLASS.get(type(item))) is not None:
                copy = _CLONERS[kind](original_of(item))
                _set_values(item, copy.__dict__)
                _set_fields_set(item, copy.__pydantic_fields_set__)
                _set_extra(item, copy.__pydantic_extra__)
                _set_private(item, copy.__pydantic_private__)
                _set_class(item, kind)
    return item


def unread(item: T) -> T:
    """The original behind a placeholder, or else the item itself."""
    original: T = original_of(item) if type(item) in REAL_CLASS else item
    return original
