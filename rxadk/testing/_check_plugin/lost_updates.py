"""Writes that are wrong because of what the same call read before a wait."""

from collections.abc import Iterator
from typing import Any

from rxadk.testing._check_plugin.accesses import CONTAINERS, Accesses, Place, Reading, Write
from rxadk.testing._check_plugin.values import MISSING


class Reads:
    """What one call has read. It shares what it used, or found missing, with its helpers."""

    def __init__(self, caller: "Reads | None", *, wraps: bool) -> None:
        self._used: dict[Place, Reading] = caller._used if caller else {}
        self._missing: dict[Place, Reading] = caller._missing if caller else {}
        self._checked: dict[Place, Reading] = {}
        self._wraps = wraps

    def add(self, reading: Reading, how: str, value: Any, accesses: Accesses) -> None:
        place, is_container = reading.place, isinstance(value, CONTAINERS)
        if value is MISSING or value is None:
            self._missing[place] = reading
        else:
            self._missing.pop(place, None)
        if how in ("read", "guard"):
            kept = self._used if how == "read" else self._checked
            kept[place] = reading
            if is_container:
                contents = accesses.contents(value)
                kept[contents] = reading._replace(place=contents, version=len(contents.writes))
        elif how == "through" and not is_container:
            self._used.pop(place, None)

    def clashes(
        self, how: str, place: Place, before: Any, readings: list[Reading], accesses: Accesses
    ) -> Iterator[tuple[str, Reading, Write]]:
        """Each kind of race that this write ends, with the stale read and the other's write.

        `place` held `before` until now, and `readings` are those of it that the new value came from.
        """
        is_container, is_replaced = isinstance(before, CONTAINERS), place.value is not before
        used = self._used.get(accesses.contents(before) if is_container else place)
        is_old_copy = how == "set" and is_container and set(readings) == {self._used.get(place)}
        drops = (how in ("reset", "delete") or is_old_copy) and is_replaced and (not is_container or before)
        if (drops or how == "clear") and used and (other := used.missed(adding=how == "delete")):
            yield "lost reset", used, other
        # A model call between the check and the taking may well take the last share.
        checked = self._checked.get(place) if how in ("add", "step") and not self._wraps else None
        if checked and (other := checked.missed()):
            yield "stale check", checked, other
        missing = self._missing.pop(place, None)
        if missing and missing.missed() and how in ("set", "reset") and is_replaced and not readings:
            added = accesses.additions_to(before)[place.additions :]
            if other := missing.missed(adding=True) or next(iter(added), None):
                yield "late start", missing, other
