"""Looking up the value of an expression in a running frame, without running any of the plugin's code."""

import ast
import inspect
from collections.abc import Callable
from types import FrameType, MemberDescriptorType
from typing import Any

# Of the calls that a statement has made, by where each ends.
Results = dict[tuple[int | None, int | None], Any]

MISSING = object()  # The place exists, and holds nothing.
_PURE: dict[str, Callable[[Any], object]] = {"id": id, "type": type}
_RUNTIMES = ("rxadk.context", "rxadk.data", "google.adk.agents", "rxadk.interop")


def value_of(node: ast.expr, frame: FrameType, results: Results) -> Any:
    """Raises `LookupError` if only running it would tell."""
    match node:
        case ast.Call() | ast.Await() if (end := (node.end_lineno, node.end_col_offset)) in results:
            return results[end]
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return frame.f_locals[name] if name in frame.f_locals else frame.f_globals[name]
        case ast.Tuple(items):
            return tuple(value_of(each, frame, results) for each in items)
        case ast.JoinedStr(parts):
            return "".join(_text(value_of(each, frame, results)) for each in parts)
        case ast.FormattedValue(inner):
            return value_of(inner, frame, results)
        case ast.Call(ast.Name(name), [argument]) if name in _PURE:
            return _PURE[name](value_of(argument, frame, results))
        case ast.Attribute(base, name):
            found = attribute(value_of(base, frame, results), name)
        case ast.Subscript(base, key) | ast.Call(ast.Attribute(base, "get" | "setdefault"), [key, *_]):
            found = item(value_of(base, frame, results), value_of(key, frame, results))
        case _:
            found = MISSING
    if found is MISSING:
        raise LookupError
    return found


def attribute(owner: Any, name: str) -> Any:
    if type(owner).__module__.startswith(_RUNTIMES):
        # Each use of `context.state` makes a new view of the session's one dict.
        session = getattr(owner, "session", None) if name == "state" else None
        return getattr(owner, name, MISSING) if session is None else session.state
    found = inspect.getattr_static(owner, name, MISSING)
    if isinstance(found, MemberDescriptorType):
        return getattr(owner, name, MISSING)
    if hasattr(type(found), "__get__"):
        raise LookupError
    return found


def item(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict):
        return dict.get(owner, key, MISSING)
    if isinstance(owner, set):
        return set.__contains__(owner, key) or MISSING
    if type(owner) is list and type(key) is int and key >= 0:
        return owner[key]
    raise LookupError


def _text(value: object) -> str:
    if not isinstance(value, str | int | None):
        raise LookupError
    return str(value)
