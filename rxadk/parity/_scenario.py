"""The scenario format: what both runtimes are asked to play."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    computed_field,
    model_validator,
)

from rxadk.parity._error import ParityError

AgentHook = Literal[
    "before_agent", "after_agent", "before_model", "after_model", "on_model_error",
    "before_tool", "after_tool", "on_tool_error",
]  # fmt: skip
Hook = Literal["on_user_message", "before_run", "on_event", "after_run", "on_run_error", AgentHook, "close"]
AGENT_HOOKS: tuple[AgentHook, ...] = get_args(AgentHook)
HOOKS: tuple[Hook, ...] = get_args(Hook)
NOTIFICATIONS = ("after_run", "on_run_error", "close")
EDITABLE = ("on_event", "before_model", "before_tool", "after_tool", "on_tool_error")
SUBJECT = "subject"  # What a trace calls the plugin under test.
MAX_FILE_BYTES = 5_000_000
MAX_NESTING = 100


def _no_nulls(state: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if None in state.values():
        raise ValueError("ADK Java's state cannot hold null; leave the key out")
    return state


def _unique(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two {what} are named {repeated[0]!r}")


def _short_for(field: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {field: value} if isinstance(value, str) else value)


Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*$")]
State = Annotated[dict[str, JsonValue], AfterValidator(_no_nulls)]
Ticks = Annotated[int, Field(ge=0, le=10_000)]
Tokens = Annotated[int, Field(ge=0, lt=2**30)]


class _Script(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Step(_Script):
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


ShortStep = Annotated[Step, _short_for("do")]


class PluginScript(_Script):
    """A scripted plugin or, with `plugins`, a nested PluginManager. Only its listed hooks are traced."""

    name: Name
    hooks: dict[Hook, ShortStep] = {}
    plugins: list[PluginScript] = []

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


class Call(_Script):
    name: Name
    args: dict[str, JsonValue] = {}


class Chunk(_Script):
    text: str
    tokens: Tokens | None = None


class Turn(_Script):
    """One model call: its chunks (when streaming), then a whole response, then an error."""

    chunks: list[Annotated[Chunk, _short_for("text")]] = []
    text: str | None = None
    calls: list[Annotated[Call, _short_for("name")]] = []
    tokens: Tokens | None = None
    no_parts: bool = False
    error_code: Literal["SAFETY", "MAX_TOKENS", "RECITATION"] | None = None
    error: str | None = None
    delay: Ticks = 0

    def makes_no_event(self) -> bool:
        """Whether the call ends well, yet leaves nothing to store."""
        return self.text is None and self.error is None and not (self.calls or self.error_code)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def responses(self) -> list[dict[str, Any]]:
        """The responses as JSON that both runtimes read."""
        chunks = [{"partial": True} | _content([{"text": c.text}]) | _usage(c.tokens) for c in self.chunks]
        parts: list[Any] = [] if self.text is None else [{"text": self.text}]
        parts += [{"functionCall": call.model_dump()} for call in self.calls]
        whole = (_content(parts) if parts or self.no_parts else {}) | _usage(self.tokens)
        if self.error_code:
            whole["errorCode"] = self.error_code
        return [*chunks, whole] if whole else chunks


def _content(parts: list[Any]) -> dict[str, Any]:
    return {"content": {"role": "model", "parts": parts}}


def _usage(tokens: int | None) -> dict[str, Any]:
    if tokens is None:
        return {}
    counts = {"promptTokenCount": tokens - tokens // 4, "candidatesTokenCount": tokens // 4}
    return {"usageMetadata": counts | {"totalTokenCount": tokens}}


class ToolScript(_Script):
    name: Name
    kind: Literal["scripted", "function", "exit_loop", "agent"] = "scripted"
    result: dict[str, JsonValue] = {"status": "ok"}
    error: str | None = None
    failures: Annotated[int, Field(ge=1, le=1_000_000)] = 1_000_000
    delay: Ticks = 0
    state: State = {}
    escalate: bool = False
    skip_summarization: bool = False
    long_running: bool = False
    confirm: bool = False
    agent: AgentScript | None = None
    include_plugins: Literal[False] | None = None  # None leaves each runtime its own default.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kind == "agent") != (self.agent is not None):
            raise ValueError('"kind": "agent" and an "agent" go together')
        # Java takes these names from an annotation or from the agent.
        name = self.agent.name if self.agent else self.name if self.kind == "scripted" else self.kind
        if self.name != name:
            raise ValueError(f"a tool of kind {self.kind!r} must be named {name!r}")
        if self.name == "transfer_to_agent":
            raise ValueError("transfer_to_agent comes with sub_agents; do not list it")
        unused = {
            "scripted": {"include_plugins"},
            "function": {"delay", "long_running", "include_plugins"},
            "exit_loop": self.model_fields_set - {"name", "kind"},
            "agent": self.model_fields_set
            - {"name", "kind", "agent", "skip_summarization", "include_plugins"},
        }[self.kind] & self.model_fields_set
        if unused:
            raise ValueError(f"a tool of kind {self.kind!r} takes no {min(unused)}")
        return self


class AgentScript(_Script):
    name: Name
    kind: Literal["llm", "sequential", "parallel", "loop"] = "llm"
    description: str = ""
    sub_agents: list[AgentScript] = []
    callbacks: dict[AgentHook, list[ShortStep]] = {}
    max_iterations: Annotated[int, Field(ge=1, le=100)] = 2
    instruction: str = ""
    turns: list[Annotated[Turn, _short_for("text")]] = []
    tools: list[Annotated[ToolScript, _short_for("name")]] = []
    output_key: str | None = None
    include_contents: Literal["default", "none"] = "default"
    disallow_transfer_to_parent: bool = False
    disallow_transfer_to_peers: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == "user":
            raise ValueError("the agent name 'user' is kept for the user")
        _unique("tools", (tool.name for tool in self.tools))
        for hook, steps in self.callbacks.items():
            for step in steps:
                step.check(hook)
        if self.kind != "loop" and "max_iterations" in self.model_fields_set:
            raise ValueError('max_iterations is for "kind": "loop"')
        shared = {"name", "kind", "description", "sub_agents", "callbacks", "max_iterations"}
        for_llm = (self.model_fields_set - shared) | (set(self.callbacks) - {"before_agent", "after_agent"})
        if self.kind != "llm" and for_llm:
            raise ValueError(f"a {self.kind} agent has no model, so it takes no {min(for_llm)}")
        return self

    def walk(self) -> Iterator[AgentScript]:
        """This agent and every agent under it, those behind tools included."""
        yield self
        for agent in [*self.sub_agents, *(tool.agent for tool in self.tools if tool.agent)]:
            yield from agent.walk()


class Message(_Script):
    text: str = Field(min_length=1)
    state_delta: State = {}


class Scenario(_Script):
    """An agent tree with scripted models and tools, plugins, and the user's messages."""

    name: str = Field(min_length=1)
    agent: AgentScript
    plugins: list[PluginScript] = []
    messages: list[Annotated[Message, _short_for("text")]] = Field(
        [Message(text="hi")], min_length=1, max_length=100
    )
    state: State = {}
    streaming: bool = False
    tools_in_turn: bool = False
    max_llm_calls: Annotated[int, Field(ge=1, le=200)] = 50

    @model_validator(mode="after")
    def _check(self) -> Self:
        _unique("agents", (agent.name for agent in self.agent.walk()))
        _unique("plugins", [SUBJECT, *(plugin.name for plugin in self.scripted_plugins())])
        return self

    def scripted_plugins(self) -> Iterator[PluginScript]:
        for plugin in self.plugins:
            yield from plugin.walk()


def load_scenarios(path: str | Path) -> list[Scenario]:
    """Read a JSON file that holds one scenario or a list. `ParityError` names a fault's line or field."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"the file is over {MAX_FILE_BYTES:,} bytes; split it")
        parsed = json.loads(data, object_pairs_hook=_without_repeats, parse_constant=_refuse)
        _check_nesting(parsed)
    except json.JSONDecodeError as error:
        where = f"{path}, line {error.lineno}, column {error.colno}"
        raise ParityError(f"{where}: not valid JSON ({error.msg})") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ParityError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise ParityError(f"{path}: nested more than {MAX_NESTING} deep") from None
    except (OSError, ValueError) as error:
        raise ParityError(f"{path}: {getattr(error, 'strerror', error)}") from None
    items = parsed if isinstance(parsed, list) else [parsed]
    if not items:
        raise ParityError(f"{path}: the list holds no scenario")
    return [_validate(item, f"{path}, scenario {number}") for number, item in enumerate(items, 1)]


def _check_nesting(parsed: object) -> None:
    level = [parsed]
    for _ in range(MAX_NESTING):
        holders = (each for each in level if isinstance(each, dict | list))
        level = [inner for each in holders for inner in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise RecursionError


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _unique("fields of one object", (key for key, _ in pairs))
    return dict(pairs)


def _validate(item: object, where: str) -> Scenario:
    try:
        return Scenario.model_validate(item)
    except ValidationError as invalid:
        faults = [f"  {_field(f['loc'])}: {_reason(f['type'], f['msg'])}" for f in invalid.errors()[:10]]
        raise ParityError("\n".join([f"{where}:", *faults])) from None


def _field(location: tuple[int | str, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location if step != "[key]")
    return "".join(steps).lstrip(".")[:200] or "the scenario"


def _reason(kind: str, message: str) -> str:
    return {
        "extra_forbidden": "there is no such field",
        "model_type": "should be an object, {...}",
        "string_pattern_mismatch": "should be letters and digits, with single underscores between them",
    }.get(kind, message.removeprefix("Value error, "))
