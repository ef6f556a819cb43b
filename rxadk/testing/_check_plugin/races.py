"""Finding races, by playing overlapping runs with a spy in place of each value that the plugin keeps.

A spy tells who uses it, and one that has gone shows a write. Most shared state is shared on purpose, so only
these patterns count, each with another's write in the middle:

- Overwritten: a place that every run writes before it reads it, and so is one run's note to itself, is read back.
- Lost update: a total is read, and then set.
- Lost reset: a value is read, and then emptied.
- Late start: a place is missing, and then set.
- Stale check: a limit is tested, and then taken.
- Crossed stack: an entry is pushed, and then another's is popped.
"""

import itertools
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.background import HookCall, current_call
from rxadk.testing._check_plugin.heap import ITEM, LARGE, Heap, Spot
from rxadk.testing._check_plugin.levels import TABLES, is_clock_reading, refill
from rxadk.testing._check_plugin.plugin_code import Line, PluginCode, stack
from rxadk.testing._check_plugin.spies import can_spy_on, on_use, spy_for, unmasked
from rxadk.testing._check_plugin.wording import Sign

_MOST_SPOTS = 30_000  # Over all walks of the heap. Past that, races are not worth the wait.
_NEAR = 8  # Frames from a use to the plugin's code, as through a logger. A use further off is the runtime's.
_STEPS = {
    "overwritten": ("One writes it", "another writes it", "and the first then reads the other's value"),
    "lost update": ("One reads it", "another changes it", "and the first writes over that"),
    "lost reset": ("One reads it", "another adds to it", "and the first throws that away"),
    "late start": ("One finds it missing", "another adds to it", "and the first replaces it"),
    "stale check": ("One checks it", "another takes it", "and the first takes it as well"),
    "crossed stack": ("One pushes an entry", "another pushes its own", "and the first pops that"),
}


class Touch(NamedTuple):
    """A use, as `spies` names them; or a write, which is "set" if it ignored what was there, or else "add"."""

    how: str
    call: HookCall
    line: Line
    version: int  # How many writes the value had behind it.
    value: Any = None


@dataclass(eq=False)
class Place:
    """One attribute, item, global or key of the state."""

    route: tuple[Hashable, ...]
    born: int  # The number of the latest hook call when it first had a value.
    value: Any = None
    writes: list[Touch] = field(default_factory=list)
    uses: dict[Hashable, list[Touch]] = field(default_factory=dict)  # By worker, since its last write.
    pushes: list[Touch] = field(default_factory=list)  # Of a list, those that their workers have yet to pop.
    base: int = 0  # How many were there before the spy. Their workers may pop them from the plain list.
    is_a_stack: bool = True  # Else a worker has popped more than it pushed, as from a pool or a batch.


class Races:
    """Watches one plugin. `run_data` has the dict of each run, and `calls` how many hooks have been asked."""

    def __init__(self, heap: Heap, code: PluginCode, lasting: set[Hashable]) -> None:
        self._lasting = lasting  # Routes that some run, in any trial, has read as an earlier one left them.
        self.run_data: dict[str, dict[Any, Any]] = {}
        self.calls = self._spots = 0
        self._heap, self._code = heap, code
        self._places: dict[Hashable, Place] = {}
        self._spies: dict[int, tuple[Any, Spot, Place, int]] = {}  # Each with its first spot and its version.
        self._shared: set[Hashable] = set()  # Routes that are read on purpose across runs, or inside one.
        self._signs: list[Sign] = []

    @property
    def is_whole(self) -> bool:
        return self._spots < _MOST_SPOTS

    @property
    def has_writes(self) -> bool:
        return any(place.writes for place in self._places.values())

    def faults(self) -> list[Sign]:
        """Only all runs together show what is shared on purpose."""
        return list(filter(self._is_fault, self._signs))

    def _is_fault(self, sign: Sign) -> bool:
        if sign.law == "crossed stack":
            places = (each for each in self._places.values() if each.route == sign.detail[0])
            return all(each.is_a_stack and len(each.pushes) <= each.base for each in places)
        return sign.law != "overwritten" or sign.detail not in self._shared

    @contextmanager
    def spying(self) -> Iterator[None]:
        self._plant(None)
        given = [(spot, place) for _, spot, place, _ in self._spies.values()]
        token = on_use.set(self._on_use)
        try:
            yield
        finally:
            on_use.reset(token)
            spots = self._heap.reach(self._heap.roots, swap=lambda spot: _put(spot, unmasked(spot.value)))
            kinds = {spot.route: type(spot.value) for spot in spots if not spot.is_key}
            for spot, place in given:  # A module's tables outlive the check, and others may hold them.
                is_alike = type(unmasked(place.value)) is type(spot.value) is kinds.get(spot.route)
                if isinstance(spot.value, TABLES) and is_alike:
                    refill(spot.value, unmasked(place.value))
                    spot.put(spot.value)

    def watch(self, frame: FrameType, event: str) -> None:
        if event == "return" and not (frame.f_back and self._code.runs_in(frame.f_back)):
            self._plant(Line.of(frame))
        elif event == "call" and hasattr(frame.f_locals.get("self"), "has_delta"):
            self._on_state(frame)

    def _on_state(self, frame: FrameType) -> None:
        """A state copies its values, so it takes no spies. Its methods tell the same."""
        callers = [frame.f_back, frame.f_back and frame.f_back.f_back]
        if caller := next((each for each in callers if each and self._code.runs_in(each)), None):
            place = self._place(current_call.get().worker.run, ("state", frame.f_locals.get("key")))
            if frame.f_code.co_name == "__setitem__":
                self._write(place, frame.f_locals.get("value"), Line.of(caller))
            else:
                self._use(place, Touch("sum", current_call.get(), Line.of(caller), len(place.writes)))

    def _place(self, run: str, route: tuple[Hashable, ...]) -> Place:
        return self._places.setdefault((run, route), Place(route, self.calls))

    def _plant(self, line: Line | None) -> None:
        """Each value that is no spy has been written since the last time, by the code that has just paused."""
        run, token = current_call.get().worker.run, on_use.set(None)
        data = [Spot(self.run_data.get(run), "", ("callback_context_data",))]

        def swap(spot: Spot) -> Spot:
            value, known = spot.value, self._spies.get(id(spot.value))
            if known and known[1].owner is spot.owner and (known[1].key == spot.key or ITEM in spot.route):
                return spot
            if known and line:  # It has been copied here from another place.
                self._use(known[2], Touch("copy", current_call.get(), line, known[3], value))
            if not self._is_worth_a_spy(spot):
                return spot if isinstance(value, TABLES) else _put(spot, unmasked(value))
            place = self._place(run if spot.route[0] == "callback_context_data" else "", spot.route)
            spy = place.value = spy_for(value) if line is None else self._write(place, spy_for(value), line)
            self._spies[id(spy)] = (spy, spot, place, len(place.writes))
            return _put(spot, spy)

        if self.is_whole:
            self._spots += sum(1 for _ in self._heap.reach([*self._heap.roots, *data], swap=swap))
        on_use.reset(token)

    def _is_worth_a_spy(self, spot: Spot) -> bool:
        if spot.owner is None or spot.is_key or not can_spy_on(spot.value):
            return False
        if ITEM in spot.route:  # Rows belong to a log, but a stack of start times may be one run's notes.
            return ITEM not in spot.route[:-1] and is_clock_reading(unmasked(spot.value))
        if self._heap.has_threads and isinstance(spot.value, int):
            return False  # A thread's write to a count would be taken for that of whichever run comes next.
        # A thread may hold the table, and would go on with the old one.
        return not isinstance(spot.value, TABLES) or (len(spot.value) < LARGE and not self._heap.has_threads)

    def _on_use(self, spy: Any, how: str) -> None:
        frames = itertools.islice(stack(), _NEAR)
        frame = next(filter(self._code.runs_in, frames), None)
        if frame and (known := self._spies.get(id(spy))):
            _, _, place, version = known
            version = len(place.writes) if spy is place.value else version
            touch, token = Touch(how, current_call.get(), Line.of(frame), version, spy), on_use.set(None)
            if how == "clear":
                self._write(place, type(spy)(), touch.line)
                place.value = spy
            elif how == "remove" and not isinstance(spy, TABLES):
                self._look_for_losses(place, 0, touch.line)
            else:
                self._use(place, touch)
            if how == "pop":
                self._pop(place, touch)
            if how == "add" and spy is place.value:
                place.pushes.append(touch)
                place.writes.append(touch)
                place.uses[touch.call.worker] = [touch._replace(version=len(place.writes))]
            on_use.reset(token)

    def _use(self, place: Place, use: Touch) -> None:
        worker, before = use.call.worker, place.writes[: use.version]
        own = [each for each in place.writes if each.how == "set" and not each.call.worker.is_beside(worker)]
        if own and use.version <= own[-1].version and ITEM not in place.route and own[-1].call == use.call:
            return  # What it has itself replaced, such as a batch that it has taken, is its own.
        place.uses.setdefault(worker, []).append(use._replace(value=use.value or place.value))
        if not before or not (other := before[-1]).call.worker.is_beside(worker):
            return
        across_runs = other.call.worker.run != worker.run
        own = [each for each in own if across_runs or each.call.worker == worker]
        if not own or other.call.worker.batch != worker.batch:
            self._shared.add((place.route, across_runs))
            self._lasting.update([place.route] if across_runs else ())
        # Two that load a setting on first use both write the same.
        elif place.route not in self._lasting or not other.value or other.value != own[-1].value:
            self._report("overwritten", place, own[-1].line, other, use.line)

    def _pop(self, place: Place, pop: Touch) -> None:
        own = [at for at, each in enumerate(place.pushes) if not each.call.worker.is_beside(pop.call.worker)]
        if not own:
            place.is_a_stack = False
            return
        top, pushed = place.pushes[-1], place.pushes.pop(own[-1])
        if top is not pushed and any(each != pop.value[-1] for each in pop.value):  # Equal ones only count.
            self._report("crossed stack", place, pushed.line, top, pop.line)

    def _write(self, place: Place, value: Any, line: Line) -> Any:
        self._look_for_losses(place, value, line)
        call = current_call.get()
        has_looked = any(each.call == call for each in place.uses.pop(call.worker, []))
        place.writes.append(Touch("add" if has_looked else "set", call, line, len(place.writes), value))
        place.value = value
        place.base = len(value) if isinstance(value, list | deque) else 0
        place.pushes = place.writes[-1:] * place.base
        return value

    def _look_for_losses(self, place: Place, value: Any, line: Line) -> None:
        call, version = current_call.get(), len(place.writes)
        uses = place.uses.get(call.worker, [])
        others = [
            each for each in place.writes if each.how == "add" and each.call.worker.is_beside(call.worker)
        ]
        is_fresh = any(each.version == version and each.how != "look" for each in uses)
        for use in uses if others and not is_clock_reading(unmasked(value)) else ():
            if use.version <= others[-1].version and (law := _loss(use, call, value, uses, is_fresh)):
                self._report(law, place, use.line, others[-1], line)
        if others and not uses and place.born >= call.number > 0 and isinstance(value, TABLES):
            self._report("late start", place, line, others[-1], line)

    def _report(self, law: str, place: Place, first: Line, other: Touch, last: Line) -> None:
        across_runs = other.call.worker.run != current_call.get().worker.run
        steps = zip(_STEPS[law], (first, other.line, last), strict=True)
        root, *keys = place.route
        name = f"{root}{''.join(map(_spelt, keys))}"
        lines = "".join(f"{step}:\n{line}\n" for step, line in steps)
        facts = {"place": name, "who": "run" if across_runs else "call", "lines": lines}
        self._signs.append(
            Sign(law, first if law == "overwritten" else last, facts, (place.route, across_runs))
        )


def _loss(use: Touch, call: HookCall, new: Any, uses: list[Touch], is_fresh: bool) -> str | None:
    """What is lost when `new` is written after `use`, if another has added to the value in between."""
    old, is_number = use.value, isinstance(new, int | float)
    if is_fresh:
        is_only_check = not any(each.how == "compare" and each.version > use.version for each in uses)
        is_taken = isinstance(new, int) and use.how == "compare" and use.call == call and not call.wraps
        return "stale check" if is_taken and is_only_check and new > old else None
    if use.call != call:  # From one hook to another, only a count is taken for a total.
        return "lost update" if use.how == "sum" and isinstance(new, int) and new not in (old, 0) else None
    if use.how not in ("sum", "copy"):
        return None
    if not new:
        return "lost reset"
    has_grown = isinstance(new, (*TABLES, tuple, str)) and type(old) is type(new) and len(new) >= len(old)
    return "lost update" if has_grown or (is_number and use.how == "sum") else None


def _spelt(key: Hashable) -> str:
    return ITEM if key is ITEM else f".{key}" if str(key).isidentifier() else f"[{key!r}]"


def _put(spot: Spot, value: Any) -> Spot:
    if spot.owner is None or value is spot.value:
        return spot
    spot.put(value)
    return spot._replace(value=value)
