"""The three interfaces of Reactive Streams."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar, runtime_checkable

from rxadk.rx._engine.type_vars import T_co

T_contra = TypeVar("T_contra", contravariant=True)


@runtime_checkable
class Subscription(Protocol):
    """One subscriber's link to a publisher. Both methods may be called from any thread."""

    def request(self, count: float, /) -> None:
        """Ask for `count` more items, or `math.inf` for all. Less than 1 ends in `on_error(ValueError)`."""

    def cancel(self) -> None:
        """Stop the work. No more signals follow."""


@runtime_checkable
class Subscriber(Protocol[T_contra]):
    """Gets `on_subscribe`, then no more items than it has requested, then at most one ending."""

    def on_subscribe(self, subscription: Subscription, /) -> None:
        """Called first, and once. No item comes until `subscription.request` is called."""

    def on_next(self, item: T_contra, /) -> None:
        """One requested item. Signals never overlap."""

    def on_error(self, error: Exception, /) -> None:
        """The stream failed. This needs no request."""

    def on_complete(self) -> None:
        """The stream ended. This needs no request."""


class Publisher(Generic[T_co], ABC):
    """A source of items that sends only as many as each subscriber asks for."""

    @abstractmethod
    def subscribe(self, subscriber: Subscriber[T_co], /) -> object:
        """Start a new subscription, and hand it to `subscriber.on_subscribe`."""
