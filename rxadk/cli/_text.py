"""Making untrusted text safe for a terminal."""

import codecs
import io
import os
import re
import sys

# Control codes but tab and newline, the marks that reorder text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DRAWN_IN_ASCII = str.maketrans("·─├•○●…", ".-[+o*~")


def prepare_streams() -> None:
    """A model may say, and a user may type, what the locale cannot spell."""
    codecs.register_error("rxadk", _respell)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it, and print would take None to mean stdout.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="rxadk")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")


def _respell(error: UnicodeError) -> tuple[str, int]:
    """As escapes; but a trace's signs get one character each, which keeps its lanes in line."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_DRAWN_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def inert(text: str) -> str:
    """`text` with whatever a terminal would obey spelled out. Print it without rich's markup."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 1000) -> str:
    line = " ".join(text.split())
    return inert(line if len(line) <= limit else line[:limit] + "...")


def aside(text: str, end: str = "\n") -> None:
    """Say something on stderr, which leaves stdout to the answer."""
    print(inert(text), end=end, file=sys.stderr, flush=True)
