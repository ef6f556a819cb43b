"""The open socket as a model: it takes a whole request, sends what is new in it, and gives one reply."""

from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from itertools import takewhile

from google.genai.types import Content, LiveClientContent, LiveClientToolResponse

from rxadk.data import LiveRequest, LlmRequest, LlmResponse, RunConfig
from rxadk.data.internal import clone, content, parts_of, replace, text_part
from rxadk.models import BaseLlm
from rxadk.models.internal import INCOMPLETE_RESPONSE, LiveMessage
from rxadk.runner._live._guards import Guards
from rxadk.runner._live._link import Known, Link
from rxadk.runner._live._socket import OF_A_REPLY, TOGETHER, Item, Kind, Socket
from rxadk.rx import now
from rxadk.rx.internal import enter_loop

NO_WORDS = content("user", [text_part("[live input]")])
"""Stands for the user's message, for hooks, in a turn that has none. It is neither stored nor sent."""

_TRANSCRIPT = 5.0  # Seconds for which a reply waits for the words that a guard must read.
_NEXT_PIECE = 1.0  # Not every server marks a transcript's end, so this much silence stands for it.
_NO_FAULT = (None, "TURN_COMPLETE_REASON_UNSPECIFIED", "NEED_MORE_INPUT")
_NO_REPLY = LlmResponse(
    error_code=INCOMPLETE_RESPONSE, error_message="The run ended before the model replied."
)


@dataclass
class Turn:
    is_unasked: bool = False  # The model has heard its message, and replies by itself.
    is_quiet: bool = False  # It only brings the model up to date.
    opens: bool = False  # It is for nothing but to open a socket.
    has_words: bool = True
    has_reached_model: bool = False
    request: LiveRequest | None = None  # The typed one that it is for.


class Line(Link):
    def __init__(self, config: RunConfig, guards: Guards) -> None:
        super().__init__(config)
        self.guards = guards
        self.turn = Turn()
        self.holder: str | None = None  # The agent that made the last call.
        self.withheld: list[list[Content]] = []  # Each is a message, and what a hook answered to it.
        self.said = LlmResponse()  # The last whole response, as the model gave it.
        self.typed: deque[LiveRequest] = deque()  # The first stays until the model has it.
        self.patience: float | None = None  # Seconds of silence to bear, once the input has ended.
        self.has_given_up = False  # On a reply, so the run ends.
        self._in_call: Socket | None = None

    def let_go(self, request: LiveRequest | None) -> None:
        if self.typed and self.typed[0] is request:
            self.typed.popleft()
            self.changed.notify()

    async def hear_the_rest(self) -> int:
        """Notes the user's transcript that comes behind the start of a reply. Gives the reply's length in items."""
        socket, inbox, deadline = self.socket, self.inbox, now() + _TRANSCRIPT
        at, is_generated, end = 0, False, None
        pieces: list[int] = []

        def has_more() -> bool:
            return at < len(socket.items)

        def seconds() -> float:
            return _NEXT_PIECE if is_generated and (pieces or inbox.heard) else max(0, deadline - now())

        while await self.changed.wait(lambda: has_more() or socket.is_over, seconds) and has_more():
            kind, value, *_ = socket.items[at]
            if end is not None and kind in OF_A_REPLY:  # Words between two replies are the second's.
                return end
            is_piece = kind is Kind.HEARD and (pieces or inbox.heard or (value[0].text or "").strip())
            pieces += [at] if is_piece else []
            is_last_piece = is_piece and value[0].finished and end is None
            if is_last_piece or kind is Kind.INTERRUPTED or (kind is Kind.END and (pieces or inbox.heard)):
                break
            end = at if kind is Kind.END else end
            at, is_generated = at + 1, is_generated or kind in (Kind.CALLS, Kind.GENERATED, Kind.END)
        if end is not None and socket.is_over:  # A second reply may have been on its way.
            return end
        for taken, each in enumerate(pieces):
            inbox.note(socket.take(each - taken))
        return at

    async def call(  # noqa: C901 - one generator, since each costs every chunk a step.
        self, model: BaseLlm, agent: str, request: LlmRequest
    ) -> AsyncGenerator[LlmResponse, None]:
        await enter_loop()
        turn, was_unasked = self.turn, self.turn.is_unasked
        request = replace(request.clone(), contents=self._for_the_model(request.peek_contents()))
        asks = not turn.is_quiet and (turn.has_words or not was_unasked)
        self._send(model, request, asks)
        socket, inbox, is_over, is_held = self.socket, self.inbox, False, self.guards.read_output
        self.holder, self._in_call = agent, socket

        def needs_no_reply() -> object:
            """More of the user's words get the next turn, and the reply with it."""
            if inbox.has_reply or (turn.is_quiet and socket.has_opened):
                return turn.is_quiet
            if self.guards.read_input and inbox.is_speaking and socket.items:
                return inbox.has_heard_all or inbox.is_for_a_call(socket.items[0].kind)
            return inbox.has_heard_all or self.unanswered or (was_unasked and self.typed and not socket.items)

        def is_news() -> object:
            return socket.items or socket.is_over or needs_no_reply()

        try:
            while not is_over:
                is_in_time = socket.items or await self.changed.wait(is_news, lambda: self.patience)
                if socket is not self.socket:
                    raise RuntimeError("A live model gives one reply at a time. A hook asked for another.")
                if needs_no_reply():
                    is_over = True
                elif not socket.items:
                    if inbox.has_reply:
                        yield self._reply(interrupted=True)
                    unsent = self.known.replies  # They are stored, but the model starts again.
                    if is_in_time and self.lose():
                        asks = asks or self.must_ask
                        turn.is_quiet = not asks  # Then the sound asks again.
                        self.open(model, request, asks=asks)
                        self._in_call, self.known.replies = self.socket, unsent
                        socket, inbox = self.socket, self.inbox
                    else:
                        is_over = self.has_given_up = True
                        if asks and not was_unasked:
                            yield _NO_REPLY
                elif chunk := inbox.note(item := socket.take(await self._next_place() if is_held else 0)):
                    yield chunk
                elif item.kind is Kind.CALLS and self.guards.read_input and inbox.heard:
                    # Speech that no guard has read must start no tool, so it gets a turn of its own.
                    self.unanswered += inbox.take_words()
                    yield LlmResponse(interrupted=True)
                    return
                elif item.kind is Kind.GENERATED and is_held:
                    self.late += inbox.take_words()
                    yield self._reply()  # So that held sound does not wait for its own playing time.
                elif item.kind in (Kind.CALLS, Kind.END, Kind.INTERRUPTED):
                    if item.kind is Kind.INTERRUPTED:
                        yield self._reply(interrupted=True)
                    last, is_over = await self._last_response(item), True
                    yield last
        finally:
            if socket is self.socket:
                self._in_call = None
                if not is_over:  # The rest of this reply would be taken for the next.
                    self.hang_up()

    async def _next_place(self) -> int:
        """Of the item to take. Held sound goes out with a call, so the rest of its transcript goes first."""
        socket = self.socket

        def piece() -> int:
            same_turn = takewhile(lambda item: item.kind not in (Kind.INTERRUPTED, Kind.END), socket.items)
            return next((at for at, item in enumerate(same_turn) if item.kind is Kind.SPOKEN), 0)

        if not (socket.items[0].kind is Kind.CALLS and self.inbox.has_sound):
            return 0
        await self.changed.wait(
            lambda: piece() or socket.is_transcribed or socket.is_over, lambda: _NEXT_PIECE
        )
        return piece()

    async def _last_response(self, item: Item) -> LlmResponse:
        socket, inbox = self.socket, self.inbox
        is_cut_here = item.kind is Kind.INTERRUPTED and item.value
        if not (is_cut_here or item.kind is Kind.CALLS or inbox.usage):  # Its usage may come next.
            await self.changed.wait(lambda: socket.items or socket.is_over, lambda: TOGETHER)
            if socket.items and socket.items[0].kind is Kind.USAGE:
                inbox.note(socket.take())
        if item.kind is not Kind.INTERRUPTED:  # Else they start the next turn.
            self.late += inbox.take_words()
        reply = self._reply(usage_metadata=inbox.end_reply(item))
        if item.kind is Kind.END and (reason := item.value.turn_complete_reason) not in _NO_FAULT:
            reply.error_code, reply.error_message = reason.value, "The server ended the reply early."
        reply.turn_complete = not reply.content or None
        return reply

    def _reply(self, **fields: object) -> LlmResponse:
        if (reply := self.inbox.take_reply(**fields)).content:
            self.said = clone(reply)
            self.known.replies += 1
        return reply

    def _send(self, model: BaseLlm, request: LlmRequest, asks: bool) -> None:
        turn = self.turn
        news = None if self._in_call is self.socket else self._news_in(request)
        turn.has_reached_model, turn.is_unasked = True, False
        self.let_go(turn.request)
        if news is None:
            if self.known.request is not None:
                self.hang_up()
            self.open(model, request, asks=asks)
        else:
            self.known = Known(request)
            for message in news:
                self.socket.put(message, self.media.end)
                self.inbox.note_sent(self.media.end, asks)

    def _for_the_model(self, contents: list[Content]) -> list[Content]:
        kept = [each for each in contents if each != NO_WORDS]
        for exchange in self.withheld:
            starts = (at for at in range(len(kept)) if kept[at : at + len(exchange)] == exchange)
            if (at := next(starts, None)) is not None:
                del kept[at : at + len(exchange)]
        return kept

    def _news_in(self, request: LlmRequest) -> list[LiveMessage] | None:
        """What to send. None if the request is not what the socket holds plus something that it can be sent."""
        turn, open_calls, rest = self.turn, self.socket.open_calls, self.known.lacks(request)
        if rest is None or any(each.role == "model" for each in rest):
            return None
        results = [
            part.function_response for each in rest for part in parts_of(each) if part.function_response
        ]
        typed = [each for each in rest if not all(part.function_response for part in parts_of(each))]
        awaited = [] if typed or turn.is_unasked else [each for each in results if each.id in open_calls]
        # That a call failed or was cancelled can go untold. That it took effect cannot.
        if any(each not in awaited and "error" not in (each.response or {}) for each in results):
            return None
        if turn.is_unasked:
            return None if typed else []
        if typed:
            return [LiveClientContent(turns=typed, turn_complete=not turn.is_quiet)]
        open_calls -= {each.id for each in awaited}
        return [LiveClientToolResponse(function_responses=awaited)] if awaited else None
