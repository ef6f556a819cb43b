"""Keeping steps that ran side by side in their recorded order, which virtual time alone would not.

The app's own work takes no virtual time, and a retry's wait is random, so branches drift apart.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import takewhile

from rxadk.plugins.internal import Json
from rxadk.rx import Completable
from rxadk.rx.internal import Signal

# Virtual seconds. A changed app may never take the step that another waits for.
_CALLS_PATIENCE = 0.05  # Short, since a timeout or a hedge would take this wait for the model's silence.
_HEDGES_PATIENCE = 1.0
_EVENTS_PATIENCE = 3600.0


class _Flag:
    """Set once. Unlike a `Signal`, any number may wait for it."""

    def __init__(self) -> None:
        self.is_set = False
        self._waiting: list[Signal] = []

    def set(self) -> None:
        self.is_set = True
        while self._waiting:
            self._waiting.pop(0).set()

    async def wait(self) -> None:
        if not self.is_set:
            self._waiting.append(signal := Signal())
            await signal


class Turns:
    """Knows which of a run's recorded calls have begun and ended, and which of its events are stored."""

    def __init__(self, lines: list[Json]) -> None:
        self._was_stopped = lines[-1]["outcome"] != "completed"
        self._last_error = lines[-1].get("error", {}).get("message")
        self._calls = [line for line in lines if line["type"] in ("model", "tool")]
        self._as_ended = sorted(filter(_has_ended, self._calls), key=lambda line: line.get("turn", 0))
        self._all_ended = list(self._as_ended)
        self._unstored = [line for line in lines if line["type"] == "stored"]
        self._marks = [line for line in lines if line["type"] == "mark"]
        self._attempts: dict[str | None, Json] = {}  # The last of each tool call, by that call's new id.
        # Each by the id of a line.
        self._failing: set[int] = set()
        self._places = {id(call): at for at, call in enumerate(self._calls)}
        self._line_numbers = {id(line): at for at, line in enumerate(lines)}
        self._begun: defaultdict[int, _Flag] = defaultdict(_Flag)
        self._ended: defaultdict[int, _Flag] = defaultdict(_Flag)
        self._hurried: defaultdict[int, _Flag] = defaultdict(_Flag)

    def begin(self, call: Json, call_id: str | None) -> None:
        self._attempts[call_id] = call
        self._begun[id(call)].set()

    def last_attempt(self, call_id: str | None) -> Json:
        """Empty if the tool was not called."""
        return self._attempts.get(call_id, {})

    def end(self, call: Json) -> None:
        self._ended[id(call)].set()

    def next_stored(self, branch: str | None, is_mark: bool) -> Json:
        """The line of the event that is due on `branch`, which is hereby stored. Empty if none is due."""
        due = self._marks if is_mark else self._unstored
        at = next((at for at, line in enumerate(due) if branch_of(line) == (branch or "")), None)
        self.end(line := {} if at is None else due.pop(at))
        return line

    def is_cut_off(self, branch: str) -> bool:
        """Whether a branch is at its recorded end in a run that a failure or the caller stopped."""
        calls = (call for call in self._calls if not self._begun[id(call)].is_set)
        is_done = not any(are_in_line(branch, branch_of(line)) for line in (*self._unstored, *calls))
        return bool(self._was_stopped and branch and is_done)

    async def pause(self, call: Json, seconds: float) -> None:
        """One of the call's recorded waits. It ends early if a call that ended later is ready."""
        if seconds:
            await _all_of([self._hurried[id(call)]], seconds)

    async def wait_for_hedges(self, call: Json) -> None:
        if count := call.get("overlaps"):
            later = self._calls[self._places[id(call)] + 1 :]
            hedges = [each for each in later if each["agent"] == call["agent"]][:count]
            await _all_of([self._begun[id(each)] for each in hedges], _HEDGES_PATIENCE)

    async def take_turn(self, call: Json) -> None:
        """End a call, after those that ended before it and ran beside it. One that runs an agent takes no turn."""
        while self._as_ended and self._ended[id(self._as_ended[0])].is_set:
            del self._as_ended[0]
        place = next((at for at, each in enumerate(self._as_ended) if each is call), 0)
        # A call of this one's own branch that has not begun by now will not begin while this one waits.
        beside = [
            each
            for each in self._as_ended[:place]
            if self._begun[id(each)].is_set or not are_in_line(branch_of(each), branch_of(call))
        ]
        await self._hurry(beside, _CALLS_PATIENCE)
        if not call.get("runs_agent"):
            self.end(call)

    async def _hurry(self, calls: list[Json], patience: float) -> None:
        for call in calls:
            self._hurried[id(call)].set()
        await _all_of([self._ended[id(call)] for call in calls], patience)

    async def wait_for_siblings(self, call_id: str | None) -> None:
        """A call's failure is about to cancel the other calls of its response. Let them get as far as they did."""
        if not (call := self.last_attempt(call_id)):
            return
        at, branch = self._places[id(call)], branch_of(call)
        # Its agent's model calls lie before and after the response's calls.
        sides = self._calls[at::-1], self._calls[at:]
        near = (each for side in sides for each in takewhile(partial(_is_not_model_of, branch), side))
        siblings = [each for each in near if are_in_line(branch_of(each), branch)]
        rivals = (each for each in siblings if branch_of(each) == branch)
        # The failure that counts is the one that ended the run, or else the first.
        if not self._is_fatal(call) and any(
            self._is_fatal(each) or id(each) in self._failing for each in rivals
        ):
            await Completable.timer(3 * _HEDGES_PATIENCE)
        self._failing.add(id(call))
        await self._hurry(siblings, _HEDGES_PATIENCE)
        if self._was_stopped and branch and "@" not in branch:
            await self._wait_for_branches(call, branch)

    async def _wait_for_branches(self, failed: Json, branch: str) -> None:
        """If the failure is its branch's last step, let the other branches get as far as they did."""
        own = [line for line in self._unstored if are_in_line(branch_of(line), branch)]
        calls = (call for call in self._calls if are_in_line(branch_of(call), branch))
        if not all(map(_holds_results, own)) or not all(self._begun[id(call)].is_set for call in calls):
            return
        for line in own:  # They are stored only once the failure goes on, so no one must wait for them.
            self.end(line)
        events = [self._ended[id(line)] for line in self._unstored]
        await _all_of([*events, *(self._begun[id(call)] for call in self._calls)], _HEDGES_PATIENCE)
        if not self._is_fatal(failed) and any(map(self._is_fatal, self._calls)):
            await self.wait_to_be_cancelled()

    def _before_next_event(self, lines: list[Json], branch: str) -> list[Json]:
        """Those of `lines` that came before the event that is due on `branch`. All of them if none is due."""
        own = (
            self._line_numbers[id(line)] for line in self._unstored if are_in_line(branch_of(line), branch)
        )
        end = next(own, len(self._line_numbers))
        return [line for line in lines if self._line_numbers[id(line)] < end]

    def _has_call_to_begin(self, branch: str) -> bool:
        calls = self._before_next_event(self._calls, branch)
        return any(branch_of(call) == branch and not self._begun[id(call)].is_set for call in calls)

    def _is_fatal(self, call: Json) -> bool:
        return "error" in call and call["error"]["message"] == self._last_error

    async def wait_for_ends(self, count: int) -> None:
        """Until the first `count` calls to end have done so."""
        await _all_of([self._ended[id(call)] for call in self._all_ended[:count]], _HEDGES_PATIENCE)

    async def wait_to_be_cancelled(self) -> None:
        await Completable.timer(2 * _EVENTS_PATIENCE)  # Longer than any failure is held.

    async def wait_for_events(self, branch: str, is_failing: bool) -> None:
        """Wait for the events of other branches that were stored before this one's next. Later requests show it."""
        is_cut_off = self.is_cut_off(branch)
        own_calls = (call for call in self._calls if branch_of(call) == branch and _has_ended(call))
        is_last = not self._has_call_to_begin(branch) and not any(
            self._begun[id(call)].is_set and not self._ended[id(call)].is_set for call in own_calls
        )
        # Holding any other hook would change the order in which plugins see a step's parallel calls.
        if not (is_cut_off if is_failing else is_last):
            return
        earlier = [self._ended[id(line)] for line in self._before_next_event(self._unstored, branch)]
        if is_cut_off:
            earlier += [self._begun[id(call)] for call in self._calls]
        await _all_of(earlier, _EVENTS_PATIENCE)
        if is_cut_off and not is_failing:
            await Completable.timer(_EVENTS_PATIENCE)  # What stopped the run comes first.


def branch_of(line: Json) -> str:
    return str(line.get("event", line).get("branch") or "")


def are_in_line(one: str, other: str) -> bool:
    """Whether one branch lies within the other."""
    shorter, longer = sorted((one, other), key=len)
    return not shorter or f"{longer}.".startswith(f"{shorter}.")


def _is_not_model_of(branch: str, call: Json) -> bool:
    return bool(call["type"] != "model" or branch_of(call) != branch)


def _holds_results(stored: Json) -> bool:
    return any("function_response" in part for part in stored["event"].get("content", {}).get("parts", ()))


def _has_ended(call: Json) -> bool:
    wholes = (not each["response"].get("partial") for each in call.get("responses", ()))
    return not (call.get("cancelled") or call.get("runs_agent")) or any(wholes)


async def _all_of(flags: Iterable[_Flag], patience: float) -> None:
    async def wait() -> None:
        for flag in unset:
            await flag.wait()

    if unset := [flag for flag in flags if not flag.is_set]:
        await Completable(wait).timeout(patience, Completable.complete())
        await Completable.timer(0)  # The step that was waited for goes on first.
