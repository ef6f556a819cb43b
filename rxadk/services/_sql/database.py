"""Transactions, and what differs between databases."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from rxadk.services._errors import SessionStoreError
from rxadk.services._sql import schema
from rxadk.services._sql.lane import Blocked

ERA = "rxadk_era"  # In a connection's `info`: an object that lasts until it deletes a session.


class Locks(Protocol):
    """Numbered locks that end with their process."""

    are_remote: bool  # Then a call blocks, and a lock can be lost while its holder lives.

    def take(self, number: int, owner: object) -> bool:
        """False, at once, if someone has it."""

    def release(self, number: int, owner: object) -> None:
        """Never fails, and does nothing unless `owner` has it."""

    def holder_of(self, number: int) -> str:
        """How to find the process that has it, for a message."""


class Database(ABC):
    begin_snapshot: ClassVar[str]  # Makes the reads that follow see one moment.
    # SQL for a text that changes whenever a row of rxadk_events does, and the aggregate that joins such texts.
    event_stamp: ClassVar[str]
    join_texts: ClassVar[str]

    def __init__(self, name: str, engine: Engine, locks: Locks, threads: int, timeout: float) -> None:
        self.name = name  # For messages, so it has no password.
        self.engine = engine
        self.locks = locks
        self.threads = threads  # How many calls are worth making at once.
        self.timeout = timeout  # How long a call may be blocked by another transaction.
        self._is_ready = False

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._connected() as connection:
            self._prepare(connection)
            yield connection
            connection.commit()  # Also after a read: a rollback makes psycopg forget its prepared statements.

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.writing() as connection:
            connection.exec_driver_sql(self.begin_snapshot)
            yield connection

    def has_sessions(self) -> bool:
        """Whether our tables are there. Asking makes nothing."""
        with self._connected() as connection:
            return schema.is_present(connection, self.name)

    def close(self) -> None:
        with self.gate():
            self._is_ready = False
            self.engine.dispose()

    def outside_version(self, connection: Connection) -> object | None:
        """A value that stays equal until another connection commits, or `note_deletion`. None if there is none."""
        return None

    def note_deletion(self, connection: Connection) -> None:
        connection.info.pop(ERA, None)

    @abstractmethod
    def gate(self) -> AbstractContextManager[object]:
        """Held round each use of a connection."""

    @abstractmethod
    def is_blocked(self, error: BaseException | None) -> bool:
        """Whether the driver's `error` means that another transaction holds a lock, so a later try may work."""

    @abstractmethod
    def blocker(self) -> str:
        """That transaction, for a message."""

    @abstractmethod
    def begin_alone(self, connection: Connection) -> None:
        """Begin a transaction that waits for any other which was begun this way."""

    @abstractmethod
    def adopt(self, connection: Connection) -> None:
        """Make the settings that last. Only now is the database known to be ours."""

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        with self.gate(), explained(self.name):
            try:
                with self.engine.connect() as connection:
                    yield connection
            except DBAPIError as error:
                if self.is_blocked(error.orig):
                    raise Blocked from error
                raise

    def _prepare(self, connection: Connection) -> None:
        if not self._is_ready:
            if not schema.is_present(connection, self.name):
                connection.rollback()
                self.begin_alone(connection)
                if not schema.is_present(connection, self.name):  # Another process may have won.
                    schema.create(connection)
            connection.commit()
            self.adopt(connection)
            self._is_ready = True


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise SessionStoreError(f"The session database {name} failed: {cause}") from error
