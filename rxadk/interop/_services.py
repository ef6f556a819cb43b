"""Stores in the other side's interface, for plugins that reach them through a context."""

from datetime import datetime
from typing import Any

from google.adk.artifacts import base_artifact_service as adk_artifacts
from google.adk.events.event import Event as AdkEvent
from google.adk.memory import base_memory_service as adk_memory
from google.adk.memory.memory_entry import MemoryEntry as AdkMemory
from google.adk.sessions import base_session_service as adk_sessions
from google.adk.sessions.session import Session as AdkSession
from google.genai.types import Part

from rxadk.data import Session
from rxadk.data.internal import copy_event
from rxadk.interop._values import follow, our_event, our_session, their_session, whole_event
from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import as_one_shot
from rxadk.services import (
    BaseArtifactService,
    BaseMemoryService,
    BaseSessionService,
    GetSessionConfig,
    MemoryEntry,
    SearchMemoryResponse,
)
from rxadk.text import Exit
from rxadk.text.internal import screened_artifact


class ArtifactsFromAdk(BaseArtifactService):
    def __init__(self, theirs: adk_artifacts.BaseArtifactService) -> None:
        self._theirs = theirs

    def save_artifact(self, **keywords: Any) -> Single[int]:
        return Single.from_async(lambda: self._theirs.save_artifact(**keywords))

    def load_artifact(self, **keywords: Any) -> Maybe[Part]:
        return Maybe.from_async(lambda: self._theirs.load_artifact(**keywords))

    def list_artifact_keys(self, **keywords: Any) -> Single[list[str]]:
        return Single.from_async(lambda: self._theirs.list_artifact_keys(**keywords))

    def list_versions(self, **keywords: Any) -> Single[list[int]]:
        return Single.from_async(lambda: self._theirs.list_versions(**keywords))

    def delete_artifact(self, **keywords: Any) -> Completable:
        return Completable.from_async(lambda: self._theirs.delete_artifact(**keywords))


class ArtifactsInAdk(adk_artifacts.BaseArtifactService):
    def __init__(self, ours: BaseArtifactService) -> None:
        self._ours = ours

    async def _call(self, method: str, session_id: str | None = None, **keywords: Any) -> Any:
        return await as_one_shot(getattr(self._ours, method)(session_id=session_id or "", **keywords))

    async def save_artifact(self, *, artifact: Any, custom_metadata: Any = None, **keywords: Any) -> Any:
        if custom_metadata:
            raise NotImplementedError("rxadk's artifact stores keep no custom_metadata. Put it in the state.")
        return await self._call("save_artifact", artifact=adk_artifacts.ensure_part(artifact), **keywords)

    async def load_artifact(self, **keywords: Any) -> Any:
        return await self._call("load_artifact", **keywords)

    async def list_artifact_keys(self, **keywords: Any) -> Any:
        return await self._call("list_artifact_keys", **keywords)

    async def list_versions(self, **keywords: Any) -> Any:
        return await self._call("list_versions", **keywords)

    async def delete_artifact(self, **keywords: Any) -> None:
        await self._call("delete_artifact", **keywords)

    async def list_artifact_versions(self, **keywords: Any) -> list[adk_artifacts.ArtifactVersion]:
        # Our stores give no address that a model could fetch.
        versions = await self.list_versions(**keywords)
        return [adk_artifacts.ArtifactVersion(version=each, canonical_uri="") for each in versions]

    async def get_artifact_version(
        self, *, version: int | None = None, **keywords: Any
    ) -> adk_artifacts.ArtifactVersion | None:
        newest_first = reversed(await self.list_artifact_versions(**keywords))
        return next((each for each in newest_first if version in (None, each.version)), None)


class MemoryFromAdk(BaseMemoryService):
    def __init__(self, theirs: adk_memory.BaseMemoryService) -> None:
        self._theirs = theirs

    def add_session_to_memory(self, session: Session) -> Completable:
        return Completable.from_async(lambda: self._theirs.add_session_to_memory(their_session(session)))

    def search_memory(self, **keywords: Any) -> Single[SearchMemoryResponse]:
        async def search() -> SearchMemoryResponse:
            found = await self._theirs.search_memory(**keywords)
            # ADK's timestamp is free text for a model to read, so it does not cross.
            memories = [MemoryEntry(content=each.content, author=each.author) for each in found.memories]
            return SearchMemoryResponse(memories=memories)

        return Single.from_async(search)


class MemoryInAdk(adk_memory.BaseMemoryService):
    def __init__(self, ours: BaseMemoryService) -> None:
        self._ours = ours

    async def add_session_to_memory(self, session: AdkSession) -> None:
        await as_one_shot(self._ours.add_session_to_memory(our_session(session)))

    async def search_memory(self, **keywords: Any) -> adk_memory.SearchMemoryResponse:
        found = await as_one_shot(self._ours.search_memory(**keywords))
        return adk_memory.SearchMemoryResponse(memories=[_their_memory(each) for each in found.memories])


def _their_memory(ours: MemoryEntry) -> AdkMemory:
    when = None if ours.timestamp is None else datetime.fromtimestamp(ours.timestamp).isoformat()
    return AdkMemory(content=ours.content, author=ours.author, timestamp=when)


class SessionsInAdk(adk_sessions.BaseSessionService):
    def __init__(self, ours: BaseSessionService, held: Session | None = None) -> None:
        """`held` is the session of the run that this serves, if that is on our runner."""
        self._ours, self._held = ours, held

    async def create_session(self, **keywords: Any) -> AdkSession:
        return their_session(await as_one_shot(self._ours.create_session(**keywords)))

    async def get_session(self, *, config: Any = None, **keywords: Any) -> AdkSession | None:
        wanted = config and GetSessionConfig(**config.model_dump(exclude_none=True))
        session = await as_one_shot(self._ours.get_session(config=wanted, **keywords))
        return None if session is None else their_session(session)

    async def list_sessions(self, **keywords: Any) -> adk_sessions.ListSessionsResponse:
        found = await as_one_shot(self._ours.list_sessions(**keywords))
        return adk_sessions.ListSessionsResponse(sessions=[their_session(each) for each in found.sessions])

    async def delete_session(self, **keywords: Any) -> None:
        await as_one_shot(self._ours.delete_session(**keywords))

    async def append_event(self, session: AdkSession, event: AdkEvent) -> AdkEvent:
        key = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
        ours = self._held  # The run must see a write to its own session, so that goes through its copy.
        if ours is not None and tuple(key.values()) == (ours.app_name, ours.user_id, ours.id):
            await as_one_shot(self._ours.append_event(ours, our_event(event)))
            follow(session, ours)
            return event
        ours = await as_one_shot(self._ours.get_session(**key)) or our_session(session)  # type: ignore[arg-type]
        await as_one_shot(self._ours.append_event(ours, copy_event(whole_event(event))))
        return await super().append_event(session, event)


class ScreenedArtifacts:
    """One run's artifact service, which stores only what has passed the run's exit."""

    def __init__(self, theirs: adk_artifacts.BaseArtifactService, exit: Exit) -> None:
        self._theirs, self._exit = theirs, exit

    async def save_artifact(self, *, filename: str, artifact: Any, **keywords: Any) -> int:
        clean = await screened_artifact(self._exit, filename, adk_artifacts.ensure_part(artifact))
        return await self._theirs.save_artifact(filename=filename, artifact=clean, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)
