"""Virtual times are whole microseconds, so that they compare exactly."""

import re
from decimal import Decimal

TICK = 1000
DURATION = r"(?P<count>[0-9]{1,15}(?:\.[0-9]{1,9})?)(?P<unit>ms|s|m|h)"
MAX_TIME = 10 * 365 * 86_400_000_000

_UNITS = {"h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000, "ms": TICK}


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def duration_in(match: re.Match[str]) -> int | None:
    """What `DURATION` matched, if it took part in `match`."""
    return int(Decimal(match["count"]) * _UNITS[match["unit"]]) if match["unit"] else None


def duration_text(time: int) -> str:
    """The shortest exact spelling, such as `30ms`, `1.5s` or `2h`."""
    for unit in ("h", "m"):
        if time and time % _UNITS[unit] == 0:
            return f"{time // _UNITS[unit]}{unit}"
    unit = "s" if time >= _UNITS["s"] else "ms"
    return f"{(Decimal(time) / _UNITS[unit]).normalize():f}{unit}"
