"""Between rows and values. A row that cannot be read is named, with its session."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rxadk.data import Event, State
from rxadk.data.internal import clone_to_keep, refusal, split_by_scope
from rxadk.services._codec import decode, digest, encode, encode_model, escape, unescape
from rxadk.services._errors import SessionKey, SessionStoreError, UnstorableStateError, described
from rxadk.services._sessions import SessionSummary

_DAMAGE = (ValueError, TypeError, RecursionError)


class KeyWrite(NamedTuple):
    owner: str
    name_digest: str
    name: str
    value: str | None  # None deletes the key.


def event_text(event: Event) -> str:
    try:
        encoded = encode_model(event)
        Event.model_validate(decode(encoded))  # One that cannot be read would close the session for good.
    except (TypeError, ValueError) as error:
        raise ValueError(f"The event from {event.author!r} cannot be stored: {error}") from error
    return encoded


def read_event(database: str, key: SessionKey, row: Any) -> Event:
    try:
        return clone_to_keep(Event.model_validate(decode(row.event)))
    except _DAMAGE as error:
        raise SessionStoreError(
            f"Event {row.number} of {described(key)} cannot be read from {database}. It is damaged, "
            f"or was written with a newer google-genai than this one: {error}"
        ) from error


def key_writes(owners: dict[str, str], delta: Mapping[str, Any]) -> list[KeyWrite]:
    """Sorted, so that two transactions take their row locks in the same order and cannot deadlock."""
    return sorted(
        KeyWrite(owner, digest(name), escape(name), _value_text(name, value))
        for owner, share in zip(owners.values(), split_by_scope(delta), strict=True)
        for name, value in share.items()
    )


def _value_text(name: str, value: object) -> str | None:
    try:
        return None if isinstance(value, str) and value == State.REMOVED else encode(value)
    except TypeError as error:
        refused = UnstorableStateError(refusal(name, error))
        refused.key = name
        raise refused from None


def read_state(database: str, key: SessionKey, rows: Iterable[Any]) -> dict[str, Any]:
    state = {}
    for row in sorted(rows, key=lambda row: str(row.name)):
        try:
            state[_name(row.name)] = decode(row.value)
        except _DAMAGE as error:
            raise SessionStoreError(
                f"State key {row.name[:200]!r} of {described(key)} is damaged in {database}: {error}. "
                f"Mend or delete its row in rxadk_state, whose owner is {row.owner!r}."
            ) from error
    return state


def read_summary(database: str, row: Any) -> SessionSummary:
    id_, app, user, session, count, updated = row
    try:
        return SessionSummary(_name(app), _name(user), _name(session), int(count), float(updated))
    except _DAMAGE as error:
        raise SessionStoreError(
            f"The row of {described((app, user, session))} is damaged in {database}: {error}. "
            f"Mend it in rxadk_sessions, where its id is {id_!r}, or delete the session."
        ) from error


def _name(stored: object) -> str:
    if not isinstance(stored, str):
        raise TypeError("a name is not text")
    return unescape(stored)
