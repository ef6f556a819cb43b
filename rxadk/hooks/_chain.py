"""The dispatcher: the ways in which the hooks at one point are composed."""

from collections.abc import Sequence
from typing import Any

from rxadk.hooks._hook import Hook
from rxadk.hooks._recorded_calls import recording_caller
from rxadk.hooks._recorder import Recorder
from rxadk.rx import Completable, Flowable, Maybe


class Chain:
    def __init__(self, hooks: Sequence[Hook] = ()) -> None:
        self.hooks = tuple(hooks)
        self._in_turn = Flowable.from_iterable(self.hooks)

    def first_answer(self, recorder: Recorder, *args: object) -> Maybe[Any]:
        """The first answer wins, and the first failure fails the step."""
        if recorder.observers:
            call = recording_caller(recorder, self.hooks, args, stops=True)
        elif self.hooks:
            call = lambda hook: hook.call(*args)  # noqa: E731
        else:
            return Maybe.empty()
        return self._in_turn.concat_map_maybe(call, Hook.vet, Hook.fail).first_element()

    def in_order(self, recorder: Recorder, *args: object) -> Completable:
        """The first failure stops the rest."""
        return self.first_answer(recorder, *args).ignore_element() if self.hooks else Completable.complete()

    def tell_all(self, recorder: Recorder, *args: object) -> Completable:
        """Every hook is called, and failures are only logged."""
        if not self.hooks:
            return Completable.complete()
        call = recording_caller(recorder, self.hooks, args, stops=False) if recorder.observers else None
        return self._in_turn.concat_map_maybe(
            call or (lambda hook: hook.call(*args)), Hook.vet, Hook.report
        ).ignore_elements()
