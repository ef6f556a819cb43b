"""The dispatcher: the ways in which the hooks at one point are composed."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from rxadk.hooks._hook import Hook
from rxadk.hooks._recorded_calls import recording_caller
from rxadk.records.internal import Recorder
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx.internal import COMPLETE, Call, shielded

TELL_TIMEOUT = 60.0


class Chain:
    def __init__(self, hooks: Sequence[Hook] = ()) -> None:
        self.hooks = tuple(hooks)
        self._functions = Flowable.from_iterable([hook.call for hook in hooks])
        self._hook_of = {id(hook.call): hook for hook in hooks}

    def first_answer(self, recorder: Recorder, *args: object) -> Maybe[Any]:
        """The first answer wins, and the first failure fails the step."""
        if not self.hooks:
            return Maybe.empty()
        if recorder.observers:
            ask = recording_caller(recorder, self.hooks, args, stops=True)
            return Flowable.from_iterable(self.hooks).concat_map_maybe(ask).first_element()
        return self._functions.concat_map_maybe(Call((args, self))).first_element()  # type: ignore[arg-type]

    def in_order(self, recorder: Recorder, *args: object) -> Completable:
        """The first failure stops the rest."""
        return Completable(self.first_answer(recorder, *args)._get) if self.hooks else COMPLETE

    def tell_all(self, recorder: Recorder, *args: object) -> Completable:
        """Every hook runs, whatever the others do and even after disposal. Failures are only logged."""

        async def tell_each() -> None:
            ask = recording_caller(recorder, self.hooks, args, stops=False) if recorder.observers else None
            unfinished = _unfinished(self.hooks, ask, args)
            if first := next(unfinished, None):
                await shielded(_finish(itertools.chain([first], unfinished)))

        return Completable(tell_each) if self.hooks else COMPLETE

    async def settle(self, function: Callable[..., Any], returned: object) -> object:
        hook = self._hook_of[id(function)]
        return None if (answer := await hook.source(returned)) is None else hook.vet(answer)

    def blame(self, function: Callable[..., Any], error: Exception) -> NoReturn:
        self._hook_of[id(function)].fail(error)


def _unfinished(
    hooks: Sequence[Hook], ask: Callable[[Hook], object] | None, args: tuple[object, ...]
) -> Iterator[tuple[Hook, object]]:
    """Calls the hooks in turn, pausing at each that returns something to wait for. Most return nothing."""
    for hook in hooks:
        try:
            result = ask(hook) if ask else hook.call(*args)
        except Exception as error:
            hook.report(error)
        else:
            if result is not COMPLETE and result is not None:
                yield hook, result


async def _finish(unfinished: Iterable[tuple[Hook, object]]) -> None:
    for hook, result in unfinished:
        try:
            # With a time limit, since disposal cannot end it.
            await Maybe.from_observable(hook.source(result)).map(hook.vet).timeout(TELL_TIMEOUT)
        except asyncio.CancelledError:
            continue  # The loop is shutting down and has cut this hook short. The rest must still be told.
        except Exception as error:
            hook.report(error)
