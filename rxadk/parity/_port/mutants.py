"""Small changes to the port, each of which can be switched on, to measure what the scenarios would notice.

Mutation libraries rewrite files and start a test run for each change. Here the port's functions are compiled
once with every change in place, and a run notes which changes would have mattered to it.
"""

import ast
import gc
import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from datetime import datetime, timedelta
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

_NAME = "__rxadk_mutants__"
_MOST_USES = 20_000  # In one replay. A change may have made a loop endless.
_SYMBOLS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARE |= {"==": operator.eq, "!=": operator.ne}
_OFF_BY_ONE = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
# Without these the port would wait for ever, or would only print less.
_NEVER_DROPPED = {"release", "set", "set_result", "notify", "notify_all", "task_done", "cancel", "print"}
_LOGGING = {"debug", "info", "warning", "error", "exception", "critical", "log"}


class Mutant(NamedTuple):
    file: str
    line: int
    change: str | None  # None for `==`, whose numbers are only noted.


class Mutants:
    """The changed code calls the last four methods, each with its mutant's number."""

    def __init__(self) -> None:
        self.all: list[Mutant] = []
        self.reached: set[int] = set()
        self._mattered: set[int] = set()
        self._compared: dict[int, set[tuple[float, float]]] = {}
        self._active: int | None = None
        self._uses = 0

    @contextmanager
    def installed(self, modules: Mapping[ModuleType, ast.Module], *, logs: bool) -> Iterator[None]:
        functions = [each for each in gc.get_objects() if type(each) is FunctionType]
        with ExitStack() as undo:
            for module, tree in modules.items():
                file = module.__file__ or ""
                kept = _NEVER_DROPPED if logs else _NEVER_DROPPED | _LOGGING
                changed = _Rewriter(self.all, Path(file).name, kept).visit(deepcopy(tree))
                compiled = compile(ast.fix_missing_locations(changed), file, "exec", dont_inherit=True)
                codes = {_identity(code): code for code in _codes(compiled) if code.co_name != "<lambda>"}
                vars(module)[_NAME] = self
                for function in functions:
                    if function.__globals__ is vars(module) and _identity(function.__code__) in codes:
                        undo.callback(setattr, function, "__code__", function.__code__)
                        function.__code__ = codes[_identity(function.__code__)]
            yield

    @contextmanager
    def switched_on(self, number: int) -> Iterator[None]:
        reached, self._active, self._uses = set(self.reached), number, 0
        try:
            yield
        finally:
            self.reached, self._active = reached, None

    def take(self) -> tuple[set[int], dict[int, set[tuple[float, float]]]]:
        """Since the last call: the mutants that would have done otherwise, and the numbers compared at each."""
        taken = self._mattered, self._compared
        self._mattered, self._compared = set(), {}
        return taken

    def _choose(self, number: int, usual: Any, changed: Any, *, matters: bool = True) -> Any:
        self.reached.add(number)
        if matters:
            self._mattered.add(number)
        if number != self._active or not matters:
            return usual
        self._uses += 1
        return changed if self._uses < _MOST_USES else usual

    def compare(self, number: int, symbol: str, left: Any, right: Any) -> Any:
        usual, sizes = _COMPARE[symbol](left, right), (_size(left), _size(right))
        if sizes[0] is None or sizes[1] is None:
            return usual
        self._compared.setdefault(number, set()).add((sizes[0], sizes[1]))
        if symbol not in _OFF_BY_ONE:
            return usual
        return self._choose(number, usual, not usual, matters=left == right)

    def condition(self, number: int, value: object, dropped: bool) -> object:
        return self._choose(number, value, dropped, matters=bool(value) != dropped)

    def constant(self, number: int, value: float) -> object:
        return self._choose(number, value, value + 1)

    def statement(self, number: int) -> object:
        return self._choose(number, True, False)


def _size(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.timestamp()
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _codes(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes(inner)


def _identity(code: CodeType) -> tuple[object, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


class _Rewriter(ast.NodeTransformer):
    def __init__(self, mutants: list[Mutant], file: str, kept_calls: set[str]) -> None:
        self._mutants, self._file, self._kept_calls = mutants, file, kept_calls

    def _call(self, method: str, node: ast.expr | ast.stmt, change: str | None, *args: Any) -> ast.Call:
        self._mutants.append(Mutant(self._file, node.lineno, change))
        values = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]
        function = ast.Attribute(ast.Name(_NAME, ast.Load()), method, ast.Load())
        return ast.copy_location(
            ast.Call(function, [ast.Constant(len(self._mutants) - 1), *values], []), node
        )

    def _condition(self, test: ast.expr, dropped: bool) -> Any:
        if isinstance(test, ast.BoolOp | ast.Constant | ast.List | ast.Dict | ast.Tuple):
            return self.visit(test)
        change = f"{dropped} for `{_quoted(test)}`"
        return self._call("condition", test, change, self.visit(test), dropped)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if node.name in ("__init__", "__post_init__") else self.generic_visit(node)

    def _unchanged(self, node: _Node) -> _Node:
        return node

    visit_MatchValue = visit_MatchMapping = visit_Assert = _unchanged

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        node.values = [self._condition(each, isinstance(node.op, ast.And)) for each in node.values]
        return node

    def _branch(self, node: ast.If | ast.IfExp) -> ast.AST:
        test, node.test = node.test, ast.Constant(True)
        self.generic_visit(node)
        node.test = self._condition(test, False)
        return node

    visit_If = visit_IfExp = _branch

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter = self.visit(node.iter)
        node.ifs = [self._condition(test, True) for test in node.ifs]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        symbol = _SYMBOLS.get(type(node.ops[0]))
        if symbol is None or len(node.ops) > 1:
            return self.generic_visit(node)
        change = f"{_OFF_BY_ONE[symbol]} for {symbol} in `{_quoted(node)}`" if symbol in _OFF_BY_ONE else None
        sides = [
            each if isinstance(each, ast.Constant) else self.visit(each)
            for each in (node.left, *node.comparators)
        ]
        return self._call("compare", node, change, symbol, *sides)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, bool) or not isinstance(node.value, int | float):
            return node
        return self._call("constant", node, f"{node.value + 1} for {node.value}", node)

    def _statement(self, node: ast.stmt) -> ast.AST:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name))) if (
                name in self._kept_calls
            ):
                return node
            case (
                ast.Expr(value=ast.Constant() | ast.Yield()) | ast.Assign(targets=[ast.Name() | ast.Tuple()])
            ):
                return self.generic_visit(node)
        test = self._call("statement", node, f"leaving out `{_quoted(node)}`")
        self.generic_visit(node)
        return ast.copy_location(ast.If(test, [node], []), node)

    visit_Expr = visit_Assign = visit_AugAssign = visit_Delete = _statement


def _quoted(node: ast.AST) -> str:
    code = ast.unparse(node)
    return code if len(code) <= 70 else f"{code[:67]}..."
