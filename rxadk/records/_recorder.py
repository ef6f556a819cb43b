"""Publishing the dispatch record."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import reactivex
from reactivex.abc import ObserverBase
from reactivex.disposable import Disposable

from rxadk.records._records import Outcome, Record
from rxadk.rx import now

if TYPE_CHECKING:
    from rxadk.context import Context, InvocationContext

logger = logging.getLogger("rxadk")


class Recorder:
    """Call sites test `observers` first, which is all that recording costs when no one listens."""

    def __init__(self) -> None:
        self.observers: tuple[ObserverBase[Record], ...] = ()
        self.order = itertools.count()
        self.records: reactivex.Observable[Record] = reactivex.create(self._subscribe)
        self._lock = threading.RLock()  # Observers get one signal at a time, as Rx promises.
        self._completed = False

    def _subscribe(self, observer: ObserverBase[Record], _: object) -> Disposable:
        def unsubscribe() -> None:
            with self._lock:
                self.observers = tuple(other for other in self.observers if other is not observer)

        with self._lock:
            self.observers += (observer,)
        if self._completed:
            observer.on_completed()
        return Disposable(unsubscribe)

    def publish(self, record: Record) -> None:
        self._signal(lambda observer: observer.on_next(record))

    def complete(self) -> None:
        self._completed = True
        self._signal(lambda observer: observer.on_completed())

    def _signal(self, send: Callable[[ObserverBase[Record]], None]) -> None:
        with self._lock:
            for observer in self.observers:
                try:
                    send(observer)
                except Exception:
                    logger.exception("A subscriber to the dispatch record failed; the run goes on.")


class Span:
    """A record that has begun. As a context manager it ends with the block, however that ends."""

    def __init__(self, recorder: Recorder, kind: type[Record], context: Any, **fields: Any) -> None:
        self._recorder, self._kind = recorder, kind
        self.fields: dict[str, Any] = fields | {
            "outcome": Outcome.PASSED,
            "context": context,
            "invocation_id": getattr(context, "invocation_id", ""),
            "agent_name": getattr(context, "agent_name", ""),
            "start": now(),
            "start_order": next(recorder.order),
        }

    def end(self, ending: BaseException | None = None) -> Outcome:
        """Publish the record. `ending` is the error or the cancellation, if there was one."""
        fields = self.fields
        if isinstance(ending, Exception):
            fields.update(outcome=Outcome.FAILED, error=ending)
        elif ending is not None:
            fields["outcome"] = Outcome.CANCELLED
        self._recorder.publish(self._kind(**fields, end=now(), end_order=next(self._recorder.order)))
        outcome: Outcome = fields["outcome"]
        return outcome

    def never_asked(self, hidden_by: str | None) -> None:
        self.fields.update(outcome=Outcome.NEVER_ASKED, hidden_by=hidden_by)
        self.end()

    def __enter__(self) -> dict[str, Any]:
        return self.fields

    def __exit__(self, kind: object, ending: BaseException | None, traceback: object) -> None:
        self.end(ending)


class _Unrecorded:
    def __enter__(self) -> dict[str, Any]:
        return {}

    def __exit__(self, *_: object) -> None:
        pass


_UNRECORDED = _Unrecorded()


def recorded(
    kind: type[Record], name: str, context: Context | InvocationContext, **fields: Any
) -> Span | _Unrecorded:
    """`with recorded(...) as fields:` publishes a record of the block, if anyone listens."""
    recorder = context.invocation_context.plugin_manager._recorder
    return Span(recorder, kind, context, name=name, **fields) if recorder.observers else _UNRECORDED


def record_never_asked(kind: type[Record], name: str, context: Context, **fields: Any) -> None:
    if isinstance(span := recorded(kind, name, context, **fields), Span):
        span.never_asked(context._answered_by)
