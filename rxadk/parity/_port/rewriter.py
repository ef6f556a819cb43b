"""Puts the probes of `probes.py` into a module's syntax tree."""

import ast
from typing import Any, NamedTuple

PROBES = "__rxadk_probes__"

_SYMBOLS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OFF_BY_ONE = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
# Without these the port would wait for ever, or would only print less.
_NEVER_DROPPED = {"release", "set", "set_result", "notify", "notify_all", "task_done", "cancel", "print"}
_LOGGING = {"debug", "info", "warning", "error", "exception", "critical", "log"}
_NEITHER, _ONLY_FALSE, _ONLY_TRUE = frozenset[bool](), frozenset([False]), frozenset([True])


class Probe(NamedTuple):
    """A statement goes true when it runs, and a comparison of numbers when they are equal."""

    file: str
    line: int
    missed: dict[frozenset[bool], str]  # What a proof lacks if the probe went only these ways.
    change: str = ""
    changes: bool | None = None  # The way on which the change acts.


class Rewriter(ast.NodeTransformer):
    def __init__(self, probes: list[Probe], file: str, *, logs: bool) -> None:
        self._probes, self._file = probes, file
        self._logs = logs
        self._kept_calls = _NEVER_DROPPED if logs else _NEVER_DROPPED | _LOGGING
        self._in_function = False

    def _call(self, method: str, node: Any, probe: tuple[Any, ...], *args: object) -> ast.Call:
        self._probes.append(Probe(self._file, node.lineno, *probe))
        numbered = (len(self._probes) - 1, *args)
        values = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in numbered]  # type: ignore[arg-type]
        function = ast.Attribute(ast.Name(PROBES, ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(function, values, []), node)

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Expr(value=ast.Constant()) | ast.MatchValue() | ast.MatchMapping() | ast.Assert():
                return node
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                return self._function(node)
            case ast.If(test=ast.Call(func=ast.Attribute(attr="isEnabledFor")), orelse=[]):
                node.body = [*map(self.visit, node.body)] if self._logs else node.body  # The level is fixed.
                return node
            case _ if not self._in_function:
                return self.generic_visit(node)
            case ast.stmt():
                change = (f"leaving out `{_quoted(node)}`", True) if self._can_drop(node) else ()
                runs = self._call("choose", node, ({_NEITHER: "never ran"}, *change), True, False)
                return ast.copy_location(ast.If(runs, [super().visit(node)], []), node)
        return super().visit(node)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> ast.AST:
        """A constructor is no hook, so it gets probes only in the functions that it holds."""
        outer = self._in_function
        self._in_function = getattr(node, "name", "") not in ("__init__", "__post_init__")
        if isinstance(node, ast.Lambda):
            runs = self._call("choose", node, ({_NEITHER: "its lambda never ran"},), True, True)
            node.body = ast.BoolOp(ast.And(), [runs, self.visit(node.body)])
        else:
            node.body = [self.visit(statement) for statement in node.body]
        self._in_function = outer
        return node

    def _can_drop(self, node: ast.stmt) -> bool:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name))):
                return name not in self._kept_calls
            case ast.Expr(value=ast.Yield()) | ast.Assign(targets=[ast.Name() | ast.Tuple()]):
                return False
        return isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.Delete | ast.Break | ast.Continue)

    def _condition(self, test: ast.expr, dropped: bool, *, branches: bool = True) -> Any:
        """The change makes it `dropped` always. Unless it `branches`, it need not go both ways."""
        if isinstance(test, ast.BoolOp):
            return self.visit_BoolOp(test, branches=branches)
        if isinstance(test, ast.Constant | ast.List | ast.Dict | ast.Tuple):
            return self.visit(test)
        code = f"`{_quoted(test)}`"
        missed = {_ONLY_FALSE: f"{code} was never true", _ONLY_TRUE: f"{code} was never false"}
        probe = (missed if branches else dict.fromkeys(missed, ""), f"{dropped} for {code}", not dropped)
        return self._call("condition", test, probe, self.visit(test))

    def visit_BoolOp(self, node: ast.BoolOp, *, branches: bool = False) -> ast.AST:
        *firsts, last = node.values
        dropped = isinstance(node.op, ast.And)
        # `parts or []` only satisfies a type checker: None and an empty list mean the same.
        is_guard = len(firsts) == 1 and ast.unparse(last) in ("[]", "()", "{}")
        node.values = [self._condition(each, dropped, branches=not is_guard) for each in firsts]
        node.values.append(self._condition(last, dropped, branches=branches))
        return node

    def _branch(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        test, node.test = node.test, ast.Constant(True)
        self.generic_visit(node)
        node.test = self._condition(test, False)
        return node

    visit_If = visit_IfExp = visit_While = _branch

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter = self.visit(node.iter)
        node.ifs = [self._condition(test, True) for test in node.ifs]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        symbol = _SYMBOLS.get(type(node.ops[0]))
        if symbol is None or len(node.ops) > 1:
            return self.generic_visit(node)
        code = f"`{_quoted(node)}`"
        probe: tuple[Any, ...] = ({},)  # The numbers of `==` are only noted, for the search to aim at.
        if other := _OFF_BY_ONE.get(symbol):
            probe = ({_ONLY_FALSE: f"{code} never had equal sides"}, f"{other} for {symbol} in {code}", True)
        sides = (node.left, *node.comparators)
        probed = [each if isinstance(each, ast.Constant) else self.visit(each) for each in sides]
        return self._call("compare", node, probe, symbol, *probed)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, bool) or not isinstance(node.value, int | float):
            return node
        # A small fraction is often a time to wait, which adding 1 would make long.
        changed = node.value * 2 if 0 < node.value < 1 else node.value + 1
        return self._call("choose", node, ({}, f"{changed} for {node.value}", True), node, changed)


def _quoted(node: ast.AST) -> str:
    code = ast.unparse(node)
    return code if len(code) <= 70 else f"{code[:67]}..."
