"""`ScriptedLlm`."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from google.genai import types
from reactivex import Observable

from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import clone
from rxadk.models import BaseLlm
from rxadk.rx import Flowable


class ScriptedLlm(BaseLlm):
    """A model that plays a script, one turn for each call, and keeps the `requests` that it got.

    A turn is text, a `Part`, an `LlmResponse`, an exception to raise, an observable of responses, or a
    function from the request to any of those. A list is a streamed turn: its texts go out as chunks
    when the run streams, and then, with its parts, as one whole response.
    """

    reports_all_usage = True

    def __init__(self, turns: Iterable[Any] = (), *, model: str = "scripted", repeat: bool = False) -> None:
        super().__init__(model)
        self.requests: list[LlmRequest] = []
        self._turns = deque([turns] if isinstance(turns, str | LlmResponse) else turns)
        self._repeat = repeat

    @staticmethod
    def say(text: str, *, tokens: int | None = None) -> LlmResponse:
        """A turn that says `text` and reports `tokens` in all."""
        return LlmResponse.from_text(text, usage_metadata=_usage(tokens))

    @staticmethod
    def call(tool: str, args: dict[str, Any] | None = None, *, tokens: int | None = None) -> LlmResponse:
        """A turn that calls `tool`. In a list, several make one response with parallel calls."""
        return _whole([types.Part.from_function_call(name=tool, args=args or {})], _usage(tokens))

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        """Each subscription plays the next turn."""
        return Flowable.defer(lambda: self._next_turn(llm_request, stream))

    def _next_turn(self, request: LlmRequest, stream: bool) -> Observable[LlmResponse]:
        self.requests.append(request)
        if not self._turns:
            raise AssertionError(
                f"The script of {self!r} has no turn for call {len(self.requests)}. Add one, or pass repeat=True."
            )
        turn = self._turns[0]
        self._turns.rotate(-1) if self._repeat else self._turns.popleft()
        if callable(turn) and not isinstance(turn, type):
            turn = turn(request)
        if isinstance(turn, Observable):
            return turn
        if isinstance(turn, LlmResponse | Exception):
            return Flowable.error(turn) if isinstance(turn, Exception) else Flowable.just(clone(turn))
        return _streamed(turn, stream) if isinstance(turn, list | tuple) else _streamed([turn], stream)


def _streamed(pieces: Iterable[Any], stream: bool) -> Flowable[LlmResponse]:
    chunks: list[LlmResponse] = []
    parts: list[types.Part] = []
    usage = None
    for piece in pieces:
        if isinstance(piece, Exception):
            return Flowable.from_iterable(chunks).concat_with(Flowable.error(piece))
        if isinstance(piece, str):
            chunks += [LlmResponse.from_text(piece, partial=True)] * stream
            joined = (parts.pop().text or "") if parts and parts[-1].text and not parts[-1].thought else ""
            parts.append(types.Part(text=joined + piece))
        elif isinstance(piece, LlmResponse):
            parts += clone(piece.content.parts or []) if piece.content else []
            usage = piece.usage_metadata or usage
        elif isinstance(piece, types.Part):
            parts.append(clone(piece))
        else:
            raise TypeError(
                f"A script cannot play {piece!r}. Use text, ScriptedLlm.call(...) or an LlmResponse."
            )
    return Flowable.just(*chunks, _whole(parts, clone(usage)))


def _whole(parts: list[types.Part], usage: types.GenerateContentResponseUsageMetadata | None) -> LlmResponse:
    return LlmResponse(content=types.Content(role="model", parts=parts), usage_metadata=usage)


def _usage(tokens: int | None) -> types.GenerateContentResponseUsageMetadata | None:
    return None if tokens is None else types.GenerateContentResponseUsageMetadata(total_token_count=tokens)
