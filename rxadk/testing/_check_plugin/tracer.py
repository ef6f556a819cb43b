"""Following the plugin's code as it runs: the lines that it reaches, and what each reads and writes."""

import ast
import dis
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.accesses import Accesses, Place, Reading, Strand, Write, current_strand
from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.statements import Access, Statement, source_of
from rxadk.testing._check_plugin.values import MISSING, Results, attribute, item, value_of

_MOST_EVENTS = 3000  # In one call. Past that it is computing, and tracing would only slow it.
_MOST_KEYS = 50
_CONTAINERS = (dict, list, set, deque)
_CONTENTS = object()
_START = threading.Thread.start.__code__
_SUSPENDS = (dis.opmap["YIELD_VALUE"], dis.opmap["RESUME"])

# What a value was computed from. None stands for the run's own data, such as its state or message.
Sources = frozenset[Reading | None]
_NONE: Sources = frozenset()


class _Plan(NamedTuple):
    statements: dict[int, Statement]  # By the offset of each instruction.
    ends: list[tuple[int | None, int | None]]  # Where in the source each instruction ends.
    shares_lines: bool


class Tracer:
    """`reached` has every line that has run, by file."""

    def __init__(self, code: PluginCode, on_thread: Callable[[threading.Thread], None]) -> None:
        self.reached: dict[str, set[int]] = {}
        self.unread: set[str] = set()  # Functions whose source could not be had.
        self.accesses: Accesses | None = None
        self.cells: dict[tuple[str, str], Sources] = {}  # Variables of closures, by run and name.
        # What a function last gave to an operator, which may pass it to another function later.
        self.handed: dict[Strand, tuple[object, Sources]] = {}
        self._code, self._on_thread, self._others = code, on_thread, set[str]()
        self._plans: dict[CodeType, _Plan] = {}

    @contextmanager
    def tracing(self, accesses: Accesses) -> Iterator[None]:
        others, before = self._others, sys.gettrace()

        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_code.co_filename in others:  # Every call of the run comes by here.
                return None
            if not self._code.runs_in(frame):
                others.update({frame.f_code.co_filename} - {"<string>", _START.co_filename})
                if frame.f_code is _START:
                    self._on_thread(frame.f_locals["self"])
                return None
            return frame.f_trace or self._follow(frame)  # A coroutine that resumes has one already.

        self.accesses = accesses
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            self.accesses, self.cells, self.handed = None, {}, {}

    def look_again(self) -> None:
        """The plugin's code has turned out to include more."""
        self._others.clear()

    def _follow(self, frame: FrameType) -> "_Call":
        if (code := frame.f_code) not in self._plans:
            is_inline = code.co_name.startswith("<") and code.co_name != "<lambda>"
            statements = {} if is_inline else source_of(code.co_filename).statements(code)
            distinct = set(statements.values())
            ends = [(line, column) for _, line, _, column in code.co_positions()]
            self._plans[code] = _Plan(statements, ends, len({each.line for each in distinct}) < len(distinct))
            self.unread.update([code.co_name] * (not statements and not code.co_name.startswith(("<", "__"))))
        frame.f_trace_opcodes = self._plans[code].shares_lines  # Line events do not part `a; b`.
        return _Call(self, frame, self._plans[code])


class _Call:
    """The trace function of one frame."""

    def __init__(self, tracer: Tracer, frame: FrameType, plan: _Plan) -> None:
        self._tracer, self._plan, self._events = tracer, plan, 0
        self._results: Results = {}
        self._reached = tracer.reached.setdefault(frame.f_code.co_filename, set())
        self._current: Statement | None = None
        self._sources = _NONE  # Of the current statement.
        given = getattr(frame.f_back and frame.f_back.f_trace, "_sources", _NONE)
        names = frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
        self._variables: dict[str, Sources] = {name: given for name in names if name != "self"}
        if handed := tracer.handed.get(current_strand.get()):
            self._variables |= {name: handed[1] for name in names if frame.f_locals.get(name) is handed[0]}
        self._used: dict[Place, Reading] = {}
        self._checked: dict[Place, Reading] = {}
        self._wraps = "source" in (*frame.f_code.co_varnames, *frame.f_code.co_freevars)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> "_Call":
        if (accesses := self._tracer.accesses) is None:
            return self
        if event == "exception":
            if not issubclass(argument[0], StopIteration | StopAsyncIteration):  # Those end an `await`.
                self._current = None
        elif event == "return":
            if frame.f_code.co_code[frame.f_lasti] not in _SUSPENDS:
                self._return(argument, frame, accesses)
        else:
            self._reached.add(frame.f_lineno)
            self._events += 1
            statement = self._plan.statements.get(frame.f_lasti, self._current if event == "opcode" else None)
            if statement is not self._current:
                self._finish(frame, accesses)
                self._start(statement, frame, accesses)
            if self._events > _MOST_EVENTS:
                frame.f_trace_lines = frame.f_trace_opcodes = False
                self._current = None
        return self

    def _start(self, statement: Statement | None, frame: FrameType, accesses: Accesses) -> None:
        if statement is None:
            return
        self._results = {}
        self._current, run, free = statement, current_strand.get().run, frame.f_code.co_freevars
        self._sources = frozenset([None] * statement.uses_run_data).union(
            *(self._variables.get(name, _NONE) for name in statement.loads),
            *(self._tracer.cells.get((run, name), _NONE) for name in statement.loads if name in free),
        )
        for access in statement.reads:
            self._read(access, frame, accesses, _line(frame, statement))
        for access in self._writes(statement, frame):
            if (found := _locate(access, frame, accesses, self._results)) is not None:
                found[0].value = found[1]

    def _finish(self, frame: FrameType, accesses: Accesses) -> None:
        statement, self._current = self._current, None
        if statement is None:
            return
        for access in statement.late_reads:
            self._read(access, frame, accesses, _line(frame, statement))
        for access in self._writes(statement, frame):
            self._write(access, frame, accesses, _line(frame, statement))
        for name in statement.stores:
            self._variables[name] = self._sources
            if name in frame.f_code.co_cellvars:
                self._tracer.cells[current_strand.get().run, name] = self._sources

    def _return(self, value: object, frame: FrameType, accesses: Accesses) -> None:
        gives_value = self._current is not None and self._current.returns
        self._finish(frame, accesses)
        if gives_value and frame.f_back and isinstance(caller := frame.f_back.f_trace, _Call):
            caller._sources |= self._sources
            caller._results[caller._plan.ends[frame.f_back.f_lasti // 2]] = value
        elif gives_value and type(value) in (int, float, str, *_CONTAINERS):
            self._tracer.handed[current_strand.get()] = value, self._sources

    def _writes(self, statement: Statement, frame: FrameType) -> Iterator[Access]:
        """`update` sets each of its keys, unless it is a `Counter`'s, which adds."""
        for access in statement.writes:
            if access.how != "merge":
                yield access
                continue
            with suppress(Exception):
                owner, given = (value_of(each, frame, self._results) for each in access[:2])  # type: ignore[arg-type]
                keys = (
                    list(given)[:_MOST_KEYS] if type(given) is dict and not isinstance(owner, Counter) else []
                )
                yield from (access._replace(key=ast.Constant(key), how="set") for key in keys)

    def _read(self, access: Access, frame: FrameType, accesses: Accesses, line: Line) -> None:
        if (found := _locate(access, frame, accesses, self._results)) is None:
            return
        (place, value), strand = found, current_strand.get()
        accesses.read(place, strand, line, access.text, only_compared=access.how == "match")
        reading = Reading(place, len(place.writes), strand, line)
        noted = (each for each in place.sources if each is None or each.strand.run == strand.run)
        self._sources = self._sources.union(
            [reading], (each for each in noted if not each or each.place is not place)
        )
        if access.how in ("read", "guard"):
            kept = self._used if access.how == "read" else self._checked
            kept[place] = reading
            if isinstance(value, _CONTAINERS):
                contents = accesses.place(value, _CONTENTS)
                kept[contents] = Reading(contents, len(contents.writes), strand, line)
        elif access.how == "through" and not isinstance(value, _CONTAINERS):
            self._used.pop(place, None)

    def _write(self, access: Access, frame: FrameType, accesses: Accesses, line: Line) -> None:
        if (found := _locate(access, frame, accesses, self._results)) is None:
            return
        (place, value), how = found, access.how
        before, place.value = place.value, value
        readings = [each for each in self._sources if each and each.place is place]
        is_blind = (how in ("set", "reset") and not readings) or (how == "set" and value is MISSING)
        changes = how in ("add", "step") or _differs(before, value) or (is_blind and None in self._sources)
        write = Write(current_strand.get(), line, is_blind, changes and how != "remove")
        if how in ("reset", "clear"):
            emptied = accesses.place(before, _CONTENTS) if isinstance(before, _CONTAINERS) else place
            self._report_if_stale("lost reset", self._used.get(emptied), access, write, accesses)
        if (
            how in ("add", "step") and not self._wraps
        ):  # A model call in between may well take the last share.
            self._report_if_stale("stale check", self._checked.get(place), access, write, accesses)
        if how in ("set", "step") and readings and value is not MISSING and not isinstance(place.owner, set):
            accesses.update(place, readings, write, access.text, before is not MISSING)
        for each in accesses.places_in(place.owner) if how == "clear" else [place]:
            each.writes.append(write._replace(is_blind=True) if each is not place else write)
        if how == "set" and isinstance(place.owner, _CONTAINERS) and value is not MISSING:
            accesses.place(place.owner, _CONTENTS).writes.append(write._replace(is_blind=False))
        place.sources = self._sources if how == "set" else _NONE

    def _report_if_stale(
        self, kind: str, reading: Reading | None, access: Access, write: Write, accesses: Accesses
    ) -> None:
        if reading and (other := reading.missed()):
            accesses.report(kind, access.text, reading.line, other, write.line, write.strand)


def _line(frame: FrameType, statement: Statement) -> Line:
    return Line(frame.f_code.co_filename, statement.line, frame.f_code.co_name)


def _locate(
    access: Access, frame: FrameType, accesses: Accesses, results: Results
) -> tuple[Place, Any] | None:
    """The place and its value now, unless only running the code would tell."""
    try:
        if access.base is None:
            return accesses.place(frame.f_globals, access.key), frame.f_globals.get(str(access.key), MISSING)
        owner = value_of(access.base, frame, results)
        if access.how in ("add", "remove", "clear"):
            return (accesses.place(owner, _CONTENTS), owner) if isinstance(owner, _CONTAINERS) else None
        if isinstance(access.key, str):
            return accesses.place(owner, access.key), attribute(owner, access.key)
        value = item(owner, key := value_of(access.key, frame, results))
        return accesses.place(owner, (key,)), value
    except Exception:  # Also what a key's own __hash__ raises: the plugin must not see our failures.
        return None


def _differs(before: Any, after: Any) -> bool:
    """A new empty container differs from any other, since it is there to be filled."""
    try:
        return (isinstance(after, _CONTAINERS) and not after) or (
            before is not after and bool(before != after)
        )
    except Exception:
        return True
