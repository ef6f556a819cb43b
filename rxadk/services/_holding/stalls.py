"""Finding the waits for a session that cannot end, and ending them.

What is certain is settled when a wait begins. The watchdog settles the rest, once it has lasted a while.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from rxadk.rx.internal import (
    Actor,
    BlockedThread,
    VirtualLoop,
    after_fork,
    callers,
    host_of,
    is_virtual,
    thread_actor,
    waiting_for,
    watch,
)
from rxadk.services._errors import SessionBusyError, SessionStoreError
from rxadk.services._holding.reading import Offer, run_ahead

if TYPE_CHECKING:
    from rxadk.services._holding.hold import Hold

GRACE = 1.0  # Seconds for which a task's waiter, or a loop that has stopped, is taken to be coming back.
WARN_AFTER = 30.0

logger = logging.getLogger("rxadk")

_waits: set[Wait] = set()
locked: set[Hold] = set()  # These keep other processes out, so they are watched though no one waits here.
_unanswered: WeakKeyDictionary[Hold, float] = (
    WeakKeyDictionary()
)  # When its stopped loop was asked to answer.
after_fork(_waits.clear)
after_fork(locked.clear)


class Wait:
    """A `with` block in which `hold` waits for its session."""

    def __init__(self, hold: Hold) -> None:
        self.hold = hold
        self._underneath = thread_actor()
        self._holder = hold.blocker()
        self._began = self._behind_since = time.monotonic()
        self._offer_seen: Offer | None = None
        self._has_warned = False

    def __enter__(self) -> None:
        if self._holder is not None:
            self._settle_at_once(self._holder)
        if not is_virtual():
            _waits.add(self)
            watch(look)

    def __exit__(self, *_: object) -> None:
        _waits.discard(self)

    def _settle_at_once(self, holder: Hold) -> None:
        _take_from_dead_host(holder)
        if (offer := holder.offer) is not None:
            # A run beside the holder, as under `merge`, does not hold up its reader.
            ours = self.waiters() if holder.is_paused else set(callers(self.hold.actor, past_siblings=False))
            if not ours.isdisjoint(callers(holder.actor, past_siblings=holder.is_paused)):
                run_ahead(holder, offer, inline=True)
        elif holder.actor in callers(self.hold.actor):
            self.break_cycle(holder, [])
            self.hold.require_held()

    def waiters(self) -> set[Actor]:
        return waiting_for(self.hold.actor, self._underneath)

    def look(self, now: float) -> Hold | None:
        """Settle what concerns this wait alone. Gives the holder, if the wait is old enough to be in a cycle."""
        if (holder := self.hold.blocker()) is not self._holder:
            self._holder, self._behind_since, self._has_warned = holder, now, False
        self._check_time(now - self._behind_since)
        if holder is None:
            return None
        if (offer := holder.offer) is None:
            return holder if now - self._began > GRACE else None
        seen, self._offer_seen = self._offer_seen, offer
        if offer is seen and (holder.is_paused or not self.waiters().isdisjoint(callers(holder.actor))):
            run_ahead(holder, offer, inline=False)
        return None

    def break_cycle(self, holder: Hold, others: list[Hold]) -> None:
        """`holder` waits for this wait, by way of the sessions of `others`."""
        if holder.is_ending and holder.can_let_go_early:
            holder.abandon()
            return
        way = "".join(f", which waits for {each.subject()}, held by {_name(each)}" for each in others)
        self.hold.abandon(
            SessionBusyError(
                f"This run would wait for ever for {holder.subject()}. It is held by {_name(holder)}{way}, "
                "which is waiting for this run, as in a hook or a tool. Use another session_id, or start this "
                "run without waiting for it, as with .subscribe(...), and it goes next."
            )
        )

    def _check_time(self, waited: float) -> None:
        hold, is_late = self.hold, self.hold.timeout is not None and waited > self.hold.timeout
        if is_late or (waited > WARN_AFTER and not self._has_warned):
            holder = _name(self._holder) if self._holder else hold.stranger()
            fact = f"A run has waited {waited:.0f} s for {hold.subject()}, which is held by {holder}."
            if is_late:
                advice = "Cancel the holder, or give runs longer with Runner(session_timeout=...)."
                hold.abandon(SessionBusyError(f"{fact} {advice}"))
            else:
                self._has_warned = True
                logger.warning("%s", fact)


def look() -> bool:
    """The watchdog's check. True while there is anything to watch."""
    # A wait on a loop that has ended never leaves its block.
    _waits.difference_update([wait for wait in list(_waits) if wait.hold.actor is None])
    now, waits = time.monotonic(), list(_waits)
    for hold in {*locked, *(each for wait in waits for each in (wait.hold, wait.hold.blocker()) if each)}:
        _take_from_dead_host(hold)
    blocked = {wait: holder for wait in waits if (holder := wait.look(now))}
    if cycle := next(_cycles(blocked), None):
        wait, holder, others = cycle
        wait.break_cycle(holder, others)
    return bool(_waits or locked)


def _cycles(blocked: dict[Wait, Hold]) -> Iterator[tuple[Wait, Hold, list[Hold]]]:
    by_actor: dict[Actor, set[Hold]] = {}
    for holder in blocked.values():
        by_actor.setdefault(holder.actor, set()).add(holder)
    waits_of: dict[Hold, list[Wait]] = {}
    for wait in blocked:
        for actor in wait.waiters() & by_actor.keys():
            for holder in by_actor[actor] - {wait.hold}:
                waits_of.setdefault(holder, []).append(wait)
    for first in waits_of:
        paths, seen = [[first]], {first}
        for path in paths:
            for wait in waits_of.get(path[-1], ()):
                if (holder := blocked[wait]) is first:
                    yield wait, first, path[1:]
                elif holder not in seen:
                    seen.add(holder)
                    paths.append([*path, holder])


def _take_from_dead_host(hold: Hold) -> None:
    host = host_of(hold.actor)
    if host is None or isinstance(host, VirtualLoop):
        return
    if host.is_closed():
        hold.abandon(_lost(hold, "the event loop or the blocking call that ran it has ended"))
    elif not isinstance(host, BlockedThread) and not host.is_running():
        # A loop that is run a little at a time looks stopped at almost every moment, so it is asked.
        if (asked := _unanswered.get(hold)) is None:
            _unanswered[hold] = time.monotonic()
            with suppress(RuntimeError):  # It has just been closed.
                host.call_soon_threadsafe(_unanswered.pop, hold, None)
        elif time.monotonic() - asked > GRACE:
            hold.abandon_if_wanted(_lost(hold, "its event loop stopped while another run waited"))


def _lost(hold: Hold, why: str) -> Exception:
    return SessionStoreError(
        f"This run lost its hold on {hold.subject()}, because {why}. It stores nothing more: "
        "send the message again."
    )


def _name(holder: Hold) -> str:
    if holder.invocation_id is None:
        return "a hold_session block of this process, or a run that is still waiting for the database"
    reading = ", whose reader has not asked for its next event" if holder.offer else ""
    return f"the run {holder.invocation_id}{reading}"
