"""Reading the shapes in which RxJava's users call an operator, and refusing those that would misfire."""

import functools
import inspect
from collections.abc import Callable, Iterable
from datetime import timedelta
from numbers import Real
from types import FunctionType, MethodType
from typing import Any, TypeVar

from reactivex.abc import ObservableBase, SchedulerBase

F = TypeVar("F", bound=Callable[..., Any])


def sources_of(first: Any, others: tuple[Any, ...]) -> list[Any]:
    """`a.amb(b)`, `Flowable.amb(a, b)` and `Flowable.amb([a, b])` all mean the same."""
    if isinstance(first, Iterable) and all(map(callable, others)):
        first = list(first)
    return [
        item for each in (first, *others) for item in (each if isinstance(each, list | tuple) else (each,))
    ]


def is_source_of_sources(first: Any, others: tuple[Any, ...]) -> bool:
    """Whether `merge` or `concat` got a lone stream or generator, whose items are what it must run."""
    return not others and not isinstance(first, list | tuple)


def zipper_of(sources: list[Any]) -> Callable[..., Any]:
    """Takes a trailing function off `sources`. With none, a row is a tuple."""
    return sources.pop() if sources and callable(sources[-1]) else lambda *row: row


def seed_and_function(name: str, given: tuple[Any, ...], options: object) -> tuple[tuple[Any, ...], Any]:
    if options or len(given) not in (1, 2) or not callable(given[-1]):
        raise TypeError(f"Write {name}(function), or with the seed first, {name}(seed, function).")
    return given[:-1], given[-1]


def side_effect(action: F) -> F:
    if inspect.iscoroutinefunction(action):
        raise TypeError(
            f"{action!r} is asynchronous, and a do_on_... action is never awaited. "
            "Chain it instead, with .flat_map(...) or .and_then(Completable.from_async(...))."
        )
    return function_or(action, "Give a function, such as lambda: print('done').")


def function_or(function: F, advice: str) -> F:
    if not callable(function):
        raise TypeError(f"Expected a function, not {function!r}. {advice}")
    return function


def check_time(duration: object, scheduler: object, advice: str = "") -> None:
    if not isinstance(duration, float | timedelta | Real):
        raise TypeError(f"Expected seconds or a timedelta, not {duration!r}. {advice}".strip())
    if scheduler is not None and not isinstance(scheduler, SchedulerBase):
        raise TypeError(
            f"Expected a scheduler after the duration, not {scheduler!r}. A duration takes no unit: "
            "write 0.5 or timedelta(milliseconds=500)."
        )


def is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def is_source(value: object) -> bool:
    return isinstance(value, ObservableBase)


def accepts(function: Callable[..., Any], *args: object, **options: object) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to check.
        pass
    return True


def takes(function: Callable[..., Any], count: int) -> bool:
    is_bound = type(function) is MethodType
    plain: Any = getattr(function, "__func__", function)
    # inspect.signature is slow, and a wrap hook builds its operators anew for every call.
    if type(plain) is FunctionType and not vars(plain) and plain.__code__.co_argcount == count + is_bound:
        return True
    return accepts(function, *[None] * count)


def otherwise(spelling: str) -> Callable[[F], F]:
    """For a method that lacks some of RxJava's overloads: a call that does not fit is told `spelling`."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def checked(*args: Any, **options: Any) -> Any:
            try:
                return method(*args, **options)
            except TypeError as error:
                if accepts(method, *args, **options):
                    raise
                raise TypeError(f"{error}. {spelling}") from None

        return checked  # type: ignore[return-value]

    return decorate
