"""A virtual clock that the process's clocks follow, so that a plugin reads the day and the hour that it read then."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from rxadk.testing.harness import Clock

_STOPWATCHES = ("monotonic", "perf_counter", "monotonic_ns", "perf_counter_ns")


class RecordedClock(Clock):
    _wall: Any = None
    _seconds_left = _skipped = 0.0

    def move_to(self, time: int) -> None:
        # A replay waits for steps that may never come, and so can last much longer than its run did.
        if (seconds := min((time - self.micros) / 1e6, self._seconds_left)) > 0:
            self._seconds_left -= seconds
            self.skip(seconds)
        super().move_to(time)

    def skip(self, seconds: float) -> None:
        """Put the process's clocks forward."""
        self._skipped += seconds
        self._wall.shift(seconds)

    @contextmanager
    def on_the_wall(self, start: float, seconds: float, zone: Sequence[Any] | None) -> Iterator[None]:
        """The whole process is at `start`, and `seconds` can pass. `zone` is a name, and seconds east of UTC."""
        import time_machine  # Late, since it imports pytest.

        stopwatches = _stopwatches_ahead(lambda: self._skipped)
        with time_machine.travel(start) as self._wall, _in_zone(zone), stopwatches:
            self._seconds_left = seconds
            try:
                yield
            finally:
                self._seconds_left = 0


@contextmanager
def _stopwatches_ahead(seconds: Callable[[], float]) -> Iterator[None]:
    """time-machine leaves these alone. A module may have imported one by name. Other threads keep the real ones."""
    thread: int | None = threading.get_ident()

    def ahead(real: Callable[[], Any], unit: int) -> Callable[[], Any]:
        return lambda: (now := real()) + type(now)(seconds() * unit if threading.get_ident() == thread else 0)

    reals = {name: getattr(time, name) for name in _STOPWATCHES}
    spaces = [vars(module) for module in list(sys.modules.values()) if type(module) is type(time)]
    places = [(space, name) for name, real in reals.items() for space in spaces if space.get(name) is real]
    for space, name in places:
        space[name] = ahead(reals[name], 10**9 if name.endswith("_ns") else 1)
    try:
        yield
    finally:
        thread = None  # For a module that was imported meanwhile.
        for space, name in places:
            space[name] = reals[name]


@contextmanager
def _in_zone(zone: Sequence[Any] | None) -> Iterator[None]:
    local = time.localtime()
    if not zone or list(zone) == [local.tm_zone, local.tm_gmtoff] or not hasattr(time, "tzset"):
        yield
        return
    name, (hours, minutes) = re.sub("[^A-Za-z0-9+-]", "", zone[0])[:10], divmod(abs(zone[1]) // 60, 60)
    sign = "-" if zone[1] > 0 else "+"  # POSIX counts westward.
    try:
        with patch.dict(os.environ, TZ=f"<{name:_<3}>{sign}{hours}:{minutes:02}"):
            time.tzset()
            yield
    finally:
        time.tzset()
