"""The command's streams, and short lines for them."""

import codecs
import io
import os
import sys

from rxadk.tracing.internal import inert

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


def one_line(text: str, limit: int = 1000) -> str:
    line = " ".join(text.split())
    return inert(line if len(line) <= limit else line[:limit] + "...")


def aside(text: str, end: str = "\n") -> None:
    """Say something on stderr, which leaves stdout to the answer."""
    print(inert(text), end=end, file=sys.stderr, flush=True)
