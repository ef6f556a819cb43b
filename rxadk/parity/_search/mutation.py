"""Measures the proof: replays Java's calls on the port with one small change, and sees whether that shows."""

from collections import defaultdict

from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import Pair
from rxadk.parity._port.probes import Probes

USUAL_SIZE = 25_000  # Bytes of trace. A longer scenario counts as several, which bounds the time.
_TRIES = 30  # For each change, in one round.
_REPLAYS = 120  # In one round, besides each change's first.


class MutationTest:
    def __init__(self, pair: Pair, probes: Probes) -> None:
        self._pair, self._probes = pair, probes
        self._untried: dict[int, list[Playthrough]] = defaultdict(list)  # Those in which the change matters.
        self.surviving: set[int] = set()
        self.caught: dict[int, Playthrough] = {}

    def learn(self, played: Playthrough) -> None:
        """A change is caught only by calls on which the port itself agrees."""
        if played.calls_agree:
            for number in self._probes.changes_in(played.reach.outcomes) - self.caught.keys():
                self._untried[number].append(played)
                self.surviving.add(number)

    def run(self) -> None:
        """One round, on the scenarios that were played since the last."""
        queues = {number: _likeliest(each) for number, each in sorted(self._untried.items())}
        self._untried.clear()
        replays = [
            (number, each[turn]) for turn in range(_TRIES) for number, each in queues.items() if each[turn:]
        ]
        left = (_REPLAYS + len(queues)) * USUAL_SIZE
        for number, played in replays:
            if left > 0 and number in self.surviving:
                left -= max(USUAL_SIZE, played.size)
                if not self._pair.agrees_with_change(played, number):
                    self.caught[number] = played
                    self.surviving.remove(number)


def _likeliest(playthroughs: list[Playthrough]) -> list[Playthrough]:
    """The shortest, which is cheap and mostly enough. Then those that reach the most, and then long ones."""
    shortest, *rest = sorted(playthroughs, key=lambda played: played.size)
    distinct = {frozenset(played.reach.outcomes): played for played in reversed(rest)}.values()
    richest = sorted(distinct, key=lambda played: -len(played.reach.outcomes) / played.size**0.1)
    longer = rest[len(rest) // 2 : len(rest) * 19 // 20 + 1]
    spread = longer[:: -max(1, len(longer) // _TRIES)]
    chosen = {id(played): played for played in [shortest, *richest[: _TRIES // 3], *spread]}
    return list(chosen.values())
