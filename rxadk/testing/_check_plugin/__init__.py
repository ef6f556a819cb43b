"""`check_plugin`."""

import gc
import inspect
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from google.genai.types import Content, Part

from rxadk.interop.internal import is_adks, tool_from_adk
from rxadk.runner import Message
from rxadk.testing._check_plugin import scenarios
from rxadk.testing._check_plugin.background import Background
from rxadk.testing._check_plugin.check import Check
from rxadk.testing._check_plugin.clock import WatchedClock
from rxadk.testing._check_plugin.plugin_code import PluginCode
from rxadk.testing._check_plugin.report import PluginReport
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.tracer import Tracer
from rxadk.testing._check_plugin.trial import blocking
from rxadk.testing._check_plugin.watchdog import StuckError, Watchdog
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Scenario, quiet_runs
from rxadk.tools import BaseTool, FunctionTool

__all__ = ["PluginFaultError", "PluginReport", "check_plugin"]

_EXAMPLES = {"integer": 1, "number": 1.0, "boolean": True, "array": [], "object": {}}


class PluginFaultError(AssertionError):
    def __init__(self, report: PluginReport) -> None:
        super().__init__(str(report))
        self.report = report


def check_plugin(
    factory: Callable[[], Any],
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float = 5.0,
    max_blocking: float = 0.015,
    max_kept: int = 1024,
    messages: Sequence[Message] = (),
    tools: Sequence[Any] = (),
    tool_args: Mapping[str, Mapping[str, Any]] | None = None,
    on_purpose: Collection[str | type[Exception]] = (),
    schedules: int = 18,
    seed: int = 0,
    case: str | None = None,
) -> PluginReport:
    """Play fresh plugins through conversations of every shape, and through runs that fail, are cancelled and overlap.

    Raises an `AssertionError` that explains each fault, or else reports what it never reached. Each session
    starts with `state`. Some runs send your `messages`, and call your `tools` with `tool_args[name]`; missing
    required arguments are made up. A hook may hold the thread for `max_blocking` real seconds, and make no
    progress for `timeout`. About `max_kept` runs at most are played to see whether a log has a bound. At most
    `schedules` are searched, picked by `seed`. `on_purpose` adds to the plugin's attribute of that name, and
    `case` replays one that a failure printed.
    """
    __tracebackhide__ = True
    _vet(factory, {"timeout": timeout, "max_blocking": max_blocking, "max_kept": max_kept}, schedules)
    own = _own_scenarios(_listed("messages", messages), _listed("tools", tools), tool_args or {})
    code = PluginCode()
    watchdog, background = Watchdog(code, max_blocking), Background(code)
    clock = WatchedClock(watchdog, background, timeout)
    tracer, declared = Tracer(code, background.add_thread), _listed("on_purpose", on_purpose)
    subject = Subject(factory, state or {}, timeout, code, watchdog, clock, tracer, declared)
    check = Check(subject, own, max_kept)

    def note(record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1] and record.levelno >= logging.ERROR:
            subject.errors.append(record.exc_info[1])

    try:
        with quiet_runs(note), _older_objects_frozen():
            watchdog.run(lambda: check.run(schedules, seed, case))
    except StuckError as stuck:
        hang = Sign("hang", "", {"hook": watchdog.hook, "time": f"{timeout:g}"})
        sign = blocking(stuck.stall, for_good=True) if stuck.stall else hang
        check.verdicts.tell(sign, check.scenario.case(1))
    if (report := check.report()).faults:
        raise PluginFaultError(report)
    return report


@contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """A collection that walks all of the process's objects takes as long as a hook that blocks."""
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *(usual := gc.get_threshold()))
        gc.set_threshold(usual[0] and max(usual[0], 20_000))  # Most of a run's objects are gone by then.
        if not gc.get_freeze_count():
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield


def _vet(factory: object, limits: Mapping[str, float], schedules: int) -> None:
    if not callable(factory):
        name = type(factory).__name__ if hasattr(factory, "before_model_callback") else "MyPlugin"
        raise TypeError(
            f"check_plugin builds a fresh plugin for each kind of run, so it takes a function or a class: "
            f"write check_plugin({name}) or check_plugin(lambda: {name}(...))."
        )
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        name = getattr(factory, "__name__", "MyPlugin")
        raise TypeError(
            f"check_plugin calls {name} with no arguments, and it is {error}. "
            f"Write check_plugin(lambda: {name}(...))."
        ) from None
    for option, value in limits.items():
        if not value > 0:
            raise ValueError(f"check_plugin's {option} must be above 0, not {value!r}.")
    if not isinstance(schedules, int) or schedules < 0:
        raise ValueError(f"check_plugin's schedules is how many to play, so 0 or more, not {schedules!r}.")


def _listed(option: str, given: Any) -> list[Any]:
    if not isinstance(given, list | tuple | set):
        raise TypeError(f"check_plugin's {option} is a list: write {option}=[...].")
    return list(given)


def _own_scenarios(messages: list[Any], tools: list[Any], tool_args: Mapping[str, Any]) -> list[Scenario]:
    tools = list(map(_as_tool, tools))
    names = [tool.name for tool in tools]
    for name in tool_args.keys() - set(names):
        raise ValueError(f"tool_args has {name!r}, but tools= has only: {', '.join(names) or 'none'}.")
    calls = [
        {"function_call": {"name": each.name, "args": _arguments(each) | dict(tool_args.get(each.name, {}))}}
        for each in tools
    ]
    return [scenarios.with_own(list(map(_parts, messages)), tools, calls)] if messages or tools else []


def _as_tool(given: Any) -> BaseTool:
    if is_adks(given):
        return tool_from_adk(given)
    return given if isinstance(given, BaseTool) else FunctionTool(given)


def _parts(message: Message) -> list[Any]:
    parts = message.parts or [] if isinstance(message, Content) else [message]
    return [each.model_dump(exclude_none=True) if isinstance(each, Part) else each for each in parts]


def _arguments(tool: BaseTool) -> dict[str, Any]:
    """Something of the right type for each one that is required."""
    declared = tool.declaration()
    schema: Any = declared and declared.parameters_json_schema
    if declared and declared.parameters:
        schema = declared.parameters.json_schema.model_dump(mode="json", exclude_none=True)
    required = {name: schema["properties"].get(name, {}) for name in (schema or {}).get("required", ())}
    return {
        name: each.get("enum", [_EXAMPLES.get(str(each.get("type")), "<<query>>")])[0]
        for name, each in required.items()
    }
