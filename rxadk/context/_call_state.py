"""The outputs of the steps inside one `AgentTool` call, so that calls side by side keep their drafts apart."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rxadk.context._run_state import Change


class OwnWrite(NamedTuple):
    change: Change
    modified: Any = None  # What its function made of the call's own value.

    @property
    def value(self) -> Any:
        return self.modified if self.change.function else self.change.value


@dataclass(eq=False, slots=True)
class CallState:
    address: str
    outer: CallState | None = None
    writes: dict[str, list[OwnWrite]] = field(default_factory=dict)

    def own_write(self, key: str) -> OwnWrite | None:
        """The latest that stands, in this call or one round it. It is what the call's steps read."""
        standing = (each for each in reversed(self.writes.get(key, [])) if not each.change.is_withdrawn)
        return next(standing, None) or (self.outer.own_write(key) if self.outer else None)

    def drafts(self) -> dict[str, Any]:
        return {key: own.value for key in list(self.writes) if (own := self.own_write(key))}

    def note(self, change: Change) -> None:
        """A draft begins with an output, and later edits in the call go to it. Any other write is only shared."""
        own = self.own_write(change.key)
        if own or change.is_draft:
            write = OwnWrite(change, own and change.function and change.function(own.value))
            call: CallState | None = self
            while call is not None:
                call.writes.setdefault(change.key, []).append(write)
                call = call.outer
