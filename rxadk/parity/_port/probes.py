"""Probes in the port's code. They note which way each condition went, and each can make one small change.

Line coverage does not see a branch inside a line, such as `role or ""`. Mutation libraries rewrite files and start a
test run for each change. Here the port's functions are compiled once, with every probe in place.
"""

import gc
import operator
from ast import Module, fix_missing_locations
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rxadk.parity._port.rewriter import PROBES, Probe, Rewriter
from rxadk.parity._port.source import SourceLine

Outcome = tuple[int, bool]  # A probe's number, and which way it went.

_MOST_USES = 20_000  # In one replay. A change may have made a loop endless.
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARE |= {"==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Reach:
    """What one scenario reached in the port."""

    outcomes: set[Outcome] = field(default_factory=set)
    compared: dict[int, set[tuple[float, float]]] = field(default_factory=dict)  # The numbers, by probe.


class Probes:
    """The rewritten code calls the last three methods, each with its probe's number."""

    def __init__(self) -> None:
        self.all: list[Probe] = []
        self._reach = Reach()
        self._active: int | None = None
        self._uses = 0

    @contextmanager
    def installed(self, modules: Mapping[ModuleType, Module], *, logs: bool) -> Iterator[None]:
        gc.unfreeze()  # Frozen objects are not listed.
        functions = [each for each in gc.get_objects() if type(each) is FunctionType]
        with ExitStack() as undo:
            for module, tree in modules.items():
                file = module.__file__ or ""
                changed = Rewriter(self.all, file, logs=logs).visit(deepcopy(tree))
                compiled = compile(fix_missing_locations(changed), file, "exec", dont_inherit=True)
                codes = {_identity(code): code for code in _codes(compiled) if code.co_name != "<lambda>"}
                vars(module)[PROBES] = self
                for function in functions:
                    if function.__globals__ is vars(module) and _identity(function.__code__) in codes:
                        undo.callback(setattr, function, "__code__", function.__code__)
                        function.__code__ = codes[_identity(function.__code__)]
            yield

    @contextmanager
    def changing(self, number: int) -> Iterator[None]:
        self._active, self._uses = number, 0
        try:
            yield
        finally:
            self._active = None

    def take(self) -> Reach:
        """What was reached since the last call."""
        taken, self._reach = self._reach, Reach()
        return taken

    def changes_in(self, outcomes: Collection[Outcome]) -> set[int]:
        """The probes whose change would have made the port do otherwise."""
        return {number for number, way in outcomes if self.all[number].changes == way}

    def one_sided(self, reached: Container[object]) -> dict[Outcome, bool]:
        """The way of each condition that has gone only one, and whether a proof needs the other."""
        return {
            (number, way): bool(probe.missed[frozenset([way])])
            for number, probe in enumerate(self.all)
            for way in (False, True)
            if (number, way) in reached
            and (number, not way) not in reached
            and frozenset([way]) in probe.missed
        }

    def lines(self, outcomes: Collection[Outcome]) -> Iterator[SourceLine]:
        """A line for each probe, with what the scenarios missed there."""
        for number, probe in enumerate(self.all):
            taken = frozenset(way for way in (False, True) if (number, way) in outcomes)
            yield SourceLine(probe.file, probe.line, probe.missed.get(taken, ""))

    def _is_changed(self, number: int, way: bool) -> bool:
        self._reach.outcomes.add((number, way))
        if number != self._active or way != self.all[number].changes:
            return False
        self._uses += 1
        return self._uses < _MOST_USES

    def compare(self, number: int, symbol: str, left: Any, right: Any) -> Any:
        usual, sizes = _COMPARE[symbol](left, right), (_size(left), _size(right))
        if sizes[0] is None or sizes[1] is None:
            return usual
        self._reach.compared.setdefault(number, set()).add((sizes[0], sizes[1]))
        return not usual if self._is_changed(number, left == right) else usual

    def condition(self, number: int, value: object) -> object:
        return not value if self._is_changed(number, bool(value)) else value

    def choose(self, number: int, usual: object, changed: object) -> object:
        return changed if self._is_changed(number, True) else usual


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
