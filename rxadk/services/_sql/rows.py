"""Between rows and values. A row that cannot be read is named, with its session."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rxadk.data import Event, State
from rxadk.data.internal import clone_to_keep, refusal, split_by_scope
from rxadk.services._codec import decode, digest, encode, encode_model, escape, unescape
from rxadk.services._errors import SessionKey, SessionStoreError, described
from rxadk.services._sessions import SessionSummary

_DAMAGE = (ValueError, TypeError, RecursionError)

logger = logging.getLogger("rxadk")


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
        raise TypeError(refusal(name, error)) from None


def read_state(
    database: str, key: SessionKey, rows: Iterable[Any], *, in_list: bool = False
) -> dict[str, Any]:
    """In a list of sessions, a damaged key is logged and left out, so that the rest can still be seen."""
    state = {}
    for row in sorted(rows, key=lambda row: str(row.name)):
        try:
            state[_name(row.name)] = decode(row.value)
        except _DAMAGE as error:
            damage = (
                f"State key {row.name[:200]!r} of {described(key)} is damaged in {database}: {error}. "
                f"Mend or delete its row in rxadk_state, whose owner is {row.owner!r}."
            )
            if not in_list:
                raise SessionStoreError(damage) from error
            logger.warning("%s The session is listed without that key.", damage)
    return state


def read_summaries(database: str, rows: Iterable[Any]) -> list[SessionSummary]:
    summaries = []
    for id_, app, user, session, count, updated in rows:
        try:
            summaries.append(
                SessionSummary(_name(app), _name(user), _name(session), int(count), float(updated))
            )
        except _DAMAGE as error:
            logger.warning(
                "Session %r of user %r is damaged in %s, and is not listed: %s. Its id in rxadk_sessions is %r.",
                *(session, user, database, error, id_),
            )
    return summaries


def _name(stored: object) -> str:
    if not isinstance(stored, str):
        raise TypeError("a name is not text")
    return unescape(stored)
