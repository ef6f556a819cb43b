"""Numbered locks on the bytes of a file, which is how SQLite itself locks. They end with their process."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rxadk.rx.internal import after_fork, fork_safe_lock
from rxadk.services._errors import SessionStoreError
from rxadk.services._private_files import PRIVATE, make_folder

_SUFFIX = "-locks"

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset)


@dataclass
class _OpenFile:
    descriptor: int
    owners: dict[int, object] = field(default_factory=dict)


# One table for the process: POSIX never refuses a process its own lock, and drops them all at any close().
_open: dict[Path, _OpenFile] = {}
_guard = fork_safe_lock()


class FileLocks:
    """The file is open only while a lock is held. With no file, there is no one to keep out."""

    are_remote = False

    def __init__(self, database: Path | None) -> None:
        self._path = database and database.with_name(f"{database.name}{_SUFFIX}")

    def take(self, number: int, owner: object) -> bool:
        if self._path is None:
            return True
        with _guard:
            try:
                file = _open.get(self._path) or _open.setdefault(self._path, _opened(self._path))
                return number not in file.owners and _try_lock(file, number, owner)
            except OSError as error:
                raise SessionStoreError(f"Cannot lock the session in {self._path}: {error}") from error
            finally:
                _close_if_idle(self._path)

    def release(self, number: int, owner: object) -> None:
        with _guard:
            if self._path is not None and (file := _open.get(self._path)):
                if file.owners.get(number) is owner:
                    with suppress(OSError):  # Windows refuses to unlock twice.
                        _set_lock(file.descriptor, number, False)
                    del file.owners[number]
                _close_if_idle(self._path)

    def holder_of(self, number: int) -> str:
        return f"another process that has {self._path} open (`fuser` or `lsof` names it)"


def _opened(path: Path) -> _OpenFile:
    make_folder(path.parent)
    database = path.with_name(path.name.removesuffix(_SUFFIX))
    mode = database.stat().st_mode & 0o666 if database.exists() else PRIVATE  # Whoever may write may lock.
    return _OpenFile(os.open(path, os.O_RDWR | os.O_CREAT, mode))


def _try_lock(file: _OpenFile, number: int, owner: object) -> bool:
    file.owners[number] = owner  # First, so that after Ctrl-C at any moment `release` finds it.
    try:
        _set_lock(file.descriptor, number, True)
    except (BlockingIOError, PermissionError):
        del file.owners[number]
        return False
    return True


def _close_if_idle(path: Path) -> None:
    if path in _open and not _open[path].owners:
        os.close(_open.pop(path).descriptor)


def _forget_parents_locks() -> None:
    while _open:
        os.close(_open.popitem()[1].descriptor)


after_fork(_forget_parents_locks)
