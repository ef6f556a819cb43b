"""Reading database URLs as people write them. No message here repeats one, since it may hold a password."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

_EXAMPLES = "Write sqlite:///sessions.db or postgresql://user:password@host/name."
_POSTGRES = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
# Three slashes come before a relative path and four before an absolute one. Fewer can mean only one thing.
_SQLITE = re.compile(r"(?:jdbc:)?sqlite3?(?:\+\w+)?:(?:///?)?([^?]*)\??(.*)", re.IGNORECASE | re.DOTALL)
_SCHEME = re.compile(r"([\w+:-]{2,}):/")
_HOST_LIST = re.compile(
    r"(.*?://(?:[^@?]*@)?)([^/?@]*(?:,|%2[fF])[^/?@]*)(/[^?@]*)?(?:\?([^@]*))?", re.DOTALL
)
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::(\d*))?")
_BARE_SSL = re.compile(r"(?<=[?&])ssl=?(?=&|$)")  # It means `ssl=true`, and SQLAlchemy would drop it.
_LIBPQ_NAMES = {
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "gssEncMode": "gssencmode",
    "kerberosServerName": "krbsrvname",
    "loadBalanceHosts": "load_balance_hosts",
    "requireAuth": "require_auth",
    "schema": "currentSchema",
    "sslNegotiation": "sslnegotiation",
    "targetServerType": "target_session_attrs",
}
# JDBC reads these in any letter case, and has words that libpq lacks.
_LIBPQ_VALUES = {
    "sslmode": {"true": "verify-full", "false": "prefer"},
    "gssencmode": {"allow": "disable"},
    "load_balance_hosts": {"true": "random", "false": "disable"},
    "target_session_attrs": {
        **dict.fromkeys(("master", "preferprimary"), "primary"),  # A store writes, so a standby is no use.
        **dict.fromkeys(("secondary", "slave"), "standby"),
        **dict.fromkeys(("prefersecondary", "preferslave"), "prefer-standby"),
    },
}
# They tune that driver, and say nothing of where the data is or how it is protected.
_FOR_JDBC_ONLY = re.compile(
    r"(adaptiveFetch|binaryTransfer|databaseMetadataCache|preparedStatementCache|reWriteBatchedInserts)\w*"
    r"|tcpKeepAlive|tcpNoDelay|prepareThreshold|preferQueryMode|stringtype|autosave|cleanupSavepoints"
    r"|defaultRowFetchSize|assumeMinServerVersion|hostRecheckSeconds|loggerLevel|loggerFile"
    r"|logUnclosedConnections|useUnicode|characterEncoding"
)


class SqliteLocation(NamedTuple):
    path: Path | None  # None is a database in memory.
    timeout: float | None = None


def is_postgres(url: str) -> bool:
    return _POSTGRES.match(url) is not None


def with_psycopg(url: str) -> str:
    """As SQLAlchemy reads it. Whichever driver the URL names, we use ours."""
    url = _POSTGRES.sub("postgresql+psycopg://", _BARE_SSL.sub("ssl=true", url), count=1)
    if not (found := _HOST_LIST.fullmatch(url)):
        return url
    # SQLAlchemy takes several hosts, or the folder of a socket, only as options.
    start, host_list, database, options = found.groups()
    pairs = [_HOST.fullmatch(host.strip()) for host in host_list.split(",")]
    if not all(pairs):
        raise ValueError
    hosts = ",".join(pair[1] or pair[2] for pair in pairs if pair)
    ports = ",".join(pair[3] or "" for pair in pairs if pair)
    return f"{start}{database or '/'}?host={hosts}&port={ports}&{options or ''}"


def libpq_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """A URL's options, with those of JDBC, asyncpg and Prisma under libpq's names."""
    options = {
        _LIBPQ_NAMES.get(name, name): value
        for name, value in given.items()
        if not _FOR_JDBC_ONLY.fullmatch(name)
    }
    for theirs, ours in (("ssl", "sslmode"), ("loginTimeout", "connect_timeout")):
        if theirs in options:
            options.setdefault(ours, options.pop(theirs))
    for name in options.keys() & _LIBPQ_VALUES.keys():
        word = str(options[name]).lower()
        options[name] = _LIBPQ_VALUES[name].get(word, word)
    if seconds := options.pop("socketTimeout", None):
        options.setdefault("tcp_user_timeout", f"{seconds}000")
    if schema := options.pop("currentSchema", None):
        path = re.sub(r"([\s\\])", r"\\\1", str(schema))
        options["options"] = f"{options.get('options', '')} -csearch_path={path}".strip()
    return options


def sqlite_location(url: str) -> SqliteLocation:
    """From a `sqlite:` URL or a plain path."""
    if found := _SQLITE.fullmatch(url):
        options = dict(parse_qsl(found[2]))
        if unknown := options.keys() - {"timeout", "check_same_thread"}:
            raise ValueError(f"A SQLite URL takes only the option timeout=SECONDS, not {min(unknown)!r}.")
        timeout = options.get("timeout")
        return SqliteLocation(_path(unquote(found[1])), None if timeout is None else float(timeout))
    if scheme := _SCHEME.match(url):
        raise ValueError(f"Sessions are kept in SQLite or PostgreSQL, not {scheme[1]!r}. {_EXAMPLES}")
    # A mistyped URL must not become the name of a new file.
    if not url or re.search(r"://|:.*@|^\w+=|^['\"]", url):
        raise ValueError(f"That is neither a database URL nor the path of a file. {_EXAMPLES}")
    return SqliteLocation(_path(url))


def _path(text: str) -> Path | None:
    # Resolved now: the working directory may change, and every process must arrive at the same lock file.
    return None if text in ("", ":memory:") else Path(text).expanduser().resolve()
