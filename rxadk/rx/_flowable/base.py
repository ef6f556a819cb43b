"""What the groups of a `Flowable`'s methods share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from rxadk import rx
from rxadk.rx._engine.source import Read
from rxadk.rx._operators.upstream import Upstream
from rxadk.rx._stream import Stream

T_co = TypeVar("T_co", covariant=True)


class FlowableBase(Stream[T_co]):
    _items: Iterable[Any] | None = None  # Set by from_iterable, for fusion.
    _is_passive = True  # Between items nothing happens until the next is read, so no one need listen.

    def _like(self, read: Read, upstream: Upstream | None = None) -> rx.Flowable[Any]:
        return rx.Flowable._reading(read, upstream or self._upstream)

    def _through(self, read: Read, upstream: Upstream | None = None) -> rx.Flowable[Any]:
        return rx.Flowable._reading(read, upstream or self._upstream, is_passive=self._is_passive)

    if TYPE_CHECKING:

        def _around(self, read: Read) -> rx.Flowable[Any]: ...
        def _on_end(
            self, action: Callable[..., object], on_end: Callable[[Any], object]
        ) -> rx.Flowable[Any]: ...
        def _each_maybe(self, mapper: Callable[[Any], Any]) -> rx.Flowable[Any]: ...

    def _stream_of(self, source: Any) -> Stream[Any]:
        return rx.Flowable._from(source)
