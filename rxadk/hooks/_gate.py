"""The gate: the hooks that stand, innermost, round every real model call and tool call."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from rxadk.context import Context
from rxadk.context.internal import scope_of
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import clone, same_value
from rxadk.hooks._dispatch import Dispatch, new_dispatch
from rxadk.hooks._hook import Hook
from rxadk.records.internal import has_origin, note_origin
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import EMPTY, as_flowable, on_own_stack, opened, settled
from rxadk.text import Refusal
from rxadk.text.internal import Screens, refused_reply

Json = dict[str, Any]

_LAYERS_PER_STACK = 6


@dataclass(frozen=True, slots=True)
class Gate:
    """An app's gate and exit. A run keeps them, so they also hold under an `AgentTool` that has no plugins."""

    model_hooks: Sequence[Hook]
    tool_hooks: Sequence[Hook]
    screens: Screens

    def model(
        self, context: Context, request: LlmRequest, call: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        if not self.model_hooks:
            return call
        shown = request.clone()
        passage = _Passage(self.model_hooks, (context, shown), context, refused_reply, Flowable)
        return Flowable(lambda: passage.items(call, lambda: _is_same_request(shown, request)))

    def tool(self, tool: Any, args: Json, context: Context, call: Single[Json]) -> Single[Json]:
        """`args` are as the tool will get them."""
        shown = clone(args)
        passage = _Passage(self.tool_hooks, (tool, shown, context), context, refused_result, Single)
        return Flowable(
            lambda: passage.items(call.to_flowable(), lambda: same_value(shown, args))
        ).last_or_error()


def refused_result(refusal: Refusal) -> Json:
    return {"error": refusal.message}


class _Source:
    """What a hook is given: the hooks after it round the call, which exist only once all have been asked."""

    inside: Flowable[Any] | None = None
    dispatch: Dispatch | None = None
    is_subscribed = False

    def stream(self, kind: type[Flowable[Any] | Single[Any]]) -> Flowable[Any] | Single[Any]:
        """Not kept here, since that cycle would be left for the collector after every call."""
        items = Flowable(self._items)
        return items if kind is Flowable else items.last_or_error()

    def _items(self) -> AsyncGenerator[Any, None]:
        if self.inside is None or self.dispatch is None:
            raise TypeError(
                "A gate hook subscribed to its source before it returned, when other rules were still to be "
                "asked. Return source with operators on it, or an async generator that reads it."
            )
        self.is_subscribed = True
        self.dispatch.subscribed()
        return _watched(self.inside, self.dispatch) if self.dispatch.watches_items else aiter(self.inside)


@dataclass(slots=True)
class _Passage:
    """One call's way through the gate."""

    hooks: Sequence[Hook]
    args: tuple[Any, ...]
    context: Context
    instead: Callable[[Refusal], Any]
    kind: type[Flowable[Any] | Single[Any]]

    async def items(self, call: Flowable[Any], is_unchanged: Callable[[], bool]) -> AsyncGenerator[Any, None]:
        layers: list[tuple[_Source, Dispatch, Flowable[Any]]] = []
        try:
            recorder = scope_of(self.context).recorder
            for hook in self.hooks:
                source = _Source()
                dispatch = new_dispatch((*self.args, source.stream(self.kind)), recorder, (hook,))
                if (wrapped := await self._ask(dispatch, hook)) is not None:
                    layers.append((source, dispatch, wrapped))
            if not is_unchanged():
                raise _changed(self.hooks)
            for depth, (source, dispatch, wrapped) in enumerate(reversed(layers), 1):
                source.inside, source.dispatch = call, dispatch
                call = self._layer(source, dispatch, wrapped)
                call = call if depth % _LAYERS_PER_STACK else on_own_stack(call)
            async with call.open() as items:
                async for item in items:
                    yield item
        except Refusal as refusal:
            yield self.instead(refusal)
        finally:
            for source, dispatch, _ in layers:  # Those that no one subscribed to.
                dispatch.end(went_on=True)
                source.inside = source.dispatch = None

    async def _ask(self, dispatch: Dispatch, hook: Hook) -> Flowable[Any] | None:
        """The hook's stream, or None if it lets the call through as it is."""
        try:
            returned = dispatch.ask(hook)
            if type(returned) is CoroutineType:
                (returned,) = await settled(_boxed(returned))
            if returned is not None and returned is not dispatch.args[-1] and returned is not EMPTY:
                return as_flowable(returned)
        except Refusal as refusal:
            self._refuse(dispatch, refusal)
            raise
        except BaseException as ending:
            dispatch.fail(ending)
        dispatch.end()
        return None

    def _layer(self, source: _Source, dispatch: Dispatch, wrapped: Flowable[Any]) -> Flowable[Any]:
        hook = dispatch.hook

        async def checked() -> AsyncGenerator[Any, None]:
            item = None
            try:
                async with opened(wrapped) as items:
                    async for item in items:
                        dispatch.gave(
                            hook.check_type(item) if source.is_subscribed else dispatch.accept(item)
                        )
                        yield item
                        dispatch.took()
                if item is None and not source.is_subscribed:
                    raise LookupError(f"The {hook} ended with no answer. Return source, or raise Refusal.")
            except BaseException as ending:
                if isinstance(ending, Refusal):
                    self._refuse(dispatch, ending)
                elif isinstance(ending, Exception) and not has_origin(ending):
                    note_origin(ending, str(hook))
                dispatch.end(ending, went_on=source.is_subscribed)
                raise
            dispatch.end(went_on=source.is_subscribed)

        return Flowable(checked)

    def _refuse(self, dispatch: Dispatch, refusal: Refusal) -> None:
        if is_its_own := not refusal.by:
            refusal.by = dispatch.hook.name
            dispatch.answered(self.instead(refusal))
        dispatch.end(went_on=not is_its_own)


async def _boxed(answer: Any) -> tuple[Any]:
    """A stream that an `async def` returns must not be followed yet."""
    return (await answer,)


async def _watched(source: Flowable[Any], dispatch: Dispatch) -> AsyncGenerator[Any, None]:
    try:
        async with source.open() as items:
            async for item in items:
                dispatch.took(item)
                yield item
    finally:
        dispatch.took()


def _is_same_request(shown: LlmRequest, request: LlmRequest) -> bool:
    one, other = ([each.model, each.config, each.peek_contents()] for each in (shown, request))
    return one == other or same_value(one, other)  # `==` is quicker, and false of a client and its copy.


def _changed(hooks: Sequence[Hook]) -> TypeError:
    method, names = hooks[0].point.method, ", ".join(repr(hook.name) for hook in hooks)
    return TypeError(
        f"One of the plugins {names} changed the call in {method}, where other rules may have judged it "
        f"already. Make that change in {method.replace('gate', 'wrap')}."
    )
