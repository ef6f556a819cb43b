"""Composing `wrap_model` and `wrap_tool`: each hook gets the hooks after it as a cold source."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from rxadk.hooks._hook import Hook, has_origin
from rxadk.hooks._recorded_calls import begin_hook
from rxadk.hooks._recorder import Recorder, Span
from rxadk.hooks._records import Outcome
from rxadk.rx import Flowable, Single
from rxadk.rx._fiber import here
from rxadk.rx._flowable import as_flowable
from rxadk.rx._stream import Stream


@dataclass(slots=True)
class Wrapping:
    """The wrap hooks from `start` on, around `source`."""

    _hooks: Sequence[Hook]
    _recorder: Recorder
    _args: tuple[Any, ...]
    _source: Stream[Any]
    _start: int = 0
    subscribed: bool = False

    def stream(self) -> Any:
        if type(self._source) is Single:
            return Single(self._result)
        return Flowable.defer(self._outermost)

    async def _result(self) -> Any:
        return await self._outermost()

    def _outermost(self) -> Stream[Any]:
        self.subscribed = True
        # Hooks that give their source back add no layer, so one source serves them all in turn.
        inner = Wrapping(self._hooks, self._recorder, self._args, self._source, self._start)
        source = inner.stream()
        args = (*self._args, source)
        for hook in self._hooks[self._start :]:
            inner._start += 1
            span = begin_hook(self._recorder, hook, self._args) if self._recorder.observers else None
            try:
                result = hook.call(*args)
                wrapped = None if result is source else _as_stream(result, hook)
            except Exception as error:
                if span:
                    span.end(outcome=Outcome.FAILED, error=error)
                    inner._record_hidden(hook)
                hook.fail(error)
            if wrapped is not None:
                source._home = here()
                return inner._layer(hook, wrapped, span)
            if span:
                span.end()
        return self._source

    def _layer(self, hook: Hook, wrapped: Flowable[Any], span: Span | None) -> Stream[Any]:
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
                if not has_origin(error):  # Else it only passed through this hook.
                    hook.report(error)
                raise
            finally:
                if span and not self.subscribed:
                    self._record_hidden(hook)

        must_emit = type(self._source) is Single
        return Flowable(vetted).last_element() if must_emit else Flowable(vetted)

    def _record_hidden(self, by: Hook) -> None:
        for hook in self._hooks[self._start :]:
            begin_hook(self._recorder, hook, self._args).never_asked(by.name)
        for argument in self._args:
            if hasattr(argument, "_answered_by"):
                argument._answered_by = by.name


def _as_stream(result: object, hook: Hook) -> Flowable[Any]:
    try:
        return as_flowable(result)
    except TypeError:
        raise TypeError(
            f"The {hook} returned {type(result).__name__}, where it must return an observable. Write:\n"
            "    return source\nwith any operators on it."
        ) from None
