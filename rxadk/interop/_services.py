"""Stores in the other side's interface, for plugins that reach them through a context."""

from datetime import datetime
from functools import partialmethod
from typing import Any

from rxadk.data import Session
from rxadk.data.internal import copy_event
from rxadk.interop import _adk as adk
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
    def __init__(self, theirs: adk.BaseArtifactService) -> None:
        self._theirs = theirs

    def _call(self, method: str, kind: Any, **keywords: Any) -> Any:
        return kind.from_async(lambda: getattr(self._theirs, method)(**keywords))

    save_artifact: Any = partialmethod(_call, "save_artifact", Single)
    load_artifact: Any = partialmethod(_call, "load_artifact", Maybe)
    list_artifact_keys: Any = partialmethod(_call, "list_artifact_keys", Single)
    list_versions: Any = partialmethod(_call, "list_versions", Single)
    delete_artifact: Any = partialmethod(_call, "delete_artifact", Completable)


class ArtifactsInAdk(adk.BaseArtifactService):
    def __init__(self, ours: BaseArtifactService) -> None:
        self._ours = ours

    async def _call(self, method: str, session_id: str | None = None, **keywords: Any) -> Any:
        return await as_one_shot(getattr(self._ours, method)(session_id=session_id or "", **keywords))

    load_artifact: Any = partialmethod(_call, "load_artifact")
    list_artifact_keys: Any = partialmethod(_call, "list_artifact_keys")
    list_versions: Any = partialmethod(_call, "list_versions")
    delete_artifact: Any = partialmethod(_call, "delete_artifact")

    async def save_artifact(self, *, artifact: Any, custom_metadata: Any = None, **keywords: Any) -> Any:
        if custom_metadata:
            raise NotImplementedError("rxadk's artifact stores keep no custom_metadata. Put it in the state.")
        return await self._call("save_artifact", artifact=adk.ensure_part(artifact), **keywords)

    async def list_artifact_versions(self, **keywords: Any) -> list[adk.ArtifactVersion]:
        # Our stores give no address that a model could fetch.
        versions = await self.list_versions(**keywords)
        return [adk.ArtifactVersion(version=each, canonical_uri="") for each in versions]

    async def get_artifact_version(
        self, *, version: int | None = None, **keywords: Any
    ) -> adk.ArtifactVersion | None:
        newest_first = reversed(await self.list_artifact_versions(**keywords))
        return next((each for each in newest_first if version in (None, each.version)), None)


class MemoryFromAdk(BaseMemoryService):
    def __init__(self, theirs: adk.BaseMemoryService) -> None:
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


class MemoryInAdk(adk.BaseMemoryService):
    def __init__(self, ours: BaseMemoryService) -> None:
        self._ours = ours

    async def add_session_to_memory(self, session: adk.Session) -> None:
        await as_one_shot(self._ours.add_session_to_memory(our_session(session)))

    async def search_memory(self, **keywords: Any) -> adk.SearchMemoryResponse:
        found = await as_one_shot(self._ours.search_memory(**keywords))
        return adk.SearchMemoryResponse(memories=[_their_memory(each) for each in found.memories])


def _their_memory(ours: MemoryEntry) -> adk.MemoryEntry:
    when = None if ours.timestamp is None else datetime.fromtimestamp(ours.timestamp).isoformat()
    return adk.MemoryEntry(content=ours.content, author=ours.author, timestamp=when)


class SessionsInAdk(adk.BaseSessionService):
    def __init__(self, ours: BaseSessionService, held: Session | None = None) -> None:
        """`held` is the session of the run that this serves, if that is on our runner."""
        self._ours, self._held = ours, held

    async def create_session(self, **keywords: Any) -> adk.Session:
        return their_session(await as_one_shot(self._ours.create_session(**keywords)))

    async def get_session(self, *, config: Any = None, **keywords: Any) -> adk.Session | None:
        wanted = config and GetSessionConfig(**config.model_dump(exclude_none=True))
        session = await as_one_shot(self._ours.get_session(config=wanted, **keywords))
        return None if session is None else their_session(session)

    async def list_sessions(self, **keywords: Any) -> adk.ListSessionsResponse:
        found = await as_one_shot(self._ours.list_sessions(**keywords))
        return adk.ListSessionsResponse(sessions=[their_session(each) for each in found.sessions])

    async def delete_session(self, **keywords: Any) -> None:
        await as_one_shot(self._ours.delete_session(**keywords))

    async def append_event(self, session: adk.Session, event: adk.Event) -> adk.Event:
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

    def __init__(self, theirs: adk.BaseArtifactService, exit: Exit) -> None:
        self._theirs, self._exit = theirs, exit

    async def save_artifact(self, *, filename: str, artifact: Any, **keywords: Any) -> int:
        clean = await screened_artifact(self._exit, filename, adk.ensure_part(artifact))
        return await self._theirs.save_artifact(filename=filename, artifact=clean, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)
