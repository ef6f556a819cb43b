"""Marbles for a live run: one diagram for the user's side, and one for the server's."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from google.genai import types

from rxadk.agents import LlmAgent
from rxadk.data import Event, LiveRequest, LlmRequest, RunConfig
from rxadk.data.internal import content, parts_of, text_part
from rxadk.hooks import Plugin
from rxadk.models import BaseLlm, LiveConnection
from rxadk.models.internal import LiveMessage
from rxadk.rx import Completable, Flowable, now
from rxadk.services import BaseSessionService
from rxadk.testing.harness import Caller, Clock, Mark, Player, RxadkHost, host_for, letter_for
from rxadk.testing.marbles._notation import DiagramError, Values
from rxadk.testing.marbles._result import MarbleRun
from rxadk.testing.marbles._run import Target, cancel_time
from rxadk.testing.marbles._stream_notation import Marble, read_signals

_SOUND = {"data": bytes(960), "mime_type": "audio/pcm;rate=24000"}
_FROM_THE_USER = {"A": LiveRequest(blob=types.Blob.model_validate(_SOUND)), "|": LiveRequest(close=True)}
_FROM_THE_SERVER: dict[str, Any] = {
    "A": {"server_content": {"model_turn": {"role": "model", "parts": [{"inline_data": _SOUND}]}}},
    "U": {"server_content": {"input_transcription": {"text": "Hello.", "finished": True}}},
    "I": {"server_content": {"interrupted": True}},
    "E": {"server_content": {"turn_complete": True}, "usage_metadata": {"total_token_count": 10}},
    "H": {"session_resumption_update": {"new_handle": "handle", "resumable": True}},
    "G": {"go_away": {"time_left": "10s"}},
}


def live(
    target: Callable[[BaseLlm], Target] | None = None,
    *,
    user: str,
    server: str,
    values: Values = None,
    plugins: Iterable[Plugin] | None = None,
    tools: Iterable[Any] = (),
    store: BaseSessionService | None = None,
    run_config: RunConfig | None = None,
    cancel: str | None = None,
) -> MarbleRun:
    """Play a live run in virtual time. `user` and `server` are stream diagrams that start together.

    `target` builds your own agent or app on the stand-in model. In `values`, a letter may stand for text, for
    a `LiveRequest` or for a `LiveServerMessage`. The lane `sent` shows what the server got.
    """
    given = dict(values or {})
    said = _read(user, given, "A|")
    model = _Server(_read(server, given, "AUIEHGCK#|"), given)

    async def requests() -> AsyncGenerator[LiveRequest, None]:
        for marble in said:
            await model.wait_until(marble)
            value = given.get(marble.symbol) or _FROM_THE_USER.get(marble.symbol, marble.symbol)
            yield (
                LiveRequest(content=content("user", [text_part(value)])) if isinstance(value, str) else value
            )
        await Completable.never()

    class Host(RxadkHost):
        def send(self, user_id: str, session_id: str, *_: Any, **__: Any) -> Flowable[Event]:
            model.zero = now()
            return self.runner.run_live(
                user_id=user_id, session_id=session_id, live_request_queue=requests(), run_config=run_config
            )

        def lanes(self) -> set[str]:
            return super().lanes() | {"sent"}

    built = target(model) if target else LlmAgent("agent", model=model, tools=tools)
    clock = Clock()
    player = _LivePlayer(clock.call(lambda: Host(host_for(built, plugins, store).runner)), clock)
    model.note = player.note_sent
    player.play([Caller("", "user", "session", [""], cancels_at=cancel_time(cancel) if cancel else None)])
    return MarbleRun(player)


def _read(diagram: str, values: dict[str, Any], known: str) -> list[Marble]:
    marbles = read_signals(diagram.replace("#", "\0"))  # A lost connection does not end the diagram.
    marbles = [each._replace(symbol="#") if each.symbol == "\0" else each for each in marbles]
    for _, symbol in marbles:
        if not (symbol.islower() or symbol in known or symbol in values):
            problem = (
                f"{symbol!r} means nothing here. Use small letters, {' '.join(known)}, or give it in values."
            )
            raise DiagramError(diagram, diagram.index(symbol), problem)
    return marbles


class _Server(BaseLlm, LiveConnection):
    """What is due while no connection is open comes when one opens."""

    def __init__(self, script: list[Marble], values: dict[str, Any]) -> None:
        super().__init__("live")
        self.zero = 0.0
        self.note: Callable[[str, Any], None] = lambda *_: None
        self._script, self._values = deque(script), values
        self._tool = ""
        self._calls: list[str] = []

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[Any]:
        return Flowable.error(
            TypeError("This stand-in is only live. Give other agents a marbles.model(...).")
        )

    @asynccontextmanager
    async def connect(
        self, llm_request: LlmRequest, run_config: RunConfig, handle: str | None
    ) -> AsyncIterator[LiveConnection]:
        self._tool = next(iter(llm_request.tools_dict), "tool")
        self.note("H" if handle else "^", None)
        try:
            yield self
        finally:
            self.note("!", None)

    async def wait_until(self, marble: Marble) -> None:
        if (seconds := round(self.zero + marble.time / 1e6 - now(), 6)) > 0:
            await Completable.timer(seconds)

    async def send(self, message: LiveMessage) -> int:
        if isinstance(message, types.LiveClientContent):
            for turn in message.turns or ():
                self.note(letter_for(turn), turn)
        else:
            self.note("A" if isinstance(message, LiveRequest) else "R", None)
        return 1

    async def receive(self) -> types.LiveServerMessage | None:
        if not self._script:
            await Completable.never()
        await self.wait_until(self._script[0])
        symbol = self._script.popleft().symbol
        if symbol == "#":
            raise ConnectionError("The connection was lost, as scripted.")
        return None if symbol == "|" else types.LiveServerMessage.model_validate(self._message(symbol))

    def _message(self, symbol: str) -> Any:
        value = self._values.get(symbol) or _FROM_THE_SERVER.get(symbol, symbol)
        if value == "C":
            self._calls.append(f"call-{len(self._calls) + 1}")
            return {
                "tool_call": {"function_calls": [{"id": self._calls[-1], "name": self._tool, "args": {}}]}
            }
        if value == "K":
            return {"tool_call_cancellation": {"ids": list(self._calls)}}
        return (
            {"server_content": {"output_transcription": {"text": value}}} if isinstance(value, str) else value
        )


class _LivePlayer(Player):
    def note_sent(self, symbol: str, value: Any) -> None:
        time = self.clock.micros - (self._zero or 0)
        self.marks.append(Mark(next(self._order), time, "sent", "", symbol, value))

    def _mark(self, caller: Caller, symbol: str, event: Event | None = None) -> None:
        super()._mark(caller, (event and _live_letter(event)) or symbol, event)


def _live_letter(event: Event) -> str | None:
    if event.interrupted or event.turn_complete:
        return "I" if event.interrupted else "E"
    if any(part.inline_data for part in parts_of(event.content)):
        return "A"
    if not event.partial:
        return "T" if event.output_transcription and not event.get_function_calls() else None
    if (piece := event.output_transcription or event.input_transcription) is None:
        return None
    return letter_for(
        content("model" if event.output_transcription else "user", [text_part(piece.text or "")])
    )
