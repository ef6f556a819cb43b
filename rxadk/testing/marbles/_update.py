"""`pytest --update-marbles`: writing what happened over the diagrams that expected something else."""

import ast
import inspect
import io
import itertools
import linecache
import textwrap
import tokenize
from pathlib import Path
from typing import NamedTuple

from rxadk.testing.marbles._run_notation import COMMENT, lane_name


class _Literal(NamedTuple):
    """Where a diagram is written. Columns count bytes of UTF-8, as `ast` does."""

    path: str
    line: int
    column: int
    last_line: int
    last_column: int
    old: str


class Updates:
    """The new diagrams of one pytest session."""

    def __init__(self) -> None:
        self._wanted: dict[_Literal, str] = {}  # By the test that is running.
        self._agreed: dict[_Literal, str] = {}  # By tests that have passed.
        self._disputed: set[_Literal] = set()

    def want(self, literal: _Literal, diagram: str) -> bool:
        """False if the same place has to show something else too, as in a parametrized test."""
        if (self._agreed | self._wanted).get(literal, diagram) != diagram:
            self._disputed.add(literal)
            return False
        self._wanted[literal] = diagram
        return True

    def end_test(self, has_passed: bool) -> None:
        """A test that fails anyway, perhaps since it expected a mismatch, changes nothing."""
        self._agreed |= self._wanted if has_passed else {}
        self._wanted = {}

    def write(self) -> list[str]:
        """Rewrite the files, and give a line of report for each diagram."""
        changes = {at: new for at, new in self._agreed.items() if new != at.old and at not in self._disputed}
        report = [
            f"{at.path}:{at.line}: left alone, since its uses need different diagrams"
            for at in self._disputed
        ]
        for path, literals in itertools.groupby(sorted(changes, reverse=True), lambda each: each.path):
            report += _rewrite(Path(path), {each: changes[each] for each in literals})
        return sorted(report)


updates: Updates | None = None  # Set by the pytest plugin.


def replace(old: str, new: str) -> str | None:
    """From an `expect` that has found a difference. Gives `new` if that will replace `old` in the caller's file."""
    literal = _literal(old) if updates else None
    return new if updates and literal and new and updates.want(literal, _fitted(old, new)) else None


def keep(diagram: str) -> None:
    """From an `expect` that has passed, so that another use of the same diagram does not change it."""
    if updates and (literal := _literal(diagram)):
        updates.want(literal, diagram)


def _literal(diagram: str) -> _Literal | None:
    """The string in the call of `expect`, if it is written there and not computed."""
    call = inspect.stack(context=0)[3]
    end = call.positions and (call.positions.end_lineno, call.positions.end_col_offset)
    for node in ast.walk(ast.parse("".join(linecache.getlines(call.filename)))):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == end:
            for each in (*node.args, *(named.value for named in node.keywords if named.arg == "diagram")):
                if isinstance(each, ast.Constant) and each.value == diagram:
                    place = (each.lineno, each.col_offset, each.end_lineno or 0, each.end_col_offset or 0)
                    return _Literal(call.filename, *place, diagram)
    return None


def _fitted(old: str, new: str) -> str:
    """`new`, with the indentation and the comments of `old`."""
    drawn = {lane_name(line): line for line in new.splitlines()}
    old_lanes = set(map(lane_name, old.splitlines())) - {None}
    if ("\n" not in old and COMMENT not in old) or drawn.keys() != old_lanes:
        return new
    width, lines = max(len(line.partition(COMMENT)[0].rstrip()) for line in drawn.values()), []
    indent = min((line[: -len(line.lstrip())] for line in old.splitlines() if lane_name(line)), key=len)
    for line in old.split("\n"):
        if (lane := lane_name(line)) is None:
            lines.append(line)
        elif (comment := line.partition(COMMENT)[2]) and not comment.startswith(" hidden by "):
            lines.append(f"{indent}{drawn[lane].partition(COMMENT)[0].rstrip():{width}}  {COMMENT}{comment}")
        else:
            lines.append(textwrap.indent(drawn[lane], indent))
    return "\n".join(lines)


def _rewrite(path: Path, changes: dict[_Literal, str]) -> list[str]:
    """`changes` come last first, so that each leaves the places of the rest as they are."""
    saved = path.read_bytes()
    encoding = tokenize.detect_encoding(io.BytesIO(saved).readline)[0]
    text = saved.decode(encoding).encode()
    starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
    newline, report = "\r\n" if b"\r\n" in text else "\n", []
    for at, diagram in changes.items():
        start, end = starts[at.line - 1] + at.column, starts[at.last_line - 1] + at.last_column
        if not _says(text[start:end].decode(errors="replace"), at.old):
            return [f"{path}: left alone, since it changed while the tests ran"]
        text = text[:start] + _quoted(diagram).replace("\n", newline).encode() + text[end:]
        report.append(f"{path}:{at.line}: updated")
    path.write_bytes(text.decode().encode(encoding, "backslashreplace"))
    return report


def _says(source: str, value: str) -> bool:
    try:
        return bool(ast.literal_eval(f"({source})") == value)
    except (SyntaxError, ValueError):
        return False


def _quoted(diagram: str) -> str:
    body = diagram.replace("\\", "\\\\")
    if "\n" not in diagram:
        return repr(diagram) if '"' in diagram else f'"{body}"'
    return '"""' + (body.replace('"', '\\"') if '"""' in body or body.endswith('"') else body) + '"""'
