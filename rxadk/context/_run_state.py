"""A run's state: what is stored, and the changes that are on their way to the store."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rxadk.context._call_state import CallState
from rxadk.context._journal import is_inside
from rxadk.data import Event, State, StateConflictError, StepOutcome
from rxadk.data.internal import apply_delta, private_copy, same_value

_SHARED = (State.APP_PREFIX, State.USER_PREFIX)


class LastWrite(NamedTuple):
    """Who wrote a key last. Each is a new object, so a reader tells by identity whether there has been another."""

    place: str


_UNPUBLISHED = LastWrite("")


@dataclass(eq=False, slots=True)
class Change:
    """One write. No one edits its value in place, so the run's readers share it."""

    key: str
    value: Any  # `State.REMOVED` deletes the key.
    owner: object  # One owner's changes are dropped together.
    follows_read: bool = False
    function: Callable[[Any], Any] | None = None  # From `modify`: gives the value from the one before it.
    base: Any = None  # What `function` was last given.
    event_id: str | None = None  # The event that will carry it to the store.
    is_done: bool = False  # Its step has finished, so it outlasts the failure of whatever carries it.
    written: LastWrite = _UNPUBLISHED
    is_withdrawn: bool = False
    is_draft: bool = False  # An output of a step inside an `AgentTool` call.

    @property
    def is_blind(self) -> bool:
        return not (self.follows_read or self.function)

    def applied_to(self, value: Any) -> Any:
        if self.function is not None and self.base is not value:
            self.value = self.function(value)
            self.base = value
        return self.value


class RunState:
    """All the steps of a run see a change once it is published. It is stored with its event, or withdrawn."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values  # The session's own dict: the stored values, with the published changes.
        self.lock = threading.RLock()  # Blocking tools run on threads.
        self.last_writes: dict[str, LastWrite] = {}
        # By key and the place of a tool or an instruction, the write that it last read.
        self.readers: dict[str, dict[str, LastWrite | None]] = {}
        self.conflict: Exception | None = None  # Raised once the results of its step are stored.
        self._stored = values.copy()
        self._pending: dict[str, list[Change]] = {}
        # By event id and key, each value that we gave the event. A hook may hold a copy with an earlier one.
        self._sealed: dict[str, dict[str, list[Any]]] = {}
        self._set_aside: dict[str, list[Change]] = {}  # By event id.
        self._spoilt: set[str] = set()  # The ids of events whose output was dropped.

    def last_write(self, key: str, call: CallState | None) -> LastWrite | None:
        own = call and call.own_write(key)
        return own.change.written if own else self.last_writes.get(key)

    def was_overtaken(self, key: str, read: LastWrite | None, place: str, call: CallState | None) -> bool:
        """Whether a step that runs beside the one at `place` has written `key` since that one read it."""
        last = self.last_write(key, call)
        if last is None or last is read:
            return False
        return not (is_inside(place, last.place) or is_inside(last.place, place))

    def write_output(self, event: Event, key: str, value: Any, place: str, call: CallState | None) -> None:
        """An agent that has read its own `output_key` has built on that value, and can clash like any reader.

        Inside an `AgentTool` call, a key of the session is that call's own draft.
        """
        with self.lock:
            reads = self.readers.get(key, {})
            is_draft = call is not None and not key.startswith(_SHARED)
            follows_read = place in reads and not is_draft
            if event.id in self._set_aside or self._carried(event.id, key):  # A wrap hook has had the reply.
                event.actions.state_delta[key] = value
                self.adopt(event, place, call)
            elif follows_read and self.was_overtaken(key, reads[place], place, call):
                self.drop(event.id, StateConflictError({key: self.values.get(key, State.REMOVED)}))
            else:
                self.publish(
                    change := Change(key, value, event.id, follows_read, is_draft=is_draft), place, call
                )
                self.seal(event, [change])

    def publish(self, change: Change, place: str, call: CallState | None = None) -> None:
        with self.lock:
            change.is_withdrawn = False
            apply_delta(
                self.values, {change.key: change.applied_to(self.values.get(change.key, State.REMOVED))}
            )
            self._pending.setdefault(change.key, []).append(change)
            self.last_writes[change.key] = change.written = LastWrite(place)
            if call is not None:
                call.note(change)

    def withdraw(self, changes: Iterable[Change]) -> None:
        with self.lock:
            for change in list(changes):
                if change in (chain := self._pending.get(change.key, [])):
                    chain.remove(change)
                    change.is_withdrawn = True
                    self._show(change.key)

    def seal(self, event: Event, changes: list[Change]) -> None:
        """Have `event` carry these published changes. For one key, the last of them is the latest."""
        sealed = self._sealed.setdefault(event.id, {})
        for change in changes:
            change.event_id = event.id
            sealed[change.key] = [change.value]
        for key in dict.fromkeys(change.key for change in changes):
            event.actions.state_delta[key] = private_copy(key, sealed[key][0])

    def put_in_order(self, changes: list[Change]) -> list[Change]:
        """`changes`, as they take effect: blind writes to one key in this order, and others as they happened."""
        ordered = []
        with self.lock:
            for key in dict.fromkeys(change.key for change in changes):
                chain = self._pending.get(key, [])
                ours = [change for change in changes if change in chain]
                if len(ours) == len(chain) and all(change.is_blind for change in chain):
                    chain[:] = ours
                    self._show(key)
                ordered += [change for change in chain if change in ours]
        return ordered

    def adopt(self, event: Event, place: str, call: CallState | None = None) -> None:
        """Follow what a hook or a custom agent has put in the event's delta, or taken out."""
        delta = event.actions.state_delta
        if not delta and event.id not in self._sealed:
            return
        with self.lock:
            for change in self._set_aside.pop(event.id, ()):
                self.publish(change, place)
            sealed = self._sealed.setdefault(event.id, {})
            for key in sealed.keys() - delta.keys():
                del sealed[key]
                self.withdraw(self._carried(event.id, key))
            for key, value in delta.items():
                if not any(same_value(given, value) for given in sealed.get(key, ())):
                    sealed[key] = [private_copy(key, value)]
                    self._overwrite(Change(key, sealed[key][0], event.id, event_id=event.id), place, call)

    def set_aside(self, event: Event) -> None:
        """Withdraw the changes of an event that was not stored. If it comes again, so do they, as they were made."""
        with self.lock:
            keys = self._sealed.get(event.id, ())
            if changes := [change for key in keys for change in self._carried(event.id, key)]:
                self._set_aside[event.id] = changes
                self.withdraw(changes)

    def take(self, event_id: str) -> list[Change]:
        """The changes of an event that will never reach the store. They stay published."""
        with self.lock:
            return [
                change for key in self._sealed.pop(event_id, ()) for change in self._carried(event_id, key)
            ]

    def unseal_done(self, event: Event) -> list[Change]:
        """Take from an event that was not stored the changes of finished steps, which a later one must carry."""
        done = []
        with self.lock:
            for key in self._sealed.get(event.id, ()):
                carried = self._carried(event.id, key)
                for change in [each for each in carried if each.is_done]:
                    change.event_id = None
                    done.append(change)
                if carried and all(change.is_done for change in carried):
                    event.actions.state_delta.pop(key, None)
        return done

    def prepare(self, event: Event) -> dict[str, Any] | None:
        """Bring the event's delta up to date. If it writes shared keys, give the values that it counts on."""
        if event.id in self._spoilt and event.outcomes:  # So that its step runs again, on the new value.
            event.outcomes = dict.fromkeys(event.outcomes, StepOutcome.FAILED)
        if event.id not in self._sealed:
            return None
        expected: dict[str, Any] | None = None
        with self.lock:
            for key, given in self._sealed[event.id].items():
                chain = self._to_store(event.id, key)
                if not chain:  # A later write has been stored, or it clashed.
                    event.actions.state_delta.pop(key, None)
                    continue
                if (value := self._result(key, chain)) is not given[-1]:
                    given.append(value)
                if len(given) > 1:
                    event.actions.state_delta[key] = private_copy(key, value)
                if key.startswith(_SHARED):
                    expected = expected or {}
                    if not chain[0].is_blind:
                        expected[key] = self._stored.get(key, State.REMOVED)
        return expected

    def rebase(self, conflict: StateConflictError) -> None:
        """Take on what another session has stored. Whoever wrote after reading the old value has clashed."""
        with self.lock:
            apply_delta(self._stored, conflict.current)
            for key in conflict.current:
                self.last_writes[key] = LastWrite("another session")
                for change in list(self._pending.get(key, ())):
                    if change.is_blind:
                        break
                    if change.follows_read:
                        self.drop(change.owner, conflict)
                self._show(key)

    def drop(self, owner: object, error: Exception) -> None:
        self.conflict = self.conflict or error
        if isinstance(owner, str):
            self._spoilt.add(owner)
        self.withdraw(each for chain in self._pending.values() for each in chain if each.owner is owner)

    def changes_to_store(self, event: Event, key: str) -> list[Change]:
        with self.lock:
            return self._to_store(event.id, key)

    def is_sealed(self, event: Event) -> bool:
        return event.id in self._sealed

    def committed(self, event: Event) -> None:
        with self.lock:
            for key in self._sealed.pop(event.id):
                stored = self._to_store(event.id, key)
                self._pending[key] = [each for each in self._pending.get(key, ()) if each not in stored]
                if key in event.actions.state_delta:
                    apply_delta(self._stored, {key: private_copy(key, event.actions.state_delta[key])})
                self._show(key)

    def raise_conflict(self) -> None:
        if self.conflict is not None:
            raise self.conflict

    def _carried(self, event_id: str, key: str) -> list[Change]:
        return [change for change in self._pending.get(key, ()) if change.event_id == event_id]

    def _to_store(self, event_id: str, key: str) -> list[Change]:
        """The event's changes, with the earlier ones of other steps that they build on or replace."""
        if not (own := self._carried(event_id, key)):
            return []
        chain = self._pending[key]
        chain = chain[: chain.index(own[-1]) + 1]
        return own if all(change.function for change in chain) else chain

    def _overwrite(self, change: Change, place: str, call: CallState | None) -> None:
        if carried := self._carried(change.event_id or "", change.key):
            last = carried[-1]
            last.follows_read = not last.is_blind
            last.function = None
            last.value = change.value
            self._show(change.key)
        else:
            self.publish(change, place, call)

    def _result(self, key: str, chain: list[Change]) -> Any:
        value = self._stored.get(key, State.REMOVED)
        for change in chain:
            value = change.applied_to(value)
        return value

    def _show(self, key: str) -> None:
        value = self._stored.get(key, State.REMOVED)
        for change in list(self._pending.get(key, ())):
            try:
                value = change.applied_to(value)
            except Exception as error:  # The user's function cannot take the value that it now follows.
                self.drop(change.owner, error)
                return
        apply_delta(self.values, {key: value})
