"""A tool's reports. The strings at one place in them are pieces of one text, as the blocks of a file are."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any

from rxadk.data import Event, ToolProgress
from rxadk.data.internal import replace
from rxadk.text._edits import combined
from rxadk.text._exit import Exit
from rxadk.text._holdback import Holdback
from rxadk.text._screens import WITHHELD, Refusal

Place = tuple[str, ...]


class Reports:
    """One call's. Each stays whole and in its turn, and waits only while a secret may go on in the next."""

    def __init__(self, exit: Exit) -> None:
        self._exit = exit
        self._waiting: deque[tuple[Event, list[tuple[Place, str]]]] = deque()
        self._held: dict[Place, Holdback] = defaultdict(lambda: Holdback(exit, "tool", keeps_pieces=True))
        self._clean: dict[Place, deque[str]] = defaultdict(deque)

    async def push(self, event: Event) -> list[Event]:
        strings = _strings_in(_value_of(event))
        counts = Counter(place for place, _ in strings)
        # A secret that is a whole item of a list does not take in the items beside it.
        strings = [(place, await self._alone(text) if counts[place] > 1 else text) for place, text in strings]
        self._waiting.append((event, strings))
        for place, text in strings:
            self._clean[place] += await self._held[place].push(text)
        return await self._ready()

    async def flush(self) -> list[Event]:
        for place, held in self._held.items():
            self._clean[place] += await held.flush()
        return await self._ready()

    async def _ready(self) -> list[Event]:
        ready = []
        while self._waiting and self._are_released(self._waiting[0][1]):
            event, strings = self._waiting.popleft()
            value = _with_texts(_value_of(event), [await self._released(*each) for each in strings])
            ready.append(_with_value(event, await self._alone(value)))  # For its keys and numbers.
        return ready

    def _are_released(self, strings: list[tuple[Place, str]]) -> bool:
        needed = Counter(place for place, _ in strings)
        return all(len(self._clean[place]) >= count for place, count in needed.items())

    async def _released(self, place: Place, text: str) -> str:
        """A match from the piece before may have taken the start of this one's own secret, and left its end."""
        piece = self._clean[place].popleft()
        return piece if piece in (text, WITHHELD) else combined(text, [await self._alone(text), piece])

    async def _alone(self, value: Any) -> Any:
        try:
            return await self._exit.screen(value, "tool")
        except Refusal:
            return WITHHELD


async def last_of(exit: Exit, items: list[Any]) -> Any:
    """A streaming tool's last item, which is its result too, with a mark for the end of an earlier secret."""
    last = await _last_report(exit, items)
    if last == items[-1]:
        return last
    alone = set(_strings_in(await _last_report(exit, items[-1:])))
    return _with_strings(
        last, lambda place, text: text if text == WITHHELD or (place, text) in alone else WITHHELD + text
    )


async def _last_report(exit: Exit, items: list[Any]) -> Any:
    reports, events = Reports(exit), []
    for item in items:
        progress = ToolProgress(tool_name="", function_call_id="", value=item)
        events += await reports.push(Event(author="", progress=progress))
    return _value_of([*events, *await reports.flush()][-1])


def _value_of(event: Event) -> Any:
    return event.progress and event.progress.value


def _with_value(event: Event, value: Any) -> Event:
    return replace(event, progress=event.progress and replace(event.progress, value=value))


def _strings_in(value: Any) -> list[tuple[Place, str]]:
    strings: list[tuple[Place, str]] = []
    _with_strings(value, lambda place, text: strings.append((place, text)))
    return strings


def _with_texts(value: Any, texts: list[str]) -> Any:
    in_order = iter(texts)
    return _with_strings(value, lambda place, text: next(in_order))


def _with_strings(value: Any, change: Callable[[Place, str], Any], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _with_strings(each, change, (*place, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_strings(each, change, place) for each in value]
    return change(place, value) if isinstance(value, str) else value
