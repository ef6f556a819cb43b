"""Measures the proof: replays Java's calls on the port with one small change, and sees whether that shows."""

from collections import defaultdict

from rxadk.parity._pair import Pair, Playthrough
from rxadk.parity._port.mutants import Mutant, Mutants

_TRIES = 30  # For each mutant, in one round.
_REPLAYS = 120  # In one round, besides each mutant's first.


class MutationTest:
    def __init__(self, pair: Pair, mutants: Mutants) -> None:
        self._pair, self._mutants = pair, mutants
        self._untried: dict[int, list[Playthrough]] = defaultdict(list)  # Those in which the change matters.
        self._is_replayable: dict[int, tuple[Playthrough, bool]] = {}
        self.caught: dict[int, Playthrough] = {}

    def learn(self, played: Playthrough) -> None:
        for number in played.reach.mattered - self.caught.keys():
            self._untried[number].append(played)

    @property
    def surviving(self) -> dict[int, Mutant]:
        return {
            number: self._mutants.all[number] for number in sorted(self._mutants.reached - self.caught.keys())
        }

    def run(self) -> None:
        """One round, on the scenarios that were played since the last."""
        queues = {number: _likeliest(each) for number, each in sorted(self._untried.items())}
        self._untried.clear()
        replays = [
            (number, each[turn]) for turn in range(_TRIES) for number, each in queues.items() if each[turn:]
        ]
        left = _REPLAYS + len(queues)
        for number, played in replays:
            if left and number not in self.caught and self._can_replay(played):
                left -= 1
                with self._mutants.switched_on(number):
                    if not self._pair.mutant_agrees(played):
                        self.caught[number] = played

    def _can_replay(self, played: Playthrough) -> bool:
        """A change is caught only by calls on which the port itself agrees."""
        if id(played) not in self._is_replayable:
            self._is_replayable[id(played)] = (played, self._pair.every_call_agrees(played))
        return self._is_replayable[id(played)][1]


def _likeliest(playthroughs: list[Playthrough]) -> list[Playthrough]:
    """The shortest, which is cheap and mostly enough. Then those that reach the most, and then long ones."""
    shortest, *rest = sorted(playthroughs, key=lambda played: played.size)
    distinct = {played.reach.mattered: played for played in reversed(rest)}.values()
    richest = sorted(distinct, key=lambda played: -len(played.reach.mattered) / played.size**0.1)
    longer = rest[len(rest) // 2 : len(rest) * 19 // 20 + 1]
    spread = longer[:: -max(1, len(longer) // _TRIES)]
    chosen = {id(played): played for played in [shortest, *richest[: _TRIES // 3], *spread]}
    return list(chosen.values())
