"""What a custom agent's code saw between two steps, kept in a mark so that it can take the same way again."""

from typing import Any

from rxadk.agents._leftovers import held_in_a_mark
from rxadk.context.internal import AgentScope, agent_name_in
from rxadk.data import Event, EventActions
from rxadk.data.internal import clone, same_value

_KEY = "rxadk_reads"  # In the mark's `custom_metadata`.
_VERSION = 1


class Notes:
    def __init__(self, scope: AgentScope) -> None:
        self.reads: dict[str, dict[str, Any]] = {}  # By the step that they followed, or "".
        self.raised: dict[str, str] = {}  # By step, the class of an error that the code caught.
        self.kept_back: list[Event] = []  # Replies of steps, which the code did not yield.
        self._scope = scope
        self._values: dict[str, Any] = {}  # The last that was noted for each key.

    def read(self, mark: Event) -> None:
        note = (mark.custom_metadata or {}).get(_KEY)
        if note is None or mark.step != self._scope.address:
            return
        self._values |= note["changed"]
        self.reads[note["after"]] = {key: self._values[key] for key in note["keys"] if key in self._values}
        if note["raised"]:
            self.raised[note["after"]] = note["raised"]
        self.kept_back += map(Event.model_validate_json, note["kept_back"])

    def error_of(self, step: str) -> Exception:
        """One of the class that `step` raised. Only classes that are loaded already are looked at."""
        kinds: list[type[Exception]] = [Exception]
        for kind in kinds:
            if _name_of(kind) == self.raised[step]:
                break
            kinds += type.__subclasses__(kind)
        else:
            kind = RuntimeError
        words = f"Agent {agent_name_in(step)!r} failed earlier in this turn."
        try:
            return kind.__new__(kind, words)  # Its own arguments are not known.
        except TypeError:
            return RuntimeError(words)

    async def add(
        self, after: str, reads: dict[str, Any], kept_back: list[Event], error: type[Exception] | None
    ) -> None:
        """All of it passes the hooks and guards that a stored event passes."""
        scope, run = self._scope, self._scope.run
        known = {event.id for event in self.kept_back}
        replies = [each for each in kept_back if each.id not in known and each.content]
        write, cleaned = scope.conversation.write_mark, run.cleaned
        if not (write and cleaned and (reads or error or replies)):
            return
        changed = {
            key: value
            for key, value in reads.items()
            if key not in self._values or not same_value(self._values[key], value)
        }
        if changed:
            offered = await cleaned(scope.new_event(actions=EventActions(state_delta=clone(changed))))
            delta = offered.actions.state_delta
            # A masked value would send the code another way, so it reads such a key afresh.
            for key in [key for key in changed if not same_value(delta.get(key), changed[key])]:
                del changed[key], reads[key]
        note = {
            "version": _VERSION,
            "after": after,
            "keys": list(reads),
            "changed": changed,
            "raised": error and _name_of(error),
            "kept_back": [await held_in_a_mark(reply, cleaned) for reply in replies],
        }
        await write(mark := scope.new_mark(custom_metadata={_KEY: note}))
        self.read(mark)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
