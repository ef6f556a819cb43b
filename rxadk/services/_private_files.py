"""Files and folders that only their owner can open. One that exists keeps the permissions that it has."""

from contextlib import suppress
from pathlib import Path

from rxadk.rx.internal import fork_safe_lock

PRIVATE = 0o600

_creating = fork_safe_lock()


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)  # `mkdir(parents=True)` would leave the parents open to all.
        folder.mkdir(0o700, exist_ok=True)


def make_file(path: Path) -> None:
    make_folder(path.parent)
    # Closing a file drops this process's locks on it, so no other thread may go on to lock it until then.
    with _creating, suppress(FileExistsError):
        path.touch(PRIVATE, exist_ok=False)
