"""Where the port compared two numbers, moves something in the scenario so that one lands at or beside the other."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from copy import deepcopy
from math import ceil, floor, isclose, isfinite
from typing import Any, NamedTuple

from rxadk.parity._judge import Playthrough
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._search.values import MOST_REPEATS, Json, Values, places

_OFFSETS = (0, 1, -1)
_MOST_TRIES = 40  # For each comparison, until it comes closer. Many compare two settings, which never move.
_TRIES_ONCE_MET = 6  # The bound may be the same, and the way of counting another.
_LONGEST_TEXT = 200_000
_TIMED = ("messages", "turns", "tools")
_PER_SECOND = (1, 1e3, 1e6, 1e9, 1 / 60, 1 / 3600)
_NOT_SIZED = {"name", "kind", "user", "session", "role", "finish_reason", "error_code"}
_NOT_SIZED |= {"error_kind", "error_args", "cause_args"}


class _Move(NamedTuple):
    """`holder[key]`, in `data`, was `value` when the two sides at `place` were `apart`."""

    place: int
    data: Json
    holder: Any
    key: Any
    value: Any
    apart: float


class Bounds:
    def __init__(self, values: Values, *, reads_clock: bool = False) -> None:
        self._values, self._random = values, values.random
        self._reads_clock = reads_clock
        self._delay_chance: dict[int, float] = defaultdict(lambda: 0.6 * reads_clock)  # That it is a time.
        self._closest: dict[int, tuple[Scenario, float, float]] = {}
        self._seen: dict[int, set[tuple[float, float]]] = defaultdict(set)
        self._met: dict[int, set[float]] = defaultdict(set)
        self._tries: Counter[int] = Counter()
        self._effects: dict[tuple[int, Any], float] = defaultdict(lambda: 1)  # Of a field on a comparison.
        self._tried: _Move | None = None
        self.corrected: Json | None = None  # The last try, moved on by as much as its result calls for.

    def __bool__(self) -> bool:
        return bool(self.corrected or self._open())

    def _open(self) -> list[int]:
        def most(place: int) -> int:
            return _TRIES_ONCE_MET if self._met[place].issuperset(_OFFSETS) else _MOST_TRIES

        return [place for place in self._closest if self._tries[place] < most(place)]

    def try_again(self) -> None:
        """At each bound that was never met."""
        self._tries = Counter({place: tries for place, tries in self._tries.items() if 0 in self._met[place]})

    def learn(self, played: Playthrough) -> None:
        for place, pairs in sorted(played.reach.compared.items()):
            for left, right in sorted(pair for pair in pairs if isfinite(pair[0] - pair[1])):
                self._seen[place].add((left, right))
                self._met[place].add(left - right)
                known = self._closest.get(place)
                if known is None or abs(left - right) < abs(known[1] - known[2]):
                    self._closest[place] = (played.comparison.scenario, left, right)
                    self._tries[place] //= 2
        move, self._tried = self._tried, None
        if move and (seen := played.reach.compared.get(move.place)):
            gaps = {left - right for left, right in seen if isfinite(left - right)}
            self._effects[move.place, move.key] *= 0.6 if move.apart in gaps else 3
            if 0 not in self._met[move.place]:
                self._correct(move, gaps)

    def _correct(self, move: _Move, gaps: set[float]) -> None:
        """The try shows the rate at which the number moves: backwards for what is left, or a quarter for tokens."""
        if gaps and move.apart not in gaps:
            self._delay_chance[move.place] = 0.9 * (move.key == "delay" and self._reads_clock)
            size = _size(move.value)
            rate = (min(sorted(gaps), key=abs) - move.apart) / (_size(move.holder[move.key]) - size or 1)
            move.holder[move.key] = self._resized(move.value, round(size - move.apart / rate, 6))
            self.corrected = move.data

    def follow(self) -> Json:
        if corrected := self.corrected:
            self.corrected = None
            return corrected
        places_open = self._open()
        [place] = self._random.choices(
            places_open, [1 if 0 in self._met[each] else 4 for each in places_open]
        )
        self._tries[place] += 1
        scenario, left, right = self._closest[place]
        unmet = [each for each in _OFFSETS if each not in self._met[place]]
        offset = 0 if 0 in unmet and self._values.chance(0.6) else self._random.choice(unmet or _OFFSETS)
        data = scenario.as_data()
        data.setdefault("messages", [{"text": "hi"}])
        for step in _what_takes_time(data, _TIMED if self._reads_clock else ["messages"]):
            step.setdefault("delay", 0)
        # The side that has had more values is the one that a scenario moves.
        lefts, rights = (len({pair[side] for pair in self._seen[place]}) for side in (0, 1))
        moves_left = lefts > rights if lefts != rights else self._values.chance(0.7)
        moving, gap = (left, right - left + offset) if moves_left else (right, left - right - offset)
        sized = [(holder, key) for holder, key, _ in places(data) if key not in _NOT_SIZED]
        if self._respell(sized, moving, moving + gap):
            return data
        weights = [_likelihood(holder[key], moving, gap) * self._effects[place, key] for holder, key in sized]
        if self._values.chance(self._delay_chance[place]):
            self._delay_chance[place] *= 0.75
            sized = [(step, "delay") for step in self._likely_timed(data, moving)]
            weights = [1] * len(sized)
        [(holder, key)] = self._random.choices(sized, weights)
        if key == "delay":
            gap /= self._random.choice(_units(holder[key], moving) or _likely_units(gap))
        if _size(holder[key]) + gap < 0 and key in ("tokens", "total", "delay", "text"):
            gap = -gap  # The number may be what is left of something.
        self._tried = _Move(place, data, holder, key, holder[key], left - right)
        size = _size(holder[key]) + gap
        if (
            key == "delay" and offset
        ):  # A float holds an eighth exactly, so a port's rounding makes no difference.
            size = (ceil if (offset > 0) == moves_left else floor)(size * 8) / 8
        holder[key] = self._resized(holder[key], size)
        return data

    def _respell(self, found: list[tuple[Any, Any]], old: float, new: float) -> bool:
        """The number may have been read from a text, such as JSON. Gives whether it was changed there."""
        spelled = re.compile(rf"(?<![\w.]){re.escape(f'{old:.12g}')}(\.0+)?(?!\.?\d)")
        texts = [(at, key) for at, key in found if isinstance(at[key], str) and spelled.search(at[key])]
        if not texts or self._values.chance(0.5):
            return False
        for holder, key in texts:
            holder[key] = spelled.sub(f"{new:.12g}", holder[key])
        return True

    def _likely_timed(self, data: Json, moving: float) -> list[Json]:
        """The steps whose delay is the number that was compared, or else those of one kind."""
        if matching := [step for step in _what_takes_time(data, _TIMED) if _units(step["delay"], moving)]:
            return matching
        return self._random.choice([steps for kind in _TIMED if (steps := _what_takes_time(data, [kind]))])

    def _resized(self, value: Any, size: float) -> Any:
        if isinstance(value, str):
            wide = self._random.choice(["", "", "", "\U0001f600", "\xe9", " "])
            length = max(1, min(_LONGEST_TEXT, int(size) - len(wide) * self._random.choice([1, 2])))
            # The plugin may test how it ends.
            end = value[len(value) - min(3, length // 3) :] if self._values.chance(0.3) else ""
            fitted = value.removesuffix(end)[: length - len(end)].ljust(length - len(end), "x") + end
            return self._random.choice([fitted + wide, wide + fitted])
        if isinstance(value, list):
            return [deepcopy(value[index % len(value)]) for index in range(min(MOST_REPEATS, int(size)))]
        return int(size) if isinstance(value, int) and size == int(size) else size


def _what_takes_time(data: Json, kinds: Collection[str]) -> list[Json]:
    lists = (holder[key] for holder, key, is_data in places(data) if key in kinds and not is_data)
    return [step for each in lists for step in each if "kind" not in step]


def _units(seconds: float, moving: float) -> list[float]:
    """Those in which this delay is the number that was compared."""
    return [unit for unit in _PER_SECOND if seconds and isclose(seconds * unit, moving)]


def _likely_units(gap: float) -> list[float]:
    return [1e9, 1e3] if abs(gap) > 1e7 else [1e3, 1e3, 1] if abs(gap) >= 100 else [1, 1, 1, 1e3, 1 / 60]


def _likelihood(value: Any, moving: float, gap: float) -> float:
    """Nothing shows what was counted. What has that very size is the best guess, and a part of a sum the next."""
    if type(value) not in (int, float, str, list):
        return 0
    if isinstance(value, list) and (not value or abs(gap) > MOST_REPEATS):
        return 0
    size = _size(value)
    return 30 if size == moving else 15 if abs(size - moving) <= abs(moving) / 4 else 1


def _size(value: Any) -> float:
    return len(value) if isinstance(value, str | list) else float(value)
