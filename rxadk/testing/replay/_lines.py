"""The lines of every format. Reading checks each against these, so that a replay never meets a bad value."""
# mypy: disable-error-code=valid-type

from typing import Annotated, Any

from google.genai.types import Content, FunctionDeclaration, Part
from pydantic import ConfigDict, Field, ValidationError, create_model

from rxadk.data import Event, EventActions, LlmResponse, RunConfig, RunOutcome
from rxadk.hooks.internal import POINTS
from rxadk.plugins.internal import Json

_YEAR = 365 * 24 * 3600

Wait = Annotated[float, Field(ge=0, le=_YEAR, strict=True)]
Time = Annotated[float, Field(ge=0, le=200 * _YEAR, strict=True)]
Zone = tuple[str, Annotated[int, Field(gt=-86_400, lt=86_400, strict=True)]]
Count = Annotated[int, Field(ge=0, strict=True)]
Name = Annotated[str, Field(min_length=1)]
Kinds = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]], Field(min_length=1)]
Keys = list[int]


def _object(required: Json, **optional: Any) -> Any:
    """The type of a JSON object that has no other fields."""
    fields: Json = {name: (kind, None) for name, kind in optional.items()}
    fields |= {name: (kind, ...) for name, kind in required.items()}
    return create_model("Line", __config__=ConfigDict(extra="forbid", defer_build=True), **fields)


Error = _object(
    {"kinds": Kinds, "message": str, "transient": bool}, status=int, code=str, retry_after=float, details=Any
)
Request = _object({"model": str | None, "config": Json, "contents": list})  # It is only compared.
Response = _object({"wait": Wait, "response": LlmResponse})
Report = _object({"wait": Wait, "event": Event})
Listed = _object({"name": str, "declaration": FunctionDeclaration | None, "is_long_running": bool})
Stored = _object({"event": Event}, error=Error | None)

_ORDER: Json = {"branch": str, "turn": Count, "overlaps": Count}
_ENDING: Json = {"cancelled": bool, "wait": Wait, "error": Error}
_RESULT: Json = {"result": Json, "parts": Part | list[Part], "is_bare": bool, "actions": EventActions}
_START: Json = {"message": Content, "state_delta": Json, "config": RunConfig, "state": Json}
_EFFECT: Json = {"path": str, "value": Any, "removed": int, "checksum": int}
_OMISSIONS: Json = {"redacted": bool, "left_out": list[str], "held": dict[str, Keys]}

_LINES = {
    "recording": _object({"version": Count, "app": Name, "user": Name, "session": Name}),
    "run": _object(
        {"id": str, "time": Time, "plugins": list[str], "history": Count, **_START},
        wall_time=Time,
        zone=Zone,
        keys=Keys,
        temp_keys=list[str],
        masked=bool,
    ),
    "history": _object({"event": Event}, at=Count),
    "model": _object(
        {"agent": str, "request": Request, "responses": list[Response]}, keys=Keys, **_ORDER | _ENDING
    ),
    "tool": _object(
        {"agent": str, "name": str, "args": Json},
        runs_agent=bool,
        progress=list[Report],
        as_stored=list[str],
        kept=Json,
        is_cut=bool,
        lost_in=str,
        outlasted=dict[str, Count],
        **_ORDER | _ENDING | _RESULT,
    ),
    "toolset": _object({"agent": str, "tools": list[Listed]}),
    "answer": _object(
        {"plugin": str, "hook": str, "agent": str, "asked": Count},
        answer=Json,
        error=Error,
        request=Request,
        keys=Keys,
        state=Json,
    ),
    "hook": _object({"hook": str, "agent": str, "did": str}, plugin=str, callback=str, **_EFFECT),
    "stored": Stored,
    "mark": Stored,
    "sent": _object({"event": Event}),
    "streamed": _object({"author": str, "branch": str | None}, text=str, thought=str),
    "end": _object({"outcome": RunOutcome, "seconds": Wait}, error=Error, left=bool, **_OMISSIONS),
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
