"""The parts of a scenario that script hooks, and what all its parts share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from rxadk.hooks.internal import POINTS

# The hooks that ADK Java has. All else about them is read from the table of hooks.
AgentHook = Literal[
    "before_agent", "after_agent", "before_model", "after_model", "on_model_error",
    "before_tool", "after_tool", "on_tool_error",
]  # fmt: skip
Hook = Literal["on_user_message", "before_run", "on_event", "after_run", "on_run_error", AgentHook, "close"]
# What a hook's arguments may lack by their types, under the port's names. `java/Lacks.java` takes each away.
Lack = Literal["model", "function_call_id", "user_content", "llm_agent", "artifact_service", "memory_service"]
AGENT_HOOKS: tuple[AgentHook, ...] = get_args(AgentHook)
HOOKS: tuple[Hook, ...] = get_args(Hook)
NOTIFICATIONS = tuple(hook for hook in HOOKS if POINTS[hook].answer is None)
_MUTABLE_IN_JAVA = {"event", "llm_request", "tool_args"}
# Java's on_model_error gets a request too, but nothing reads it afterwards.
EDITABLE = tuple(
    hook for hook in HOOKS if _MUTABLE_IN_JAVA & {*POINTS[hook].parameters} and hook != "on_model_error"
)
SUBJECT = "subject"  # What a trace calls the plugin under test.
OBJECT = "$object"  # Beside the fields of an object in state, the name of its class.
MAX_DELAY, MAX_PAUSE = 100_000, 10_000_000  # Inside a run, and before a message.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def _no_nulls(state: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if None in state.values():
        raise ValueError("ADK Java's state cannot hold null; leave the key out")
    return state


def unique(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two {what} are named {repeated[0]!r}")


def short_for(field: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {field: value} if isinstance(value, str) else value)


def _matching(pattern: re.Pattern[str], rule: str) -> AfterValidator:
    def check(name: str) -> str:
        if not pattern.fullmatch(name):
            raise ValueError(f"should be letters and digits, with {rule} between them")
        return name

    return AfterValidator(check)


Name = Annotated[str, _matching(NAME, "single underscores")]
ToolName = Annotated[str, _matching(TOOL_NAME, "underscores, dots or hyphens")]
State = Annotated[dict[str, JsonValue], AfterValidator(_no_nulls)]
IN_MILLISECONDS = AfterValidator(lambda seconds: round(seconds, 3) if seconds % 1 else int(seconds))
Ticks = Annotated[float, Field(ge=0, le=MAX_DELAY), IN_MILLISECONDS]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class HookScript(StrictModel):
    """What a scripted hook does. `fail` signals an error; `throw` raises before returning a stream."""

    do: Literal["pass", "edit", "answer", "fail", "throw"] = "pass"
    delay: Ticks = 0
    only: Annotated[int, Field(ge=1, le=10_000)] | None = None
    state: State = {}
    result: dict[str, JsonValue] | None = None

    def check(self, hook: Hook) -> None:
        if self.do == "answer" and hook in NOTIFICATIONS:
            raise ValueError(f"{hook} returns a Completable, so it cannot answer")
        if self.do == "edit" and hook not in EDITABLE:
            raise ValueError(f"{hook} has nothing to edit in Java; only {', '.join(EDITABLE)} do")
        if self.state and hook not in AGENT_HOOKS:
            raise ValueError(f"{hook} has no callback context, so it cannot write state")
        if self.result is not None and (self.do != "answer" or "tool" not in hook):
            raise ValueError(f'{hook} has a result, which is for a tool hook with "do": "answer"')
        if self.do == "throw" and (self.delay or self.state):
            raise ValueError(f'{hook} throws at once; use "do": "fail" with a delay or state')


ShortHookScript = Annotated[HookScript, short_for("do")]


class PluginScript(StrictModel):
    """A scripted plugin or, with `plugins`, a nested PluginManager. Only its listed hooks are traced."""

    name: Name
    hooks: dict[Hook, ShortHookScript] = {}
    plugins: list[PluginScript] = []
    ahead: bool = False  # Of the plugin under test.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hooks and self.plugins:
            raise ValueError("give hooks or nested plugins, not both")
        for hook, step in self.hooks.items():
            step.check(hook)
        return self

    def walk(self) -> Iterator[PluginScript]:
        yield self
        for plugin in self.plugins:
            yield from plugin.walk()
