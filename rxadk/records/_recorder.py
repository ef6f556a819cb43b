"""Publishing the dispatch record."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import reactivex
from reactivex.abc import ObserverBase
from reactivex.disposable import Disposable

from rxadk.records._edits import Edit
from rxadk.records._records import HookRecord, Moment, MomentRecord, Outcome, Record
from rxadk.rx import now
from rxadk.rx.internal import after_fork
from rxadk.text import Refusal
from rxadk.text.internal import log_error

if TYPE_CHECKING:
    from rxadk.context import InvocationContext
    from rxadk.context.internal import AgentScope, Step

RunFilter = Callable[["InvocationContext"], bool]

logger = logging.getLogger("rxadk")

_SUBSCRIBER_FAILED = "A subscriber to the dispatch record failed; the run goes on."
_PASSED, _new, _set = Outcome.PASSED, object.__new__, object.__setattr__


class Recorder:
    """Call sites test `observers` first, which is all that recording costs when no one listens."""

    def __init__(self) -> None:
        self.observers: tuple[ObserverBase[Record], ...] = ()
        self.detailed: dict[ObserverBase[Record], RunFilter] = {}  # Some of the observers. Never edited.
        self.order = itertools.count()
        self.records: reactivex.Observable[Record] = _Records(self)
        self.lock = threading.RLock()  # Observers get one signal at a time, as Rx promises.
        self._completed = False
        _RECORDERS.add(self)

    def subscribe(self, observer: ObserverBase[Record], when: RunFilter | None = None) -> Disposable:
        def unsubscribe() -> None:
            with self.lock:
                self.observers = tuple(other for other in self.observers if other is not observer)
                self.detailed = {other: its for other, its in self.detailed.items() if other is not observer}

        with self.lock:
            self.observers += (observer,)
            if when is not None:
                self.detailed = {**self.detailed, observer: when}
        if self._completed:
            observer.on_completed()
        return Disposable(unsubscribe)

    def is_detailed(self, context: Any) -> bool:
        """Whether anyone wants the details of the run that `context` belongs to."""
        if not self.detailed or context is None:
            return False
        try:
            for when in self.detailed.values():
                if when(context.invocation_context):
                    return True
        except Exception as error:
            log_error(context.invocation_context.exit, _SUBSCRIBER_FAILED, error)
        return False

    def publish(self, record: Record) -> None:
        with self.lock:
            for observer in self.detailed if type(record) is MomentRecord else self.observers:
                try:
                    observer.on_next(record)
                except Exception as error:
                    exit = record.context.invocation_context.exit if record.context else None
                    log_error(exit, _SUBSCRIBER_FAILED, error)

    def complete(self) -> None:
        self._completed = True
        with self.lock:
            for observer in self.observers:
                try:
                    observer.on_completed()
                except Exception:
                    logger.exception(_SUBSCRIBER_FAILED)


def _renew_locks() -> None:
    """A thread that held one at the fork is not in the child to release it."""
    for recorder in _RECORDERS:
        recorder.lock = threading.RLock()


_RECORDERS: WeakSet[Recorder] = WeakSet()
after_fork(_renew_locks)


class _Records(reactivex.Observable[Record]):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(lambda observer, _: recorder.subscribe(observer))
        self.recorder = recorder


def detailed(
    records: reactivex.Observable[Record], when: RunFilter = lambda invocation_context: True
) -> reactivex.Observable[Record]:
    """A runner's `records`, with `HookRecord.edits` filled in and with `MomentRecord`s.

    Finding edits means copying each hook's arguments, so it is done only while this has a subscriber, and only
    in the runs for which some subscriber's `when` is true.
    """
    if not isinstance(records, _Records):
        raise TypeError(
            "detailed takes a runner's dispatch records as they are. Apply operators to its result."
        )
    return reactivex.create(lambda observer, _: records.recorder.subscribe(observer, when))


def fields_for(context: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """`fields`, with the others of a record that is about to begin in `context`."""
    fields["outcome"], fields["context"] = _PASSED, context
    fields["invocation_id"] = getattr(context, "invocation_id", "")
    fields["agent_name"] = getattr(context, "agent_name", "")
    return fields


class Span:
    """A record that has begun. As a context manager it ends with the block, however that ends."""

    __slots__ = ("_kind", "_recorder", "fields")

    def __init__(self, recorder: Recorder, kind: type[Record], fields: dict[str, Any]) -> None:
        """`fields` becomes the record's own."""
        self._recorder, self._kind, self.fields = recorder, kind, fields
        fields["start"], fields["start_order"] = now(), next(recorder.order)

    def end(self, ending: BaseException | None = None) -> None:
        """Publish the record. `ending` is the error or the cancellation, if there was one."""
        fields, recorder = self.fields, self._recorder
        if ending is not None:
            is_error = isinstance(ending, Exception)
            fields.update(
                {"outcome": Outcome.FAILED, "error": ending} if is_error else {"outcome": Outcome.CANCELLED}
            )
        fields["end"], fields["end_order"] = now(), next(recorder.order)
        # A turn makes hundreds of records, and a frozen dataclass's __init__ costs more than all the rest.
        record = _new(self._kind)
        _set(record, "__dict__", fields)
        recorder.publish(record)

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


def recorded(kind: type[Record], name: str, at: AgentScope | Step, **fields: Any) -> Span | _Unrecorded:
    """`with recorded(...) as fields:` publishes a record of the block, if anyone listens."""
    recorder = at.recorder
    if not recorder.observers:
        return _UNRECORDED
    fields["name"] = name
    return Span(recorder, kind, fields_for(at.context, fields))


def record_never_asked(kind: type[Record], name: str, step: Step, **fields: Any) -> None:
    if isinstance(span := recorded(kind, name, step, **fields), Span):
        span.never_asked(step.answered_by)


def record_screening(place: Any, name: str, refusal: Refusal | None) -> None:
    """A guard has refused or cleaned some text. The record has none of that text."""
    did = (
        {"outcome": Outcome.ANSWERED, "answer": refusal.message}
        if refusal
        else {"edits": (Edit("text", "", ""),)}
    )
    with recorded(HookRecord, name, place, hook="screen_text", is_plugin=True, arguments={}) as record:
        record.update(did)


def record_moment(
    name: Moment, at: AgentScope | Step, value: Any, attempt: dict[str, Any] | None = None
) -> None:
    """`attempt` is what `with recorded(...)` gave for the model or tool call that is starting."""
    recorder = at.recorder
    if recorder.detailed and recorder.is_detailed(at.context):
        order = attempt.get("start_order") if attempt else None
        fields = {"name": name, "value": value, "attempt_order": order}
        Span(recorder, MomentRecord, fields_for(at.context, fields)).end()
