"""Memory: what a user said and was told in earlier sessions."""

import re
from abc import ABC, abstractmethod

from google.genai.types import Content

from rxadk.data import Session
from rxadk.data.internal import Value, clone, peek
from rxadk.rx import Completable, Single


class MemoryEntry(Value):
    """One remembered message."""

    content: Content
    author: str | None = None
    timestamp: float | None = None


class SearchMemoryResponse(Value):
    """What a search found."""

    memories: list[MemoryEntry]


class BaseMemoryService(ABC):
    """A store that can be searched for what was said in a user's earlier sessions."""

    @abstractmethod
    def add_session_to_memory(self, session: Session) -> Completable:
        """Adding a session again replaces what was remembered of it."""

    @abstractmethod
    def search_memory(self, *, app_name: str, user_id: str, query: str) -> Single[SearchMemoryResponse]:
        """Only this user's memories, in this app."""


class InMemoryMemoryService(BaseMemoryService):
    """Finds the messages that share a word with the query. For tests and prototypes."""

    def __init__(self) -> None:
        self._by_user: dict[tuple[str, str], dict[str, list[tuple[set[str], MemoryEntry]]]] = {}

    def add_session_to_memory(self, session: Session) -> Completable:
        """Remember the session's messages that have text, in place of any earlier copy of it."""

        def add() -> None:
            self._by_user.setdefault((session.app_name, session.user_id), {})[session.id] = [
                (
                    _words(event.text),
                    MemoryEntry(content=clone(event.content), author=event.author, timestamp=event.timestamp),
                )
                for event in peek(session.events)
                if event.content and event.text
            ]

        return Completable.from_action(add)

    def search_memory(self, *, app_name: str, user_id: str, query: str) -> Single[SearchMemoryResponse]:
        """This user's messages that share a word with `query`, whatever the letter case."""

        def search() -> SearchMemoryResponse:
            wanted, sessions = _words(query), list(self._by_user.get((app_name, user_id), {}).values())
            found = [clone(entry) for entries in sessions for words, entry in entries if words & wanted]
            return SearchMemoryResponse(memories=found)

        return Single.from_callable(search)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
