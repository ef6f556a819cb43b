"""Finding races in the reads and writes that a plugin makes.

Most shared state is shared on purpose, so only these patterns count, each with another's write in the middle:

- Overwritten: a place that every run writes before it reads it, and so is one run's note to itself, is read back.
- Lost update: a total is read, and then set.
- Lost reset: a value is used, and then emptied.
- Late start: a place is found missing, and then set.
- Stale check: a limit is tested, and then taken.
"""

from collections import deque
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.levels import is_clock_reading
from rxadk.testing._check_plugin.plugin_code import Line
from rxadk.testing._check_plugin.statements import MISSING
from rxadk.testing._check_plugin.wording import Sign

CONTAINERS = (dict, list, set, deque)
CONTENTS = object()  # The key of the place that stands for all of a container.
RACES = {
    "overwritten": ("One writes it", "another writes it", "and the first then reads the other's value"),
    "lost update": ("One reads it", "another changes it", "and the first writes over that"),
    "lost reset": ("One reads it", "another adds to it", "and the first throws that away"),
    "late start": ("One finds it missing", "another adds to it", "and the first replaces it"),
    "stale check": ("One checks it", "another takes it", "and the first takes it as well"),
}


class Worker(NamedTuple):
    """What goes on one step at a time: a run, one of its parallel agents or tool calls, or a task."""

    run: str
    branch: str = ""
    call: str = ""

    def is_beside(self, other: "Worker") -> bool:
        """Whether the two may overlap. A run and its own calls do not."""
        are_nested = self.branch.startswith(other.branch) or other.branch.startswith(self.branch)
        are_two_calls = bool(self.call and other.call) and self.call != other.call
        return self.run != other.run or not are_nested or are_two_calls


class HookCall(NamedTuple):
    worker: Worker
    number: int = 0
    wraps: bool = False


current_call: ContextVar[HookCall] = ContextVar("rxadk_check_call", default=HookCall(Worker("")))  # noqa: B039


class Write(NamedTuple):
    worker: Worker
    line: Line
    is_blind: bool  # It did not look at what was there.
    changes: bool
    adds: bool  # It builds on what was there, as `+=` and `append` do.


class Read(NamedTuple):
    call: HookCall
    line: Line
    value: Any
    version: int  # How many writes the place had had.


@dataclass(eq=False)
class Place:
    """One attribute, item or global; or the contents of one container."""

    owner: object  # Kept alive, so that its address does not come round again.
    writes: list[Write] = field(default_factory=list)
    reads: dict[tuple[Worker, str], Read] = field(
        default_factory=dict
    )  # The latest, of any kind and of each.
    is_shared_by_runs: bool = False
    is_shared_in_a_run: bool = False

    def missed(self, read: Read | None, *, adding: bool = False) -> Write | None:
        """A write that other work has made since `read`."""
        later = self.writes[read.version :] if read else []
        beside = (each for each in later if read and each.worker.is_beside(read.call.worker))
        return next((each for each in beside if each.changes and (each.adds or not adding)), None)


class SharedState:
    """What all runs so far show about each line that writes."""

    def __init__(self) -> None:
        self.by_runs: set[Line] = set()  # Some run reads the place without having written it.
        self.in_a_run: set[Line] = set()  # Some agent or tool call does.
        self.usual: set[Line] = set()  # Runs without mishaps reach it.
        self.totals: set[Line] = set()  # It builds on its own last value, where a cache only fills a gap.

    def is_fault(self, sign: Sign) -> bool:
        first, last, across_runs = sign.detail
        if sign.law == "overwritten":
            return first not in (self.by_runs if across_runs else self.in_a_run)
        return sign.law != "lost update" or last in self.totals


class Accesses:
    """The places that one batch of runs has touched."""

    def __init__(self, shared: SharedState) -> None:
        self.signs: dict[Hashable, Sign] = {}
        self._shared = shared
        self._places: dict[int, dict[Hashable, Place]] = {}

    def place(self, owner: object, key: Hashable) -> Place:
        places = self._places.setdefault(id(owner), {})
        return places.get(key) or places.setdefault(key, Place(owner))

    def read(self, place: Place, value: Any, how: str, text: str, line: Line) -> None:
        call = current_call.get()
        worker = call.worker
        place.reads[worker, ""] = place.reads[worker, how] = Read(call, line, value, len(place.writes))
        if how in ("use", "limit") and isinstance(value, CONTAINERS):
            contents = self.place(value, CONTENTS)
            contents.reads[worker, how] = Read(call, line, value, len(contents.writes))
        for key, each in list(dict.items(value)) if how == "use" and _is_small_dict(value) else ():
            entry = self.place(value, (key,))
            entry.reads[worker, "copy"] = Read(call, line, each, len(entry.writes))
        blind = [each for each in place.writes if each.is_blind]
        own = [index for index, each in enumerate(blind) if not each.worker.is_beside(worker)]
        place.is_shared_by_runs |= not any(each.worker.run == worker.run for each in blind)
        place.is_shared_in_a_run |= any(worker[1:]) and not any(each.worker == worker for each in blind)
        # Comparing it with its own value is how a run finds out that it has been superseded.
        for other in blind[own[-1] + 1 :] if own and how != "match" else ():
            mine = blind[own[-1]]
            if other.changes and (other.worker.run != worker.run or mine.worker == worker):
                self._report("overwritten", text, mine.line, other, line)

    def write(self, place: Place, before: Any, value: Any, how: str, text: str, line: Line) -> None:
        call = current_call.get()
        latest = place.reads.get((call.worker, ""))
        read = latest if latest and latest.call == call else None
        if how in ("add", "step") and not call.wraps:  # Around a model call, the last share may well go.
            self._clash("stale check", place, self._read_in(call, place, "limit"), text, line)
        if how in ("reset", "delete", "clear") and before is not MISSING:
            is_container = isinstance(before, CONTAINERS)
            emptied = self.place(before, CONTENTS) if is_container else place
            used = self._read_in(call, emptied, "use")
            if is_container or (used and read and read.version == used.version and not call.wraps):
                self._clash("lost reset", emptied, used, text, line, adding=True)
        if how in ("set", "reset") and read and (read.value is MISSING or read.value is None):
            self._started_late(place, read, before, text, line)
        latest = latest or self._read_in(call, place, "copy")
        builds = how == "set" and latest is not None and _builds_on(latest.value, value, latest.call == call)
        if (builds or how == "step") and latest:
            self._updated(place, latest, how, text, line)
        is_blind = how == "delete" or (how in ("set", "reset") and read is None)
        adds = builds or how in ("add", "step")
        changes = adds or (how != "remove" and (_differs(before, value) or (is_blind and how == "set")))
        write = Write(call.worker, line, is_blind, changes, adds)
        for each in self._places.get(id(place.owner), {}).values() if how == "clear" else [place]:
            each.writes.append(write if each is place else write._replace(is_blind=True, changes=True))
        if how in ("set", "step") and isinstance(place.owner, CONTAINERS):
            self.place(place.owner, CONTENTS).writes.append(write._replace(is_blind=False, adds=True))

    def end(self, *, was_smooth: bool) -> None:
        """After a failure, a hook may read what an earlier one never came to write.

        So such runs teach only about lines that no other run reaches, such as where a breaker opens.
        """
        shared = self._shared
        for place in (each for places in self._places.values() for each in places.values() if each.writes):
            lines = {each.line for each in place.writes}
            if was_smooth:
                shared.usual |= lines
            else:
                lines -= shared.usual
            shared.by_runs |= lines if place.is_shared_by_runs else set()
            shared.in_a_run |= lines if place.is_shared_in_a_run else set()
        self._places = {}

    def _read_in(self, call: HookCall, place: Place, how: str) -> Read | None:
        read = place.reads.get((call.worker, how))
        return read if read and read.call == call else None

    def _updated(self, place: Place, read: Read, how: str, text: str, line: Line) -> None:
        if place.missed(read):
            self._clash("lost update", place, read, text, line)
        if how == "step" or any(each.line == line for each in place.writes[: read.version]):
            self._shared.totals.add(line)

    def _started_late(self, place: Place, read: Read, before: Any, text: str, line: Line) -> None:
        if other := place.missed(read):
            inside = (write for each in self._places.get(id(before), {}).values() for write in each.writes)
            if added := place.missed(read, adding=True) or next((each for each in inside if each.adds), None):
                self._report("late start", text, read.line, added, line)
            else:
                self._report("lost update", text, read.line, other, line)

    def _clash(
        self, law: str, place: Place, read: Read | None, text: str, line: Line, adding: bool = False
    ) -> None:
        if read and (other := place.missed(read, adding=adding)):
            self._report(law, text, read.line, other, line)

    def _report(self, law: str, text: str, first: Line, other: Write, last: Line) -> None:
        across_runs = other.worker.run != current_call.get().worker.run
        if (key := (law, first if law == "overwritten" else last, across_runs)) not in self.signs:
            lines = "".join(
                f"{step}:\n{line}\n" for step, line in zip(RACES[law], (first, other.line, last), strict=True)
            )
            facts = {"place": text, "who": "run" if across_runs else "call", "lines": lines}
            self.signs[key] = Sign(law, text.rpartition(".")[2], facts, (first, last, across_runs))


def _builds_on(old: Any, new: Any, is_at_once: bool) -> bool:
    """Whether `new` looks like a total that was worked out from `old`. From one hook to another, only a count does."""
    if type(old) is int and type(new) is int:
        return old != new and not is_clock_reading(new)
    if not is_at_once:
        return False
    if isinstance(new, float):
        return isinstance(old, int | float) and old != new and not is_clock_reading(new)
    if isinstance(old, str) and isinstance(new, str):
        return old != new and old in new
    is_another = old is not new and type(old) is type(new)
    return is_another and isinstance(new, (*CONTAINERS, tuple)) and len(new) >= len(old)


def _is_small_dict(value: object) -> bool:
    return isinstance(value, dict) and len(value) < 20


def _differs(before: Any, value: Any) -> bool:
    is_plain = isinstance(value, str | int | float) and type(before) is type(value)
    return before != value if is_plain else before is not value
