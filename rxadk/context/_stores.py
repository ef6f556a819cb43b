"""Artifacts and memory, as contexts offer them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from google.genai.types import Part

from rxadk.data import EventActions
from rxadk.rx import Completable, Maybe, Single
from rxadk.services import BaseArtifactService, BaseMemoryService, SearchMemoryResponse
from rxadk.text import Exit
from rxadk.text.internal import screened_artifact

if TYPE_CHECKING:
    from rxadk.context._context import InvocationContext
    from rxadk.context._run import AgentScope

T = TypeVar("T")


class StoreAccess:
    """Each method returns a cold source: `await` it, return it from the hook, or block on it."""

    if TYPE_CHECKING:
        _scope: AgentScope

        @property
        def invocation_context(self) -> InvocationContext: ...
        @property
        def actions(self) -> EventActions: ...

    def save_artifact(self, filename: str, artifact: Part) -> Single[int]:
        """Gives the new version, and records it in the event's `artifact_delta`."""
        saved: Single[int] = Single.defer(
            lambda: self._artifacts().save_artifact(**self._owner(), filename=filename, artifact=artifact)
        )

        def note(version: int) -> None:
            delta = self.actions.artifact_delta
            delta[filename] = max(version, delta.get(filename, version))

        return saved.do_on_success(note)

    def load_artifact(self, filename: str, version: int | None = None) -> Maybe[Part]:
        """That version of the artifact, or the latest. Empty if there is none."""
        return Maybe.defer(
            lambda: self._artifacts().load_artifact(**self._owner(), filename=filename, version=version)
        )

    def list_artifacts(self) -> Single[list[str]]:
        """The names of this session's artifacts, and of the user's."""
        return Single.defer(lambda: self._artifacts().list_artifact_keys(**self._owner()))

    def search_memory(self, query: str) -> Single[SearchMemoryResponse]:
        """What the memory service finds in this user's past sessions."""
        run = self.invocation_context
        return Single.defer(
            lambda: self._memory().search_memory(app_name=run.app_name, user_id=run.user_id, query=query)
        )

    def add_session_to_memory(self) -> Completable:
        """Give the session, as stored so far, to the memory service."""
        return Completable.defer(lambda: self._memory().add_session_to_memory(self._scope.run.session))

    def _owner(self) -> dict[str, str]:
        run = self.invocation_context
        return {"app_name": run.app_name, "user_id": run.user_id, "session_id": run.session_id}

    def _artifacts(self) -> BaseArtifactService:
        return _required(
            self.invocation_context.artifact_service, "artifact_service=InMemoryArtifactService()"
        )

    def _memory(self) -> BaseMemoryService:
        return _required(self.invocation_context.memory_service, "memory_service=InMemoryMemoryService()")


class ScreenedArtifacts:
    """The artifact store as a guarded run has it: what is saved passes the exit."""

    def __init__(self, store: BaseArtifactService, exit: Exit) -> None:
        self._store, self._exit = store, exit

    def save_artifact(self, *, filename: str, artifact: Part, **where: Any) -> Single[int]:
        clean: Single[Part] = Single(lambda: screened_artifact(self._exit, filename, artifact))
        return clean.flat_map(
            lambda part: self._store.save_artifact(filename=filename, artifact=part, **where)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def _required(service: T | None, argument: str) -> T:
    if service is None:
        raise ValueError(
            f"This runner has no {argument.partition('=')[0]}. Build it with Runner(..., {argument})."
        )
    return service
