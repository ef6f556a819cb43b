"""Lists of shared models, which copy an item only when something reads it."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex, TypeVar

from pydantic import BaseModel

from rxadk.data._copying import _CLONERS, _new, _set_extra, _set_fields_set, _set_private, _set_values, clone
from rxadk.rx.internal import fork_safe_lock

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_set_class = object.__dict__["__class__"].__set__

# Until it is filled, a placeholder keeps its original in the slot for private attributes.
_original, _set_original = BaseModel.__dict__["__pydantic_private__"].__get__, _set_private


class CopyOnRead(list[M]):
    """A list of models that stands for shared ones, and copies each when it is first read.

    A long history then costs only the items that a hook or model looks at. The list holds placeholders and
    never the shared items, because Pydantic and other native code read a list's storage directly.
    """

    is_open = True

    def __init__(self, shared: Iterable[M] = ()) -> None:
        super().__init__(_placeholders(shared if type(shared) is list else list(shared)))

    @classmethod
    def unopened(cls, shared: list[M]) -> CopyOnRead[M]:
        """For an `OpenedOnRead` field alone. It holds the shared items until someone asks for the field."""
        items = cls()
        items.extend(shared)
        items.is_open = False
        return items

    def open(self) -> None:
        with _filling:
            if not self.is_open:
                self[:] = _placeholders(list.copy(self))
                self.is_open = True

    def append_shared(self, item: M) -> None:
        self.append(_placeholder(item))

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        return list(map(_filled, found)) if isinstance(index, slice) else _filled(found)

    def __iter__(self) -> Iterator[M]:
        self.open()  # `dict(model)` and `deepcopy` get a field without asking for it.
        return map(_filled, list.__iter__(self))

    def __reversed__(self) -> Iterator[M]:
        return map(_filled, list.__reversed__(self))

    def pop(self, index: SupportsIndex = -1) -> M:
        return _filled(list.pop(self, index))

    def copy(self) -> list[M]:
        return list(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return list, (list(self),)

    @staticmethod
    def _cloner(_: object) -> Callable[[Any], Any]:
        return CopyOnRead._clone

    def _clone(self) -> CopyOnRead[M]:
        if not self.is_open:
            return CopyOnRead.unopened(list.copy(self))
        copy: CopyOnRead[M] = CopyOnRead()
        for item in list.__iter__(self):
            if (kind := type(item)) in _REAL_CLASS:
                _set_original(twin := _new(kind), _original(item))
                copy.append(twin)
            else:
                copy.append(clone(item))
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


class _Placeholders(dict[type, type]):
    """For each model class, a subclass whose instance becomes a copy of its original when anything touches it."""

    def __missing__(self, kind: type) -> type:
        members = {
            "__slots__": (),
            "__getattribute__": lambda self, name: getattr(_filled(self), name),
            "__setattr__": lambda self, name, value: setattr(_filled(self), name, value),
            "__copy__": lambda self: _filled(self).__copy__(),
            "_cloner": lambda cloners: lambda self: cloners[kind](_unread(self)),
        }
        # Not through Pydantic's metaclass, which would build a schema that nothing uses.
        placeholder = ABCMeta.__new__(type(kind), kind.__name__, (kind,), members)
        _REAL_CLASS[placeholder] = kind
        return self.setdefault(kind, placeholder)


def _placeholders(originals: list[M]) -> list[M]:
    """`map(_placeholder, originals)`, with no Python call for each."""
    placeholders: list[M] = list(map(_new, map(_PLACEHOLDERS.__getitem__, map(type, originals))))
    any(map(_set_original, placeholders, originals))
    return placeholders


def _placeholder(original: M) -> M:
    placeholder: M = _new(_PLACEHOLDERS[type(original)])
    _set_original(placeholder, original)
    return placeholder


def _filled(item: T) -> T:
    """`item`, which is from now on a private copy if it was a placeholder."""
    if type(item) in _REAL_CLASS:
        with _filling:
            if (kind := _REAL_CLASS.get(type(item))) is not None:
                copy = _CLONERS[kind](_original(item))
                _set_values(item, copy.__dict__)
                _set_fields_set(item, copy.__pydantic_fields_set__)
                _set_extra(item, copy.__pydantic_extra__)
                _set_private(item, copy.__pydantic_private__)
                _set_class(item, kind)
    return item


def _unread(item: T) -> T:
    """The original behind a placeholder, or else the item itself."""
    original: T = _original(item) if type(item) in _REAL_CLASS else item
    return original


def peek(items: list[T], start: int = 0) -> list[T]:
    """The items from `start` on, uncopied. For code that promises not to change them."""
    found = list.__getitem__(items, slice(start, None))
    if type(items) is CopyOnRead and not items.is_open:
        return found
    return [_original(item) if type(item) in _REAL_CLASS else item for item in found]


def peek_back(items: list[T]) -> Iterator[T]:
    """The same, last first."""
    return map(_unread, list.__reversed__(items))


def unshared(items: Any) -> Any:
    """For a field of ours that may be given a `CopyOnRead`: Pydantic would keep its placeholders as they are."""
    return list(items) if isinstance(items, CopyOnRead) else items


_REAL_CLASS: dict[type, type] = {}
_PLACEHOLDERS = _Placeholders()
_filling = fork_safe_lock()
