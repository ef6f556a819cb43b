"""Telling what a plugin means from its slips: an error from a crash, an answer from an echo, and dead hooks."""

import difflib
import dis
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Any
from unittest.mock import patch

from rxadk.hooks.internal import POINTS, Combine, Hook
from rxadk.records import HookRecord
from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.tracer import Tracer
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import ScheduledError

_SLIPS = (AttributeError, NameError, TypeError)
_NEVER_MEANT = (*_SLIPS, AssertionError, IndexError, KeyError, ZeroDivisionError)
_RUNTIME = ("rxadk.agents", "rxadk.hooks", "rxadk.runner")
_RX = ("rxadk.rx", "reactivex")
_ALL_FIELDS = ("__dict__", "model_dump", "model_dump_json", "to_json_dict")
# Each field of the usage, by the words that other providers have for it.
_USAGE = {
    "cache_?(creat|writ)": "",  # Gemini does not count writes to its cache.
    "cache": "cached_content_token_count",
    "thought|think|reason": "thoughts_token_count",
    "input|prompt": "prompt_token_count",
    "output|completion|candidate|response": "candidates_token_count",
    "total|^token": "total_token_count",
    "": "usage_metadata",
}

# By hook, the argument that an answer replaces.
REPLACED = {
    name: point.parameters[-1]
    for name, point in POINTS.items()
    if point.combine is Combine.FIRST_ANSWER
    and not point.parameters[-1].endswith(("_context", "_request", "error"))
}


def crash(error: BaseException, code: PluginCode, declared: tuple[type, ...]) -> Iterator[Sign]:
    """Nothing if the error was scheduled or declared, is a timeout, or is one that the plugin itself makes."""
    causes = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    error, hidden = causes[-1], causes[-1].__context__
    if any(isinstance(each, declared) for each in causes):
        return
    # An error that the plugin raises in place of a slip of its own is still a crash.
    slips = [each for each in (error, hidden) if isinstance(each, _SLIPS) and _lines(each, code)]
    if slips and not _is_made(slips[0], code):
        error = slips[0]
    elif any(isinstance(each, ScheduledError | TimeoutError) or _is_made(each, code) for each in causes):
        return
    lines, kind = _lines(error, code), type(error).__name__
    facts = {"error": f"{kind}: {error}"[:500], "kind": "" if isinstance(error, _NEVER_MEANT) else kind}
    if (last := _innermost(error)) and last.tb_frame.f_code in (Hook.vet.__code__, Hook.check_type.__code__):
        law = "undeclared answer" if "answers_in" in str(error) else "wrong type"
        yield Sign(law, str(error), {"error": str(error)})
    elif lines:
        hook = "The plugin" if lines[0].function.startswith("<") else lines[0].function
        yield Sign("crash", lines[-1], facts | {"hook": hook, "lines": f"{lines[-1]}\n"})
    else:
        yield Sign("broken run", kind, facts)


def _lines(error: BaseException, code: PluginCode) -> list[Line]:
    """The plugin's lines that led to it. One that only read a wrap hook's source did not."""
    lines: list[Line] = []
    for frame, number in traceback.walk_tb(error.__traceback__):
        if code.runs_in(frame):
            lines.append(Line(frame.f_code.co_filename, number, frame.f_code.co_name))
        elif str(frame.f_globals.get("__name__")).startswith(_RUNTIME):
            lines.clear()
    return lines


def _innermost(error: BaseException) -> TracebackType | None:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last


def _is_made(error: BaseException, code: PluginCode) -> bool:
    """Whether a `raise` of the plugin's made it, or the plugin handed it to an Rx type such as `Maybe.error`."""
    if (last := _innermost(error)) is None:
        return True
    frame = last.tb_frame
    if code.runs_in(frame):
        is_raise = dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        return is_raise and not isinstance(error, AssertionError)
    is_from_rx = str(frame.f_globals.get("__name__")).startswith(_RX) and not _lines(error, code)
    return is_from_rx and not isinstance(error, _NEVER_MEANT) and not type(error).__module__.startswith(_RX)


def never_acts(tracer: Tracer, hooks: Collection[str], traits: Collection[str]) -> Iterator[Sign]:
    """What all scenarios together show."""
    for line, what in tracer.dropped.items():
        yield Sign("never run", line, {"what": what, "lines": f"{line}\n"})
    code, methods = tracer.code, {POINTS[hook].method for hook in hooks}
    for function in code.unreached:
        name, reached = function.co_name, code.reached(function)
        is_like_a_hook = name.startswith(("before_", "after_", "on_")) and name.endswith("_callback")
        if not reached and name not in methods and (is_like_a_hook or (name in POINTS and not hooks)):
            yield Sign("no hook", name, {"hook": name})
        # All that the plugin ever does there is to look, and to return.
        is_idle = name in methods and len(reached) <= 3 and not {"answer", "state"} & set(traits)
        for (line, field), kind in tracer.missing.items() if is_idle and code.unreached[function] else ():
            if line == (function.co_filename, min(reached, default=0), name):
                facts = {"hook": name, "attribute": f"{kind.__name__}.{field}", "lines": f"{line}\n"}
                yield Sign("dead hook", name, facts)


def misread(tracer: Tracer, play_again: Callable[[], None]) -> Iterator[Sign]:
    """A name that is not there may be a second try, so it counts only if the plugin never reads the right one."""
    suspects = {place: kind for place, kind in tracer.missing.items() if _meant(place[1], kind)}
    if not suspects:
        return
    with _noting_reads(set(suspects.values()), tracer.code) as read:
        play_again()
    for (line, field), kind in suspects.items():
        if read.isdisjoint([*(meant := _meant(field, kind)), *_ALL_FIELDS]):
            facts = {"hook": line.function, "attribute": f"{kind.__name__}.{field}", "meant": meant[0]}
            yield Sign("no field", (line, field), facts | {"lines": f"{line}\n"})


@contextmanager
def _noting_reads(kinds: Collection[type], code: PluginCode) -> Iterator[set[str]]:
    """The attributes that the plugin reads from objects of those types. A tracer is not told of one that exists."""
    read: set[str] = set()

    def noting(look_up: Any) -> Callable[[object, str], Any]:
        def get(owner: object, name: str) -> Any:
            if code.runs_in(sys._getframe(1)):  # noqa: SLF001 - it is documented
                read.add(name)
            return look_up(owner, name)

        return get

    with ExitStack() as patches:
        for kind in kinds:
            patches.enter_context(patch.object(kind, "__getattribute__", noting(kind.__getattribute__)))
        yield read


def _meant(name: str, kind: Any) -> list[str]:
    """The fields that `name` may stand for. A context has too many ways to one value for this to tell."""
    fields = [] if kind.__name__.endswith("Context") else list(getattr(kind, "model_fields", ()))
    if "token" in name or "usage" in name:
        known = [field for words, field in _USAGE.items() if re.search(words, name)]
        return [field for field in known if field in fields][:1] if known[0] else []
    return difflib.get_close_matches(name, fields, cutoff=0.8)


def echo(record: HookRecord, as_given: object) -> Iterator[Sign]:
    """`as_given` is a copy of the argument that an answer replaces, from before the hook ran."""
    name, answer = REPLACED.get(record.hook, ""), record.answer
    is_edited = as_given is not None and answer != as_given
    # Arguments would pass for a tool's result, and the user's message for the agent's reply.
    if answer is record.arguments.get("tool_args"):
        name, is_edited = "tool_args", False
    elif record.hook != "on_user_message" and answer is getattr(record.context, "user_content", None):
        name, is_edited = "user_content", False
    elif answer is not record.arguments.get(name):
        return
    harm = "skips the tool, and hides" if record.hook == "before_tool" else "hides"
    facts = {"hook": POINTS[record.hook].method, "argument": name, "harm": harm}
    yield Sign(
        "edit" if is_edited else "echo", (record.name, record.hook), facts, name != REPLACED.get(record.hook)
    )
