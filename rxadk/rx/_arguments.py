"""Reading the shapes in which RxJava's users call an operator, and refusing those that would misfire."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def sources_of(first: Any, others: tuple[Any, ...]) -> list[Any]:
    """`a.concat(b)`, `Flowable.concat(a, b)` and `Flowable.concat([a, b])` all mean the same."""
    return [
        item for each in (first, *others) for item in (each if isinstance(each, list | tuple) else (each,))
    ]


def zipper_of(sources: list[Any]) -> Callable[..., Any]:
    """Takes a trailing function off `sources`. With none, a row is a tuple."""
    return sources.pop() if sources and callable(sources[-1]) else lambda *row: row


def side_effect(action: F) -> F:
    if inspect.iscoroutinefunction(action):
        raise TypeError(
            f"{action!r} is asynchronous, and a do_on_... action is never awaited. "
            "Chain it instead, with .flat_map(...) or .and_then(Completable.from_async(...))."
        )
    return action


def takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to check.
        pass
    return True
