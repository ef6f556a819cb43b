"""A tool's reports. The strings at one place in them are pieces of one text, as the blocks of a file are."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from rxadk.data import Event, ToolProgress
from rxadk.data.internal import replace
from rxadk.text._exit import Exit
from rxadk.text._holdback import Holdback
from rxadk.text._screens import WITHHELD, Refusal

Place = tuple[str, ...]


class Reports:
    """One call's. Each stays whole and in its turn, and waits only while a secret may go on in the next."""

    def __init__(self, exit: Exit) -> None:
        self._exit = exit
        self._waiting: deque[tuple[Event, Counter[Place]]] = deque()
        self._held: dict[Place, Holdback] = defaultdict(lambda: Holdback(exit, "tool", keeps_pieces=True))
        self._clean: dict[Place, deque[str]] = defaultdict(deque)

    async def push(self, event: Event) -> list[Event]:
        strings: list[tuple[Place, str]] = []
        _with_strings(_value_of(event), lambda place, text: strings.append((place, text)))
        self._waiting.append((event, Counter(place for place, _ in strings)))
        for place, text in strings:
            self._clean[place] += await self._held[place].push(text)
        return await self._ready()

    async def flush(self) -> list[Event]:
        for place, held in self._held.items():
            self._clean[place] += await held.flush()
        return await self._ready()

    async def _ready(self) -> list[Event]:
        ready = []
        while self._waiting and self._has_strings(self._waiting[0][1]):
            event, _ = self._waiting.popleft()
            value = _with_strings(_value_of(event), lambda place, _: self._clean[place].popleft())
            try:  # For its keys and numbers.
                ready.append(_with_value(event, await self._exit.screen(value, "tool")))
            except Refusal:
                ready.append(_with_value(event, WITHHELD))
        return ready

    def _has_strings(self, needed: Counter[Place]) -> bool:
        return all(len(self._clean[place]) >= count for place, count in needed.items())


async def last_of(exit: Exit, items: Iterable[Any]) -> Any:
    """A streaming tool's last item, which is its result too, without the end of a secret that began before it."""
    reports, events = Reports(exit), []
    for item in items:
        progress = ToolProgress(tool_name="", function_call_id="", value=item)
        events += await reports.push(Event(author="", progress=progress))
    return _value_of([*events, *await reports.flush()][-1])


def _value_of(event: Event) -> Any:
    return event.progress and event.progress.value


def _with_value(event: Event, value: Any) -> Event:
    return replace(event, progress=event.progress and replace(event.progress, value=value))


def _with_strings(value: Any, change: Callable[[Place, str], Any], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _with_strings(each, change, (*place, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_strings(each, change, place) for each in value]
    return change(place, value) if isinstance(value, str) else value
