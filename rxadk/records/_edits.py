"""Finding what a hook changed, by comparing its arguments with copies taken before it ran."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from rxadk.data import Event, EventActions, LlmRequest, State
from rxadk.data.internal import clone, copy_event, peek

if TYPE_CHECKING:
    from rxadk.context.internal import AgentScope, Step

_EDITABLE = frozenset({"user_message", "llm_request", "llm_response", "tool_args", "result", "event"})
_NO_ACTIONS = vars(EventActions())


@dataclass(frozen=True, slots=True)
class Edit:
    """One value that a hook changed. `before` or `after` is None where there was no value."""

    path: str  # Such as "llm_request.config.temperature", "tool_args.euros" or "state.count".
    before: Any
    after: Any


class EditWatch:
    """One step's arguments and actions. Each `edits_to_*` gives what changed since the last look."""

    __slots__ = ("_actions", "_arguments", "_copies", "_scope", "_state", "_step")

    def __init__(self, arguments: dict[str, Any], scope: AgentScope, step: Step | None) -> None:
        self._arguments, self._scope, self._step = arguments, scope, step
        self._copies = {name: snapshot(value) for name, value in arguments.items() if name in _EDITABLE}
        self.skip_actions()

    def edits_to_arguments(self) -> list[Edit]:
        edits: list[Edit] = []
        for name, before in self._copies.items():
            if not _is_equal(_comparable(self._arguments[name]), before):
                self._copies[name] = snapshot(self._arguments[name])
                edits += differences(name, before, self._copies[name])
        return edits

    def edits_to_actions(self) -> list[Edit]:
        before, state = self._actions, self._state
        self.skip_actions()
        if not self._actions:
            return []
        return [
            Edit(f"{kind}.{key}", state.get(key) if kind == "state" else None, _written(value))
            for (owner, kind, key), value in self._actions.items()
            if before.get((owner, kind, key), before) is not value
        ]

    def skip_actions(self) -> None:
        """What has been written since the last look is someone else's."""
        self._actions: dict[tuple[int, str, str], Any] = {}
        for step in (self._step, *self._scope.conversation.unsaved):
            if step is not None:
                step.flush()
                if step.given_actions is not None and vars(step.given_actions) != _NO_ACTIONS:
                    self._actions.update(_entries(id(step), step.given_actions))
        self._state = self._scope.run.state.values.copy()


class StreamWatch:
    """What a wrap hook passes on, beside what its source gave it. The hooks round one call share their `place`."""

    __slots__ = ("_held", "_name", "_place", "_text_in", "_text_out")

    _passed_on: tuple[object, Any, Any] = (
        None,
        None,
        None,
    )  # A place, an item, and a copy that is still true of it.

    def __init__(self, name: str, place: object) -> None:
        self._name, self._place = name, place
        self._held: dict[object, Any] = {}  # Copies of the whole items that have not come out yet.
        self._text_in: list[str] = []
        self._text_out: list[str] = []

    def took(self, item: Any) -> None:
        if not isinstance(item, dict) and item.partial:
            self._text_in.append(item.text)
        else:
            place, last, copy = StreamWatch._passed_on
            self._held[_key_of(item)] = copy if last is item and place == self._place else snapshot(item)

    def gave(self, item: Any) -> Iterable[Edit]:
        if not isinstance(item, dict) and item.partial:
            self._text_out.append(item.text)
            return ()
        key = _key_of(item)
        before = self._held.pop(key if key in self._held else next(reversed(self._held), None), None)
        after = before if _is_equal(item, before) else snapshot(item)
        StreamWatch._passed_on = self._place, item, after
        return () if after is before else differences(self._name, before, after)

    def completed(self) -> Iterator[Edit]:
        for dropped in self._held.values():
            yield Edit(self._name, dropped, None)
        if self._text_in != self._text_out:
            yield from differences("chunks", "".join(self._text_in), "".join(self._text_out))


def _key_of(item: Any) -> object:
    """An event's copy has its id."""
    return id(item) if isinstance(item, dict) else vars(item).get("id") or id(item)


def snapshot(value: Any) -> Any:
    """A copy to compare with later. What cannot be copied is shared, so a change inside it is not seen."""
    try:
        if isinstance(value, LlmRequest):
            return _comparable(value.clone())
        if isinstance(value, Event) and value.actions.state_delta:  # Its `temp:` values must not be copied.
            return copy_event(value)
        return clone(value)
    except Exception:
        return _comparable(value)


def differences(path: str, before: Any, after: Any) -> Iterator[Edit]:
    """The smallest values that differ."""
    if before is after or _is_equal(before, after):
        return
    if (
        isinstance(before, BaseModel)
        and isinstance(after, BaseModel)
        and vars(before).keys() == vars(after).keys()
    ):
        before, after = vars(before), vars(after)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(f"{path}.{key}", before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_differences(path, before, after)
    elif _is_equal(before, after) is False:
        yield Edit(path, before, after)


def _list_differences(path: str, before: list[Any], after: list[Any]) -> Iterator[Edit]:
    if len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(f"{path}[{index}]", *pair)
        return
    shortest, start, tail = min(len(before), len(after)), 0, 0
    while start < shortest and _is_equal(before[start], after[start]):
        start += 1
    while tail < shortest - start and _is_equal(before[-1 - tail], after[-1 - tail]):
        tail += 1
    stop = len(before) - tail
    yield Edit(f"{path}[{start}:{stop}]", before[start:stop], after[start : len(after) - tail])


def _is_equal(one: Any, other: Any) -> bool | None:
    """None if the values will not say, as arrays will not."""
    try:
        return one is other or bool(one == other)
    except Exception:
        return None


def _comparable(value: Any) -> Any:
    """A request as a dict, whose history is read without being copied."""
    if not isinstance(value, LlmRequest):
        return value
    contents = vars(value)["contents"]  # Asking for the field would make a placeholder for each message.
    return {
        "model": value.model,
        "contents": peek(contents) if isinstance(contents, list) else contents,
        "config": value.config,
        "tools_dict": list(value.tools_dict),
    }


def _entries(owner: int, actions: EventActions) -> Iterator[tuple[tuple[int, str, str], Any]]:
    for name, value in vars(actions).items():
        if isinstance(value, dict):
            kind = "state" if name == "state_delta" else f"actions.{name}"
            yield from (((owner, kind, key), item) for key, item in list(value.items()))
        elif value is not None:
            yield (owner, "actions", name), value


def _written(value: Any) -> Any:
    if isinstance(value, str):
        return None if value == State.REMOVED else value
    return snapshot(value) if isinstance(value, dict | list) else value
