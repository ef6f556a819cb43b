"""What a custom agent's code saw between two steps, kept in a mark so that it can take the same way again."""

from typing import Any, NamedTuple

from rxadk.agents._custom_endings import Ending
from rxadk.agents._leftovers import held_in_a_mark, state_for_a_mark
from rxadk.context.internal import AgentScope
from rxadk.data import Event
from rxadk.data.internal import clone, same_value

_KEY = "rxadk_reads"  # In the mark's `custom_metadata`.
_VERSION = 1


class Attempt(NamedTuple):
    """A step that is not done keeps its address, so the code may come to one address many times."""

    address: str = ""
    earlier: int = 0


class Notes:
    def __init__(self, scope: AgentScope) -> None:
        self.reads: dict[Attempt, dict[str, Any]] = {}  # By the attempt that they followed.
        self.endings: dict[Attempt, Ending] = {}
        self.arrivals: list[Attempt] = []
        self.kept_back: list[Event] = []  # Replies of steps, which the code did not yield.
        self._scope = scope
        self._values: dict[str, Any] = {}  # The last that was noted for each key.
        # The code's writes are stored with the next event. Until then a note may tell of a way that left no trace.
        self.unconfirmed: list[dict[str, Any]] = []

    def read(self, event: Event) -> None:
        """Each event inside the agent, in order."""
        if event.outcomes or not event.is_mark:
            self._confirm()
        elif event.step != self._scope.address or not (note := (event.custom_metadata or {}).get(_KEY)):
            return
        elif "withdrawn" in note:
            self.endings.pop(Attempt(*note["withdrawn"]), None)
        else:
            self._take(note)
            self.unconfirmed = [note] if note["starts_over"] else [*self.unconfirmed, note]

    def was_left(self, address: str) -> bool:
        """Whether the code went on from that step, and did not try it again."""
        tries = sum(each.address == address for each in self.endings)
        return tries > 0 and Attempt(address, tries) not in self.arrivals

    async def add(
        self,
        after: Attempt,
        at: Attempt | None,
        reads: dict[str, Any],
        kept_back: list[Event],
        endings: dict[Attempt, Ending],
    ) -> None:
        """All of it passes the hooks and guards that a stored event passes."""
        scope, run = self._scope, self._scope.run
        known = {event.id for event in self.kept_back}
        replies = [each for each in kept_back if each.id not in known and each.content]
        write, cleaned = scope.conversation.write_mark, run.cleaned
        if not (write and cleaned and (reads or endings or replies or self.unconfirmed)):
            return
        changed = {
            key: value
            for key, value in reads.items()
            if key not in self._values or not same_value(self._values[key], value)
        }
        delta = await state_for_a_mark(clone(changed), scope, cleaned)
        # A masked value would send the code another way, so it reads such a key afresh.
        for key in [key for key in changed if not same_value(delta.get(key), changed[key])]:
            del changed[key], reads[key]
        note = {
            "version": _VERSION,
            "starts_over": bool(self.unconfirmed),
            "after": list(after),
            "at": at and list(at),
            "keys": list(reads),
            "changed": changed,
            "endings": [[list(attempt), list(ending)] for attempt, ending in endings.items()],
            "kept_back": [await held_in_a_mark(reply, cleaned) for reply in replies],
        }
        await write(scope.new_mark(custom_metadata={_KEY: note}))
        self.unconfirmed = []
        self._take(note)

    async def withdraw(self, attempt: Attempt) -> None:
        """The code did not get over that attempt's ending after all."""
        if write := self._scope.conversation.write_mark:
            note = {"version": _VERSION, "withdrawn": list(attempt)}
            await write(self._scope.new_mark(custom_metadata={_KEY: note}))

    def _take(self, note: dict[str, Any]) -> None:
        self._values |= note["changed"]
        values = {key: self._values[key] for key in note["keys"] if key in self._values}
        self.reads[Attempt(*note["after"])] = values
        self.kept_back += map(Event.model_validate_json, note["kept_back"])

    def _confirm(self) -> None:
        for note in self.unconfirmed:
            self.arrivals += [Attempt(*note["at"])] if note["at"] else []
            self.endings |= {Attempt(*attempt): Ending(*ending) for attempt, ending in note["endings"]}
        self.unconfirmed = []
