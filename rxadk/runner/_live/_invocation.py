"""One run with many turns. It starts, ends and delivers as any run does."""

from collections.abc import AsyncGenerator, Mapping
from functools import partial
from typing import Any

from google.genai.types import Blob, Content, Part, Transcription

from rxadk.agents.internal import Router
from rxadk.context.internal import AgentScope
from rxadk.data import Event, LiveRequest, LlmResponse
from rxadk.data.internal import (
    MAX_QUEUED,
    OVERHEAD,
    clone,
    content,
    parts_of,
    peek,
    private_copy,
    text_of,
    text_part,
)
from rxadk.runner._invocation import Invocation
from rxadk.runner._live._guards import guards_of, refuse_what_cannot_apply
from rxadk.runner._live._inbox import Kind, is_sound, too_long_to_hold
from rxadk.runner._live._line import NO_WORDS, Line, Turn
from rxadk.runner._live._requests import AFTER_HANGING_UP, Requests
from rxadk.runner._live._step import LiveStep
from rxadk.runner._writer import Writer
from rxadk.rx import Flowable
from rxadk.rx.internal import shielded
from rxadk.services.internal import Hold

Events = AsyncGenerator[Event, None]

_FIRST_REQUEST = 0.1  # Seconds to wait for a typed message, whose own turn would open the socket.


class LiveWriter(Writer):
    """A transcript is stored as the event's text and in its own field. A hook's change to one holds for both."""

    line: Line
    is_speech = False  # Whether the next message is a transcript.
    message: Event  # The last.

    async def vet(self, event: Event) -> Event:
        event = await super().vet(event)
        if event.author == "user" and event.content:
            self.message = event
            if self.is_speech:
                event.input_transcription = Transcription(text=event.text, finished=True)
        elif (spoken := event.output_transcription) and (said := self.line.said).output_transcription:
            if event.text != said.text:
                event.output_transcription = Transcription(text=event.text, finished=True)
            elif spoken.text != said.output_transcription.text:
                others = [part for part in parts_of(event.content) if not part.text]
                event.content = content("model", [text_part(spoken.text or ""), *others])
        return event


class LiveInvocation(Invocation):
    _writer: LiveWriter

    def __init__(self, scope: AgentScope, router: Router, writer: Writer, hold: Hold, source: Any) -> None:
        super().__init__(scope, router, writer, hold)
        self._line = self._writer.line = Line(scope.run.config, guards_of(scope))
        self.requests = Requests(source, self._line, scope.run.config.save_live_blob)
        scope.conversation.model_step = partial(LiveStep, self._line)
        self._turns = 0
        self._has_tried_to_open = False
        self._stored_late: list[Event] = []  # Still to be delivered.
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
                async with Flowable(await self._next()).open() as events:
                    async for event in events:
                        while self._line.socket.inbox.captions:
                            yield self._caption()
                        yield event
                while self._line.socket.inbox.captions:
                    yield self._caption()
        finally:
            await shielded(self._line.close())

    async def _next(self) -> partial[Events]:
        """What to do next, when there is something."""
        line, requests = self._line, self.requests
        socket, inbox = line.socket, line.socket.inbox

        def must_open() -> bool:
            return not line.is_open and bool(socket.outbox.waiting)

        def has_work() -> object:
            said = inbox.items or inbox.captions or line.late or line.unanswered or requests.messages
            is_done = requests.has_ended and not (
                inbox.has_new_sound or inbox.is_replying or requests.is_a_recording
            )
            return said or must_open() or socket.is_over or requests.error or is_done

        def seconds() -> float | None:
            if requests.has_ended:
                return AFTER_HANGING_UP
            return None if self._has_tried_to_open else _FIRST_REQUEST

        is_in_time = await line.wait(has_work, seconds)
        if inbox.captions:
            return partial(_just)
        if line.late:
            return partial(self._late_words)
        if line.unanswered:
            return partial(self._turn, Turn(), line.unanswered.popleft(), is_speech=True)
        if inbox.items:
            return self._from_the_model()
        if error := requests.error or socket.error:
            line.hang_up()
            raise error
        if requests.messages:
            return partial(self._typed, requests.messages[0])
        if must_open() or not (is_in_time or requests.has_ended):
            return partial(self._opening)
        return partial(self._ending)

    def _from_the_model(self) -> partial[Events]:
        kind, response, _ = self._line.socket.inbox.items[0]
        if kind is Kind.HEARD:
            self._line.take()
            return partial(self._turn, Turn(is_unasked=True), response.content, is_speech=True)
        if kind is Kind.LATE:
            self._line.late += filter(None, [self._line.take().response.content])
            return partial(self._late_words)
        if response.partial and response.interrupted:
            self._line.take()
            return partial(
                _just, self._scope.new_event(step=self._writer.entry, partial=True, interrupted=True)
            )
        return partial(self._turn, Turn(is_unasked=True, has_words=False), None)

    def _caption(self) -> Event:
        piece = self._line.socket.inbox.take_caption().input_transcription
        return self._scope.new_event("user", step=self._writer.entry, partial=True, input_transcription=piece)

    async def _opening(self) -> Events:
        """A turn with no message, so that the hooks and guards have their say before any sound is sent."""
        async with Flowable(partial(self._turn, Turn(is_quiet=True, has_words=False), None)).open() as events:
            async for event in events:
                yield event
        self._is_over |= not self._line.is_open and bool(self._line.socket.outbox.waiting)

    async def _ending(self) -> Events:
        self._is_over = True
        self._line.socket.inbox.tell_heard(Kind.LATE)
        self._line.hang_up()
        async for event in self._late_words():
            yield event

    async def _typed(self, request: LiveRequest) -> Events:
        turn = Turn(is_quiet=request.partial, on_sent=partial(self.requests.let_go, request))
        if request.content is None:
            await self._store_aside(None, request.state_delta)
        else:
            async with Flowable(
                partial(self._turn, turn, request.content, request.state_delta)
            ).open() as events:
                async for event in events:
                    yield event
        turn.on_sent()

    async def _late_words(self) -> Events:
        while self._line.late:
            yield await self._store_aside(self._line.late.popleft(), None)

    async def _stored(self, event: Event) -> Event:
        """The user's words go ahead of the reply to them."""
        self._stored_late += [late async for late in self._late_words()]
        return await super()._stored(event)

    async def _store_aside(self, words: Content | None, state_delta: Mapping[str, Any] | None) -> Event:
        """What starts no turn."""
        self._writer.is_speech = True
        if words is not None:
            words, refusal = await self._hear(words, None)
            self._must_forget |= refusal is not None
        for key, value in (state_delta or {}).items():
            self._scope.context.state[key] = private_copy(key, value)
        event = await self._writer.store(
            self._scope.new_event("user", content=words, step=self._writer.entry)
        )
        self._line.heard += filter(None, [event.content])
        return event

    def _start_without_message(self) -> None:
        route = self._router.route_text(self._scope.new_event("user"), ())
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
            line.heard += filter(None, [scope.user_content]) if turn.is_unasked else ()
            sound = self.requests.take_sound()
            await self._save("input", sound if text_of(scope.user_content) == words else [])
            yield writer.message
        source = self._source(None, refusal) if refusal else Flowable(super()._stored_events)
        speaker, is_complete = None, False
        async with Flowable(partial(self._with_sound_judged, source)).open() as events:
            async for event in events:
                if not event.partial:
                    speaker, is_complete = event.author, bool(event.turn_complete)
                    self._is_over |= bool(event.actions.end_invocation)
                while self._stored_late:
                    yield self._stored_late.pop(0)
                yield event
        self._settle(turn, first)
        if speaker and not is_complete and not scope.conversation.journal.holding(writer.entry):
            yield await writer.store(scope.new_event(speaker, step=writer.entry, turn_complete=True))

    def _settle(self, turn: Turn, first: int) -> None:
        line, run = self._line, self._scope.run
        if turn.is_quiet and turn.has_reached_model:
            run.model_calls -= 1
        if turn.has_words and not turn.has_reached_model:
            exchange = [event.content for event in peek(run.session.events, first) if event.content]
            if not any(part.function_response for each in exchange for part in parts_of(each)):
                line.withheld.append(exchange)
        # A hook has answered in place of a reply that is under way, or the next turn is another agent's.
        if (
            turn.is_unasked
            or self._must_forget
            or line.holder not in (None, self._router.last_speaker().name)
        ):
            self._must_forget = False
            line.hang_up()

    async def _with_sound_judged(self, source: Flowable[Event]) -> Events:
        """A transcript says nothing of which sound it is from, so all of a reply's sound waits for all of it."""
        line, is_saved = self._line, self._scope.run.config.save_live_blob
        is_held = line.guards.read_output
        sound: list[Event] = []
        size = interruptions = 0
        async with source.open() as events:
            async for event in events:
                if (is_held or is_saved) and is_sound(event):
                    interruptions = interruptions if sound else line.socket.inbox.interruptions
                    sound.append(event)
                    if (size := size + OVERHEAD + len(_blob(event).data or b"")) > MAX_QUEUED:
                        raise too_long_to_hold()
                    if is_held:
                        continue
                elif sound and not event.partial and event.author != "user":
                    if not is_held or _is_as_spoken(event, line.said):
                        await self._save("output", list(map(_blob, sound)))
                        for each in sound if is_held else ():
                            if line.socket.inbox.interruptions == interruptions:
                                yield each
                    sound, size = [], 0
                yield event

    async def _save(self, side: str, sound: list[Blob]) -> None:
        if sound:
            whole = Blob(data=b"".join(each.data or b"" for each in sound), mime_type=sound[0].mime_type)
            name = f"live-{self._router.run_id}-{side}"
            await self._scope.context.save_artifact(name, Part(inline_data=whole))


async def _just(*events: Event) -> Events:
    for event in events:
        yield event


def _blob(sound: Event) -> Blob:
    return parts_of(sound.content)[0].inline_data or Blob()


def _is_as_spoken(stored: Event, said: LlmResponse) -> bool:
    return bool(stored.output_transcription) and stored.output_transcription == said.output_transcription
