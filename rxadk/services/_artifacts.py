"""Artifacts: named, versioned files that belong to a session, or to a user if the name starts `user:`."""

from abc import ABC, abstractmethod

from google.genai.types import Part

from rxadk.data import State
from rxadk.data.internal import clone
from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import fork_safe_lock

_lock = fork_safe_lock()


class BaseArtifactService(ABC):
    """A store of named, versioned parts. A name that starts `user:` is shared by the user's sessions."""

    @abstractmethod
    def save_artifact(
        self, *, app_name: str, user_id: str, session_id: str, filename: str, artifact: Part
    ) -> Single[int]:
        """Gives the new version; the first is 0."""

    @abstractmethod
    def load_artifact(
        self, *, app_name: str, user_id: str, session_id: str, filename: str, version: int | None = None
    ) -> Maybe[Part]:
        """That version, or the latest. Empty if there is none."""

    @abstractmethod
    def list_artifact_keys(self, *, app_name: str, user_id: str, session_id: str) -> Single[list[str]]:
        """The session's names and the user's, sorted."""

    @abstractmethod
    def list_versions(
        self, *, app_name: str, user_id: str, session_id: str, filename: str
    ) -> Single[list[int]]:
        """Oldest first."""

    @abstractmethod
    def delete_artifact(self, *, app_name: str, user_id: str, session_id: str, filename: str) -> Completable:
        """Every version."""


def owner_of(app_name: str, user_id: str, session_id: str, filename: str) -> tuple[str, ...]:
    return (app_name, user_id) if filename.startswith(State.USER_PREFIX) else (app_name, user_id, session_id)


def check_artifact(app_name: str, user_id: str, session_id: str, filename: str, artifact: object) -> None:
    if not filename or not isinstance(filename, str):
        raise ValueError("An artifact needs a name, such as 'report.pdf'.")
    if "" in owner_of(app_name, user_id, session_id, filename):
        raise ValueError(
            f"Artifact {filename!r} needs an app_name, user_id and session_id that are not empty."
        )
    if not isinstance(artifact, Part):
        raise TypeError(
            f"Artifact {filename!r} must be a Part, not {type(artifact).__name__}. "
            "Write Part(text=...) or Part.from_bytes(data=..., mime_type=...)."
        )


class InMemoryArtifactService(BaseArtifactService):
    """Keeps artifacts until the process ends. Safe to share between threads."""

    def __init__(self) -> None:
        self._folders: dict[tuple[str, ...], dict[str, list[Part]]] = {}

    def save_artifact(
        self, *, app_name: str, user_id: str, session_id: str, filename: str, artifact: Part
    ) -> Single[int]:
        """Gives the new version; the first is 0."""

        def save() -> int:
            check_artifact(app_name, user_id, session_id, filename, artifact)
            with _lock:
                folder = self._folders.setdefault(owner_of(app_name, user_id, session_id, filename), {})
                folder.setdefault(filename, []).append(clone(artifact))
                return len(folder[filename]) - 1

        return Single.from_callable(save)

    def load_artifact(
        self, *, app_name: str, user_id: str, session_id: str, filename: str, version: int | None = None
    ) -> Maybe[Part]:
        """That version, or the latest. Empty if there is none."""

        def load() -> Part | None:
            versions = self._versions(app_name, user_id, session_id, filename)
            index = len(versions) - 1 if version is None else version
            return clone(versions[index]) if 0 <= index < len(versions) else None

        return Maybe.from_callable(load)

    def list_artifact_keys(self, *, app_name: str, user_id: str, session_id: str) -> Single[list[str]]:
        """The session's names and the user's, sorted."""
        owners = ((app_name, user_id), (app_name, user_id, session_id))
        return Single.from_callable(
            lambda: sorted(name for owner in owners for name in list(self._folders.get(owner, ())))
        )

    def list_versions(
        self, *, app_name: str, user_id: str, session_id: str, filename: str
    ) -> Single[list[int]]:
        """The version numbers, oldest first."""
        return Single.from_callable(
            lambda: list(range(len(self._versions(app_name, user_id, session_id, filename))))
        )

    def delete_artifact(self, *, app_name: str, user_id: str, session_id: str, filename: str) -> Completable:
        """Delete every version. It is no error if there is none."""

        def delete() -> None:
            with _lock:
                folder = self._folders.get(owner := owner_of(app_name, user_id, session_id, filename), {})
                if folder.pop(filename, None) and not folder:
                    del self._folders[owner]

        return Completable.from_action(delete)

    def _versions(self, app_name: str, user_id: str, session_id: str, filename: str) -> list[Part]:
        return self._folders.get(owner_of(app_name, user_id, session_id, filename), {}).get(filename, [])
