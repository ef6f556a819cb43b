"""Reading database URLs as people write them. No message here repeats one, since it may hold a password."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

_EXAMPLES = "Write sqlite:///sessions.db or postgresql://user:password@host/name."
_POSTGRES = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
# Three slashes come before a relative path and four before an absolute one. Fewer can mean only one thing.
_SQLITE = re.compile(r"(?:jdbc:)?sqlite3?(?:\+\w+)?:(?:///?)?([^?]*)\??(.*)", re.IGNORECASE | re.DOTALL)
_SCHEME = re.compile(r"([\w+:-]{2,}):/")


class SqliteLocation(NamedTuple):
    path: Path | None  # None is a database in memory.
    timeout: float = 30.0


def is_postgres(url: str) -> bool:
    return _POSTGRES.match(url) is not None


def with_psycopg(url: str) -> str:
    """Whichever driver the URL names, we use ours."""
    return _POSTGRES.sub("postgresql+psycopg://", url, count=1)


def sqlite_location(url: str) -> SqliteLocation:
    """From a `sqlite:` URL or a plain path."""
    if found := _SQLITE.fullmatch(url):
        options = dict(parse_qsl(found[2]))
        if unknown := options.keys() - {"timeout", "check_same_thread"}:
            raise ValueError(f"A SQLite URL takes only the option timeout=SECONDS, not {min(unknown)!r}.")
        location = SqliteLocation(_path(unquote(found[1])))
        return location._replace(timeout=float(options.get("timeout", location.timeout)))
    if scheme := _SCHEME.match(url):
        raise ValueError(f"Sessions are kept in SQLite or PostgreSQL, not {scheme[1]!r}. {_EXAMPLES}")
    # A mistyped URL must not become the name of a new file.
    if not url or re.search(r"://|:.*@|^\w+=|^['\"]", url):
        raise ValueError(f"That is neither a database URL nor the path of a file. {_EXAMPLES}")
    return SqliteLocation(_path(url))


def _path(text: str) -> Path | None:
    # Resolved now: the working directory may change, and every process must arrive at the same lock file.
    return None if text in ("", ":memory:") else Path(text).expanduser().resolve()
