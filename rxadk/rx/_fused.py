"""The fast path: a list, mapped to one-shot sources and read to the first value, is one plain loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import Any

from rxadk.rx._bridges import enter_loop_for
from rxadk.rx._completable import COMPLETE
from rxadk.rx._fiber import checkpoint, stepping
from rxadk.rx._maybe import EMPTY
from rxadk.rx._one_shot import as_one_shot, unwrapped

Combiner = Callable[[Any, Any], Any]
ErrorHandler = Callable[[Any, Exception], object]


class CallingWith:
    """A mapper that calls each item with these arguments. The loop below does that itself, saving a call."""

    __slots__ = ("args",)

    def __init__(self, args: tuple[object, ...]) -> None:
        self.args = args

    def __call__(self, function: Callable[..., Any]) -> Any:
        return function(*self.args)


async def first_value(
    items: Iterable[Any],
    mapper: Callable[[Any], Any],
    combiner: Combiner | None,
    on_error: ErrorHandler | None,
) -> Any:
    fiber = stepping()
    args = mapper.args if type(mapper) is CallingWith else None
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
                source = unwrapped(source)
            value = await as_one_shot(source)._get()
            if value is not None and (combiner is None or (value := combiner(item, value)) is not None):
                return value
        except Exception as error:
            if on_error is None:
                raise
            on_error(item, error)
    return None
