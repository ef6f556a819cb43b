"""Copies that are cheap enough for every step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from copy import deepcopy
from enum import Enum
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})

# A model's four slots, set directly: BaseModel.__setattr__ and validation cost ten times as much.
_new = object.__new__
_set_values = BaseModel.__dict__["__dict__"].__set__
_set_fields_set = BaseModel.__dict__["__pydantic_fields_set__"].__set__
_set_extra = BaseModel.__dict__["__pydantic_extra__"].__set__
_set_private = BaseModel.__dict__["__pydantic_private__"].__set__


class _Blank(BaseModel):
    """Its slots take plain assignment, which is quicker still. It is then given its real class."""

    __setattr__, __delattr__ = object.__setattr__, object.__delattr__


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


def keep_only_one(usual: BaseModel) -> None:
    """Have `clone_to_keep` put `usual` itself in the place of each model that equals it."""
    copy, values = _FOR_KEEPING[type(usual)], usual.__dict__
    _FOR_KEEPING[type(usual)] = lambda model: usual if model.__dict__ == values else copy(model)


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
    """`partial(replace, template)`, in half the time, for a plain model that is built at every step.

    The changes may also come as one dict, which saves unpacking it.
    """
    kind, defaults = type(template), template.__dict__

    def make(given: dict[str, Any] | None = None, /, **changes: Any) -> M:
        changes = given or changes
        model: Any = _new(_Blank)
        model.__dict__ = defaults | changes
        model.__pydantic_fields_set__ = set(changes)
        model.__pydantic_extra__ = model.__pydantic_private__ = None
        model.__class__ = kind
        return model  # type: ignore[no-any-return]

    return make


def _is_plain(kind: type[BaseModel]) -> bool:
    """Whether it holds only its fields, in the usual slots."""
    try:
        _new(_Blank).__class__ = kind  # type: ignore[assignment]
    except TypeError:
        return False
    return kind.model_config.get("extra") != "allow"


def _is_scalar(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType):
        return all(map(_is_scalar, get_args(hint)))
    return isinstance(hint, type) and (hint in _IMMUTABLE or issubclass(hint, Enum))


class _Cloners(dict[type, Callable[[Any], Any]]):
    """For each type, a function that copies it; made when the type is first met."""

    def __init__(self, *, shares_names: bool) -> None:
        super().__init__({dict: self._dict, list: self._list})
        self._shares_names = shares_names

    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        if own := vars(kind).get("_cloner"):  # The types in `_copy_on_read` bring their own.
            return self.setdefault(kind, own(self))
        if issubclass(kind, BaseModel) and _is_plain(kind):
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
        has_private, shares_names = bool(kind.__private_attributes__), self._shares_names

        @functools.lru_cache(maxsize=256)
        def layout(*fields_set: str) -> tuple[set[str], tuple[str, ...]]:
            return set(fields_set), tuple(nesting.intersection(fields_set) | by_default)

        def clone_model(model: M) -> M:
            values = model.__dict__.copy()
            fields_set, to_copy = layout(*model.__pydantic_fields_set__)
            for name in to_copy:
                if (value := values.get(name)) is not None:
                    values[name] = self[type(value)](value)
            copy: Any = _new(_Blank)
            copy.__dict__ = values
            copy.__pydantic_fields_set__ = fields_set if shares_names else fields_set.copy()
            copy.__pydantic_extra__ = None
            copy.__pydantic_private__ = clone(model.__pydantic_private__) if has_private else None
            copy.__class__ = kind
            return copy  # type: ignore[no-any-return]

        return clone_model


_CLONERS = _Cloners(shares_names=False)
_FOR_KEEPING = _Cloners(shares_names=True)
