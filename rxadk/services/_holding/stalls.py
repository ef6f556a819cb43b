"""Finding the waits for a session that cannot end, and ending them.

What is certain is settled when a wait begins. The watchdog settles the rest, once it has lasted a while.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING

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
from rxadk.services._holding.reading import Suspension, run_ahead

if TYPE_CHECKING:
    from rxadk.services._holding.hold import Hold

GRACE = 1.0  # Seconds for which a task's waiter, or a loop that has stopped, is taken to be coming back.
WARN_AFTER = 30.0

logger = logging.getLogger("rxadk")

_waits: set[Wait] = set()
cross_process: set[Hold] = set()  # These keep other processes out, so they are always watched.
after_fork(_waits.clear)
after_fork(cross_process.clear)


class Wait:
    """A `with` block in which `hold` waits for its session."""

    def __init__(self, hold: Hold) -> None:
        self.hold = hold
        self._underneath = thread_actor()
        self._holder = hold.blocker()
        self._began = self._behind_since = time.monotonic()
        self._suspension_seen: Suspension | None = None
        self._has_warned = False

    def __enter__(self) -> None:
        if self._holder is not None:
            self._settle_at_once(self._holder)
        if not is_virtual():
            _waits.add(self)
            watch(check_all)

    def __exit__(self, *_: object) -> None:
        _waits.discard(self)

    def _settle_at_once(self, holder: Hold) -> None:
        _take_from_dead_host(holder)
        if (suspension := holder.suspension) is not None:
            # A run beside the holder, as under `merge`, does not hold up its reader.
            ours = self.waiters() if holder.is_paused else set(callers(self.hold.actor, past_siblings=False))
            if not ours.isdisjoint(callers(holder.actor, past_siblings=holder.is_paused)):
                run_ahead(holder, suspension, inline=True)
        elif holder.can_wait_for_others and holder.actor in callers(self.hold.actor):
            self.break_cycle(holder, [])
            self.hold.require_held()

    def waiters(self) -> set[Actor]:
        return waiting_for(self.hold.actor, self._underneath)

    def check(self, now: float) -> Hold | None:
        """Settle what concerns this wait alone. Gives the holder, if the wait is old enough to be in a cycle."""
        if (holder := self.hold.blocker()) is not self._holder:
            self._holder, self._behind_since, self._has_warned = holder, now, False
        self._check_time(now - self._behind_since)
        if holder is None or not holder.can_wait_for_others:
            return None
        if (suspension := holder.suspension) is None:
            return holder if now - self._began > GRACE else None
        seen, self._suspension_seen = self._suspension_seen, suspension
        if suspension is seen and (holder.is_paused or not self.waiters().isdisjoint(callers(holder.actor))):
            run_ahead(holder, suspension, inline=False)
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
            holder = _name(self._holder) if self._holder else hold.outside_holder()
            fact = f"A run has waited {waited:.0f} s for {hold.subject()}, which is held by {holder}."
            if is_late:
                advice = "Cancel the holder, or give runs longer with Runner(session_timeout=...)."
                hold.abandon(SessionBusyError(f"{fact} {advice}"))
            else:
                self._has_warned = True
                logger.warning("%s", fact)


def check_all() -> bool:
    """The watchdog's check. True while there is anything to watch."""
    # A wait on a loop that has ended never leaves its block.
    _waits.difference_update([wait for wait in list(_waits) if wait.hold.actor is None])
    now, waits = time.monotonic(), list(_waits)
    holders = filter(None, (wait.hold.blocker() for wait in waits))
    for hold in {*cross_process, *holders, *(wait.hold for wait in waits)}:
        _take_from_dead_host(hold)
    _break_a_cycle({wait: holder for wait in waits if (holder := wait.check(now))})
    return bool(_waits or cross_process)


def _break_a_cycle(blocked: dict[Wait, Hold]) -> None:
    waits_for: dict[Actor, dict[Actor, Wait]] = {}  # Who waits for whom, and in which wait.
    for wait, holder in blocked.items():
        for actor in wait.waiters():
            waits_for.setdefault(actor, {})[holder.actor] = wait
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError as error:
        cycle = [waits_for[waiter][holder] for waiter, holder in pairwise(reversed(error.args[1]))]
        # A run that is only ahead of another in a queue is not to blame.
        first, *rest = sorted(cycle, key=lambda wait: wait.hold in blocked.values())
        first.break_cycle(blocked[first], [blocked[wait] for wait in rest])


def _take_from_dead_host(hold: Hold) -> None:
    host = host_of(hold.actor)
    if host is None or isinstance(host, VirtualLoop):
        return
    if host.is_closed():
        hold.abandon(_lost(hold, "the event loop or the blocking call that ran it has ended"))
    elif not isinstance(host, BlockedThread) and not host.is_running():
        # A loop that is run a little at a time looks stopped at almost every moment, so it is asked.
        if (asked := hold.loop_asked_at) is None:
            hold.loop_asked_at = time.monotonic()
            with suppress(RuntimeError):  # It has just been closed.
                host.call_soon_threadsafe(setattr, hold, "loop_asked_at", None)
        elif time.monotonic() - asked > GRACE:
            hold.abandon_if_wanted(_lost(hold, "its event loop stopped while another run waited"))


def _lost(hold: Hold, why: str) -> Exception:
    return SessionStoreError(
        f"This run lost its hold on {hold.subject()}, because {why}. It stores nothing more: "
        "send the message again."
    )


def _name(holder: Hold) -> str:
    if holder.invocation_id is None:
        return "this process, in a hold_session block or in a call that waits for the store"
    reading = ", whose reader has not asked for its next event" if holder.suspension else ""
    return f"the run {holder.invocation_id}{reading}"
