"""Composing `wrap_model` and `wrap_tool`: each hook gets the hooks after it as a cold source."""

from collections.abc import AsyncGenerator, Coroutine, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from rxadk.data import LlmRequest
from rxadk.data.internal import clone
from rxadk.hooks._hook import Hook
from rxadk.hooks._recorded_calls import begin_hook
from rxadk.records import Outcome
from rxadk.records.internal import Recorder, Span, has_origin, note_origin
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import Stream, as_flowable, here


@dataclass(slots=True)
class Wrapping:
    """The wrap hooks from `start` on, around `source`."""

    _hooks: Sequence[Hook]
    _recorder: Recorder
    _args: tuple[Any, ...]
    _source: Stream[Any]
    _start: int = 0
    _blamed: list[tuple[Exception, Hook]] | None = None  # Shared by the layers of one call.
    subscribed: bool = False

    def stream(self) -> Any:
        if type(self._source) is Single:
            return Single(self._result)
        return Flowable(self._responses)

    def _responses(self) -> AsyncGenerator[Any, None]:
        try:
            return aiter(self._outermost())
        except Exception as error:
            return aiter(Flowable.error(error))

    async def _result(self) -> Any:
        return await self._outermost()

    def _outermost(self) -> Stream[Any]:
        self.subscribed = True
        inner = self._for_one_subscription()
        # Hooks that give their source back add no layer, so one source serves them all in turn.
        source = inner.stream()
        args, recording = (*inner._args, source), self._recorder.observers
        for inner._start, hook in enumerate(self._hooks[self._start :], self._start + 1):
            span = begin_hook(self._recorder, hook, inner._args) if recording else None
            try:
                if (result := hook.call(*args)) is source and span is None:
                    continue
                wrapped = None if result is source else inner._as_stream(result, source, hook)
            except Exception as error:
                if span:
                    span.end(outcome=Outcome.FAILED, error=error)
                    inner._record_hidden(hook)
                hook.fail(error)
            if wrapped is not None:
                source._home = here()
                return inner._layer(hook, wrapped, span, is_outermost=self._blamed is None)
            if span:
                span.end()
        return inner._source

    def _for_one_subscription(self) -> "Wrapping":
        """A hook may subscribe again, so what is inside it gets a copy, and edits do not add up."""
        args, source = self._args, self._source
        if self._start and source._with_input is not None:
            copy = args[1].clone() if isinstance(args[1], LlmRequest) else clone(args[1])
            args, source = (args[0], copy, *args[2:]), source._with_input(copy)
        return Wrapping(
            self._hooks,
            self._recorder,
            args,
            source,
            self._start,
            [] if self._blamed is None else self._blamed,
        )

    def _as_stream(self, result: object, source: Stream[Any], hook: Hook) -> Flowable[Any]:
        async def or_source(answer: Coroutine[Any, Any, object]) -> object:
            # None is ADK Python's way to carry on; but after reading `source`, it is a forgotten result.
            if (value := await answer) is None and self.subscribed:
                raise _not_a_stream(hook, None)
            return source if value is None else value

        try:
            return as_flowable(or_source(result) if type(result) is CoroutineType else result)
        except TypeError:
            raise _not_a_stream(hook, result) from None

    def _layer(
        self, hook: Hook, wrapped: Flowable[Any], span: Span | None, is_outermost: bool
    ) -> Stream[Any]:
        async def vetted() -> AsyncGenerator[Any, None]:
            item = None
            try:
                with span or nullcontext({}) as fields:
                    async with wrapped.open() as items:
                        async for item in items:
                            if self.subscribed:
                                hook.check_type(item)
                            else:
                                fields.update(answer=hook.vet(item), outcome=Outcome.ANSWERED)
                            yield item
                    if must_emit and item is None:
                        raise LookupError(f"The {hook} ended with no result. Emit one dict, or an error.")
            except Exception as error:
                self._blame(error, hook, is_outermost)
                raise
            finally:
                if span and not self.subscribed:
                    self._record_hidden(hook)

        must_emit = type(self._source) is Single
        return Flowable(vetted).last_element() if must_emit else Flowable(vetted)

    def _blame(self, error: Exception, hook: Hook, is_outermost: bool) -> None:
        """Logged only if it gets out: a timeout that an outer retry mends is no failure."""
        blamed = [] if self._blamed is None else self._blamed
        if not has_origin(error):  # Else it only passed through this hook.
            note_origin(error, str(hook))
            blamed.append((error, hook))
        if is_outermost:
            for origin in [by for raised, by in blamed if raised is error]:
                origin.report(error)

    def _record_hidden(self, by: Hook) -> None:
        for hook in self._hooks[self._start :]:
            begin_hook(self._recorder, hook, self._args).never_asked(by.name)
        for argument in self._args:
            if hasattr(argument, "_answered_by"):
                argument._answered_by = by.name


def _not_a_stream(hook: Hook, result: object) -> TypeError:
    return TypeError(
        f"The {hook} returned {type(result).__name__}, where it must return an observable. Write:\n"
        "    return source\nwith any operators on it."
    )
