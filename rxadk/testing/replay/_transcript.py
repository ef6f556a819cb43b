"""From a file's lines to its runs, with nothing left shortened. A damaged run takes no other with it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from rxadk.plugins.internal import FORMAT_VERSION, SAME, Json, as_text, check_of, key_of
from rxadk.testing.replay._lines import check_line

LOST_TEXT = "[Lost with a damaged run.]"
# They stand for each message and each event that only damaged runs held.
LOST = {"role": "user", "parts": [{"text": LOST_TEXT}]}
_LOST_EVENT = {"id": "lost", "author": "user", "content": LOST, "timestamp": 0}

_REPEATED = {"run": ("config", "plugins", "state"), "toolset": ("tools",), "request": ("config",)}
_HEADER = b'{"type": "recording", "version": '
_BLANK = b" \t\xef\xbb\xbf"
_DEEPEST = 120  # State may have 100 levels, and a line adds a few of its own.
_MOST_REPEATS = 50_000_000  # Of messages and events that lines take over from earlier ones.
_CHANGED = 'the run is not as it was written. If you edited it on purpose, remove "check" from this line'


@dataclass
class RecordedRun:
    """`lines` begin with its `run` line and stop at its `end`."""

    header: Json
    history: list[Json]
    lines: list[Json] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)

    @cached_property
    def wall_time(self) -> float:
        """When it began. Its own `time` is from its subscription's clock, which is virtual in a marble test."""
        stamps = (line["event"].get("timestamp") for line in self.lines if line["type"] == "stored")
        return float(self.lines[0].get("wall_time") or next(stamps, None) or self.lines[0]["time"])

    @cached_property
    def has_gaps(self) -> bool:
        requests = (line["request"]["contents"] for line in self.lines if "request" in line)
        return _LOST_EVENT in self.history or any(LOST in contents[:1] for contents in requests)


class Damage(NamedTuple):
    line: int
    reason: str


class Transcript:
    """What the whole runs of a file have held so far."""

    def __init__(self) -> None:
        self._header: Json = {}
        self._repeats = 0
        self._lists: dict[int, list[Json]] = {}  # By the key of a start of each.
        self._session: list[Json] = []
        self._salvaged: dict[int | None, Json] = {}  # Events by their places, from damaged runs too.
        self._earlier: dict[tuple[str, str], Json] = {}  # By kind of line and agent.
        self._drop_run()

    def _drop_run(self) -> None:
        self._run: RecordedRun | None = None
        self._as_written = [self._header]
        self._own_lists: dict[int, list[Json]] = {}
        self._own: dict[tuple[str, str], Json] = {}
        self._stored: dict[str, Json] = {}

    def read(self, data: bytes) -> Iterator[RecordedRun | Damage]:
        is_skipping, number = False, 0
        for number, text in _lines_in(data):
            try:
                line = _parsed(text)
                if line["type"] in ("recording", "run"):
                    if self._run:
                        yield Damage(number, "the run before it has no end")
                    self._drop_run()
                    is_skipping = False
                if line["type"] == "history":
                    check_line(line)
                    self._salvaged[line.get("at")] = line["event"]
                if line["type"] == "recording":
                    self._begin(line)
                elif not is_skipping and (run := self._take(number, line)):
                    yield run
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                if not is_skipping:
                    is_ours = isinstance(error, ValueError)
                    yield Damage(number, str(error) if is_ours else f"a field is missing or wrong: {error!r}")
                self._drop_run()
                is_skipping = True
        if self._run:
            yield Damage(number, "the file ends in the middle of a run")

    def _take(self, number: int, line: Json) -> RecordedRun | None:
        kind = line["type"]
        if not self._header or (self._run is None and kind != "run"):
            raise ValueError("it is in no run")
        check = line.pop("check", None) if kind == "end" else None
        self._as_written.append(line)
        if check is not None and check != check_of(as_text(self._as_written)):
            raise ValueError(_CHANGED)
        if kind != "history":
            check_line(line := self._in_full(line))
        run = self._run = self._run or self._new_run(line)
        if kind == "stored":
            self._stored[line["event"]["id"]] = line["event"]
        if kind == "history":
            run.history.append(line["event"])
        else:
            run.lines.append(line)
            run.line_numbers.append(number)
        return self._end(run) if kind == "end" else None

    def _begin(self, header: Json) -> None:
        check_line(header)
        if not 1 <= (version := header["version"]) <= FORMAT_VERSION:
            self._header = {}
            raise ValueError(f"it is in format {version!r:.20}, which this rxadk cannot read. Upgrade rxadk")
        self._header = header
        if version == 1:  # Its writer knew nothing of the lines before it.
            self._session, self._earlier = [], {}

    def _new_run(self, first: Json) -> RecordedRun:
        count = first["history"]
        if (events := self._start_of(count, first, self._session)) is None:
            known = self._session if len(self._session) < count else []
            events = known + [self._salvaged.get(at, _LOST_EVENT) for at in range(len(known), count)]
        return RecordedRun(self._header, events)

    def _end(self, run: RecordedRun) -> RecordedRun:
        writes = [line for line in run.lines if line["type"] in ("stored", "mark") and "error" not in line]
        session = self._session = run.history + [line["event"] for line in writes]
        for at in range(run.lines[0]["history"], len(session)):
            self._lists[key_of(at + 1, session[at]["id"])] = session
        self._lists |= self._own_lists
        self._earlier |= self._own
        self._drop_run()
        return run

    def _in_full(self, line: Json) -> Json:
        if line["type"] == "sent" and "stored" in line:
            return {"type": "sent", "event": self._stored[line["stored"]]}
        if (kind := "request" if "request" in line else line["type"]) not in _REPEATED:
            return line
        place, fields = (kind, line.get("agent", "")), dict(line.get("request", line))
        last = self._own.get(place) or self._earlier.get(place, {})
        fields.update({name: last[name] for name in _REPEATED[kind] if fields[name] == SAME})
        self._own[place] = fields
        if kind != "request":
            return fields
        if (contents := fields["contents"]) and SAME in contents[0]:
            start = self._start_of(contents[0][SAME], line, last.get("contents", []))
            fields["contents"] = ([LOST] * contents[0][SAME] if start is None else start) + contents[1:]
        self._own_lists |= dict.fromkeys(line.get("keys", ()), fields["contents"])
        return line | {"request": fields}

    def _start_of(self, count: int, line: Json, last: list[Json]) -> list[Json] | None:
        """The `count` items that a line takes over, or None if they are lost. Before keys, they were from `last`."""
        self._repeats += abs(count)
        if self._repeats > _MOST_REPEATS or count > _MOST_REPEATS // 100:
            raise ValueError("the file repeats more messages than a recording can")
        if count > 0 and "keys" in line:
            found = self._own_lists.get(line["keys"][0]) or self._lists.get(line["keys"][0])
            return None if found is None else found[:count]
        if not 0 <= count <= len(last):
            raise ValueError("it needs an earlier run that is not whole in the file")
        return last[:count]


def _lines_in(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Damage may have taken a line's end with it, and so joined the next run's heading to what is left."""
    for number, text in enumerate(data.splitlines(), 1):
        at = max(text.rfind(_HEADER), 0) if text.endswith(b'"}') else 0
        yield from ((number, each) for each in (text[:at], text[at:]) if each.strip(_BLANK))


def _parsed(text: bytes) -> Any:
    try:
        line = json.loads(text.decode("utf-8-sig"))
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None
    except (ValueError, RecursionError):
        raise ValueError("it is not one whole JSON object") from None
    level: list[Any] = [[line]] if text.count(b"{") + text.count(b"[") > _DEEPEST else []
    for _ in range(_DEEPEST):
        members = (each.values() if type(each) is dict else each for each in level)
        if not (level := [item for each in members for item in each if type(item) in (dict, list)]):
            return line
    raise ValueError(f"it is nested more than {_DEEPEST} levels deep")
