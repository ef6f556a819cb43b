"""How a step ended that a custom agent's code went on from, so that it can end that way again."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from rxadk.context.internal import AFTER_A_FAILURE, AgentScope, addresses_of, is_inside
from rxadk.data import StepOutcome
from rxadk.rx import Completable


class Ending(NamedTuple):
    outcome: str = StepOutcome.FAILED
    raised: str | None = None  # The class of an error that the code caught.
    cancelled_after: float | None = None  # In seconds. The code gave it up, as `timeout` does.
    inputs: Sequence[
        str
    ] = ()  # The state keys that the finished steps inside it have read, and that it did not write.

    @classmethod
    def of(
        cls, step: AgentScope, outcome: StepOutcome | None, error: BaseException | None, seconds: float
    ) -> "Ending":
        outcomes, state = step.conversation.journal.outcomes, step.run.state
        for left in list(step.run.unfinished_agents.values()):
            outcomes = outcomes | {
                at: how for event in left.events for at, how in (event.outcomes or {}).items()
            }
        written = {
            key for key, last in list(state.last_writes.items()) if is_inside(last.place, step.address)
        }
        readers = {key: list(places) for key, places in list(state.readers.items()) if key not in written}

        def is_finished(place: str) -> bool:
            inner = (each for each in addresses_of(place) if is_inside(each, step.address))
            return StepOutcome.DONE in map(outcomes.get, inner)

        return cls(
            (outcome or StepOutcome.FAILED).value,
            _name_of(type(error)) if isinstance(error, Exception) else None,
            seconds if isinstance(error, asyncio.CancelledError) else None,
            [key for key, places in readers.items() if any(map(is_finished, places))],
        )

    async def again(self, agent_name: str) -> StepOutcome:
        if self.raised:
            raise _error_of(self.raised, f"Agent {agent_name!r} failed earlier in this turn.")
        if self.cancelled_after is not None:  # Only the code knows why, so it must give the step up again.
            await Completable.never().timeout(self.cancelled_after + AFTER_A_FAILURE)
        return StepOutcome(self.outcome)


def _error_of(name: str, words: str) -> Exception:
    """Only classes that are loaded already are looked at."""
    kinds: list[type[Exception]] = [Exception]
    for kind in kinds:
        if _name_of(kind) == name:
            break
        kinds += type.__subclasses__(kind)
    else:
        kind = RuntimeError
    try:
        return kind.__new__(kind, words)  # Its own arguments are not known.
    except TypeError:
        return RuntimeError(words)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
