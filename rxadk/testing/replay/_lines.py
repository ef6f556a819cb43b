"""The lines of every format. Reading checks each against these, so that a replay never meets a bad value."""

from typing import Annotated, Any

from google.genai.types import Content, FunctionDeclaration, Part
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rxadk.data import Event, EventActions, LlmResponse, RunConfig, RunOutcome
from rxadk.hooks.internal import POINTS
from rxadk.plugins.internal import Json

_YEAR = 365 * 24 * 3600

Wait = Annotated[float, Field(ge=0, le=_YEAR, strict=True)]
Time = Annotated[float, Field(ge=0, le=200 * _YEAR, strict=True)]
Count = Annotated[int, Field(ge=0, strict=True)]
Name = Annotated[str, Field(min_length=1)]


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Error(Line):
    kinds: Annotated[list[Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]], Field(min_length=1)]
    message: str
    transient: bool
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None


class Request(Line):
    model: str | None
    config: dict[str, Any]
    contents: list[Any]  # These are only compared.


class Header(Line):
    version: Annotated[int, Field(ge=1, strict=True)]
    app: Name
    user: Name
    session: Name


class Run(Line):
    id: str
    time: Time
    wall_time: Time = 0
    zone: tuple[str, Annotated[int, Field(gt=-86_400, lt=86_400, strict=True)]] | None = None
    message: Content
    state_delta: dict[str, Any]
    config: RunConfig
    plugins: list[str]
    state: dict[str, Any]
    history: Count
    keys: list[int] = []
    temp_keys: list[str] = []
    masked: bool = False


class History(Line):
    event: Event


class Hook(Line):
    plugin: str | None = None
    callback: str | None = None
    hook: str
    agent: str
    did: str
    path: str = ""
    value: Any = None
    removed: int = 0
    checksum: int = 0


class Answer(Line):
    plugin: str
    hook: str
    agent: str
    asked: Count
    answer: dict[str, Any] | None = None
    error: Error | None = None
    request: Request | None = None
    keys: list[int] = []
    state: dict[str, Any] = {}


class ListedTool(Line):
    name: str
    declaration: FunctionDeclaration | None
    is_long_running: bool


class Toolset(Line):
    agent: str
    tools: list[ListedTool]


class Call(Line):
    agent: str
    branch: str = ""
    turn: Count = 0
    overlaps: Count = 0
    cancelled: bool = False
    wait: Wait = 0
    error: Error | None = None


class Response(Line):
    wait: Wait
    response: LlmResponse


class Model(Call):
    request: Request
    keys: list[int] = []
    responses: list[Response]


class Progress(Line):
    wait: Wait
    event: Event


class Tool(Call):
    name: str
    args: dict[str, Any]
    runs_agent: bool = False
    is_bare: bool = False
    as_stored: list[str] = []
    progress: list[Progress] = []
    actions: EventActions = EventActions()
    result: dict[str, Any] | None = None
    parts: Part | list[Part] | None = None


class Stored(Line):
    event: Event
    error: Error | None = None


class Streamed(Line):
    author: str
    branch: str | None
    text: str = ""
    thought: str = ""


class End(Line):
    outcome: RunOutcome
    seconds: Wait
    error: Error | None = None
    left: bool = False
    redacted: bool = False
    left_out: list[str] = []
    held: dict[str, list[int]] = {}


_LINES: dict[str, type[Line]] = {
    "recording": Header,
    "mark": Stored,
    "sent": History,
    **{kind.__name__.lower(): kind for kind in (Run, History, Hook, Answer, Toolset, Model, Tool)},
    **{kind.__name__.lower(): kind for kind in (Stored, Streamed, End)},
}


def check_line(line: Json) -> None:
    if line["type"] not in _LINES:
        raise ValueError(f"its type is not one of {', '.join(_LINES)}")
    fields = {name: value for name, value in line.items() if name != "type"}
    try:
        _LINES[line["type"]].model_validate(fields)
        answer_type: Any = POINTS[line["hook"]].answer if "hook" in line else None
        if "answer" in line and answer_type is not dict:
            answer_type.model_validate(line["answer"])
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
