"""Fitting a user's function to a hook's arguments, once, so that dispatch is one positional call."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from rxadk.hooks._table import HookPoint

# What ADK Python calls these arguments in an agent's callbacks.
_ALIASES = {"tool_args": "args", "result": "tool_response"}


def positional(
    function: Callable[..., Any], point: HookPoint, owner: str, is_method: bool
) -> Callable[..., Any]:
    """`function`, callable with the hook's arguments in order. Raises TypeError if it cannot take them."""
    if not callable(function):
        raise TypeError(f"{owner}: {point.method} must be a function, not {type(function).__name__}.")
    is_bound = isinstance(function, MethodType) and isinstance(function.__func__, FunctionType)
    try:
        names = _method_keywords(function.__func__, point) if is_bound else _keywords(function, point)  # type: ignore[attr-defined]
    except TypeError:
        corrected = ", ".join(["self"] * is_method + list(point.parameters))
        written = ", ".join(["self"] * is_method + list(inspect.signature(function).parameters))
        raise TypeError(
            f"{owner}: {point.method}({written}) does not take this hook's arguments. Write:\n"
            f"    def {point.method}({corrected}):"
        ) from None
    if names is None:
        return function
    return lambda *args: function(**dict(zip(names, args, strict=False)))


@functools.lru_cache(maxsize=4096)
def _method_keywords(function: FunctionType, point: HookPoint) -> tuple[str, ...] | None:
    """Remembered, since reading signatures is most of the cost of building a runner."""
    return _keywords(MethodType(function, object()), point)


def _keywords(function: Callable[..., Any], point: HookPoint) -> tuple[str, ...] | None:
    """The names to pass the arguments by, or None to pass them in order. Raises TypeError if neither fits."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none to check.
        return None
    declared = signature.parameters
    names = tuple(_ALIASES[name] if _ALIASES.get(name) in declared else name for name in point.parameters)
    reordered = set(names) <= set(declared) and tuple(declared)[: len(names)] != names
    if not reordered and _accepts(signature, *names):
        return None
    signature.bind(**dict.fromkeys(names))
    return names


def _accepts(signature: inspect.Signature, /, *args: object, **kwargs: object) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
