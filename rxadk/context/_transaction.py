"""`context.state`: one step's view of the run's state."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from rxadk.context._call_state import CallState
from rxadk.context._run_state import Change, LastWrite, RunState
from rxadk.data import State, StateConflictError
from rxadk.data.internal import clone, is_removed, is_temp, private_copy, same_value

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


class _Loan(NamedTuple):
    original: Any
    copy: Any  # What the user's code holds, and may change in place.


class Transaction(State):
    """Gives out copies, and notes what it reads, so that it can tell a change inside a value and a lost update.

    `place` is the step's address. Steps of which neither lies inside the other may run at the same time.
    A tool's attempt `is_private`: no one sees its writes until `publish`. A hook's are published at once.
    """

    def __init__(
        self,
        shared: RunState,
        delta: Callable[[], dict[str, Any]],
        place: str,
        call: CallState | None = None,
        is_private: bool = False,
    ) -> None:
        super().__init__(shared.values, delta)
        self.changes: list[Change] = []  # Published, and not yet given to an event.
        self.ended: str | None = None  # What has ended, once writes are refused.
        # For a hook that is asked a second time.
        self.is_written_already: Callable[[str], bool] | None = None
        self._past: dict[str, Any] | None = None
        self.passed_over: dict[str, Any] = {}  # The writes since `rewind`.
        self._has_listed = False  # One that reads every key, as for a log, depends on none.
        self._seen: dict[str, Any] | None = None
        self._written: set[str] = set()  # Since `take_reads`.
        self._shared, self._place, self._is_private = shared, place, is_private
        self._call = call
        self._unpublished: list[Change] = []
        self._own: dict[str, Any] = {}  # What the unpublished changes come to.
        self._reads: dict[str, LastWrite | None] = {}
        self._loans: dict[str, _Loan] = {}
        self._shown: dict[str, Any] = {}  # What we put in the delta. Anything else there is the user's.
        self.is_void = False  # It has clashed or been cancelled, so nothing that it writes is published.

    def __getitem__(self, key: str) -> Any:
        with self._shared.lock:
            self._note_change_inside(key)
            # An attempt answers for its first read. A hook's context lives on, and answers for its latest.
            if not (self._is_private and key in self._reads):
                self._reads[key] = self._shared.last_write(key, self._call)
            if self._is_private and not self._has_listed:
                self._shared.readers.setdefault(key, {})[self._place] = self._reads[key]
            if is_removed(value := self._read(key)):
                raise KeyError(key)
            if type(value) in _PLAIN or is_temp(key):
                return value
            if self.ended:
                return _frozen(value, lambda: self._refuse(key))
            if key not in self._loans or not same_value(self._loans[key].original, value):
                self._loans[key] = _Loan(value, clone(value))
            return self._loans[key].copy

    def __contains__(self, key: Any) -> bool:
        self._reads.setdefault(key, self._shared.last_write(key, self._call))
        return isinstance(key, str) and not is_removed(self._read(key))

    def __setitem__(self, key: str, value: Any) -> None:
        with self._shared.lock:
            kept = private_copy(key, value)
            self._write(Change(key, kept, self, follows_read=key in self._reads), value)
            if kept is not value:
                self._loans[key] = _Loan(kept, value)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = State.REMOVED

    def __iter__(self) -> Iterator[str]:
        self._has_listed = True
        return iter(self.uncopied())

    def uncopied(self) -> dict[str, Any]:
        """All that it shows, without counting as a read."""
        with self._shared.lock:
            values = {key: self._current(key) for key in self._values | (self._past or {}) | self._own}
        return {key: value for key, value in values.items() if not is_removed(value)}

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"State({ {key: self._current(key) for key in self}!r})"

    def modify(self, key: str, function: Callable[[Any], Any], default: Any = None) -> None:
        def next_value(value: Any) -> Any:
            return private_copy(key, function(private_copy(key, default if is_removed(value) else value)))

        with self._shared.lock:
            self._note_change_inside(key)
            base = self._read(key)
            self._write(Change(key, next_value(base), self, function=next_value, base=base))

    def has_delta(self) -> bool:
        self.flush()
        return super().has_delta()

    def flush(self) -> None:
        """Note the writes that were not assignments: changes inside values, and edits to the delta itself."""
        if self.ended:
            return
        with self._shared.lock:
            delta = self._delta()
            for key in self._shown.keys() - delta.keys():
                self._take_back(key)
            for key, value in list(delta.items()):
                if key not in self._shown or self._shown[key] is not value:
                    self[key] = value
            for key in list(self._loans):
                self._note_change_inside(key)

    def publish(self) -> None:
        """Let the other steps see an attempt's writes."""
        with self._shared.lock:
            self.flush()
            self._publish()

    def absorb(self, changes: list[Change]) -> None:
        """Take over published changes, as a call does from its attempt."""
        for change in changes:
            self.changes.append(change)
            self._delta()[change.key] = self._shown[change.key] = change.value

    def absorb_done(self, changes: list[Change]) -> None:
        """The same for those of a finished step whose event will not be stored."""
        for change in changes:
            change.event_id = None
            change.is_done = True
        self.absorb(changes)

    def take_reads(self) -> dict[str, Any]:
        """What it has read since the last call, other than its own writes and `temp:` keys."""
        self.flush()
        seen, self._seen, self._written = self._seen or {}, {}, set()
        return seen

    def reads_to_be_lost(self, delta: Mapping[str, Any]) -> dict[str, Any]:
        """The same so far, if its own writes or `delta` replace any of them."""
        self.flush()
        seen = self._seen or {}
        return dict(seen) if seen.keys() & {*self._written, *delta} else {}

    def rewind(self, values: dict[str, Any] | None) -> None:
        """Show these in place of today's values, and keep writes from all others. None ends that."""
        self._past = None if values is None else dict(values)
        self.passed_over = {}

    def take(self) -> list[Change]:
        self.flush()
        changes, self.changes = self.changes, []
        return changes

    def discard(self) -> None:
        """Take back all but the changes of finished steps."""
        with self._shared.lock:
            self._shared.withdraw(change for change in self.changes if not change.is_done)
            self.changes = [change for change in self.changes if change.is_done]
            self._unpublished, self._own, self._loans, self._shown = [], {}, {}, {}
            self._delta().clear()

    def _current(self, key: str) -> Any:
        if self._past and key in self._past:
            return self._past[key]
        if key in self._own:
            return self._own[key]
        own = self._call and self._call.own_write(key)
        return own.value if own else self._values.get(key, State.REMOVED)

    def _read(self, key: str) -> Any:
        value = self._current(key)
        if self._seen is not None and key not in self._written and not is_temp(key):
            self._seen[key] = value
        return value

    def _note_change_inside(self, key: str) -> None:
        loan = self._loans.get(key)
        if loan is not None and not self.ended and not same_value(loan.original, loan.copy, in_order=True):
            self[key] = loan.copy

    def _write(self, change: Change, given: object = None) -> None:
        if self.ended:
            self._refuse(change.key)
        loan = self._loans.pop(change.key, None)
        self._written.add(change.key)
        if self._past is not None and not is_temp(change.key):
            self._past[change.key] = self.passed_over[change.key] = change.value
            return
        if self.is_written_already and not is_temp(change.key) and self.is_written_already(change.key):
            return
        if loan and loan.copy is given and not same_value(loan.original, self._current(change.key)):
            self._clash([change.key])  # It was changed in place, after a step inside this one had written it.
        self._unpublished.append(change)
        self._own[change.key] = self._delta()[change.key] = self._shown[change.key] = change.value
        if not self._is_private:
            self._publish()

    def _publish(self) -> None:
        changes, self._unpublished, self._own = self._unpublished, [], {}
        if lost := [
            change.key for change in changes if change.follows_read and self._was_overtaken(change.key)
        ]:
            self._clash(lost)
        if self.is_void:
            return
        for change in changes:
            try:
                self._shared.publish(change, self._place, self._call)
            except Exception as error:  # A `modify` cannot take what a call beside this one has written.
                self._give_up(error)
                return
            self.changes.append(change)
            if change.key in self._reads and not change.function:
                self._reads[change.key] = self._shared.last_writes[change.key]

    def _clash(self, keys: list[str]) -> None:
        self._give_up(StateConflictError({key: self._current(key) for key in keys}))

    def _give_up(self, error: Exception) -> None:
        self.is_void = True
        self._shared.drop(self, error)
        self.discard()

    def _was_overtaken(self, key: str) -> bool:
        return self._shared.was_overtaken(key, self._reads[key], self._place, self._call)

    def _take_back(self, key: str) -> None:
        self._shared.withdraw(change for change in self.changes if change.key == key)
        self.changes = [change for change in self.changes if change.key != key]
        self._unpublished = [change for change in self._unpublished if change.key != key]
        for notes in (self._own, self._loans, self._shown):
            notes.pop(key, None)

    def frozen(self, delta: dict[str, Any]) -> dict[str, Any]:
        """A copy of the delta, for a step that has ended."""
        copy = _FrozenDict(delta)
        vars(copy)["refuse"] = lambda: self._refuse("actions.state_delta")
        return copy

    def _refuse(self, key: str) -> NoReturn:
        raise RuntimeError(
            f"State key {key!r} was written after {self.ended} had ended, so it cannot be stored. Finish such "
            "work before returning, or use a long-running tool and send its result in a later message."
        )


class _FrozenList(list[Any]):
    def __reduce_ex__(self, protocol: object) -> Any:
        return list, (list(self),)


class _FrozenDict(dict[Any, Any]):
    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (dict(self),)


_EDITS = (
    "__setitem__ __delitem__ __iadd__ __imul__ __ior__ "
    "append clear extend insert pop popitem remove reverse setdefault sort update"
)
for _kind in (_FrozenList, _FrozenDict):
    for _name in filter(lambda name: hasattr(_kind, name), _EDITS.split()):
        setattr(_kind, _name, lambda self, *_, **__: self.refuse())


def _frozen(value: Any, refuse: Callable[[], NoReturn]) -> Any:
    """A copy that raises when it is changed, since no one would store that change."""
    frozen: Any
    if type(value) is list:
        frozen = _FrozenList(_frozen(item, refuse) for item in value)
    elif type(value) is dict:
        frozen = _FrozenDict((key, _frozen(item, refuse)) for key, item in value.items())
    else:
        return clone(value)
    frozen.refuse = refuse
    return frozen
