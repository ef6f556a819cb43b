"""Whether a state value is still what it was."""

from itertools import repeat
from typing import Any

from pydantic import BaseModel


def same_value(one: Any, other: Any, in_order: bool = False) -> bool:
    """Stricter than `==`, since 1 is not True, and true of any value and its deep copy, NaN included.

    With `in_order` the order of a dict's keys counts too, which a store need not keep.
    """
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        has_same_keys = list(one) == list(other) if in_order else one.keys() == other.keys()
        return has_same_keys and all(same_value(item, other[key], in_order) for key, item in one.items())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same_value, one, other, repeat(in_order)))
    if isinstance(one, float):
        return one == other or (one != one and other != other)
    if isinstance(one, str | int | bytes | set | frozenset):
        return bool(one == other)
    if isinstance(one, BaseModel):
        return same_value(dict(one), dict(other))
    return same_value(_as_copied(one), _as_copied(other))


def _as_copied(value: object) -> Any:
    """What `deepcopy` builds its copy from. The object's own `==` may go by identity, or give an array."""
    try:
        recipe = value.__reduce_ex__(4)
    except TypeError:  # A function or the like, whose copy is itself.
        return id(value)
    if isinstance(recipe, str):
        return recipe
    return [*recipe[1:3], *(list(items or ()) for items in recipe[3:5])]
