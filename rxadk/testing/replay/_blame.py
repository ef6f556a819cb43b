"""Whose doing a difference is: the plugin that acted otherwise than it did in the recording, on that value."""

from typing import NamedTuple

from rxadk.hooks.internal import POINTS
from rxadk.plugins.internal import Json
from rxadk.testing.replay._comparing import Divergence
from rxadk.testing.replay._player import PlayedRun

_HOOK_ORDER = {name: place for place, name in enumerate(POINTS)}
_INPUTS = {"llm_request": "request", "tool_args": "args"}
# Where an edit to each of a hook's other arguments ends up.
_OUTPUTS = {"llm_response": "event", "user_message": "event.content", "result": "event.content"}


class Roster(NamedTuple):
    """How the list of plugins has changed."""

    added: list[str]
    removed: list[str]
    moved: list[str]


class Suspect(NamedTuple):
    effect: Json  # A `hook` line.
    is_new: bool  # Else only the recording has it.
    is_recent: bool  # Whether it came after the last event that reached the caller.
    is_unchanged: bool = False  # Both sides have it, but its plugin has moved.


def roster_change(run: PlayedRun) -> Roster:
    old = run.recorded.lines[0]["plugins"]
    new = run.lines[0]["plugins"] if run.lines else old
    was, now = [name for name in old if name in new], [name for name in new if name in old]
    crossings = {name: len(set(was[: was.index(name)]) ^ set(now[: now.index(name)])) for name in now}
    most = max(crossings.values(), default=0)
    moved = [name for name, count in crossings.items() if count == most > 0]
    return Roster([name for name in new if name not in old], [name for name in old if name not in new], moved)


def suspects(run: PlayedRun, divergence: Divergence) -> list[Suspect]:
    """The effects that could explain the divergence, likeliest first."""
    roster = roster_change(run)
    changed = {*roster.added, *roster.removed, *roster.moved}
    gone = _effects(run.recorded.lines[: divergence.recorded_at], is_new=False)
    found = []
    for new in _effects(run.lines[: divergence.replayed_at], is_new=True):
        twin = next((old for old in gone if run.sameness.is_same("", old.effect, new.effect)), None)
        if twin is None:
            found.append(new)
        else:
            gone.remove(twin)
            found += [new._replace(is_unchanged=True)] * (new.effect.get("plugin") in roster.moved)

    def rank(suspect: Suspect) -> tuple[int, ...]:
        effect = suspect.effect
        plugins = (run.lines if suspect.is_new else run.recorded.lines)[0]["plugins"]
        place = plugins.index(effect["plugin"]) if effect.get("plugin") in plugins else len(plugins)
        # What a wrap hook passes on, it does after the hooks inside it.
        is_outward = (
            effect["hook"].startswith(("wrap_", "gate_"))
            and effect["did"] != "answered"
            and not _is_input(effect)
        )
        return (
            -_bearing(effect, divergence),
            not suspect.is_recent,
            effect.get("plugin") not in changed,
            suspect.is_unchanged,
            _HOOK_ORDER[effect["hook"].replace("gate_", "wrap_")],
            is_outward,
            -place if is_outward else place,
            not suspect.is_new,
        )

    return sorted((each for each in found + gone if _bearing(each.effect, divergence)), key=rank)


def _effects(lines: list[Json], is_new: bool) -> list[Suspect]:
    last_sent = max((index for index, line in enumerate(lines) if line["type"] == "sent"), default=0)
    return [
        Suspect(line, is_new, index > last_sent) for index, line in enumerate(lines) if line["type"] == "hook"
    ]


def _is_input(effect: Json) -> bool:
    return effect.get("path", "").partition(".")[0] in _INPUTS


def _bearing(effect: Json, divergence: Divergence) -> int:
    """3 if the effect bears on the very value that differs, 2 if on its step, 1 if it might, and 0 if it cannot."""
    path, edited = divergence.mismatch.path if divergence.mismatch else "", _target(effect)
    is_asked = path.partition(".")[0] in _INPUTS.values()
    if edited and path and _overlap(edited, path):
        return 3
    if edited.startswith("state."):  # An instruction, a tool or a hook may read it.
        return 1
    if path == "request.model" and effect["did"] != "edited":  # A retry and a fallback have changed places.
        return 2
    if is_asked:
        return 2 * (effect["did"] == "called a model") or int(
            edited.partition(".")[0] == path.partition(".")[0] == "args"
        )
    if _is_input(effect):
        return int(not path and edited.startswith("request.tools_dict"))
    if effect["did"] != "edited":
        return 2 if path.startswith("state.") else 3
    is_about_chunks = (divergence.recorded or divergence.replayed or {}).get("type") == "streamed"
    if edited == "chunks":
        return 3 * is_about_chunks
    return 1 if is_about_chunks else 2


def _target(effect: Json) -> str:
    """The path of an edit, as the step that it leads to has it."""
    argument, dot, rest = effect.get("path", "").replace("event.actions.state_delta", "state").partition(".")
    if argument == "result":
        return _OUTPUTS[argument]
    if argument == "actions":
        return f"event.actions.{rest}"
    return str((_INPUTS | _OUTPUTS).get(argument, argument) + dot + rest)


def _overlap(one: str, other: str) -> bool:
    """Whether one lies inside the other. Edits shift a list's items, so indexes and what follows do not count."""
    shorter, longer = sorted((each.partition("[")[0] for each in (one, other)), key=len)
    return f"{longer}.".startswith(f"{shorter}.")
