"""The open socket as a model: it takes a whole request, sends what is new in it, and gives one reply."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from google.genai.types import Content, LiveClientContent, LiveClientToolResponse

from rxadk.data import LlmRequest, LlmResponse, RunConfig
from rxadk.data.internal import clone, content, parts_of, replace, text_part
from rxadk.models import BaseLlm
from rxadk.models.internal import INCOMPLETE_RESPONSE, LiveMessage
from rxadk.runner._live._guards import Guards
from rxadk.runner._live._inbox import Item, Kind
from rxadk.runner._live._socket import Socket
from rxadk.rx import Completable
from rxadk.rx.internal import Condition, Signal, enter_loop

NO_WORDS = content("user", [text_part("[live input]")])
"""Stands for the user's message, for hooks, in a turn that has none. It is neither stored nor sent."""

_NO_REPLY = LlmResponse(
    error_code=INCOMPLETE_RESPONSE, error_message="The run ended before the model replied."
)


@dataclass
class Turn:
    is_unasked: bool = False  # The model has heard its message, and replies by itself.
    is_quiet: bool = False  # It only brings the model up to date.
    has_words: bool = True
    has_reached_model: bool = False
    on_sent: Callable[[], object] = field(default=lambda: None)


class Line:
    def __init__(self, config: RunConfig, guards: Guards) -> None:
        self.changed = Condition()
        self.guards = guards
        self.socket = Socket(self.changed, guards)
        self.turn = Turn()
        self.holder: str | None = None  # The agent whose request the socket was opened with.
        self.heard: list[Content] = []  # Stored since the last call, and known to the model by ear.
        self.late: deque[Content] = deque()  # Heard in the middle of a reply, and still to be stored.
        self.unanswered: deque[Content] = deque()  # Heard by a socket that is gone.
        self.withheld: list[list[Content]] = []  # Each is a message, and what a hook answered to it.
        self.said = LlmResponse()  # The last whole response, as the model gave it.
        self.is_typing = False  # A typed message waits for its turn.
        self.patience: float | None = None  # Seconds of silence to bear, once the input has ended.
        self._config = config
        self._handle = config.session_resumption.handle if config.session_resumption else None
        self._told: LlmRequest | None = None  # The last request, all of which the model has.
        self._replies = 0  # The messages that it has given since.
        self._is_in_call = False
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_open(self) -> bool:
        return self._told is not None

    async def wait(self, is_met: Callable[[], object], seconds: Callable[[], float | None]) -> bool:
        """False if nothing has changed for that long."""
        while not is_met():
            self.changed.waiters[signal := Signal()] = None
            try:
                if (limit := seconds()) is None:
                    await signal
                else:
                    await Completable(partial(_wait_for, signal)).timeout(limit, Completable.complete())
            finally:
                del self.changed.waiters[signal]
            if not signal.is_set:
                return False
        return True

    def take(self) -> Item:
        self.socket.room.notify()
        return self.socket.inbox.take()

    def hang_up(self) -> None:
        """The next call opens a new socket, which gets the input that this one has not answered."""
        old = self.socket
        self.socket = Socket(self.changed, self.guards, old.outbox.unanswered_media())
        for item in old.inbox.items:
            if item.kind in (Kind.HEARD, Kind.LATE) and item.response.content:
                (self.late if item.kind is Kind.LATE else self.unanswered).append(item.response.content)
        self._told = self.holder = None
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        old.inbox.items.clear()
        old.end(RuntimeError("A live model gives one reply at a time, and a hook has asked it for another."))
        old.outbox.notify()

    async def close(self) -> None:
        self.hang_up()
        if tasks := list(self._tasks):
            await enter_loop()
            await asyncio.wait(tasks)

    async def call(
        self, model: BaseLlm, agent: str, request: LlmRequest
    ) -> AsyncGenerator[LlmResponse, None]:
        await enter_loop()
        turn = self.turn
        was_unasked = turn.is_unasked
        self._send(model, request)
        socket, has_ended, has_begun = self.socket, False, False
        self.holder, self._is_in_call = agent, True
        inbox = socket.inbox

        def is_news() -> object:
            if turn.is_quiet:
                return socket.has_opened or socket.is_over
            return inbox.items or socket.is_over or (was_unasked and self.is_typing and not inbox.is_replying)

        try:
            while not has_ended:
                is_in_time = inbox.items or await self.wait(is_news, lambda: self.patience)
                if socket.error and not inbox.items:
                    raise socket.error
                if turn.is_quiet or (inbox.items and inbox.items[0].kind is Kind.HEARD and not has_begun):
                    has_ended = True
                elif not inbox.items:
                    has_ended = True
                    if has_begun or not (was_unasked or (is_in_time and not socket.is_over)):
                        yield _NO_REPLY
                elif self._leads_to_unjudged_call():
                    self.unanswered += filter(None, [self.take().response.content])
                    yield LlmResponse(interrupted=True)
                    return
                elif response := self._response(item := self.take()):
                    has_ended = item.kind is Kind.END
                    has_begun = has_begun or not response.interrupted
                    yield response
        finally:
            if socket is self.socket:
                self._is_in_call = False
                if not has_ended:  # The rest of this reply would be taken for the next.
                    self.hang_up()

    def _leads_to_unjudged_call(self) -> bool:
        """Speech that no guard has read must start no tool, so it gets a turn of its own."""
        items = self.socket.inbox.items
        is_late = self.guards.read_input and items[0].kind is Kind.LATE
        return is_late and len(items) > 1 and bool(items[1].response.get_function_calls())

    def _response(self, item: Item) -> LlmResponse | None:
        response = item.response
        if item.kind in (Kind.HEARD, Kind.LATE):
            self.late += filter(None, [response.content])
            return None
        if not response.partial and response.content:
            self.said = clone(response)
            self._replies += 1
        return response

    def _send(self, model: BaseLlm, request: LlmRequest) -> None:
        turn = self.turn
        request = replace(request.clone(), contents=self._for_the_model(request.peek_contents()))
        news = None if self._is_in_call or self.socket.is_over else self._news_in(request)
        turn.has_reached_model = True
        turn.on_sent()
        if news is None:
            self._open(model, request)
        for message in news or ():
            self.socket.outbox.put(message)
        self.socket.inbox.is_owed |= news != [] and not turn.is_quiet
        self._told, self._replies, self.heard, turn.is_unasked = request, 0, [], False

    def _for_the_model(self, contents: list[Content]) -> list[Content]:
        kept = [each for each in contents if each != NO_WORDS]
        for exchange in self.withheld:
            with suppress(StopIteration):
                at = next(at for at in range(len(kept)) if kept[at : at + len(exchange)] == exchange)
                del kept[at : at + len(exchange)]
        return kept

    def _news_in(self, request: LlmRequest) -> list[LiveMessage] | None:
        """What to send. None if the request is not what the model has plus something that it can be sent."""
        told, turn, contents = self._told, self.turn, request.peek_contents()
        if told is None or (told.model, told.config) != (request.model, request.config):
            return None
        known = told.peek_contents()
        tail = contents[len(known) :]
        replies = [at for at, each in enumerate(tail) if each.role == "model"]
        if contents[: len(known)] != known or len(replies) > self._replies:
            return None
        results = [
            part.function_response for each in tail for part in parts_of(each) if part.function_response
        ]
        latest = tail[replies[-1] + 1 :] if replies else tail
        typed = [
            each
            for each in latest
            if each not in self.heard and not all(part.function_response for part in parts_of(each))
        ]
        inbox = self.socket.inbox
        awaited = (
            [] if typed or turn.is_unasked else [each for each in results if each.id in inbox.open_calls]
        )
        # That a call failed or was cancelled can go untold. That it took effect cannot.
        if any(each not in awaited and "error" not in (each.response or {}) for each in results):
            return None
        if turn.is_unasked:
            return None if typed else []
        if typed:
            return [LiveClientContent(turns=typed, turn_complete=not turn.is_quiet)]
        inbox.open_calls -= {each.id for each in awaited}
        return [LiveClientToolResponse(function_responses=awaited)] if awaited else None

    def _open(self, model: BaseLlm, request: LlmRequest) -> None:
        if self.is_open or self.socket.is_over:
            self.hang_up()
        history, handle, self._handle = request.peek_contents(), self._handle, None
        if handle:  # The caller's, which holds the history.
            history = history[-1:] if self.turn.has_words else []
        if history:
            opening = LiveClientContent(turns=history, turn_complete=not self.turn.is_quiet)
            self.socket.outbox.waiting.appendleft(opening)
        connect = partial(model.connect, request, self._config)
        self._tasks.add(task := asyncio.create_task(self.socket.keep_open(connect, handle)))
        task.add_done_callback(self._tasks.discard)


async def _wait_for(signal: Signal) -> None:
    await signal
