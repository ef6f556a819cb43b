"""Chunks and progress. A secret may lie across two of them, so the end of each stream is held back."""

from collections.abc import AsyncGenerator, Hashable
from typing import Any, TypeVar

from google.genai.types import Transcription

from rxadk.data import Event, EventActions, LlmResponse
from rxadk.data.internal import content, new_id, parts_of, replace, text_part
from rxadk.rx import Flowable
from rxadk.text._doors import screen_actions, screen_event, screened_reply
from rxadk.text._exit import Exit
from rxadk.text._holdback import Holdback
from rxadk.text._progress import Reports
from rxadk.text._screens import Origin, Refusal
from rxadk.text._walk import RESPONSE_FIELDS

R = TypeVar("R", bound=LlmResponse)
Texts = tuple[tuple[str, str], ...]
"""A chunk's texts, each with the stream that it belongs to."""

_SPOKEN = ("input_transcription", "output_transcription")
_BESIDE_THE_TEXT = tuple(name for name in RESPONSE_FIELDS if name not in ("content", *_SPOKEN))
_NOTHING = dict.fromkeys(RESPONSE_FIELDS)
_BLANK = LlmResponse(partial=True)


class _Chunks:
    """One reply. Its thoughts, its words and each transcript are separate streams. A refusal ends them all."""

    def __init__(self, exit: Exit) -> None:
        self._exit = exit
        self._held: dict[str, Holdback] = {}
        self._is_stopped = False

    async def push(self, texts: Texts) -> Texts:
        for screen in () if self._held or self._is_stopped else self._exit.screens.all:
            # A guard that can only refuse, and needs the whole reply, would leave one chunk that repeats it.
            if not screen.may_clean and screen.hold_back("", "agent") is None:
                self._is_stopped = True
                self._exit.tell(screen.name, None)
        released = []
        try:
            for stream, text in () if self._is_stopped else texts:
                if stream not in self._held:
                    origin: Origin = "user" if stream == "input_transcription" else "agent"
                    self._held[stream] = Holdback(self._exit, origin)
                released += [(stream, each) for each in await self._held[stream].push(text) if each]
        except Refusal:
            self._is_stopped, self._held = True, {}
        return tuple(released)

    async def flush(self) -> Texts:
        try:
            rest = [
                (stream, each) for stream, held in self._held.items() for each in await held.flush() if each
            ]
        except Refusal:
            return ()
        return tuple(rest)


async def screened_replies(
    exit: Exit, source: Flowable[LlmResponse], author: str
) -> AsyncGenerator[LlmResponse, None]:
    """A model's responses, before any `after_model` hook sees them."""
    chunks = _Chunks(exit)

    def rest(texts: Texts) -> LlmResponse:
        exit.released[author, texts] += 1
        return _with_texts(_BLANK, texts)

    async with source.open() as responses:
        async for response in responses:
            if response.partial:
                texts = await chunks.push(own := _texts_of(response))
                if chunk := await _chunk(exit, response, own, texts):
                    exit.released[author, texts] += 1
                    yield chunk
                continue
            if texts := await chunks.flush():
                yield rest(texts)
            chunks = _Chunks(exit)
            yield await screened_reply(exit, response)
    if texts := await chunks.flush():
        yield rest(texts)


class Delivery:
    """One door on the way to the caller. What the door before it let out unchanged is not held back again."""

    def __init__(self, exit: Exit, *, is_last: bool = True, follows_the_store: bool = False) -> None:
        self._exit, self._is_last = exit, is_last
        self._follows_the_store = follows_the_store  # Then whole events have just been screened.
        self._chunks: dict[tuple[str | None, str], tuple[_Chunks, Event]] = {}  # By branch and author.
        self._reports: dict[tuple[str | None, str, str], Reports] = {}  # By those and the call's id.

    async def pass_on(self, source: Flowable[Event]) -> AsyncGenerator[Event, None]:
        async with source.open() as events:
            async for event in events:
                for each in await self.push(event):
                    yield each
        for each in await self.flush():
            yield each

    async def push(self, event: Event) -> list[Event]:
        """The events that may go on now."""
        if event.progress:
            await screen_event(self._exit, event)  # For all but the report itself.
            if self._was_released((event.id, repr(event.progress.value))):
                return self._passed_on([event])
            call = (event.branch, event.author, event.progress.function_call_id)
            reports = self._reports.setdefault(call, Reports(self._exit))
            return self._passed_on(await reports.push(event))
        # An `AgentTool` streams its child's whole events as partial ones too.
        if event.partial and not (event.turn_complete and "@" in (event.branch or "")):
            return self._passed_on(await self._push_chunk(event))
        earlier = await self._rest_of((event.branch, event.author))
        for call in list(self._reports):
            # Once its agent has a whole event, a call is over, even one that failed.
            is_answered = any(result.id == call[2] for result in event.get_function_responses())
            if is_answered or call[:2] == (event.branch, event.author):
                earlier += await self._reports.pop(call).flush()
        if event.partial or not self._follows_the_store:
            await screen_event(self._exit, event)
        return [*self._passed_on(earlier), event]

    async def flush(self) -> list[Event]:
        """What is still held when the run completes."""
        rest = [event for speaker in list(self._chunks) for event in await self._rest_of(speaker)]
        rest += [event for each in self._reports.values() for event in await each.flush()]
        return self._passed_on(rest)

    async def _push_chunk(self, event: Event) -> list[Event]:
        speaker = (event.branch, event.author)
        texts = own = _texts_of(event)
        is_new = not self._was_released((event.author, texts))
        if texts and (is_new or speaker in self._chunks):
            if speaker not in self._chunks:
                self._chunks[speaker] = (_Chunks(self._exit), event)
            texts = await self._chunks[speaker][0].push(texts)
        actions = event.actions
        if (
            actions.state_delta
            or actions.artifact_delta
            or actions.requested_tool_confirmations
            or actions.transfer_to_agent
        ):
            await screen_actions(self._exit, actions)
        chunk = await _chunk(self._exit, event, own, texts)
        return [chunk] if chunk else []

    async def _rest_of(self, speaker: tuple[str | None, str]) -> list[Event]:
        if speaker not in self._chunks:
            return []
        chunks, first = self._chunks.pop(speaker)
        texts = await chunks.flush()
        blank = replace(first, id=new_id(), actions=EventActions(), usage_metadata=None, **_NOTHING)
        return [_with_texts(blank, texts)] if texts else []

    def _was_released(self, piece: Hashable) -> bool:
        if (count := self._exit.released.pop(piece, 0)) > 1:
            self._exit.released[piece] = count - 1
        return count > 0

    def _passed_on(self, events: list[Event]) -> list[Event]:
        for event in () if self._is_last else events:
            report = event.progress and (event.id, repr(event.progress.value))
            self._exit.released[report or (event.author, _texts_of(event))] += 1
        return events


def _texts_of(chunk: LlmResponse) -> Texts:
    texts = [
        ("thought" if part.thought else "words", part.text) for part in parts_of(chunk.content) if part.text
    ]
    if chunk.input_transcription or chunk.output_transcription:
        texts += [(name, spoken.text) for name in _SPOKEN if (spoken := getattr(chunk, name)) and spoken.text]
    return tuple(texts)


async def _chunk(exit: Exit, chunk: R, own: Texts, texts: Texts) -> R | None:
    """`chunk` with `texts` for its `own`, and all else screened. None if that leaves nothing."""
    others = [part for part in parts_of(chunk.content) if part.text is None]
    if not others and not any(map(vars(chunk).get, _BESIDE_THE_TEXT)):
        if texts == own:
            return chunk
        is_worth_sending = texts or chunk.usage_metadata or chunk.turn_complete or chunk.interrupted
        return _with_texts(chunk, texts) if is_worth_sending or chunk.error_code else None
    # Pieces of a call, and tokens, would spell out what is held back. The whole response has them too.
    kept = content("model", [part for part in others if not part.function_call])
    rest = replace(chunk, content=kept, logprobs_result=None, **dict.fromkeys(_SPOKEN))
    try:
        rest = await exit.screen(rest, "agent")
    except Refusal:
        rest = replace(chunk, **_NOTHING)
    return _with_texts(rest, texts)


def _with_texts(chunk: R, texts: Texts) -> R:
    parts = [part for part in parts_of(chunk.content) if part.text is None]
    fields: dict[str, Any] = {name: None for name in _SPOKEN if getattr(chunk, name)}
    for stream, text in texts:
        if stream in _SPOKEN:
            fields[stream] = Transcription(text=text)
        else:
            parts.append(replace(text_part(text), thought=True) if stream == "thought" else text_part(text))
    return replace(chunk, content=content("model", parts) if parts else None, **fields)
