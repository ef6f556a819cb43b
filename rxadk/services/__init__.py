"""Stores for sessions, artifacts and memory."""

from rxadk.services._artifacts import BaseArtifactService, InMemoryArtifactService
from rxadk.services._memory import BaseMemoryService, InMemoryMemoryService, MemoryEntry, SearchMemoryResponse
from rxadk.services._sessions import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
    SessionExistsError,
    SessionNotFoundError,
)
from rxadk.services._sessions_in_memory import InMemorySessionService

__all__ = [
    "BaseArtifactService",
    "BaseMemoryService",
    "BaseSessionService",
    "GetSessionConfig",
    "InMemoryArtifactService",
    "InMemoryMemoryService",
    "InMemorySessionService",
    "ListSessionsResponse",
    "MemoryEntry",
    "SearchMemoryResponse",
    "SessionExistsError",
    "SessionNotFoundError",
]
