"""`FileArtifactService`."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from google.genai.types import Part

from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import Workers, off_loop
from rxadk.services._artifacts import BaseArtifactService, check_artifact, owner_of
from rxadk.services._codec import decode, digest, encode, encode_model
from rxadk.services._private_files import make_file, make_folder

T = TypeVar("T")

_threads = Workers("rxadk-store", 32, ceiling=256, patience=60)  # Not the tools', which hung ones can fill.
_VERSION_FILE = re.compile(r"(0|[1-9][0-9]*)\.jsonl")


class FileArtifactService(BaseArtifactService):
    """Keeps artifacts under `root_dir`. Safe to share between threads and processes.

    Each version is a file of two JSON lines, the name and the part. It appears whole or not at all.
    """

    def __init__(self, root_dir: str | os.PathLike[str]) -> None:
        self.root_dir = Path(root_dir).expanduser().resolve()

    def save_artifact(
        self, *, app_name: str, user_id: str, session_id: str, filename: str, artifact: Part
    ) -> Single[int]:
        """Gives the new version, once it is synced to disk; the first is 0."""

        def save() -> int:
            check_artifact(app_name, user_id, session_id, filename, artifact)
            Part.model_validate(decode(part := encode_model(artifact)))  # Never keep what cannot be loaded.
            draft = self._scratch()
            try:
                make_file(draft)
                with draft.open("wb") as file:
                    file.write(f"{encode(filename)}\n{part}\n".encode())
                    file.flush()
                    os.fsync(file.fileno())
                return self._publish(draft, self._folder(app_name, user_id, session_id, filename))
            finally:
                draft.unlink(missing_ok=True)

        return Single(_on_disk(save)).uncancellable()

    def load_artifact(
        self, *, app_name: str, user_id: str, session_id: str, filename: str, version: int | None = None
    ) -> Maybe[Part]:
        """That version, or the latest. Empty if there is none."""

        def load() -> Part | None:
            folder = self._folder(app_name, user_id, session_id, filename)
            wanted = max(_versions(folder), default=0) if version is None else version
            file = folder / f"{wanted:d}.jsonl"
            try:
                _, part = file.read_bytes().splitlines()
                return Part.model_validate(decode(part.decode()))
            except FileNotFoundError:
                return None
            except (ValueError, TypeError) as error:
                raise ValueError(f"Artifact {filename!r} is damaged. Restore or delete {file}.") from error

        return Maybe(_on_disk(load))

    def list_artifact_keys(self, *, app_name: str, user_id: str, session_id: str) -> Single[list[str]]:
        """The session's names and the user's, sorted."""
        owners = ((app_name, user_id), (app_name, user_id, session_id))
        return Single(
            _on_disk(lambda: sorted(name for owner in owners for name in _names(self._shelf(owner))))
        )

    def list_versions(
        self, *, app_name: str, user_id: str, session_id: str, filename: str
    ) -> Single[list[int]]:
        """The version numbers, oldest first."""
        return Single(_on_disk(lambda: _versions(self._folder(app_name, user_id, session_id, filename))))

    def delete_artifact(self, *, app_name: str, user_id: str, session_id: str, filename: str) -> Completable:
        """Delete every version. It is no error if there is none."""

        def delete() -> None:
            with suppress(FileNotFoundError):
                # Moved away first, so that every version goes in one step.
                shutil.rmtree(self._folder(app_name, user_id, session_id, filename).rename(self._scratch()))

        return Completable(_on_disk(delete)).uncancellable()

    def _publish(self, draft: Path, folder: Path) -> int:
        while True:
            version = max(_versions(folder), default=-1) + 1
            try:
                make_folder(folder)
                # Unlike a rename, a link fails if another writer has just taken this version.
                os.link(draft, folder / f"{version}.jsonl")
            except (FileExistsError, FileNotFoundError):
                if not draft.exists() or any(map(_is_broken_link, [folder, *folder.parents])):
                    raise  # Not a race with a save or a delete, so trying again would not help.
                continue
            # A first version may have made the folders above it too.
            for changed in [folder] if version else [folder, *folder.parents]:
                if changed.is_relative_to(self.root_dir):
                    _sync(changed)
            return version

    def _shelf(self, owner: tuple[str, ...]) -> Path:
        app, user, *session = map(_safe, owner)
        return self.root_dir.joinpath(app, user, *session or ["user"])

    def _folder(self, app_name: str, user_id: str, session_id: str, filename: str) -> Path:
        return self._shelf(owner_of(app_name, user_id, session_id, filename)) / _safe(filename)

    def _scratch(self) -> Path:
        make_folder(folder := self.root_dir / "scratch")
        return folder / uuid.uuid4().hex


def _on_disk(call: Callable[[], T]) -> Callable[[], Coroutine[Any, Any, T]]:
    return lambda: off_loop(call, _threads)


def _safe(name: str) -> str:
    """One path segment, different for each name even where the file system ignores case."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name[:16])}-{digest(name)}"


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _listing(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _versions(folder: Path) -> list[int]:
    return sorted(int(found[1]) for found in map(_VERSION_FILE.fullmatch, _listing(folder)) if found)


def _names(shelf: Path) -> Iterator[str]:
    for entry in _listing(shelf):
        with suppress(FileNotFoundError, NotADirectoryError):
            for version in _versions(shelf / entry)[:1]:
                with (shelf / entry / f"{version}.jsonl").open("rb") as file:
                    yield decode(file.readline().decode())


def _sync(folder: Path) -> None:
    if os.name == "posix":  # Elsewhere a folder cannot be opened.
        with suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
