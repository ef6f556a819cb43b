"""Whose doing a difference is: the plugin that acted otherwise than it did in the recording, on that value."""

from contextlib import suppress
from typing import NamedTuple, get_args

from rxadk.hooks.internal import POINTS
from rxadk.plugins.internal import Json
from rxadk.testing.replay._comparing import Divergence
from rxadk.testing.replay._player import PlayedRun
from rxadk.testing.replay._sameness import Sameness
from rxadk.testing.replay._stand_ins import Helper
from rxadk.testing.replay._turns import are_in_line
from rxadk.text import Origin

_HOOK_ORDER = {name: place for place, name in enumerate(POINTS)}
_INPUTS = {"llm_request": "request", "tool_args": "args"}
# Where an edit to each of a hook's other arguments ends up.
_OUTPUTS = {"llm_response": "event", "user_message": "event.content", "result": "event.content"}
_GIVE_RESULTS = ("before_tool", "wrap_tool", "on_tool_error", "after_tool")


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


def suspects(run: PlayedRun, sameness: Sameness, divergence: Divergence) -> list[Suspect]:
    """The effects that could explain the divergence, likeliest first."""
    roster = roster_change(run)
    changed = {*roster.added, *roster.removed, *roster.moved}
    gone = _effects(run.recorded.lines, divergence.recorded_at, is_new=False)
    found = []
    for new in _effects(run.lines, divergence.replayed_at, is_new=True):
        twin = next((old for old in gone if _are_alike(old.effect, new.effect, sameness)), None)
        if twin is not None:
            gone.remove(twin)
        is_a_guards = new.effect["hook"] == "screen_text" and _is_cleaned_now(run, divergence)
        if twin is None or is_a_guards or new.effect.get("plugin") in roster.moved:
            found.append(new._replace(is_unchanged=twin is not None))
    found += gone

    def place_of(effect: Json, is_new: bool) -> int:
        plugins = (run.lines if is_new else run.recorded.lines)[0]["plugins"]
        return int(plugins.index(effect["plugin"]) if effect.get("plugin") in plugins else len(plugins))

    def hides(one: Suspect, other: Suspect) -> bool:
        """Whether `one` kept the hook of `other` from being asked, on the side that lacks `other`."""
        return (
            one.effect["did"] in ("answered", "failed")
            and one.is_new != other.is_new
            and one.is_recent == other.is_recent
            and one.effect["hook"] == other.effect["hook"]
            and place_of(one.effect, one.is_new) < place_of(other.effect, one.is_new)
            and other.effect.get("plugin") not in changed
        )

    def rank(suspect: Suspect) -> tuple[int, ...]:
        effect = suspect.effect
        place = place_of(effect, suspect.is_new)
        # What a wrap hook passes on, it does after the hooks inside it.
        is_wrap = effect["hook"].startswith(("wrap_", "gate_"))
        is_outward = is_wrap and effect["did"] != "answered" and not _is_input(effect)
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

    ranked = sorted((each for each in found if _bearing(each.effect, divergence)), key=rank)
    hiders = [each for each in found if ranked and not each.is_unchanged and hides(each, ranked[0])]
    return sorted(hiders, key=lambda each: place_of(each.effect, each.is_new))[:1] + ranked


def _effects(lines: list[Json], end: int, is_new: bool) -> list[Suspect]:
    """Those before line `end`. A `streamed` line stands at its first chunk, and is the work of later hooks too."""
    last_sent = max((index for index, line in enumerate(lines[:end]) if line["type"] == "sent"), default=0)
    if end < len(lines) and lines[end]["type"] == "streamed":
        end = next((at for at in range(end, len(lines)) if lines[at]["type"] == "sent"), len(lines))
    hooks = ((index, line) for index, line in enumerate(lines[:end]) if line["type"] == "hook")
    theirs = (each for each in hooks if not each[1].get("plugin", "").startswith(Helper.PREFIX))
    return [Suspect(line, is_new, index > last_sent) for index, line in theirs]


def _is_cleaned_now(run: PlayedRun, divergence: Divergence) -> bool:
    """Whether the value is what the present guards make of the recorded one. Their effects tell no text."""
    mismatch, capture = divergence.mismatch, run.script.capture
    if not (mismatch and capture and isinstance(mismatch.expected, str)):
        return False
    with suppress(LookupError):  # A guard that must be waited for cannot be asked after its run.
        return mismatch.actual in (capture.values.any(mismatch.expected, each) for each in get_args(Origin))
    return False


def _are_alike(recorded: Json, replayed: Json, sameness: Sameness) -> bool:
    """Format 1 has no checksums."""
    kept = {name: value for name, value in replayed.items() if name != "checksum" or name in recorded}
    return not any(sameness.mismatches("", recorded, kept))


def _is_input(effect: Json) -> bool:
    return effect.get("path", "").partition(".")[0] in _INPUTS


def _bearing(effect: Json, divergence: Divergence) -> int:
    """3 if the effect bears on the very value that differs, 2 if on its step, 1 if it might, and 0 if it cannot."""
    path, edited = divergence.mismatch.path if divergence.mismatch else "", _target(effect)
    is_asked = path.partition(".")[0] in _INPUTS.values()
    # Edits shift a list's items, so indexes and what follows them do not count.
    if edited and path and are_in_line(edited.partition("[")[0], path.partition("[")[0]):
        return 3
    if edited.startswith("state."):  # An instruction, a tool or a hook may read it.
        return 1
    if path == "request.model" and effect["did"] != "edited":  # A retry and a fallback have changed places.
        return 2
    # The events of an `AgentTool`'s agent are not stored, so a changed result first shows in its next request.
    is_a_result = effect["hook"] in _GIVE_RESULTS and not _is_input(effect)
    if is_a_result and path.startswith("request.contents") and ".function_response." in path:
        return 2
    if is_asked:
        is_about_args = edited.partition(".")[0] == path.partition(".")[0] == "args"
        return 2 if effect["did"] == "called a model" else int(is_about_args)
    if _is_input(effect):
        return int(not path and edited.startswith("request.tools_dict"))
    is_about_chunks = (divergence.recorded or divergence.replayed or {}).get("type") == "streamed"
    if edited == "chunks":
        return 3 if is_about_chunks else 0
    if effect["did"] != "edited":
        return 2 if path.startswith("state.") or (path and is_about_chunks) else 3
    return 1 if is_about_chunks else 2


def _target(effect: Json) -> str:
    """The path of an edit, as the step that it leads to has it."""
    argument, dot, rest = effect.get("path", "").replace("event.actions.state_delta", "state").partition(".")
    if argument == "result":
        return _OUTPUTS[argument]
    if argument == "actions":
        return f"event.actions.{rest}"
    return str((_INPUTS | _OUTPUTS).get(argument, argument) + dot + rest)
