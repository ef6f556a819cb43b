"""Telling a difference in words."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rxadk.plugins.internal import Json, shared_start
from rxadk.testing.harness import ABSENT, Mismatch
from rxadk.testing.replay._blame import Suspect, roster_change, suspects
from rxadk.testing.replay._comparing import Divergence
from rxadk.testing.replay._player import PlayedRun
from rxadk.testing.replay._sameness import Sameness
from rxadk.tracing.internal import inert

_WHO = ("plugin", "callback", "hook")
_WIDTH = 160
_LEAD = 40  # Characters shown before the first that differs.


@dataclass(frozen=True)
class Difference:
    """The first value of a run that is not as recorded. Print it for the whole report."""

    run: int  # Counted from 1.
    path: str  # Such as "request.config.temperature". Empty if a whole step is new or missing.
    recorded: Any
    replayed: Any
    plugin: str | None  # None if no plugin explains it.
    report: str = field(repr=False)

    def __str__(self) -> str:
        return self.report


def difference(
    file: str, number: int, run: PlayedRun, sameness: Sameness, divergence: Divergence
) -> Difference:
    old, new, recorded_at, replayed_at, mismatch = divergence
    if mismatch and old:
        what = f"In {_step(old)}, {mismatch.path} differs:"
        shown = _excerpts(mismatch, sameness)
    else:
        instead = (_line_at(run.recorded.lines, recorded_at), _line_at(run.lines, replayed_at))
        shown = (_summary(old or instead[0]), _summary(new or instead[1]))
        what = "A step is missing:" if old else "There is a new step:"
        if run.script.unanswered and (new or instead[1])["type"] in ("model", "tool", "end"):
            what = f"The recording cannot answer {run.script.unanswered[0]}:"
        elif run.is_stuck and instead[1]["type"] == "end":
            shown = (shown[0], "the run never ends: it waits for an answer that the recording does not have")
    plugin, cause = _cause(run, sameness, divergence)
    line = run.recorded.line_numbers[min(recorded_at, len(run.recorded.lines) - 1)]
    lines = [f"Run {number} differs from its recording ({file}, line {line}).", what]
    lines += [f"  - recorded: {shown[0]}", f"  + replayed: {shown[1]}", *cause, *_hints(run)]
    path, recorded, replayed = mismatch or ("", old, new)
    recorded, replayed = (None if each is ABSENT else each for each in (recorded, replayed))
    return Difference(number, path, recorded, replayed, plugin, inert("\n".join(lines)))


def unrecorded_call(file: str, number: int, what: str) -> Difference:
    report = f"Run {number} differs from its recording ({file}).\nThe recording cannot answer {what}."
    return Difference(number, "", None, None, None, inert(report))


def _cause(run: PlayedRun, sameness: Sameness, divergence: Divergence) -> tuple[str | None, list[str]]:
    roster, found = roster_change(run), suspects(run, sameness, divergence)
    changes = [f"{', '.join(map(repr, names))} {how}" for how, names in roster._asdict().items() if names]
    since = [f"Plugins since the recording: {'; '.join(changes)}."] if changes else []
    if found:
        who = found[0].effect
        kind = "plugin" if "plugin" in who else "the callback of"
        name = who.get("plugin", who.get("callback"))
        own = [each for each in found if all(each.effect.get(key) == who.get(key) for key in _WHO)]
        told = [next((each for each in own if each.is_new is is_new), None) for is_new in (False, True)]
        return who.get("plugin"), [
            f"Caused by {kind} {name!r}, in {who['hook']}:",
            *(f"  {when} it {_effect(each)}" for when, each in zip(("then", "now "), told, strict=True)),
            *since,
        ]
    names = [name for names in roster for name in names]
    is_asked = divergence.mismatch and divergence.mismatch.path.startswith(("request", "args"))
    if len(names) == 1 and not is_asked:
        guess = f"Probably caused by plugin {names[0]!r}, though none of its hooks shows how."
        return names[0], [guess, *since]
    advice = "No plugin acted otherwise here, so look at the agents: their instructions, tools and models."
    return None, [advice, *since]


def _effect(suspect: Suspect | None) -> str:
    if suspect is None:
        return "did not"
    effect = suspect.effect
    if suspect.is_unchanged and effect["hook"] != "screen_text":
        return f"{_effect(suspect._replace(is_unchanged=False))}, at another place in the order"
    if effect["hook"] == "screen_text":
        return "cleaned some text" if effect["did"] == "edited" else "refused some text"
    match effect["did"]:
        case "edited" | "answered" if "value" not in effect:
            return "edited the chunks" if effect["did"] == "edited" else "answered for the chunks"
        case "edited" if effect.get("value") in (None, "", []):
            removed = f", removing {effect['removed']}" if "removed" in effect else ""
            return f"edited {effect.get('path')}{removed}"
        case "edited":
            return f"put {_cut(_json(effect['value']))} in {effect.get('path')}"
        case "subscribed":
            return f"made the call {effect.get('value')} times"
        case "answered" | "failed":
            return f"{effect['did']} with {_cut(_json(effect.get('value')))}"
    return str(effect["did"])


def _hints(run: PlayedRun) -> Iterator[str]:
    last = run.recorded.lines[-1]
    if left_out := last.get("left_out"):
        yield f"The values of {left_out} were not recorded. If they matter, give RecordingPlugin temp_keys."
    if last.get("redacted"):
        yield "This run was redacted, so a plugin that acted on a secret no longer sees it."
    if run.recorded.has_gaps:
        yield "Damaged runs held part of this run's history, so check whether it depends on that part."
    if run.is_format_1:
        yield "rxadk 0.1 made this recording. If CHANGELOG.md names this as a change in rxadk, record it again."


def _line_at(lines: list[Json], index: int) -> Json:
    return lines[min(index, len(lines) - 1)] if lines else {"type": "end", "outcome": "was refused"}


def _step(line: Json) -> str:
    match line["type"]:
        case "model":
            return f"a call to model {line['request']['model']!r} by agent {line['agent']!r}"
        case "tool":
            return f"a call to tool {line['name']!r} by agent {line['agent']!r}"
        case "answer":
            return f"a call that plugin {line['plugin']!r} answered"
        case "stored":
            return f"a stored event of {line['event']['author']!r}"
        case "sent":
            return f"an event of {line['event']['author']!r} that the caller got"
        case "streamed":
            return f"the chunks of {line['author']!r}"
    return "the run's end"


def _summary(line: Json) -> str:
    if line["type"] == "end":
        error = line.get("error")
        cause = f" with {error['kinds'][0]}: {error['message']}" if error else ""
        return _cut(f"the run {line['outcome']}{cause}")
    event = line.get("event", {})
    said = (event.get("content") or {}).get("parts") or event.get("progress") or event.get("actions")
    detail = said or line.get("args") or line.get("text")
    return _step(line) + (f": {_cut(_json(detail))}" if detail else "")


def _excerpts(mismatch: Mismatch, sameness: Sameness) -> tuple[str, str]:
    """Long values are shown from just before the first real change."""
    texts = _json(mismatch.expected), _json(mismatch.actual)
    starts = [shared_start(*texts)] * 2
    if isinstance(mismatch.expected, str) and isinstance(mismatch.actual, str):
        starts = [max(starts[0], len(_json(each))) for each in sameness.words_before_change(*mismatch)]
    if min(starts) > _LEAD and max(map(len, texts)) > _WIDTH:
        texts = f"...{texts[0][starts[0] - _LEAD :]}", f"...{texts[1][starts[1] - _LEAD :]}"
    return _cut(texts[0]), _cut(texts[1])


def _json(value: Any) -> str:
    return "nothing" if value is ABSENT else json.dumps(value, ensure_ascii=False)


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."
