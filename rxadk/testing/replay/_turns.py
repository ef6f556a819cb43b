"""Keeping steps that ran side by side in their recorded order, which virtual time alone would not."""

from rxadk.plugins.internal import Json
from rxadk.rx import Completable
from rxadk.rx.internal import Signal

# A changed app may never take the step that another waits for. These are virtual seconds, and cost nothing.
_PATIENCE = 24 * 3600.0


class Turns:
    """A call gives its answer only when the steps that ended before it, beside it, have ended again."""

    def __init__(self, lines: list[Json]) -> None:
        steps = [line for line in lines if line["type"] in ("model", "tool", "stored") and _has_ended(line)]
        steps.sort(key=lambda line: line.get("turn", 0))
        self._steps = _answers_beside_their_events(steps)
        self._places = {id(line): place for place, line in enumerate(self._steps)}
        self._ended = [Signal() for _ in self._steps]
        self._begun: set[int] = set()
        self._first_open = 0
        self._stored: dict[str, list[Json]] = {}
        for line in reversed(lines):
            if line["type"] == "stored":
                self._stored.setdefault(branch_of(line), []).append(line)

    def begin(self, call: Json) -> None:
        self._begun.add(id(call))

    def end(self, step: Json) -> None:
        if id(step) in self._places:
            self._ended[self._places[id(step)]].set()

    def next_stored(self, branch: str | None) -> Json:
        """The line of the event that is due on `branch`, which has hereby ended. Empty if none is due."""
        line = due.pop() if (due := self._stored.get(branch or "")) else {}
        self.end(line)
        return line

    async def wait_for_turn(self, call: Json) -> None:
        while self._first_open < len(self._ended) and self._ended[self._first_open].is_set:
            self._first_open += 1
        for place in range(self._first_open, self._places.get(id(call), 0)):
            step, ended = self._steps[place], self._ended[place]
            # A step of the call's own branch that has not begun by now will not begin while the call waits.
            if not ended.is_set and (id(step) in self._begun or not are_in_line(step, call)):
                await _waiting_for(ended).timeout(_PATIENCE, Completable.from_action(ended.set))


def branch_of(line: Json) -> str:
    return str(line.get("event", line).get("branch") or "")


def _has_ended(line: Json) -> bool:
    return not line.get("cancelled") or any(
        not each["response"].get("partial") for each in line.get("responses", ())
    )


def are_in_line(one: Json, other: Json) -> bool:
    """Whether one's branch lies within the other's."""
    shorter, longer = sorted((branch_of(one), branch_of(other)), key=len)
    return not shorter or f"{longer}.".startswith(f"{shorter}.")


def _answers_beside_their_events(steps: list[Json]) -> list[Json]:
    """Later requests show the order of events, so each event's last call moves up to stand just before it."""
    ordered: list[Json] = []
    for step in steps:
        if step["type"] == "stored":
            last = next((at for at in reversed(range(len(ordered))) if are_in_line(ordered[at], step)), None)
            if last is not None and ordered[last]["type"] != "stored":
                ordered.append(ordered.pop(last))
        ordered.append(step)
    return ordered


def _waiting_for(signal: Signal) -> Completable:
    async def wait() -> None:
        await signal

    return Completable(wait)
