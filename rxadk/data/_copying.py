"""Isolation that is cheap enough for every step: fast deep copies, made only when something is read."""

from __future__ import annotations

import functools
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from enum import Enum
from types import UnionType
from typing import Any, SupportsIndex, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel

from rxadk.rx.internal import fork_safe_lock

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})

# A model's four slots, set directly: BaseModel.__setattr__ and validation cost ten times as much.
_new = object.__new__
_set_values = BaseModel.__dict__["__dict__"].__set__
_set_fields_set = BaseModel.__dict__["__pydantic_fields_set__"].__set__
_set_extra = BaseModel.__dict__["__pydantic_extra__"].__set__
_set_private = BaseModel.__dict__["__pydantic_private__"].__set__
_set_class = object.__dict__["__class__"].__set__

# Until it is filled, a placeholder keeps its original in the slot for private attributes.
_original, _set_original = BaseModel.__dict__["__pydantic_private__"].__get__, _set_private


def clone(value: T) -> T:
    """`copy.deepcopy` for trees of models and JSON, several times faster."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    result: T = _CLONERS[kind](value)
    return result


def clone_to_keep(model: M) -> M:
    """A clone that will only be read, or cloned in turn.

    Such clones share their sets of field names, which are a third of their memory and of the collector's work.
    """
    kept: M = _FOR_KEEPING[type(model)](model)
    return kept


def replace(model: M, /, **changes: Any) -> M:
    """A shallow copy with some fields changed, unvalidated."""
    values = model.__dict__ | changes  # First, since reading it turns a placeholder into its real class.
    copy = _new(type(model))
    _set_values(copy, values)
    _set_fields_set(copy, model.__pydantic_fields_set__.union(changes))
    _set_extra(copy, None if model.__pydantic_extra__ is None else model.__pydantic_extra__.copy())
    _set_private(copy, None if model.__pydantic_private__ is None else model.__pydantic_private__.copy())
    return copy


def maker(template: M) -> Callable[..., M]:
    """`partial(replace, template)`, in half the time, for a plain model that is built at every step."""
    kind, defaults, given = type(template), template.__dict__, template.__pydantic_fields_set__

    def make(**changes: Any) -> M:
        model = _new(kind)
        _set_values(model, defaults | changes)
        _set_fields_set(model, {*given, *changes})
        _set_extra(model, None)
        _set_private(model, None)
        return model

    return make


def _is_scalar(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType):
        return all(map(_is_scalar, get_args(hint)))
    return isinstance(hint, type) and (hint in _IMMUTABLE or issubclass(hint, Enum))


class _Cloners(dict[type, Callable[[Any], Any]]):
    """For each type, a function that copies it; made when the type is first met."""

    def __init__(self, copy_fields_set: Callable[[set[str]], set[str]]) -> None:
        super().__init__({dict: self._dict, list: self._list, CopyOnRead: CopyOnRead._clone})
        self._copy_fields_set = copy_fields_set

    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        if kind in _REAL_CLASS:
            return lambda placeholder: self[_REAL_CLASS[kind]](_unread(placeholder))
        if issubclass(kind, BaseModel) and kind.model_config.get("extra") != "allow":
            return self.setdefault(kind, self._for_model(kind))
        is_constant = kind in _IMMUTABLE or issubclass(kind, Enum | type)
        return self.setdefault(kind, (lambda value: value) if is_constant else deepcopy)

    def _dict(self, original: dict[Any, Any]) -> dict[Any, Any]:
        values = original.copy()
        for key, value in original.items():
            if (kind := type(value)) not in _IMMUTABLE:
                values[key] = self[kind](value)
        return values

    def _list(self, original: list[Any]) -> list[Any]:
        items = original.copy()
        for index, item in enumerate(original):
            if (kind := type(item)) not in _IMMUTABLE:
                items[index] = self[kind](item)
        return items

    def _for_model(self, kind: type[M]) -> Callable[[M], M]:
        """A genai model has dozens of fields and sets one or two, so only those that can nest are looked at."""
        nesting = {name for name, field in kind.model_fields.items() if not _is_scalar(field.annotation)}
        by_default = {name for name in nesting if kind.model_fields[name].default is not None}
        has_private, copy_fields_set = bool(kind.__private_attributes__), self._copy_fields_set

        def clone_model(model: M) -> M:
            values, fields_set = model.__dict__.copy(), model.__pydantic_fields_set__
            for name in nesting & fields_set | by_default:
                if (value := values.get(name)) is not None:
                    values[name] = self[type(value)](value)
            copy = _new(kind)
            _set_values(copy, values)
            _set_fields_set(copy, copy_fields_set(fields_set))
            _set_extra(copy, None)
            _set_private(copy, clone(model.__pydantic_private__) if has_private else None)
            return copy

        return clone_model


class CopyOnRead(list[M]):
    """A list of models that stands for shared ones, and copies each when it is first read.

    A long history then costs only the items that a hook or model looks at. The list holds placeholders and
    never the shared items, because Pydantic and other native code read a list's storage directly.
    """

    _is_open = True

    def __init__(self, shared: Iterable[M] = ()) -> None:
        super().__init__(_placeholders(shared if type(shared) is list else list(shared)))

    @classmethod
    def unopened(cls, shared: list[M]) -> CopyOnRead[M]:
        """For an `OpenedOnRead` field alone. It holds the shared items until someone asks for the field."""
        items = cls()
        items.extend(shared)
        items._is_open = False
        return items

    def open(self) -> None:
        with _filling:
            if not self._is_open:
                self[:] = _placeholders(list.copy(self))
                self._is_open = True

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

    def _clone(self) -> CopyOnRead[M]:
        if not self._is_open:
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
        if type(items := model.__dict__[self._name]) is CopyOnRead and not items._is_open:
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
        }
        # Not through Pydantic's metaclass, which would build a schema that nothing uses.
        placeholder = ABCMeta.__new__(type(kind), kind.__name__, (kind,), members)
        _REAL_CLASS[placeholder] = kind
        return self.setdefault(kind, placeholder)


def _placeholders(originals: list[M]) -> list[M]:
    """`map(_placeholder, originals)`, with no Python call for each."""
    placeholders = list(map(_new, map(_PLACEHOLDERS.__getitem__, map(type, originals))))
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
    if type(items) is CopyOnRead and not items._is_open:
        return found
    return [_original(item) if type(item) in _REAL_CLASS else item for item in found]


def peek_back(items: list[T]) -> Iterator[T]:
    """The same, last first."""
    return map(_unread, list.__reversed__(items))


def unshared(items: Any) -> Any:
    """For a field of ours that may be given a `CopyOnRead`: Pydantic would keep its placeholders as they are."""
    return list(items) if isinstance(items, CopyOnRead) else items


_one_set_for: Callable[[frozenset[str]], set[str]] = functools.lru_cache(maxsize=1024)(set)
_REAL_CLASS: dict[type, type] = {}
_PLACEHOLDERS = _Placeholders()
_filling = fork_safe_lock()
_CLONERS = _Cloners(set.copy)
_FOR_KEEPING = _Cloners(lambda names: _one_set_for(frozenset(names)))
