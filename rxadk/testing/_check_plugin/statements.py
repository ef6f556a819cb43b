"""What each statement of the plugin's source reads and writes."""

import ast
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

_KEYED_READS = ("get", "setdefault", "pop")
_ADDS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_REMOVES = ("pop", "popleft", "popitem", "remove", "discard", "clear")
_RUN_DATA = frozenset(("state", "user_id", "session_id", "user_content", "text"))
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn)


class Access(NamedTuple):
    """An attribute `base.key`, an item `base[key]`, or with no base the global or nonlocal `key`."""

    base: ast.expr | None
    key: ast.expr | str
    text: str
    how: str = "read"
    copies: bool = False  # It reads all that is inside too.
    """By `how`, a read is `read`, `guard` (it decides whether to go on), `match` (it is only compared with a value) or
    `through` (on the way to an item or a method). A write is `set`, `reset` (to nothing), `delete`, `step` (as by
    `+=`), `merge` (of the dict `key`), or, on the container that it names, `add`, `remove` or `clear`."""


@dataclass(eq=False)
class Statement:
    """A simple statement, the head of a compound one, or the body of a lambda."""

    line: int
    reads: list[Access] = field(default_factory=list)
    late_reads: list[Access] = field(default_factory=list)  # After its last `await`, or through a helper.
    writes: list[Access] = field(default_factory=list)
    early_writes: list[Access] = field(default_factory=list)  # As in `await send(rows.pop())`.
    loads: set[str] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # Of all that it mentions, functions included.
    waits: bool = False
    uses_run_data: bool = False
    returns: bool = False


class Source:
    """One file. It is empty if its text cannot be had."""

    def __init__(self, text: str) -> None:
        try:
            tree = ast.parse(text)
        except (SyntaxError, ValueError):
            tree = ast.Module([], [])
        nodes = list(ast.walk(tree))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        declared = (node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal))
        self._outer = {name for node in declared for name in node.names}
        self._parts: dict[int, list[ast.expr | ast.stmt]] = {}
        self._statements: dict[ast.AST, Statement] = {}
        for part in (part for node in nodes for part in _parts(node)):
            for line in range(part.lineno, (part.end_lineno or 0) + 1):
                self._parts.setdefault(line, []).append(part)

    def statements(self, code: CodeType) -> dict[int, Statement]:
        """By the offset of each instruction."""
        found = {}
        for index, (line, last_line, column, last_column) in enumerate(code.co_positions()):
            start, end = (line or 0, column or 0), (last_line or 0, last_column or 0)
            around = [
                part
                for part in self._parts.get(start[0], ())
                if (part.lineno, part.col_offset) <= start < end <= (part.end_lineno, part.end_col_offset)
            ]
            if around:
                found[2 * index] = self._statement(
                    max(around, key=lambda each: (each.lineno, each.col_offset))
                )
        return found

    def _statement(self, part: ast.expr | ast.stmt) -> Statement:
        if part in self._statements:
            return self._statements[part]
        statement = self._statements[part] = Statement(part.lineno)
        parent, nodes = self._parents[part], list(_walk(part))
        statement.returns = isinstance(part, ast.Return) or isinstance(parent, ast.Lambda)
        bound = getattr(parent, "target", None) or getattr(parent, "optional_vars", None)
        waits = [(each.end_lineno, each.end_col_offset) for each in nodes if isinstance(each, ast.Await)]
        statement.waits = bool(waits)
        statement.names = {getattr(node, "attr", "") or getattr(node, "id", "") for node in nodes} - {""}
        if "just" in statement.names:  # It hands its value to the lambdas that follow it.
            statement.names.add("<lambda>")
        for node in (*nodes, *(_walk(bound) if isinstance(part, ast.expr) and bound else ())):
            if isinstance(node, ast.Name):
                is_loaded = isinstance(node.ctx, ast.Load) or isinstance(part, ast.AugAssign)
                statement.loads.update([node.id] * is_loaded)
                statement.stores.update([node.id] * isinstance(node.ctx, ast.Store))
            statement.uses_run_data |= isinstance(node, ast.Attribute) and node.attr in _RUN_DATA
            for access in self._accesses(node, part):
                if access.how in ("read", "guard", "match", "through"):
                    is_late = waits and (node.lineno, node.col_offset) >= max(waits)  # type: ignore[union-attr]
                    is_late = is_late or (not waits and _needs_a_call(access))
                    (statement.late_reads if is_late else statement.reads).append(access)
                else:
                    is_early = waits and isinstance(node, ast.Call) and _is_awaited(node, nodes)
                    (statement.early_writes if is_early else statement.writes).append(access)
        return statement

    def _accesses(self, node: ast.AST, part: ast.AST) -> Iterator[Access]:
        if (place := self._place(node)) is not None:
            parent, context = self._parents[node], getattr(node, "ctx", ast.Load())
            if isinstance(parent, ast.Expr) and isinstance(node, ast.Call):
                pass  # As in `table.pop(key)`, whose value nobody looks at.
            elif isinstance(context, ast.Load):
                yield place._replace(how=self._kind_of_read(node, part), copies=_copies(parent))
            elif isinstance(parent, ast.AugAssign):
                yield from (place._replace(how="through"), place._replace(how="step"))
            elif isinstance(context, ast.Del):
                yield place._replace(how="delete")
            else:
                is_reset = isinstance(parent, ast.Assign | ast.AnnAssign) and _is_nothing(parent.value)
                yield place._replace(how="reset" if is_reset else "set")
        match node:
            case ast.Call(ast.Name("setattr"), [base, ast.Constant(str(name)), value]):
                yield Access(
                    base, name, f"{ast.unparse(base)}.{name}", "reset" if _is_nothing(value) else "set"
                )
            case ast.Call(ast.Attribute(base, method), arguments) if method in (*_ADDS, *_REMOVES):
                how = "add" if method in _ADDS else "clear" if method == "clear" else "remove"
                yield Access(base, "", ast.unparse(base), how)
                if arguments and method == "update":
                    yield Access(base, arguments[0], _item(base), "merge")
                if arguments and method in ("pop", "add"):
                    how = "delete" if method == "pop" else "step"
                    yield Access(base, arguments[0], _item(base, arguments[0]), how)
            case ast.Subscript(base, ast.Slice(None, None), ast.Del() | ast.Store()):
                yield Access(base, "", ast.unparse(base), "clear")

    def _place(self, node: ast.AST) -> Access | None:
        match node:
            case ast.Name(name) if name in self._outer:
                return Access(None, name, name)
            case ast.Attribute(base, name) if getattr(self._parents[node], "func", None) is not node:
                return Access(base, name, ast.unparse(node))
            case ast.Call(ast.Name("getattr"), [base, ast.Constant(str(name)), *_]):
                return Access(base, name, f"{ast.unparse(base)}.{name}")
            case ast.Subscript(base, key) | ast.Compare(key, [ast.In() | ast.NotIn()], [base]):
                return Access(base, key, _item(base, key))
            case ast.Call(ast.Attribute(base, method), [key, *_]) if method in _KEYED_READS:
                return Access(base, key, _item(base, key))
        return None

    def _kind_of_read(self, node: ast.AST, part: ast.AST) -> str:
        parent, head = self._parents[node], self._parents[part] if isinstance(part, ast.expr) else None
        is_method = isinstance(parent, ast.Attribute) and parent.attr in (*_KEYED_READS, *_ADDS, *_REMOVES)
        if is_method or (isinstance(parent, ast.Subscript) and parent.value is node):
            return "through"
        if isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.In | ast.NotIn):
            return "through" if node in parent.comparators else "read"
        if isinstance(head, ast.If | ast.While):
            compared = [
                each.ops[0] for each in _walk(part) if isinstance(each, ast.Compare) and node in _walk(each)
            ]
            leaves = any(isinstance(each, ast.Return | ast.Raise) for each in head.body)
            if compared and isinstance(compared[0], _ORDERINGS):
                return (
                    "guard"
                    if leaves or any(isinstance(each, ast.AugAssign) for each in head.body)
                    else "through"
                )
        match parent:
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot()], [right]):
                if not (isinstance(left, ast.Constant) or isinstance(right, ast.Constant)):
                    return "match"
        is_test = isinstance(head, ast.If | ast.While) or isinstance(
            getattr(part, "value", None), ast.Compare
        )
        return "through" if is_test else "read"


def source_of(file: str) -> Source:
    return _parsed("".join(linecache.getlines(file)))


_parsed = functools.lru_cache(maxsize=64)(Source)


def _parts(node: ast.AST) -> list[ast.expr | ast.stmt]:
    match node:
        case ast.If(test) | ast.While(test) | ast.For(_, test) | ast.AsyncFor(_, test) | ast.Match(test):
            return [test]
        case ast.withitem(part) | ast.Lambda(_, part):
            return [part]
    return [node] if isinstance(node, ast.stmt) and not hasattr(node, "body") else []


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """All but the inside of lambdas, which run later."""
    yield node
    for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
        yield from _walk(child)


def _copies(use: ast.AST) -> bool:
    match use:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)) | ast.Attribute(_, name):
            return name in ("dict", "Counter", "copy", "deepcopy", "items", "values")
    return isinstance(use, ast.Dict) and None in use.keys


def _is_awaited(node: ast.AST, among: list[ast.AST]) -> bool:
    return any(isinstance(each, ast.Await) and node in _walk(each) for each in among)


def _needs_a_call(access: Access) -> bool:
    """Whether it names a place by what a function returns, as in `notes(context)[key]`."""
    nodes = (node for each in access[:2] if isinstance(each, ast.expr) for node in _walk(each))
    return any(
        isinstance(node, ast.Call) and getattr(node.func, "attr", "") not in _KEYED_READS for node in nodes
    )


def _item(base: ast.expr, key: ast.expr | None = None) -> str:
    return f"{ast.unparse(base)}[{ast.unparse(key) if key else '...'}]"


def _is_nothing(value: ast.expr | None) -> bool:
    match value:
        case ast.List([]) | ast.Dict([]) | ast.Constant(0 | ""):
            return not isinstance(getattr(value, "value", None), bool)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in ("defaultdict", "Counter", "deque"):
            return True
    return isinstance(value, ast.Call) and ast.unparse(value) in ("set()", "list()", "dict()")
