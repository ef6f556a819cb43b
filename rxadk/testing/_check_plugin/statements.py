"""Which attributes, items and globals each statement names, and finding them in a running frame."""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, NamedTuple

Results = dict[
    tuple[int | None, int | None], Any
]  # Of the calls that a statement has made, by where each ends.

MISSING = object()  # The place exists, and holds nothing.
_RUNTIMES = ("rxadk.context", "rxadk.data", "google.adk.agents", "rxadk.interop")
_KEYED_READS = ("get", "pop", "setdefault")
_CHANGES = {
    **dict.fromkeys(("append", "appendleft", "add", "extend", "insert", "update", "setdefault"), "add"),
    **dict.fromkeys(("pop", "popleft", "popitem", "remove", "discard"), "remove"),
    "clear": "clear",
}


class Access(NamedTuple):
    """`base.key` if `key` is a str, or else `base[key]`. With no base, a global or a variable of a closure.

    A read is `use`, `limit` (an `if` compares its size), `match` (it is compared with a value) or `look`. A write
    is `set`, `reset` (to a constant), `delete`, `step` (as by `+=`), `merge` (of the dict `key`), or, on a
    container, `add`, `remove` or `clear`.
    """

    base: ast.expr | None
    key: ast.expr | str
    text: str
    how: str = "use"


@dataclass(eq=False)
class Statement:
    """A simple statement, the head of a compound one, or the body of a lambda."""

    line: int
    first: list[Access] = field(default_factory=list)  # Before it can wait.
    last: list[Access] = field(default_factory=list)


def statements_of(code: CodeType) -> dict[int, Statement]:
    """By the offset of each instruction. It is empty if the source cannot be had."""
    source = _source("".join(linecache.getlines(code.co_filename)))
    found = {}
    for index, (line, last_line, column, last_column) in enumerate(code.co_positions()):
        start, end = (line or 0, column or 0), (last_line or 0, last_column or 0)
        around = [
            part for part in source.parts.get(start[0], ()) if _start(part) <= start < end <= _end(part)
        ]
        if around:
            found[2 * index] = source.statement(max(around, key=_start))
    return found


class _Source:
    def __init__(self, text: str) -> None:
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError):
            nodes = []
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._outer = {
            name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
        }
        # Most attributes that are read, such as a context's, are never set, and so cannot race.
        self._set = {
            node.attr for node in nodes if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store
        }
        self.statement = functools.cache(self._statement)
        self.parts: dict[int, list[Any]] = {}
        for part in filter(None, map(_part, nodes)):
            for line in range(part.lineno, part.end_lineno + 1):
                self.parts.setdefault(line, []).append(part)

    def _statement(self, part: Any) -> Statement:
        statement, nodes = Statement(part.lineno), list(_walk(part))
        waited = max((_end(each) for each in nodes if isinstance(each, ast.Await)), default=None)
        writes = []
        for node in nodes:
            for access in self._accesses(node, part):
                if access.how in ("use", "limit", "match", "look"):
                    is_late = _start(node) >= waited if waited else _needs_a_call(access)
                    (statement.last if is_late else statement.first).append(access)
                elif waited and isinstance(node, ast.Call) and _end(node) <= waited and not _waits(node):
                    statement.first.append(access)  # As in `await send(rows.pop())`.
                else:
                    writes.append(access)
        statement.last += writes
        return statement

    def _accesses(self, node: ast.AST, part: ast.AST) -> Iterator[Access]:
        parent = self._parents[node]
        if (place := self._place(node)) is not None:
            match getattr(node, "ctx", None):
                case ast.Store() if isinstance(parent, ast.AugAssign):
                    yield from (place._replace(how="look"), place._replace(how="step"))
                case ast.Store():
                    yield place._replace(
                        how="reset" if _is_constant(getattr(parent, "value", None)) else "set"
                    )
                case ast.Del():
                    yield place._replace(how="delete")
                case _ if not isinstance(parent, ast.Expr):  # Nobody looks at a bare `table.pop(key)`.
                    yield place._replace(how=self._kind_of_read(node, part))
        match node:
            case ast.Call(ast.Name("setattr"), [base, ast.Constant(str(name)), value]):
                yield Access(
                    base, name, f"{ast.unparse(base)}.{name}", "reset" if _is_constant(value) else "set"
                )
            case ast.Call(ast.Attribute(base, method), arguments) if method in _CHANGES:
                yield Access(base, "", ast.unparse(base), _CHANGES[method])
                if arguments and method == "update":
                    yield _item(base, arguments[0], "merge")
                if arguments and method in ("pop", "add"):
                    yield _item(base, arguments[0], "delete" if method == "pop" else "step")
            case ast.Subscript(base, ast.Slice(None, None), ast.Del() | ast.Store()):
                yield Access(base, "", ast.unparse(base), "clear")

    def _place(self, node: ast.AST) -> Access | None:
        match node:
            case ast.Name(name) if name in self._outer:
                return Access(None, name, name)
            case ast.Attribute(base, name) if getattr(self._parents[node], "func", None) is not node:
                is_kept = (
                    name in self._set
                    or ast.unparse(base)[0].isupper()
                    or ast.unparse(base).startswith(("self", "cls"))
                )
                return Access(base, name, ast.unparse(node)) if is_kept else None
            case ast.Call(ast.Name("getattr"), [base, ast.Constant(str(name)), *_]):
                return Access(base, name, f"{ast.unparse(base)}.{name}")
            case ast.Subscript(base, key) | ast.Compare(key, [ast.In() | ast.NotIn()], [base]):
                return _item(base, key)
            case ast.Call(ast.Attribute(base, method), [key, *_]) if method in _KEYED_READS:
                return _item(base, key)
        return None

    def _kind_of_read(self, node: ast.AST, part: ast.AST) -> str:
        head = self._parents[part] if isinstance(part, ast.expr) else None
        match self._parents[node]:
            case ast.Attribute(_, method) if method in _CHANGES or method in _KEYED_READS:
                return "look"
            case ast.Subscript(base) | ast.Compare(_, [ast.In() | ast.NotIn()], [base]) if base is node:
                return "look"
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot()], [right]):
                return "look" if ast.Constant in (type(left), type(right)) else "match"
        if not isinstance(head, ast.If | ast.While):
            return "look" if isinstance(getattr(part, "value", None), ast.Compare) else "use"
        tests = (each for each in _walk(part) if isinstance(each, ast.Compare) and node in _walk(each))
        is_ordered = any(isinstance(each.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE) for each in tests)
        decides = any(isinstance(each, ast.Return | ast.Raise | ast.AugAssign) for each in head.body)
        return "limit" if is_ordered and decides else "look"


_source = functools.lru_cache(maxsize=64)(_Source)


def _part(node: ast.AST) -> Any:
    match node:
        case ast.If(part) | ast.While(part) | ast.For(_, part) | ast.AsyncFor(_, part) | ast.Match(part):
            return part
        case ast.withitem(part) | ast.Lambda(_, part):
            return part
    return node if isinstance(node, ast.stmt) and not hasattr(node, "body") else None


def _start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """All but the inside of lambdas, which run later."""
    yield node
    for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
        yield from _walk(child)


def _waits(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Await) for each in _walk(node))


def _needs_a_call(access: Access) -> bool:
    """Whether it names a place by what a function returns, as in `notes(context)[key]`."""
    nodes = (node for each in access[:2] if isinstance(each, ast.expr) for node in _walk(each))
    return any(
        isinstance(node, ast.Call) and getattr(node.func, "attr", "") not in _KEYED_READS for node in nodes
    )


def _item(base: ast.expr, key: ast.expr, how: str = "use") -> Access:
    return Access(base, key, f"{ast.unparse(base)}[{ast.unparse(key)}]", how)


def _is_constant(value: ast.expr | None) -> bool:
    match value:
        case ast.List([]) | ast.Dict([]) | ast.Constant() | ast.Call(ast.Name("set" | "list" | "dict"), []):
            return True
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name in ("defaultdict", "Counter", "deque")
    return False


def value_of(node: ast.expr, frame: FrameType, results: Results) -> Any:
    """It runs none of the plugin's code, and raises `LookupError` if only running it would tell."""
    match node:
        case ast.Call() | ast.Await() if _end(node) in results:
            return results[_end(node)]
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return frame.f_locals[name] if name in frame.f_locals else frame.f_globals[name]
        case ast.Tuple(items) | ast.JoinedStr(items):
            values = tuple(value_of(each, frame, results) for each in items)
            return values if isinstance(node, ast.Tuple) else "".join(map(str, values))
        case ast.FormattedValue(inner) if isinstance(
            found := value_of(inner, frame, results), str | int | None
        ):
            return found
        case ast.Call(ast.Name("id" | "type" as name), [argument]):
            found = value_of(argument, frame, results)
            return id(found) if name == "id" else type(found)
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
    if name in (own := getattr(owner, "__dict__", {})) and type(own) is dict:
        return own[name]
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
