"""Combining wrap hooks: each gets the hooks after it as a cold source."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Coroutine, Sequence
from dataclasses import dataclass, field
from types import CoroutineType
from typing import Any

from rxadk.context.internal import Run, ScopeView, scope_of
from rxadk.data import LlmRequest
from rxadk.data.internal import clone
from rxadk.hooks._dispatch import Dispatch, new_dispatch
from rxadk.hooks._hook import Hook
from rxadk.records.internal import Recorder, has_origin, note_origin
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import Stream, as_flowable, current_execution, on_own_stack, opened

MAX_SUBSCRIPTIONS = 1000  # By one hook to its source, unless `max_llm_calls` is higher.
_LAYERS_PER_STACK = 6

_NO_ASKER = Dispatch(())


@dataclass(slots=True)
class Wrapping:
    """The wrap hooks from `start` on, around `source`."""

    hooks: Sequence[Hook]
    recorder: Recorder
    args: tuple[Any, ...]
    source: Stream[Any]
    start: int = 0
    is_inner: bool = False  # Whether a hook is around it.
    blamed: list[tuple[Exception, Hook]] = field(default_factory=list)  # Shared by the layers of one call.
    # What the hook around it has had from it:
    asker: Dispatch = _NO_ASKER  # That hook's dispatch.
    subscriptions: int = 0
    error: Exception | None = None
    ended_on_chunk: bool | None = False

    def stream(self) -> Any:
        """The cold source: each subscription asks the hooks anew."""
        if type(self.source) is Single:
            return Single(self._result)
        return Flowable(self._watched_items if self.is_inner else self._items)

    def _items(self) -> AsyncGenerator[Any, None]:
        try:
            return aiter(self._outermost())
        except Exception as error:
            return aiter(Flowable.error(error))

    async def _watched_items(self) -> AsyncGenerator[Any, None]:
        item = None
        try:
            async with self._outermost().open() as items:
                async for item in items:
                    self.asker.took(item)
                    yield item
        except Exception as error:
            self.error = error
            raise
        finally:
            self.asker.took()
        self.ended_on_chunk = item is not None and item.partial

    async def _result(self) -> Any:
        result = None
        try:
            result = await self._outermost()
        except Exception as error:
            self.error = error
            raise
        finally:
            self.asker.took(result)
        return result

    def _outermost(self) -> Stream[Any]:
        """The stream of the first hook that does not just give its source back."""
        self.subscriptions += 1
        self.asker.subscribed()
        if self.subscriptions > 1 and self._must_give_up():
            return Single.just({}) if type(self.source) is Single else Flowable.empty()
        inner = self._for_one_subscription()
        source = inner.stream()
        dispatch = inner.asker = new_dispatch((*inner.args, source), self.recorder, self.hooks)
        try:
            for inner.start, hook in enumerate(self.hooks[self.start :], self.start + 1):
                if (returned := dispatch.ask(hook)) is not source:
                    source._home = current_execution()  # noqa: SLF001 - rx keeps it for wrap hooks.
                    return inner.layer(dispatch, inner.as_stream(hook, returned, source), not self.is_inner)
        except BaseException as ending:
            dispatch.fail(ending)
        dispatch.end()
        inner.asker = _NO_ASKER  # Or the cycle through `source` would keep the request until a collection.
        return inner.source

    def _must_give_up(self) -> bool:
        """Past a limit the source ends at once, since `retry()` would spin on an error. The step then fails."""
        run = self._run()
        limit = max(MAX_SUBSCRIPTIONS, run.config.max_llm_calls)
        if run.fatal is None and self.subscriptions > limit:
            run.fatal = RuntimeError(
                f"The {self.hooks[self.start - 1]} has subscribed to its source {limit:,} times. "
                "Give its retry a limit, as in source.retry(3)."
            )
            run.fatal.__cause__ = self.error
        return run.fatal is not None

    def _run(self) -> Run:
        return next(scope_of(each).run for each in self.args if isinstance(each, ScopeView))

    def _for_one_subscription(self) -> Wrapping:
        """A hook may subscribe again, so what is inside it gets a copy, and edits do not add up."""
        args, source, point = self.args, self.source, self.hooks[0].point
        with_input = source._with_input  # noqa: SLF001 - rx keeps it for wrap hooks.
        if self.is_inner and point.copied and with_input is not None:
            index = point.parameters.index(point.copied)
            copy = args[index].clone() if isinstance(args[index], LlmRequest) else clone(args[index])
            args, source = (*args[:index], copy, *args[index + 1 :]), with_input(copy)
        blamed = self.blamed if self.is_inner else []
        return Wrapping(self.hooks, self.recorder, args, source, self.start, True, blamed)

    def layer(self, dispatch: Dispatch, wrapped: Flowable[Any], is_outermost: bool) -> Stream[Any]:
        """What the last hook asked made of this source, held to the contract."""
        hook, must_emit = dispatch.hook, type(self.source) is Single

        async def checked() -> AsyncGenerator[Any, None]:
            item = None
            try:
                async with opened(wrapped) as items:
                    async for item in items:
                        dispatch.gave(hook.check_type(item) if self.subscriptions else dispatch.accept(item))
                        yield item
                        dispatch.took()
                if must_emit and item is None:
                    raise LookupError(f"The {hook} ended with no result. Emit one dict, or an error.")
                if (
                    hook.point.must_end_whole
                    and item is not None
                    and item.partial
                    and not self.ended_on_chunk
                ):
                    raise _dropped_whole(hook)
            except BaseException as ending:
                dispatch.end(ending, went_on=bool(self.subscriptions))
                if isinstance(ending, Exception):
                    self._blame(ending, hook, is_outermost)
                raise
            finally:
                self.asker = _NO_ASKER
            dispatch.end(went_on=bool(self.subscriptions))

        items = on_own_stack(Flowable(checked)) if self.start % _LAYERS_PER_STACK == 0 else Flowable(checked)
        return items.last_element() if must_emit else items

    def as_stream(self, hook: Hook, returned: object, source: Stream[Any]) -> Flowable[Any]:
        async def or_source(answer: Coroutine[Any, Any, object]) -> object:
            # None is ADK Python's way to carry on; but after reading `source`, it is a forgotten result.
            if (value := await answer) is None and self.subscriptions:
                raise _not_a_stream(hook, None)
            return source if value is None else value

        try:
            return as_flowable(or_source(returned) if type(returned) is CoroutineType else returned)
        except TypeError:
            raise _not_a_stream(hook, returned) from None

    def _blame(self, error: Exception, hook: Hook, is_outermost: bool) -> None:
        """Logged only if it gets out: a timeout that an outer retry mends is no failure."""
        if error is not self.error and not has_origin(error):  # Else it only passed through this hook.
            note_origin(error, str(hook))
            self.blamed.append((error, hook))
        if is_outermost:
            for origin in [by for raised, by in self.blamed if raised is error]:
                origin.report(error, self.args)


def _not_a_stream(hook: Hook, returned: object) -> TypeError:
    return TypeError(
        f"The {hook} returned {type(returned).__name__}, where it must return an observable. Write:\n"
        "    return source\nwith any operators on it."
    )


def _dropped_whole(hook: Hook) -> LookupError:
    return LookupError(
        f"The {hook} let chunks out but no whole response after them, so there is no answer to store. "
        "Apply its operator to the items whose `partial` is set, and let the others through."
    )
