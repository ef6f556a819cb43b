"""Stores for sessions, artifacts and memory."""

from rxadk.services._artifacts import BaseArtifactService, InMemoryArtifactService
from rxadk.services._artifacts_file import FileArtifactService
from rxadk.services._errors import (
    SessionBusyError,
    SessionExistsError,
    SessionNotFoundError,
    SessionStoreError,
)
from rxadk.services._memory import BaseMemoryService, InMemoryMemoryService, MemoryEntry, SearchMemoryResponse
from rxadk.services._sessions import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
    SessionSummary,
    storable_event,
    storable_state,
    update_session,
)
from rxadk.services._sessions_database import DatabaseSessionService
from rxadk.services._sessions_in_memory import InMemorySessionService

__all__ = [
    "BaseArtifactService",
    "BaseMemoryService",
    "BaseSessionService",
    "DatabaseSessionService",
    "FileArtifactService",
    "GetSessionConfig",
    "InMemoryArtifactService",
    "InMemoryMemoryService",
    "InMemorySessionService",
    "ListSessionsResponse",
    "MemoryEntry",
    "SearchMemoryResponse",
    "SessionBusyError",
    "SessionExistsError",
    "SessionNotFoundError",
    "SessionStoreError",
    "SessionSummary",
    "storable_event",
    "storable_state",
    "update_session",
]
