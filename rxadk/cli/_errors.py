"""The one place where an error becomes a one-line cause and an exit status."""

import logging
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from google.genai.errors import APIError

from rxadk.cli._text import aside, one_line

INTERRUPTED = 130
_GRACE_SECONDS = 2.0
_LIBRARIES = ("<", str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"))


class CommandError(Exception):
    """A failure whose message says it all."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    if logging.lastResort and not os.getenv("RXADK_DEBUG"):  # It prints logs if the app sets up none.
        logging.lastResort.setFormatter(_OneLine())
    try:
        yield
    except Exception as error:
        report(error)
        sys.exit(1)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:  # How typer passes on Ctrl-C.
            aside("\nrxadk: cancelled")
            # The runner has closed, but Python would wait for a blocking tool, which nothing can interrupt.
            timer = threading.Timer(_GRACE_SECONDS, os._exit, [INTERRUPTED])
            timer.daemon = True
            timer.start()
        raise


def report(error: Exception) -> None:
    if os.getenv("RXADK_DEBUG"):
        aside("".join(traceback.format_exception(error)))
    aside(f"rxadk: {cause(error)}")


def cause(error: BaseException) -> str:
    """What went wrong, whose step it was, and the user's own line if there is one."""
    if isinstance(error, CommandError):
        return one_line(str(error))
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(cause, error.exceptions))
    message = f"{error.code} {error.message}" if isinstance(error, APIError) and error.message else str(error)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_users(each.filename)]
    notes = [note.removeprefix("rxadk: ") for note in getattr(error, "__notes__", ())]
    where = [*notes, *(f"{each.filename}:{each.lineno}" for each in frames[-1:])]
    what = one_line(f"{type(error).__name__}: {message}".removesuffix(": "))
    return f"{what} ({one_line(', '.join(where))})" if where else what


def _is_users(filename: str) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(filename).parts)
    return filename.lower().endswith(".py") and not (is_installed or filename.startswith(_LIBRARIES))


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info and record.exc_info[1]
        return one_line(record.getMessage()) + (f": {cause(error)}" if error else "")
