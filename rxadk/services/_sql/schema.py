"""The tables. Version 1 is fixed: a change needs a new version, and a migration from every older one."""

from sqlalchemy import Connection, inspect

from rxadk.services._errors import SessionStoreError

VERSION = 1

# An `id` or `owner` is the digest of (app), (app, user) or (app, user, session). State has a row for each
# key, so that writers of different keys cannot overwrite each other.
_TABLES = (
    """CREATE TABLE rxadk_sessions (
        id TEXT PRIMARY KEY, app_name TEXT NOT NULL, user_id TEXT NOT NULL, session_id TEXT NOT NULL,
        update_time DOUBLE PRECISION NOT NULL, event_count BIGINT NOT NULL DEFAULT 0, holder TEXT)""",
    "CREATE INDEX rxadk_sessions_by_user ON rxadk_sessions (app_name, user_id)",
    """CREATE TABLE rxadk_events (
        owner TEXT NOT NULL, number BIGINT NOT NULL, event_time DOUBLE PRECISION NOT NULL, event TEXT NOT NULL,
        PRIMARY KEY (owner, number))""",
    """CREATE TABLE rxadk_state (
        owner TEXT NOT NULL, name_digest TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (owner, name_digest))""",
    "CREATE TABLE rxadk_schema (version INTEGER NOT NULL)",
    f"INSERT INTO rxadk_schema VALUES ({VERSION})",
)


def is_present(connection: Connection, name: str) -> bool:
    """Raises if the tables are there and are not ours to use."""
    if not inspect(connection).has_table("rxadk_schema"):
        return False
    version = connection.exec_driver_sql("SELECT MAX(version) FROM rxadk_schema").scalar()
    if version != VERSION:
        raise SessionStoreError(
            f"The sessions in {name} have schema version {version}, and this rxadk knows only version "
            f"{VERSION}. A newer rxadk wrote them: upgrade this one. Nothing was changed."
        )
    return True


def create(connection: Connection) -> None:
    for statement in _TABLES:
        connection.exec_driver_sql(statement)
