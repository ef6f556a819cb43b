"""Lists of shared models, which copy an item only when something reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, TypeVar

from pydantic import BaseModel

from rxadk.data._copying import clone
from rxadk.data._placeholders import (
    REAL_CLASS,
    Loan,
    filled,
    give_back,
    is_lent,
    lock,
    original_of,
    placeholder,
    unread,
)

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_WORTH_A_LOAN = 16  # Fewer placeholders are quicker to make than to lend.


class Shared(list[M]):
    """Models that no one edits, in a list that only grows. What is worked out from them is kept with it."""

    _loan: Loan | None = None
    _placeholders: list[M]  # Of that loan.

    @property
    def derived(self) -> dict[object, Any]:
        return vars(self).setdefault("_derived", {})  # type: ignore[no-any-return]

    def lend(self, borrower: CopyOnRead[M], count: int) -> None:
        """Extend `borrower` by placeholders for the first `count` items. Each is made once."""
        if count < _WORTH_A_LOAN:
            borrower.extend(map(placeholder, self[:count]))
            return
        with lock:
            borrower.extend(self._first_placeholders(count))
            self._loan.borrowers[id(borrower)] = borrower  # type: ignore[union-attr]

    def is_start_of(self, items: list[M], count: int) -> bool:
        """Whether `items` begins with what equals the first `count` of these."""
        with lock:
            start = self[:count] if count < _WORTH_A_LOAN else self._first_placeholders(count)
            try:
                return list.__ge__(items, start)  # Unlike a slice and `==`, it copies nothing.
            except TypeError:  # Two items differ, and models have no order.
                return False

    def _first_placeholders(self, count: int) -> list[M]:
        if self._loan is None or self._loan.is_over:
            self._loan, self._placeholders = Loan(), []
        self._placeholders += [
            placeholder(each, self._loan) for each in self[len(self._placeholders) : count]
        ]
        return _first(self._placeholders, count)


Start = tuple[Shared[M], int]  # The first so many of its items.


class CopyOnRead(list[M]):
    """A list of models that stands for shared ones, and copies each when it is first read.

    A long history then costs only the items that a hook or model looks at. The list holds placeholders and
    never the shared items, because Pydantic and other native code read a list's storage directly.
    """

    is_open = True
    starts: Sequence[Start[M]] = ()  # What it was made of.

    def __init__(self, shared: Iterable[M] = ()) -> None:
        if shared:
            self.extend(map(placeholder, shared))

    @classmethod
    def of(cls, shared: Shared[M], count: int) -> CopyOnRead[M]:
        """The first `count` of `shared`."""
        items = cls()
        items.starts = [(shared, count)]
        shared.lend(items, count)
        return items

    @classmethod
    def unopened(cls, starts: Sequence[Start[M]]) -> CopyOnRead[M]:
        """For an `OpenedOnRead` field alone. It holds the shared items until someone asks for the field."""
        items = cls()
        for shared, count in starts:
            if count:
                items.extend(_first(shared, count))
        items.starts, items.is_open = starts, False
        return items

    def open(self) -> None:
        with lock:
            if not self.is_open:
                self.clear()
                for shared, count in self.starts:
                    if count:
                        shared.lend(self, count)
                self.is_open = True

    def unedited_start(self) -> Start[M] | None:
        """What it was made of, unless one of those items has been edited, moved or removed."""
        is_unedited = len(self.starts) == 1 and self.starts[0][0].is_start_of(self, self.starts[0][1])
        return self.starts[0] if is_unedited else None

    def append_shared(self, item: M) -> None:
        self.append(placeholder(item))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self.__getitem__, range(len(self))[index]))
        if type(item := list.__getitem__(self, index)) not in REAL_CLASS:
            return item
        with lock:
            if is_lent(item := list.__getitem__(self, index)):
                item = self[index] = clone(original_of(item))
            return filled(item)

    def __iter__(self) -> Iterator[M]:
        self.open()  # `dict(model)` and `deepcopy` get a field without asking for it.
        return (self[at] for at, _ in enumerate(list.__iter__(self)))

    def __reversed__(self) -> Iterator[M]:
        return (self[at] for at in reversed(range(len(self))) if at < len(self))

    def pop(self, index: SupportsIndex = -1) -> M:
        return filled(placeholder(original_of(item)) if is_lent(item := list.pop(self, index)) else item)

    def __add__(self, other: list[Any]) -> list[Any]:
        for each in (self, other):  # So that an edit to an item of the sum shows in both.
            if isinstance(each, CopyOnRead):
                give_back(each)
        return list.__add__(self, other)

    def __radd__(self, other: list[Any]) -> list[Any]:
        give_back(self)
        return NotImplemented  # The plain `+` or `+=` goes ahead.

    def copy(self) -> list[M]:
        return list(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return list, (list(self),)

    @staticmethod
    def _cloner(_: object) -> Callable[[Any], Any]:
        return CopyOnRead._clone

    def _clone(self) -> CopyOnRead[M]:
        if not self.is_open:
            return CopyOnRead.unopened(self.starts)
        copy: CopyOnRead[M] = CopyOnRead()
        copy.extend(
            placeholder(original_of(item)) if type(item) in REAL_CLASS else clone(item)
            for item in list.__iter__(self)
        )
        return copy


class OpenedOnRead:
    """Set on a model's class, in place of a list field. Copies of the model that no one reads cost no placeholders."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: BaseModel | None, owner: type) -> Any:
        if model is None:
            raise AttributeError(self._name)  # Or Pydantic would take this for a subclass's default.
        if type(items := model.__dict__[self._name]) is CopyOnRead and not items.is_open:
            items.open()
        return items

    def __set__(self, model: BaseModel, items: Any) -> None:
        model.__dict__[self._name] = items


def _first(items: list[T], count: int) -> list[T]:
    return items if count == len(items) else items[:count]


def peek(items: list[T], start: int = 0, end: int | None = None) -> list[T]:
    """The items from `start` on, uncopied. For code that promises not to change them."""
    found = list.__getitem__(items, slice(start, end))
    if type(items) is CopyOnRead and not items.is_open:
        return found
    return [original_of(item) if type(item) in REAL_CLASS else item for item in found]


def peek_back(items: list[T]) -> Iterator[T]:
    """The same, last first."""
    return map(unread, list.__reversed__(items))


def unshared(items: Any) -> Any:
    """For a field of ours that may be given a `CopyOnRead`: Pydantic would keep its placeholders as they are."""
    return list(items) if isinstance(items, CopyOnRead) else items
