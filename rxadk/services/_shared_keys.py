"""Writing `user:` and `app:` keys only if they still have the values that were read."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from rxadk.data import Session, State, StateConflictError
from rxadk.data.internal import same_value
from rxadk.services._codec import decode, encode
from rxadk.services._holding.hold import Hold

_SHARED = (State.APP_PREFIX, State.USER_PREFIX)


def check_expected(expected: Mapping[str, Any]) -> None:
    for key in expected:
        if not _is_shared(key):
            raise ValueError(
                f"append_event_if compares only 'user:' and 'app:' keys, and {key!r} is neither. "
                "To keep others from changing a session's own keys, use hold_session."
            )


def require_unchanged(expected: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    stored = values_of(expected, state)
    if current := {key: value for key, value in stored.items() if not _is_kept_as(expected[key], value)}:
        raise StateConflictError(current)


def values_of(keys: Iterable[str], state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: state.get(key, State.REMOVED) for key in keys}


@asynccontextmanager
async def holding_keys(
    service: object, session: Session, keys: Iterable[str], purpose: str = "retrying"
) -> AsyncIterator[list[Hold]]:
    """Keep out the blocks of this process that have the same service and purpose, and any of these shared keys.

    A loop that retries after a `StateConflictError` runs in one. Otherwise each success would fail every
    other loop's try, and n writers of one key would make n * n tries.
    """
    holds: list[Hold] = []
    async with AsyncExitStack() as entered:
        for key in sorted(set(filter(_is_shared, keys))):  # One order, so two blocks cannot deadlock.
            user_id = session.user_id if key.startswith(State.USER_PREFIX) else ""
            holds.append(_KeyHold(service, (session.app_name, user_id, key, purpose)))
            await entered.enter_async_context(holds[-1])
        yield holds


class _KeyHold(Hold):
    can_wait_for_others = False

    def subject(self) -> str:
        return f"the state key {self.key[2]!r} in app {self.key[0]!r}"


def _is_shared(key: object) -> bool:
    return isinstance(key, str) and key.startswith(_SHARED)


def _is_kept_as(written: object, stored: object) -> bool:
    """A database gives a `Counter` back as a dict and a `StrEnum` as a str, and that is no change."""
    if same_value(written, stored):
        return True
    try:
        return same_value(decode(encode(written)), stored)
    except (TypeError, ValueError):
        return False
