"""The lines of format 1. Reading checks each against these, so that a replay never meets a bad value."""

from typing import Annotated, Any

from google.genai.types import Content, FunctionDeclaration, Part
from pydantic import BaseModel, ConfigDict, Field

from rxadk.data import Event, EventActions, LlmResponse, RunConfig, RunOutcome

_YEAR = 365 * 24 * 3600

Wait = Annotated[float, Field(ge=0, le=_YEAR)]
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
    time: Annotated[float, Field(ge=0, le=300 * _YEAR)]
    message: Content
    state_delta: dict[str, Any]
    config: RunConfig
    plugins: list[str]
    state: dict[str, Any]
    history: Annotated[int, Field(ge=0, strict=True)]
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


class Answer(Line):
    plugin: str
    hook: str
    agent: str
    asked: int
    answer: dict[str, Any] | None = None
    error: Error | None = None
    request: Request | None = None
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
    turn: int = 0
    overlaps: int = 0
    cancelled: bool = False
    wait: Wait = 0
    error: Error | None = None


class Response(Line):
    wait: Wait
    response: LlmResponse


class Model(Call):
    request: Request
    responses: list[Response]


class Progress(Line):
    wait: Wait
    event: Event


class Tool(Call):
    name: str
    args: dict[str, Any]
    runs_agent: bool = False
    progress: list[Progress] = []
    actions: EventActions | None = None
    result: dict[str, Any] | None = None
    parts: Part | list[Part] | None = None


class Stored(Line):
    event: Event
    error: Error | None = None


class Sent(Line):
    event: Event


class Streamed(Line):
    author: str
    branch: str | None
    text: str = ""
    thought: str = ""


class End(Line):
    outcome: RunOutcome
    seconds: float
    error: Error | None = None
    redacted: bool = False
    left_out: list[str] = []


LINES: dict[str, type[Line]] = {
    "recording": Header,
    **{kind.__name__.lower(): kind for kind in (Run, History, Hook, Answer, Toolset, Model, Tool)},
    **{kind.__name__.lower(): kind for kind in (Stored, Sent, Streamed, End)},
}
