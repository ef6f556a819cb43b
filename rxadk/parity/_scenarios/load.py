"""Reading a file of scenarios, with errors that name the line or field."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rxadk.parity._error import ParityError
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import unique

MAX_FILE_BYTES = 5_000_000
MAX_NESTING = 100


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
    unique("fields of one object", (key for key, _ in pairs))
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
    }.get(kind, message.removeprefix("Value error, "))
