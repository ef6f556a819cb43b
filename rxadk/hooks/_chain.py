"""The ways in which the hooks at one point are combined."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from reactivex import Observable

from rxadk.context import Context, InvocationContext
from rxadk.context.internal import scope_of, step_of
from rxadk.hooks._dispatch import Dispatch, new_dispatch
from rxadk.hooks._hook import Hook
from rxadk.hooks._table import POINTS
from rxadk.hooks._wrapping import Wrapping
from rxadk.records.internal import Recorder
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx.internal import COMPLETE, EMPTY, OneShot, Stream, concat_map_to_the_end

TELL_TIMEOUT = 60.0


class Chain:
    """The plugins at one hook, or an agent's callbacks there, in order."""

    def __init__(self, hooks: Sequence[Hook] = ()) -> None:
        self.hooks = tuple(hooks)
        self._in_turn = Flowable.from_iterable(self.hooks)

    def first_answer(self, recorder: Recorder, args: tuple[Any, ...]) -> Maybe[Any]:
        """The first answer wins, and the first failure fails the step."""
        return Maybe(partial(self._first_answer, recorder, args)) if self.hooks else EMPTY

    async def _first_answer(self, recorder: Recorder, args: tuple[Any, ...]) -> Any:
        dispatch = new_dispatch(args, recorder, self.hooks)
        try:
            answer = await self._in_turn.concat_map_maybe(dispatch.ask).first_element()
            if answer is not None:
                _take(dispatch, answer)
        except BaseException as ending:
            dispatch.fail(ending)
        dispatch.end()
        return answer

    def in_order(self, recorder: Recorder, args: tuple[Any, ...]) -> Completable:
        """The first failure stops the rest."""

        def run() -> Any:
            dispatch = new_dispatch(args, recorder, self.hooks)

            def ask(hook: Hook) -> Any:
                return None if (returned := dispatch.ask(hook)) is COMPLETE else _without_items(returned)

            return _unanswered(dispatch, self._in_turn.concat_map_maybe(ask).first_element())

        return Completable(run) if self.hooks else COMPLETE

    def tell_all(self, recorder: Recorder, args: tuple[Any, ...]) -> Completable:
        """Every hook runs, whatever the others do and even after disposal. Failures are only logged."""

        def run() -> Any:
            return concat_map_to_the_end(self.hooks, partial(_tell, new_dispatch(args, recorder, self.hooks)))

        return Completable(run) if self.hooks else COMPLETE

    def wrap(self, recorder: Recorder, args: tuple[Any, ...]) -> Stream[Any]:
        """The last argument is the source. The first hook is outermost."""
        source: Stream[Any] = args[-1]
        return Wrapping(self.hooks, recorder, args[:-1], source).stream() if self.hooks else source


COMBINERS = {
    name: getattr(Chain, point.combine.name.lower())
    for name, point in POINTS.items()
    if hasattr(Chain, point.combine.name.lower())
}


async def _unanswered(dispatch: Dispatch, result: Maybe[Any]) -> None:
    """Wait for a hook that may give no answer, and name it in any failure."""
    try:
        if (answer := await result) is not None:
            dispatch.accept(answer)
    except BaseException as ending:
        dispatch.fail(ending)
    dispatch.end()


def _take(dispatch: Dispatch, answer: Any) -> None:
    """Hold `answer` to the contract. A guard's answer in a step's place is a refusal, and no output."""
    dispatch.accept(answer)
    if dispatch.hook.is_guard and dispatch.hook.point.replaces in ("run", "agent", "model"):
        for context in dispatch.args:
            if isinstance(context, Context):
                step_of(context).refused_by = dispatch.hook.name
            elif isinstance(context, InvocationContext):
                scope_of(context).own_step.refused_by = dispatch.hook.name


def _tell(dispatch: Dispatch, hook: Hook) -> Completable | None:
    """Call `hook`, and give what there is to wait for, if anything."""
    try:
        returned = dispatch.ask(hook)
    except BaseException as ending:
        dispatch.fail(ending)
    if returned is COMPLETE or returned is None:
        dispatch.end()
        return None

    def give_up() -> None:
        dispatch.end(asyncio.CancelledError())
        raise TimeoutError(f"The {hook} did not finish within {TELL_TIMEOUT:g} s.")

    # With a time limit, since disposal cannot end it.
    told = Maybe.from_observable(_without_items(returned))
    limited = told.timeout(TELL_TIMEOUT, Maybe.from_action(give_up))
    return Completable(lambda: _unanswered(dispatch, limited))


def _without_items(returned: Any) -> Any:
    """At a hook that has no answer, a stock timer's 0 is not one."""
    if isinstance(returned, Observable) and not isinstance(returned, OneShot):
        return Completable.from_observable(returned)
    return returned
