"""Following the plugin's code as it runs: the lines that it reaches, and what each reads and writes."""

import ast
import dis
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.races import CONTAINERS, CONTENTS, Accesses, Place
from rxadk.testing._check_plugin.statements import (
    MISSING,
    Access,
    Results,
    Statement,
    attribute,
    item,
    statements_of,
    value_of,
)
from rxadk.testing.harness import current_run

_MOST_LINES = 200  # In one call. Past that it is computing, and following it would only slow it.
_MOST_CALLS = 100  # Of one function in one batch of runs, likewise.
_START = threading.Thread.start.__code__
_SUSPENDS = (dis.opmap["YIELD_VALUE"], dis.opmap["RESUME"])
_READS = ("use", "limit", "match", "look")


class _Plan(NamedTuple):
    code: CodeType  # Kept alive, so that its address does not come round again.
    statements: dict[int, Statement]  # By the offset of each instruction.
    ends: list[tuple[int | None, int | None]]  # Where in the source each instruction ends.


class Tracer:
    def __init__(self, code: PluginCode, on_thread: Callable[[threading.Thread], None]) -> None:
        self.without_source: set[str] = set()
        self.accesses: Accesses | None = None
        self.after_count: Callable[[], None] | None = None  # Called after each `+=` or the like.
        self.has_run = False  # Whether any of the plugin's code has, since this was last cleared.
        self.own_cells: set[tuple[str, str]] = set()  # Closure variables that each call makes anew, by file.
        self.code, self._on_thread = code, on_thread
        self._starts_threads = False
        self._others: set[str] = set()  # Files.
        self._plans: dict[int, _Plan] = {}

    @contextmanager
    def tracing(self, accesses: Accesses | None) -> Iterator[None]:
        """Without `accesses` it notes only the lines, and costs nothing once all have been reached."""
        others, before, calls = self._others, sys.gettrace(), Counter[int]()
        # By address, since hashing a code object reads all of it.
        unreached = {id(code): lines for code, lines in self.code.unreached.items() if lines}

        def for_lines(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_code is _START:
                self._starts_threads = True
                self._on_thread(frame.f_locals["self"])
            return on_line if id(frame.f_code) in unreached else None

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            unreached[id(frame.f_code)].discard(frame.f_lineno)
            return on_line

        def for_accesses(frame: FrameType, event: str, _: Any) -> Any:
            if (code := frame.f_code).co_filename in others:  # Every call of the run comes by here.
                return None
            if not self.code.runs_in(frame):
                others.update({code.co_filename} - {"<string>", _START.co_filename})
                return for_lines(frame, event, None)
            self.has_run = True
            calls[id(code)] += 1
            if calls[id(code)] > _MOST_CALLS:
                return for_lines(frame, event, None)
            if isinstance(frame.f_trace, _Call):  # A coroutine that resumes.
                return frame.f_trace
            return _Call(self, unreached.get(id(code), set()), self._plan(code))

        self.accesses = accesses
        sys.settrace(for_accesses if accesses else for_lines if unreached or self._starts_threads else before)
        try:
            yield
        finally:
            sys.settrace(before)
            self.accesses = None

    def _plan(self, code: CodeType) -> _Plan:
        if id(code) not in self._plans:
            is_inline = code.co_name.startswith("<") and code.co_name != "<lambda>"
            statements = {} if is_inline else statements_of(code)
            ends = [(line, column) for _, line, _, column in code.co_positions()]
            self._plans[id(code)] = _Plan(code, statements, ends)
            if not statements and not code.co_name.startswith(("<", "__")):
                self.without_source.add(code.co_name)
        if code.co_cellvars and current_run.get():
            self.own_cells.update((code.co_filename, name) for name in code.co_cellvars)
        return self._plans[id(code)]


class _Call:
    """The trace function of one frame."""

    def __init__(self, tracer: Tracer, unreached: set[int], plan: _Plan) -> None:
        self.plan, self.results = plan, Results()
        self._tracer, self._unreached, self._lines = tracer, unreached, 0
        self._current: Statement | None = None
        self._before: dict[int, Any] = {}  # What the places that it will write held when it began.

    def __call__(self, frame: FrameType, event: str, argument: Any) -> "_Call":
        if event == "line":
            self._unreached.discard(frame.f_lineno)
            self._lines += 1
        if self._tracer.accesses is None or self._lines > _MOST_LINES:
            self._current = None
        elif event == "line":
            if (statement := self.plan.statements.get(frame.f_lasti)) is not self._current:
                self._finish(frame)
                self._start(statement, frame)
        elif event == "exception":
            if not issubclass(argument[0], StopIteration | StopAsyncIteration):  # Those end an `await`.
                self._current = None
        elif frame.f_code.co_code[frame.f_lasti] not in _SUSPENDS:
            self._finish(frame)
            if frame.f_back and isinstance(caller := frame.f_back.f_trace, _Call):
                caller.results[caller.plan.ends[frame.f_back.f_lasti // 2]] = argument
        return self

    def _start(self, statement: Statement | None, frame: FrameType) -> None:
        self._current, self.results, self._before = statement, {}, {}
        for access in (*statement.first, *statement.last) if statement else ():
            if access.how not in _READS and (found := self._locate(access, frame)):
                self._before[id(access)] = found[1]
        if statement:
            self._make(statement.first, statement, frame)

    def _finish(self, frame: FrameType) -> None:
        statement, self._current = self._current, None
        if statement:
            self._make(statement.last, statement, frame)

    def _make(self, made: list[Access], statement: Statement, frame: FrameType) -> None:
        accesses, code = self._tracer.accesses, frame.f_code
        for access in (each for one in made for each in self._unmerged(one, frame)):
            if accesses and (found := self._locate(access, frame)):
                line = Line(code.co_filename, statement.line, code.co_name)
                if access.how in _READS:
                    accesses.read(*found, access.how, access.text, line)
                    continue
                before = self._before.get(id(access), MISSING)
                accesses.write(found[0], before, found[1], access.how, access.text, line)
                if access.how == "step" and self._tracer.after_count:
                    self._tracer.after_count()

    def _unmerged(self, access: Access, frame: FrameType) -> list[Access]:
        """`update` sets each of its keys, unless it is a `Counter`'s, which adds."""
        if access.how == "merge":
            with suppress(Exception):
                owner, given = (value_of(each, frame, self.results) for each in access[:2])  # type: ignore[arg-type]
                if type(given) is dict and not isinstance(owner, Counter):
                    return [access._replace(key=ast.Constant(key), how="set") for key in given]
            return []
        return [access]

    def _locate(self, access: Access, frame: FrameType) -> tuple[Place, Any] | None:
        """The place and its value now, unless only running the code would tell."""
        accesses, code = self._tracer.accesses, frame.f_code
        assert accesses is not None
        if access.base is None:
            name = str(access.key)
            if name in code.co_freevars and (code.co_filename, name) not in self._tracer.own_cells:
                return accesses.place(frame.f_globals, f"nonlocal {name}"), frame.f_locals.get(name, MISSING)
            is_local = name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
            return (
                None
                if is_local
                else (accesses.place(frame.f_globals, name), frame.f_globals.get(name, MISSING))
            )
        try:
            owner = value_of(access.base, frame, self.results)
            if access.key == "":
                return (accesses.place(owner, CONTENTS), owner) if isinstance(owner, CONTAINERS) else None
            if isinstance(access.key, str):
                return accesses.place(owner, access.key), attribute(owner, access.key)
            key = value_of(access.key, frame, self.results)
            return accesses.place(owner, (key,)), item(owner, key)
        except Exception:  # Also what a key's own __hash__ raises: the plugin must not see our failures.
            return None
