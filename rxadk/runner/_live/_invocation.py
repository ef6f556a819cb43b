"""One run with many turns. It starts, ends and delivers as any run does."""

import math
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from typing import Any

from google.genai.types import Blob, Content, Part

from rxadk.agents.internal import Router
from rxadk.context.internal import AgentScope
from rxadk.data import Event, LiveRequest
from rxadk.data.internal import MAX_QUEUED, OVERHEAD, clone, parts_of, peek, private_copy, text_of
from rxadk.runner._invocation import Invocation
from rxadk.runner._live._guards import guards_of, refuse_what_cannot_apply
from rxadk.runner._live._line import NO_WORDS, Line, Turn
from rxadk.runner._live._requests import AFTER_HANGING_UP, Requests
from rxadk.runner._live._socket import TOGETHER, Kind
from rxadk.runner._live._step import LiveStep, count_at_the_gate
from rxadk.runner._live._writer import LiveWriter
from rxadk.runner._writer import Writer
from rxadk.rx import Flowable, now
from rxadk.rx.internal import Opened, shielded
from rxadk.services.internal import Hold

Events = AsyncGenerator[Event, None]

_FIRST_REQUEST = 0.1  # Seconds to wait for a typed message, whose own turn would open the socket.
_LATE_TRANSCRIPT = 2.0  # Seconds after a reply in which the user's words still belong to it.
_NO_TRANSCRIPT = {
    "error_code": "NO_TRANSCRIPT",
    "error_message": "A reply was dropped: no transcript of the user's sound came for the guards to read.",
    "turn_complete": True,
}


class LiveInvocation(Invocation):
    _writer: LiveWriter

    def __init__(self, scope: AgentScope, router: Router, writer: Writer, hold: Hold, source: Any) -> None:
        super().__init__(scope, router, writer, hold)
        self._line = self._writer.line = Line(scope.run.config, guards_of(scope))
        self.requests = Requests(source, self._line)
        scope.conversation.model_step = partial(LiveStep, self._line)
        self._turns = 0
        self._transcript_due = -math.inf  # Until then, the user's words belong to a reply that is over.
        self._has_tried_to_open = False
        self._aside: list[Event] = []  # Not of the agent's making, and still to be delivered.
        self._must_forget = False  # The model has heard something that a guard refused.
        self._is_over = False

    async def _begin(self, message: Content, state_delta: Mapping[str, Any] | None) -> None:
        self._start_without_message()
        refuse_what_cannot_apply(self._scope, self._line.guards)

    def _is_last(self, event: Event, follows_the_last: bool) -> bool:
        return bool(event.turn_complete)

    async def _stored_events(self) -> Events:
        try:
            while not (self._is_over or self._scope.run.is_left):
                if turn := await self._next_turn():
                    async with Opened(turn) as events:
                        async for event in events:
                            yield event
                await self._catch_up()
                if self._must_forget:
                    self._must_forget = False
                    self._line.hang_up(is_answered=True)
                await self._count_unread()
                while self._aside:
                    yield self._aside.pop(0)
        finally:
            await shielded(self._leave())

    async def _leave(self) -> None:
        await self._line.close()
        await self._count_unread()

    async def _count_unread(self) -> None:
        while self._line.uncounted:
            request, unread = self._line.uncounted.popleft()
            await self._despite_disposal(partial(count_at_the_gate, self._scope, request, unread))

    async def _next_turn(self) -> Events | None:
        """Waits for something to do, and does it if it is no turn."""
        line, requests, socket, inbox = self._line, self.requests, self._line.socket, self._line.inbox
        is_in_time = await line.changed.wait(self._has_work, self._seconds_to_wait)
        if line.errors:
            await self._catch_up()
        elif inbox.has_heard_all and now() < self._transcript_due:
            line.late += inbox.take_words()
        elif line.unanswered:
            return self._turn(Turn(), line.unanswered.popleft(), is_speech=True)
        elif inbox.has_heard_all or (socket.items and inbox.is_for_a_call(socket.items[0].kind)):
            return await self._spoken_turn()
        elif socket.items:
            self._read_between_turns()
        elif requests.error:
            raise requests.error
        elif line.has_given_up:
            self._end()
        elif socket.is_over or (socket.is_going and not is_in_time and not inbox.heard):
            self._has_tried_to_open = False
            if not line.lose():
                self._end()
        elif line.typed and not (line.must_open and not self._has_tried_to_open):
            return await self._typed_turn(line.typed[0])
        elif line.must_open or not requests.has_ended:
            # A turn with no message, so that the hooks and guards have their say before any sound is sent.
            return self._turn(Turn(is_quiet=not line.must_ask, has_words=False, opens=True), None)
        else:
            self._end()
        return None

    def _has_work(self) -> object:
        line, requests, socket = self._line, self.requests, self._line.socket
        said = socket.items or line.inbox.has_heard_all or line.unanswered or line.typed or line.errors
        is_done = line.has_given_up or (requests.has_ended and not requests.may_start_turn)
        return said or line.must_open or socket.is_over or requests.error or is_done

    def _seconds_to_wait(self) -> float | None:
        if self._line.socket.is_going and not self._line.inbox.heard:
            return TOGETHER  # For a last handle.
        if self.requests.has_ended:
            return AFTER_HANGING_UP
        return None if self._has_tried_to_open else _FIRST_REQUEST

    def _read_between_turns(self) -> None:
        line, item = self._line, self._line.socket.take()
        if item.kind is Kind.HANDLE:
            line.note_handle(item)
        elif chunk := line.inbox.note(item):
            fields = {name: getattr(chunk, name) for name in chunk.model_fields_set}
            if self._is_shown(event := self._scope.new_event(step=self._writer.entry, **fields)):
                self._aside.append(event)

    def _end(self) -> None:
        self._is_over = True
        self._line.late += [*self._line.unanswered, *self._line.inbox.take_words()]

    async def _typed_turn(self, request: LiveRequest) -> Events | None:
        if request.content is None:
            await self._store_aside(None, request.state_delta)
            self._line.let_go(request)
            return None
        turn = Turn(is_quiet=request.partial, request=request)
        return self._turn(turn, request.content, request.state_delta)

    async def _spoken_turn(self) -> Events | None:
        line, inbox = self._line, self._line.inbox
        if not (inbox.has_heard_all or inbox.has_reply):
            inbox.note_unasked(line.socket.items[0].position)
            if line.guards.read_input and inbox.may_answer_speech and not await self._has_transcript():
                return None
        words = next(iter(inbox.take_words()), None) if inbox.has_heard_all or not inbox.has_reply else None
        return self._turn(Turn(is_unasked=True, has_words=bool(words)), words, is_speech=bool(words))

    async def _has_transcript(self) -> bool:
        """Without one no guard can judge what the reply answers, so the reply is dropped."""
        line, socket = self._line, self._line.socket
        position, count = socket.items[0].position, await line.hear_the_rest()
        if line.inbox.heard:
            return True
        following = socket.items[count].kind if count < len(socket.items) else None
        socket.drop_reply(count)
        if not (following is Kind.INTERRUPTED or socket.error):  # Else another reply is on its way.
            line.errors.append(_NO_TRANSCRIPT)
        if not (following or socket.is_over):  # The sound would only fare the same again.
            line.inbox.take_sound(position)
            line.must_ask, line.media.is_in_doubt = line.inbox.is_asked, False
            line.hang_up()
        return False

    async def _stored(self, event: Event) -> Event:
        await self._catch_up()  # Words go ahead of the reply to them.
        return await super()._stored(event)

    async def _catch_up(self) -> None:
        line, scope, writer = self._line, self._scope, self._writer
        while line.late:
            self._aside.append(await self._store_aside(line.late.popleft(), None))
        while line.errors:
            event = scope.new_event(step=writer.entry, **line.errors.popleft())
            self._aside.append(await writer.store(event))

    async def _store_aside(self, words: Content | None, state_delta: Mapping[str, Any] | None) -> Event:
        """What starts no turn."""
        scope, given, self._writer.is_speech = self._scope, text_of(words), True
        if words is not None:
            words, refusal = await self._hear(words, None)
            self._must_forget |= refusal is not None
        for key, value in (state_delta or {}).items():
            scope.context.state[key] = private_copy(key, value)
        event = await self._writer.store(scope.new_event("user", content=words, step=self._writer.entry))
        await self._note_heard(given, event.content, is_known=True)
        return event

    async def _note_heard(self, given: str, stored: Content | None, is_known: bool) -> None:
        line, self._transcript_due = self._line, -math.inf
        if stored and is_known:
            line.known.heard += (stored,)
        if text_of(stored) != given:  # Its sound would give away what a hook took out.
            line.media.unsaved.clear()
        await self._save("input", line.media.unsaved)

    def _start_without_message(self) -> None:
        route = self._router.route_text(self._scope.new_event("user"))
        self._follow(route)
        self._scope.user_content, self._entries = clone(NO_WORDS), route.entries
        self._start_at(route.entries[0])

    async def _turn(
        self,
        turn: Turn,
        message: Content | None,
        state_delta: Mapping[str, Any] | None = None,
        is_speech: bool = False,
    ) -> Events:
        scope, line, writer = self._scope, self._line, self._writer
        self._turns += 1
        self._router.run_id = f"{scope.run.id}.{self._turns}"
        self._has_tried_to_open, line.turn, writer.is_speech = True, turn, is_speech
        refusal, first, words = None, len(scope.run.session.events), text_of(message)
        if message is None:
            self._start_without_message()
        else:
            refusal = await self._take_message(message, state_delta)
        if is_speech:
            await self._note_heard(words, scope.user_content, is_known=turn.is_unasked)
            yield writer.message
        source = self._source(None, refusal) if refusal else Flowable(super()._stored_events)
        if line.guards.read_output or scope.run.config.save_live_blob:
            source = Flowable(partial(self._with_sound_judged, source))
        last, awaits_words = None, turn.is_unasked and not (turn.has_words or line.guards.read_input)
        self._transcript_due = math.inf if awaits_words else -math.inf
        async with source.open() as events:
            async for event in events:
                if not event.partial:
                    last = event.author, event.turn_complete
                    self._is_over |= bool(event.actions.end_invocation)
                if line.errors:
                    await self._catch_up()
                while self._aside:
                    yield self._aside.pop(0)
                if not event.input_transcription or self._is_shown(event):
                    yield event
        await self._save("input", [] if line.late else line.media.unsaved)
        self._settle(turn, first)
        if last and not last[1] and not scope.conversation.journal.holding(writer.entry):
            yield await writer.store(scope.new_event(last[0], step=writer.entry, turn_complete=True))

    def _is_shown(self, event: Event) -> bool:
        """A piece of the user's transcript is theirs, and is not shown if a guard must read the whole."""
        if is_caption := event.input_transcription and event.partial:
            event.author = "user"
        return not (is_caption and self._line.guards.read_input)

    def _settle(self, turn: Turn, first: int) -> None:
        line, run = self._line, self._scope.run
        line.let_go(turn.request)
        self._transcript_due = min(self._transcript_due, now() + _LATE_TRANSCRIPT)
        if turn.is_quiet and turn.has_reached_model:
            run.model_calls -= 1
        if turn.opens:  # If it has not, a hook has answered in its place.
            self._is_over |= line.must_open and not line.unanswered
        elif turn.has_words and not turn.has_reached_model:
            exchange = [event.content for event in peek(run.session.events, first) if event.content]
            if not any(part.function_response for each in exchange for part in parts_of(each)):
                line.withheld.append(exchange)
        if turn.is_unasked:  # Still, so a hook has answered in place of a reply that is under way.
            line.inbox.take_sound(line.inbox.answers_to)
        if turn.is_unasked or (line.known.request and line.holder != self._router.last_speaker().name):
            line.hang_up(is_answered=True)

    async def _with_sound_judged(self, source: Flowable[Event]) -> Events:
        """A transcript says nothing of which sound it is from, so all of a reply's sound waits for all of it."""
        line, is_held = self._line, self._line.guards.read_output
        sound: list[Event] = []
        size = 0
        async with source.open() as events:
            async for event in events:
                if event.partial and (blob := _blob(event)):
                    sound.append(event)
                    if (size := size + OVERHEAD + len(blob.data or b"")) > MAX_QUEUED:
                        raise BufferError(
                            f"A reply's sound is over {MAX_QUEUED:,} bytes, and cannot be held."
                        )
                    if is_held:
                        continue
                elif sound and not event.partial and event.author != "user":
                    spoken, said = event.output_transcription, line.said
                    # The transcript of a reply that was cut may be short of its sound.
                    if not is_held or (
                        spoken and spoken == said.output_transcription and not said.interrupted
                    ):
                        await self._save("output", [*filter(None, map(_blob, sound))])
                        for each in sound if is_held else ():
                            if not line.inbox.is_overtaken:
                                yield each
                    sound, size = [], 0
                yield event

    async def _save(self, side: str, sound: list[Blob]) -> None:
        if sound and self._scope.run.config.save_live_blob:
            whole = Blob(data=b"".join(each.data or b"" for each in sound), mime_type=sound[0].mime_type)
            sound.clear()
            name = f"live-{self._router.run_id}-{side}"
            await self._scope.context.save_artifact(name, Part(inline_data=whole))


def _blob(chunk: Event) -> Blob | None:
    """Sound or video. Each chunk has one part."""
    return next((part.inline_data for part in parts_of(chunk.content)), None)
