"""A virtual clock that the wall clock follows, so that a plugin reads the day and the hour that it read then."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rxadk.testing.harness import Clock


class RecordedClock(Clock):
    _wall: Any = None
    _seconds_left = 0.0

    def move_to(self, time: int) -> None:
        # A replay waits for steps that may never come, and so can last much longer than its run did.
        if (seconds := min((time - self.micros) / 1e6, self._seconds_left)) > 0:
            self._seconds_left -= seconds
            self._wall.shift(seconds)
        super().move_to(time)

    @contextmanager
    def on_the_wall(self, start: float, seconds: float, zone: Sequence[Any] | None) -> Iterator[None]:
        """The whole process is at `start`, and `seconds` can pass. `zone` is a name, and seconds east of UTC."""
        import time_machine  # Late, since it imports pytest.

        with time_machine.travel(start) as self._wall, _in_zone(zone):
            self._seconds_left = seconds
            try:
                yield
            finally:
                self._seconds_left = 0


@contextmanager
def _in_zone(zone: Sequence[Any] | None) -> Iterator[None]:
    local, before = time.localtime(), os.environ.get("TZ")
    if not zone or list(zone) == [local.tm_zone, local.tm_gmtoff] or not hasattr(time, "tzset"):
        yield
        return
    name, (hours, minutes) = re.sub("[^A-Za-z0-9+-]", "", zone[0])[:10], divmod(abs(zone[1]) // 60, 60)
    os.environ["TZ"] = (
        f"<{name:_<3}>{'-' if zone[1] > 0 else '+'}{hours}:{minutes:02}"  # POSIX counts westward.
    )
    time.tzset()
    try:
        yield
    finally:
        del os.environ["TZ"]
        os.environ.update({} if before is None else {"TZ": before})
        time.tzset()
