"""Transactions, and what differs between databases."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Protocol
from weakref import WeakSet

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from rxadk.services._sessions import SessionStoreError
from rxadk.services._sql import schema


class Locks(Protocol):
    """Numbered locks that end with their holder."""

    are_remote: bool  # Then a call blocks, and a lock can be lost while its holder lives.

    def take(self, number: int) -> bool:
        """False, at once, if someone has it."""

    def release(self, number: int) -> None:
        """Never fails."""


class Database(ABC):
    threads: ClassVar[int]  # How many calls are worth making at once.
    begin_snapshot: ClassVar[str]  # Makes the reads that follow see one moment.

    def __init__(self, name: str, engine: Engine, locks: Locks) -> None:
        self.name = name  # For messages, so it has no password.
        self.engine = engine
        self.locks = locks
        self._is_ready = False
        _databases.add(self)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with explained(self.name), self._connect() as connection:
            yield connection
            connection.commit()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with explained(self.name), self._connect() as connection:
            connection.exec_driver_sql(self.begin_snapshot)
            yield connection
            connection.commit()  # A rollback would make psycopg forget its prepared statements.

    def has_sessions(self) -> bool:
        """Whether our tables are there. Asking makes nothing."""
        with explained(self.name), self.engine.connect() as connection:
            return schema.is_present(connection, self.name)

    def close(self) -> None:
        self._is_ready = False
        self.engine.dispose()

    @abstractmethod
    def begin_alone(self, connection: Connection) -> None:
        """Begin a transaction that waits for any other which was begun this way."""

    @abstractmethod
    def adopt(self, connection: Connection) -> None:
        """Make the settings that last. Only now is the database known to be ours."""

    @abstractmethod
    def before_fork(self) -> None: ...

    @abstractmethod
    def in_forked_child(self) -> None: ...

    def _connect(self) -> Connection:
        if not self._is_ready:
            with self.engine.connect() as connection:
                if not schema.is_present(connection, self.name):
                    connection.rollback()
                    self.begin_alone(connection)
                    if not schema.is_present(connection, self.name):  # Another process may have won.
                        schema.create(connection)
                connection.commit()
                self.adopt(connection)
            self._is_ready = True
        return self.engine.connect()


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise SessionStoreError(f"The session database {name} failed: {cause}") from error


_databases: WeakSet[Database] = WeakSet()

if hasattr(os, "register_at_fork"):  # Servers that fork their workers build the service first.
    os.register_at_fork(
        before=lambda: [database.before_fork() for database in _databases],
        after_in_child=lambda: [database.in_forked_child() for database in _databases],
    )
