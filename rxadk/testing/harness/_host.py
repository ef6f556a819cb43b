"""The one seam between the instruments and a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from reactivex import Observable

from rxadk.context.internal import Outside
from rxadk.data import Event, RunConfig, Session
from rxadk.records import Record
from rxadk.runner import Message
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.testing.harness._director import Director


class Member(NamedTuple):
    """One plugin of an app, as its author wrote it."""

    name: str  # As in the dispatch record.
    plugin: Any
    hooks: frozenset[str]  # The short names of those that it has.


class Host(ABC):
    """One app on its own runtime's real runner. All that goes in or comes out has rxadk's types."""

    runtime: str  # It picks the wording of fixes.
    runner: Any  # The runtime's own.
    records: Observable[Record]  # Who was asked, and what was sent to models and tools and stored.
    order: Iterator[int]  # What numbers the starts and ends of those records.

    def without_plugins(self) -> list[Any]:
        """What to give `host_for` as the plugins, to get this runtime with no hooks."""
        return []

    def stand_ins(self, tools: Sequence[Any]) -> list[Any]:
        """Takes what the user gave as `tools=` beside an app, and gives those that stand in for its tools."""
        return list(tools)

    def raise_if_refused(self) -> None:  # noqa: B027 - most runtimes refuse nothing.
        """Called after a play, in which the app may have reached for something real that has no stand-in."""

    @abstractmethod
    def members(self) -> list[Member]:
        """The plugins in the order in which they are asked, each bundle followed by what is in it."""

    @abstractmethod
    def lanes(self) -> set[str]:
        """The lane of each hook, agent, model and tool, so that a misspelt one cannot pass by staying empty."""

    @abstractmethod
    def session(
        self, user_id: str, session_id: str, state: Mapping[str, Any] | None = None
    ) -> Maybe[Session]:
        """The session as it is stored. It is created if it does not exist, and afresh if `state` is given."""

    @abstractmethod
    def restore(
        self, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> Completable:
        """Have the store hold this session alone. The events' writes are in `state` already. It needs `swap`."""

    @abstractmethod
    def send(
        self,
        user_id: str,
        session_id: str,
        message: Message,
        run_config: RunConfig | None,
        state_delta: Mapping[str, Any] | None,
    ) -> Flowable[Event]:
        """One run, as its caller gets it. Disposal cancels it."""

    @abstractmethod
    def directed(self, director: Director) -> AbstractContextManager[object]:
        """For this long, each model call, tool call and write to the session goes through `director`."""

    @abstractmethod
    def standing_in(self, world: Outside) -> AbstractContextManager[object]:
        """For this long, `world` takes the place of the models, the tools and the servers of toolsets."""

    @abstractmethod
    def close(self) -> Completable:
        """Close the runner and its plugins."""
