"""The fast path: a list, mapped to one-shot sources and read to the first value, is one plain loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import Any, Protocol

from reactivex.abc import ObservableBase

from rxadk.rx._bridges import enter_loop_for
from rxadk.rx._completable import COMPLETE
from rxadk.rx._engine.fiber import checkpoint, stepping
from rxadk.rx._maybe import EMPTY, Maybe
from rxadk.rx._one_shot import as_one_shot


class Referee(Protocol):
    async def settle(self, function: Callable[..., Any], returned: Any) -> Any:
        """The value behind what `function` returned, or None to go to the next."""

    def blame(self, function: Callable[..., Any], error: Exception) -> None:
        """Raise to fail, or return to go to the next function."""


class Call(tuple[tuple[object, ...], Referee]):
    """`Call((args, referee))` is a mapper that calls each item with `args`, and shows `referee` the outcome.

    The loop below does that itself. A wrapper around each item would cost more than the items do.
    """

    __slots__ = ()

    def __call__(self, function: Callable[..., Any], /) -> Any:
        return function(*self[0])


async def first_value(items: Iterable[Any], mapper: Callable[[Any], Any]) -> Any:
    args, referee = mapper if type(mapper) is Call else (None, None)
    fiber = stepping()
    for item in items:
        if fiber is not None and fiber.cancel_pending:
            checkpoint()
        try:
            source = mapper(item) if args is None else item(*args)
            if source is EMPTY or source is COMPLETE or source is None:
                continue
            if type(source) is CoroutineType:
                if fiber is not None:
                    await enter_loop_for(source)
                    fiber = None
                if (source := await source) is None:
                    continue
                source = source if isinstance(source, ObservableBase) else Maybe.just(source)
            value = await (as_one_shot(source) if referee is None else referee.settle(item, source))
            if value is not None:
                return value
        except Exception as error:
            if referee is None:
                raise
            referee.blame(item, error)
    return None
