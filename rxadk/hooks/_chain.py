"""The dispatcher: the ways in which the hooks at one point are composed."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rxadk.hooks._hook import Hook
from rxadk.hooks._recorded_calls import recording_caller
from rxadk.hooks._recorder import Recorder
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx._fused import CallingWith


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
            return self._recorded(recorder, args, stops=True).first_element()
        return self._functions.concat_map_maybe(CallingWith(args), self._vet, self._fail).first_element()

    def in_order(self, recorder: Recorder, *args: object) -> Completable:
        """The first failure stops the rest."""
        return Completable(self.first_answer(recorder, *args)._get) if self.hooks else Completable.complete()

    def tell_all(self, recorder: Recorder, *args: object) -> Completable:
        """Every hook is called, and failures are only logged."""
        if not self.hooks:
            return Completable.complete()
        if recorder.observers:
            return self._recorded(recorder, args, stops=False).ignore_elements()
        return self._functions.concat_map_maybe(CallingWith(args), self._vet, self._report).ignore_elements()

    def _recorded(self, recorder: Recorder, args: tuple[object, ...], stops: bool) -> Flowable[Any]:
        call = recording_caller(recorder, self.hooks, args, stops)
        return Flowable.from_iterable(self.hooks).concat_map_maybe(
            call, None, Hook.fail if stops else Hook.report
        )

    def _vet(self, function: Callable[..., Any], answer: object) -> object:
        return self._hook_of[id(function)].vet(answer)

    def _fail(self, function: Callable[..., Any], error: Exception) -> NoReturn:
        self._hook_of[id(function)].fail(error)

    def _report(self, function: Callable[..., Any], error: Exception) -> None:
        self._hook_of[id(function)].report(error)
