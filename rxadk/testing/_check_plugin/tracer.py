"""Following the plugin's code as it runs: the lines that it reaches, and what each reads and writes."""

import ast
import dis
import itertools
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple

from reactivex import Observable

from rxadk.testing._check_plugin.accesses import CONTAINERS, Accesses, Place, Reading, Write, current_strand
from rxadk.testing._check_plugin.lost_updates import Reads
from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.statements import Access, Statement, source_of
from rxadk.testing._check_plugin.values import MISSING, Results, attribute, item, value_of
from rxadk.testing.harness import current_run

_MOST_EVENTS = 3000  # In one call. Past that it is computing, and tracing would only slow it.
_MOST_KEYS = 50
_MOST_RELAYED = 4
_START = threading.Thread.start.__code__
_SUSPENDS = (dis.opmap["YIELD_VALUE"], dis.opmap["RESUME"])

# What a value was computed from. None stands for the run's own data, such as its state or message.
Sources = frozenset[Reading | None]
_NONE: Sources = frozenset()


class _Plan(NamedTuple):
    statements: dict[int, Statement]  # By the offset of each instruction.
    ends: list[tuple[int | None, int | None]]  # Where in the source each instruction ends.
    shares_lines: bool


class _Relay:
    """How one run's values pass between functions that do not call each other, as through Rx operators."""

    def __init__(self) -> None:
        self.cells: dict[str, Sources] = {}  # Variables of closures.
        self.arguments: dict[str, Sources] = {}  # By the name of a function that is to be started.
        self.values: list[tuple[object, Sources]] = []  # What functions have given to operators or tasks.


class Tracer:
    """`reached` has every line that has run, by file."""

    def __init__(self, code: PluginCode, on_thread: Callable[[threading.Thread], None]) -> None:
        self.reached: dict[str, set[int]] = {}
        self.unread: set[str] = set()  # Functions whose source could not be had.
        self.accesses: Accesses | None = None
        self.after_count: Callable[[], None] | None = None  # Called after each `+=` or the like.
        self.relays: defaultdict[str | None, _Relay] = defaultdict(_Relay)  # By run.
        self.own_cells: set[tuple[str, str]] = set()  # Closure variables that each call makes anew, by file.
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
            self.accesses = None
            self.relays.clear()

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
        self._early: list[Access] = []  # Its writes that come before its wait.
        self._sources = _NONE  # Of the current statement.
        self._relay, self._relayed = tracer.relays[current_run.get()], 0
        self._variables: dict[str, Sources] = {}
        code, caller = frame.f_code, _caller(frame)
        wraps = "source" in (*code.co_varnames, *code.co_freevars)
        self._reads: Reads = Reads(caller._reads if caller else None, wraps=wraps)
        if current_run.get():
            tracer.own_cells.update((code.co_filename, name) for name in code.co_cellvars)
        given = caller._sources if caller else self._relay.arguments.get(code.co_name, _NONE)
        relayed = [] if caller else self._relay.values[-_MOST_RELAYED:]
        for name in set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self"}:
            own = [sources for value, sources in relayed if frame.f_locals.get(name) is value]
            self._store(name, own[-1] if own else given, frame)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> "_Call":
        if (accesses := self._tracer.accesses) is None:
            return self
        if event == "exception":
            if not issubclass(argument[0], StopIteration | StopAsyncIteration):  # Those end an `await`.
                self._current = None
        elif event == "return":
            if frame.f_code.co_code[frame.f_lasti] not in _SUSPENDS:
                self._return(argument, frame, accesses)
            elif self._current:
                self._write_early(self._current, frame, accesses)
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
        self._results, self._relayed = {}, len(self._relay.values)
        self._current, free = statement, frame.f_code.co_freevars
        self._sources = frozenset([None] * statement.uses_run_data).union(
            *(self._variables.get(name, _NONE) for name in statement.loads),
            *(self._relay.cells.get(name, _NONE) for name in statement.loads if name in free),
        )
        for access in statement.reads:
            self._read(access, frame, accesses, _line(frame, statement))
        self._early = statement.early_writes
        for access in self._writes([*self._early, *statement.writes], frame):
            if (found := self._locate(access, frame, accesses)) is not None:
                found[0].value = found[1]
        self._relay.arguments.update(dict.fromkeys(statement.names, self._sources))

    def _finish(self, frame: FrameType, accesses: Accesses) -> None:
        statement, self._current = self._current, None
        if statement is None:
            return
        if statement.waits:  # As for `gather` and `wait_for`, which run a helper in a task.
            self._sources = self._sources.union(*(each for _, each in self._relay.values[self._relayed :]))
        for access in statement.late_reads:
            self._read(access, frame, accesses, _line(frame, statement))
        self._write_early(statement, frame, accesses)
        for access in self._writes(statement.writes, frame):
            self._write(access, frame, accesses, _line(frame, statement))
        for name in statement.stores:
            self._store(name, self._sources, frame)

    def _write_early(self, statement: Statement, frame: FrameType, accesses: Accesses) -> None:
        early, self._early = self._early, []
        for access in self._writes(early, frame):
            self._write(access, frame, accesses, _line(frame, statement))

    def _store(self, name: str, sources: Sources, frame: FrameType) -> None:
        code = frame.f_code
        is_runs_own = (code.co_filename, name) in self._tracer.own_cells
        if is_runs_own and name in (*code.co_cellvars, *code.co_freevars):
            self._relay.cells[name] = sources
        if name in code.co_varnames or name in code.co_cellvars:
            self._variables[name] = sources

    def _return(self, value: object, frame: FrameType, accesses: Accesses) -> None:
        gives_value = self._current is not None and self._current.returns
        self._finish(frame, accesses)
        if gives_value and frame.f_back and (caller := _caller(frame)):
            caller._sources |= self._sources
            caller._results[caller._plan.ends[frame.f_back.f_lasti // 2]] = value
        elif gives_value and value is not None and not isinstance(value, bool | Observable):
            self._relay.values.append((value, self._sources))

    def _writes(self, writes: list[Access], frame: FrameType) -> Iterator[Access]:
        """`update` sets each of its keys, unless it is a `Counter`'s, which adds."""
        for access in writes:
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
        if (found := self._locate(access, frame, accesses)) is None:
            return
        (place, value), strand = found, current_strand.get()
        accesses.read(place, strand, line, access.text, only_compared=access.how == "match")
        reading = Reading(place, len(place.writes), strand, line)
        noted = (each for each in place.sources if each is None or each.strand.run == strand.run)
        self._sources = self._sources.union(
            [reading], (each for each in noted if not each or each.place is not place)
        )
        self._reads.add(reading, access.how, value, accesses)
        if access.copies and access.how == "read" and isinstance(value, dict):
            for key in list(itertools.islice(dict.keys(value), _MOST_KEYS)):
                entry = accesses.place(value, (key,))
                self._sources |= {reading := Reading(entry, len(entry.writes), strand, line)}
                self._reads.add(reading, "read", dict.get(value, key), accesses)

    def _write(self, access: Access, frame: FrameType, accesses: Accesses, line: Line) -> None:
        if (found := self._locate(access, frame, accesses)) is None:
            return
        (place, value), how = found, access.how
        before, place.value = place.value, value
        readings = [each for each in self._sources if each and each.place is place]
        is_blind = (how in ("set", "reset") and not readings) or how == "delete"
        changes = how in ("add", "step") or _differs(before, value) or (is_blind and None in self._sources)
        adds = how in ("add", "step") or (how == "set" and bool(readings))
        write = Write(current_strand.get(), line, is_blind, changes and how != "remove", adds, value is None)
        for kind, reading, other in self._reads.clashes(how, place, before, readings, accesses):
            accesses.report(kind, access.text, reading.line, other, line, write.strand)
        if how in ("set", "step") and readings and value is not MISSING and not isinstance(place.owner, set):
            accesses.update(place, readings, write, access.text, how == "step", before is not MISSING)
        for each in accesses.places_in(place.owner) if how == "clear" else [place]:
            each.writes.append(write._replace(is_blind=True) if each is not place else write)
        if how == "set" and isinstance(place.owner, CONTAINERS) and value is not MISSING:
            accesses.contents(place.owner).writes.append(write._replace(is_blind=False))
        place.sources = self._sources if how == "set" else _NONE
        place.additions = len(accesses.additions_to(value)) if is_blind else place.additions
        if how == "step" and self._tracer.after_count:
            self._tracer.after_count()

    def _locate(self, access: Access, frame: FrameType, accesses: Accesses) -> tuple[Place, Any] | None:
        """The place and its value now, unless only running the code would tell."""
        try:
            if access.base is None:
                return self._variable(str(access.key), frame, accesses)
            owner = value_of(access.base, frame, self._results)
            if access.how in ("add", "remove", "clear"):
                return (accesses.contents(owner), owner) if isinstance(owner, CONTAINERS) else None
            if isinstance(access.key, str):
                return accesses.place(owner, access.key), attribute(owner, access.key)
            value = item(owner, key := value_of(access.key, frame, self._results))
            return accesses.place(owner, (key,)), value
        except Exception:  # Also what a key's own __hash__ raises: the plugin must not see our failures.
            return None

    def _variable(self, name: str, frame: FrameType, accesses: Accesses) -> tuple[Place, Any] | None:
        """A global, or a variable of a closure that was made before the runs."""
        code = frame.f_code
        if name in code.co_freevars and (code.co_filename, name) not in self._tracer.own_cells:
            return accesses.place(frame.f_globals, f"nonlocal {name}"), frame.f_locals.get(name, MISSING)
        if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            return None
        return accesses.place(frame.f_globals, name), frame.f_globals.get(name, MISSING)


def _caller(frame: FrameType) -> _Call | None:
    caller = frame.f_back and frame.f_back.f_trace
    return caller if isinstance(caller, _Call) else None


def _line(frame: FrameType, statement: Statement) -> Line:
    return Line(frame.f_code.co_filename, statement.line, frame.f_code.co_name)


def _differs(before: Any, after: Any) -> bool:
    """A new empty container differs from any other, since it is there to be filled."""
    try:
        return (isinstance(after, CONTAINERS) and not after) or (
            before is not after and bool(before != after)
        )
    except Exception:
        return True
