"""The stores of a scenario, with each write traced. The Java twin is `java/Stores.java`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from google.genai.types import Part

from rxadk.data import Event, Session
from rxadk.parity._player.hooks import content
from rxadk.parity._scenarios.turn import STORE_METHODS, STORES
from rxadk.parity._traces.writer import TraceWriter
from rxadk.rx import Completable, Maybe, Single
from rxadk.services import (
    InMemoryArtifactService,
    InMemorySessionService,
    MemoryEntry,
    SearchMemoryResponse,
)

T = TypeVar("T")


def is_traced(event: Event) -> bool:
    """The runner's own marks reach no hook, caller or model."""
    return not event.is_mark or bool(event.actions.state_delta)


class TracedSessions(InMemorySessionService):
    def __init__(self, writer: TraceWriter) -> None:
        super().__init__()
        self._writer = writer

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        if is_traced(event):
            self._writer.add("store", event=event)
        return super().append_event(session, event)


class TracedArtifacts(InMemoryArtifactService):
    def __init__(self, writer: TraceWriter) -> None:
        super().__init__()
        self._writer = writer

    def save_artifact(self, *, filename: str, artifact: Part, **owner: str) -> Single[int]:
        saved = super().save_artifact(filename=filename, artifact=artifact, **owner)
        return saved.do_on_success(lambda _: self._writer.add("artifact", name=filename, part=artifact))

    def delete_artifact(self, *, filename: str, **owner: str) -> Completable:
        deleted = super().delete_artifact(filename=filename, **owner)
        return deleted.do_on_complete(lambda: self._writer.add("artifact", name=filename))


def scripted(store: T, writer: TraceWriter) -> T:
    """If the scenario scripts the stores, each call of the plugin's is traced, and ends as the script says."""

    def call(method: str, real: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        script = writer.stand_ins.get(STORES)
        if script is None or not writer.in_subject:
            return real(*args, **keywords)

        def note() -> None:
            texts = [each for each in (*args, *keywords.values()) if isinstance(each, str)]
            writer.add("service", method=method, args={"$set": texts})
            if writer.fails(STORES, method):
                raise writer.errors.scripted(script)

        given = script.returns.get(method)
        kind = STORE_METHODS[method]
        return Completable.from_action(note).and_then(
            kind.defer(lambda: real(*args, **keywords) if given is None else _result(method, given))
        )

    for method in STORE_METHODS:
        if hasattr(store, method):
            setattr(store, method, partial(call, method, getattr(store, method)))
    return store


def _result(method: str, given: Any) -> Any:
    if method == "load_artifact":
        return Maybe.just(Part(text=given))
    if method == "list_artifact_keys":
        return Single.just(list(given))
    memories = [MemoryEntry(author="user", content=content("user", text)) for text in given]
    return Single.just(SearchMemoryResponse(memories=memories))
