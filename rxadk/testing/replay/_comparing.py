"""Finding the first step at which a replay leaves its recording."""

import json
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from rxadk.data.internal import OWN_CALL_ID_PREFIX
from rxadk.plugins.internal import Json
from rxadk.testing.harness import RANDOM_ID, Mismatch
from rxadk.testing.replay import _format_1
from rxadk.testing.replay._player import PlayedRun
from rxadk.testing.replay._sameness import Sameness, calls_in
from rxadk.testing.replay._script import ASKED, is_partial
from rxadk.testing.replay._transcript import LOST, LOST_TEXT
from rxadk.testing.replay._turns import are_in_line, branch_of

_EVENT_IDENTITY = ("id", "invocation_id", "timestamp")
_REQUIRED = ("model", "tool", "stored", "sent", "streamed", "end")
# A plugin that is run may now give a recorded plugin's answer. If none does, a later step differs.
_STEPS = (*_REQUIRED, "answer")


class Divergence(NamedTuple):
    """Two steps that differ, or a step that only one side has. `*_at` is where each side had got to."""

    recorded: Json | None
    replayed: Json | None
    recorded_at: int
    replayed_at: int
    mismatch: Mismatch | None = None


def first_divergence(run: PlayedRun, sameness: Sameness) -> Divergence | None:
    recorded, replayed = run.recorded.lines, run.lines[: run.reach]
    partners = _partners(run)
    found: list[tuple[tuple[int, int], Divergence]] = []
    at, paired = 0, {0: 0}
    for index, line in _steps(replayed):
        partner, due = partners.get(index), _next_step(recorded, at)
        if partner is not None and partner >= run.script.reach and line["type"] == "stored":
            continue
        mismatch = None if partner is None else _mismatch(recorded[partner], line, run, sameness)
        if partner is None or (mismatch and _is_early(line, partner, due, recorded)):
            if mismatch or _is_required(line, run, is_recorded=False):
                found.append(((at, 2), Divergence(None, line, due, index)))
            continue
        paired[partner] = index
        at = max(at, partner)
        if mismatch:
            found.append(((partner, 1), Divergence(recorded[partner], line, partner, index, mismatch)))
    at, later = 0, set(partners.values())
    for index, line in _steps(recorded[: run.script.reach if run.reach == len(run.lines) else max(paired)]):
        if index in paired:
            at = max(at, paired[index])
        elif index not in later and _is_required(line, run, is_recorded=True):
            found.append(((index, 1), Divergence(line, None, index, _next_step(replayed, at))))
    return min(found, key=lambda each: each[0])[1] if found else None


def _is_early(line: Json, partner: int, due: int, recorded: list[Json]) -> bool:
    """Whether a call took the line of a later one, as an extra retry does, where an event was due."""
    return (
        line["type"] in ASKED
        and due < partner
        and recorded[due]["type"] == "stored"
        and are_in_line(branch_of(recorded[due]), branch_of(line))
    )


def _steps(lines: list[Json]) -> Iterator[tuple[int, Json]]:
    for index, line in enumerate(lines):
        if line["type"] in _STEPS and (line["type"] != "streamed" or "text" in line or "thought" in line):
            yield index, line


def _next_step(lines: list[Json], after: int) -> int:
    later = (index for index in range(after + 1, len(lines)) if lines[index]["type"] in _REQUIRED)
    return next(later, len(lines))


def _partners(run: PlayedRun) -> dict[int, int]:
    """From each replayed step to its recorded one. Calls were paired as they were made, and the rest by lane."""
    places = {id(line): index for index, line in enumerate(run.recorded.lines)}
    waiting: dict[Any, deque[int]] = {}
    for index, lane in _lanes(run.recorded.lines):
        waiting.setdefault(lane, deque()).append(index)
    partners = {index: waiting[lane].popleft() for index, lane in _lanes(run.lines) if waiting.get(lane)}
    calls = run.script.capture.calls if run.script.capture else {}
    pairs = {id(calls[order].line): id(line) for order, line in run.script.pairs.items() if order in calls}
    paired_calls = ((at, line) for at, line in enumerate(run.lines) if id(line) in pairs)
    return partners | {at: places[pairs[id(line)]] for at, line in paired_calls}


def steps_in_both(run: PlayedRun, again: PlayedRun) -> Iterator[tuple[Json, Json]]:
    """What is compared of each step and each hook's effect, in two plays of one recorded run."""
    others = {recorded: again.lines[index] for index, recorded in _partners(again).items()}
    for index, recorded in _partners(run).items():
        if recorded in others:
            yield _compared(run.lines[index], run), _compared(others[recorded], run)
    effects = [[line for line in each.lines if line["type"] == "hook"] for each in (run, again)]
    yield from zip(*effects, strict=False)


def _lanes(lines: list[Json]) -> Iterator[tuple[int, Any]]:
    """Steps are in order within a lane. Between lanes their order depends on timing."""
    numbers: dict[str, str] = {}  # For each id that the runtime gave to a call, the place of that call.
    counts: dict[str, int] = {}

    def numbered(text: str) -> str:
        return RANDOM_ID.sub(lambda found: numbers.get(found[0], ""), text)

    for index, line in _steps(lines):
        kind, event, branch = line["type"], line.get("event", {}), branch_of(line)
        for call in calls_in(event):  # An `AgentTool`'s are sent, and never stored.
            _, is_own, call_id = (call.get("id") or "").partition(OWN_CALL_ID_PREFIX)
            if is_own and call_id not in numbers:
                counts[branch] = counts.get(branch, 0) + 1
                numbers[call_id] = f"{numbered(branch)}#{counts[branch]}"
        if kind not in ASKED:
            where = f"{branch} {(event.get('progress') or {}).get('function_call_id')}"
            who = line.get("plugin"), line.get("agent"), line.get("author")
            yield index, (kind, numbered(where), who)


def _is_required(line: Json, run: PlayedRun, is_recorded: bool) -> bool:
    """Whether a step that only one side has is a difference."""
    if line["type"] not in _REQUIRED or (is_partial(line) and run.has_broken_stream):
        return False
    if is_recorded:
        # A node or a plugin that is not run again may have searched. What it found shows elsewhere.
        return line.get("name") != "search_memory" and not _raced_a_failure(line, run)
    if branch_of(line) in run.script.cut_off:
        return False
    if "event" in line and run.has_failed_both_times and branch_of(line):
        return False  # It finished just before another branch failed, and just after it then.
    if "event" in line and run.is_format_1 and _format_1.was_left_out(line, run.has_failed_both_times):
        return False
    # The recorded caller left at some moment after its last step, and a replay may get a little further.
    return not run.script.was_cancelled or bool(run.script.unanswered)


def _raced_a_failure(line: Json, run: PlayedRun) -> bool:
    """Whether it is the last event that a branch of a failed run delivered. That it was stored is compared."""
    if line["type"] != "sent" or is_partial(line) or not (run.has_failed_both_times and branch_of(line)):
        return False
    sent = (each for each in reversed(run.recorded.lines) if each["type"] == "sent" and not is_partial(each))
    return line is next(each for each in sent if branch_of(each) == branch_of(line))


def _mismatch(recorded: Json, replayed: Json, run: PlayedRun, sameness: Sameness) -> Mismatch | None:
    if recorded["type"] == "streamed" and run.has_broken_stream:
        return None
    if recorded["type"] == "end":
        if run.is_stuck:
            return Mismatch("outcome", recorded["outcome"], "never ends")
        if run.script.was_cancelled:
            return None
    old, new = _compared(recorded, run), _compared(replayed, run)
    if run.recorded.has_gaps and old.get("request") and new.get("request"):
        old, new = _without_what_is_lost(old["request"], new["request"])
    for key in old.get("state", {}).keys() ^ new.get("state", {}).keys():
        is_replayed = key in old["state"]
        if _may_lack(key, replayed if is_replayed else recorded, run, is_replayed):
            old["state"].pop(key, None)
            new["state"].pop(key, None)
    found = (each for name in old | new for each in sameness.mismatches(name, old.get(name), new.get(name)))
    return next(found, None)


def _without_what_is_lost(recorded: Json, replayed: Json) -> tuple[Json, Json]:
    """Two requests, in which all messages up to the last that either lacks are `LOST`."""
    old, new = recorded["contents"], replayed["contents"]
    lost = old.count(LOST)
    if gaps := [at for at, message in enumerate(new) if LOST_TEXT in str(message)]:
        known = min(len(old) - lost, len(new) - 1 - gaps[-1])
        lost = len(old) - known
        new = [LOST] * lost + new[len(new) - known :]
    old, new = ([LOST] * len(each[:lost]) + each[lost:] for each in (old, new))
    return {"request": recorded | {"contents": old}}, {"request": replayed | {"contents": new}}


def _may_lack(key: str, line: Json, run: PlayedRun, is_replayed: bool) -> bool:
    """A write is dropped if another branch has stored a later one first. Which is later is a matter of timing."""
    if is_replayed and run.is_format_1 and _format_1.was_written_in_format_1(key, line):
        return True
    lines = run.lines if is_replayed else run.recorded.lines
    earlier = takewhile(lambda each: each is not line, lines)
    stored = (each for each in earlier if each["type"] == "stored")
    others = (each["event"] for each in stored if not are_in_line(branch_of(each), branch_of(line)))
    return any(key in each.get("actions", {}).get("state_delta", {}) for each in others)


def _compared(line: Json, run: PlayedRun) -> Json:
    """The rest of a line came from outside, or is a wait or an id."""
    match line["type"]:
        case "stored" | "sent":
            event = {name: value for name, value in line["event"].items() if name not in _EVENT_IDENTITY}
            actions = dict(event.pop("actions", {}))
            if pending := event.get("long_running_tool_ids"):  # A set, whose order is that of its new ids.
                calls = json.dumps(event.get("content"))
                event["long_running_tool_ids"] = sorted(pending, key=calls.find)
            state = dict(actions.pop("state_delta", {}))
            # The runtime's own notes show in what it does with them, and older recordings lack some.
            notes = (event.get("custom_metadata") or {}).items()
            event["custom_metadata"] = {key: each for key, each in notes if not key.startswith("rxadk_")}
            # ADK's own fields are told by the names that ADK has for them.
            adks = dict(event["custom_metadata"].pop("google_adk", {}))
            actions |= {name: each for name, each in adks.pop("actions", {}).items() if each is not None}
            event |= adks
            event = _format_1.event_in_format_1(event) if run.is_format_1 else event
            return {"event": event | {"actions": actions}, "state": state}
        case "streamed":
            return {f"chunks.{name}": line.get(name, "") for name in ("thought", "text")}
        case "end":
            error = line.get("error")
            return {"outcome": line["outcome"], "error": error and f"{error['kinds'][0]}: {error['message']}"}
    field = ASKED.get(line["type"], "request")
    return {field: line.get(field)}
