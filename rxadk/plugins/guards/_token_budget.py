"""`TokenBudgetPlugin`."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

from google.genai.types import Content, FunctionResponsePart, GenerateContentResponseUsageMetadata, Part

from rxadk import (
    BasePlugin,
    Completable,
    Context,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Refusal,
)
from rxadk.plugins import _options
from rxadk.plugins._locks import MEMORY_LOCK
from rxadk.plugins.guards._storage import MemoryCounters, Storage, counter_name

_PERIODS = {"minute": 60, "hour": 3600, "day": 86_400}
_FIRST_REPLY = 2000  # Tokens reserved for a reply until one has been seen.
_CHARACTERS = 4  # In a token, roughly.
_LEAST_FILE = 1000  # Characters that an image or a linked file counts as.
_LARGEST_IMAGE = 6400  # The most that an image counts as, since providers scale it down.
_IMAGE_BYTES = 50  # Of an image, a PDF or another binary file, that count as one character.
_SOUND_BYTES = 300  # The same for sound and video.
_SLOT = 300  # Seconds. A reservation lapses after two at most, in case its process has died.
_ASK_AGAIN = 0.25  # Seconds, since another process cannot say when its call ends.


class TokenBudgetPlugin(BasePlugin):
    """Once `limit` tokens are spent, refuses further model calls with `message`.

    The budget is one run's. With `per`, it is for that period, and for each user or each text that `key` gives;
    processes with the same `storage` share it. Each call reserves what it is likely to cost, and waits while the
    calls in flight may use up the rest. `max_parallel` also caps how many of a run's calls are in flight.
    """

    answers_in = ()
    acts_as = ("budget",)
    is_guard = True

    def __init__(
        self,
        limit: int,
        *,
        key: Callable[[InvocationContext], str] | None = None,
        per: Literal["run", "minute", "hour", "day"] = "run",
        storage: Any = "memory://",
        max_parallel: int | None = None,
        message: str = "This request has used up its token budget.",
        name: str = "token_budget",
    ) -> None:
        super().__init__(name)
        self.limit = _options.whole_number("TokenBudgetPlugin's limit", limit)
        self._message = _options.text("TokenBudgetPlugin's message", message)
        if per not in ("run", *_PERIODS):
            raise ValueError(f"TokenBudgetPlugin's per is one of run, {', '.join(_PERIODS)}; not {per!r}.")
        if per == "run" and (key is not None or storage != "memory://"):
            raise ValueError(
                'TokenBudgetPlugin\'s key and storage are for a budget that spans runs. Add per="day".'
            )
        self._max_parallel = _options.limit("TokenBudgetPlugin's max_parallel", max_parallel)
        self._key = _options.plain_function("TokenBudgetPlugin's key", key or (lambda run: run.user_id))
        self._period = _PERIODS.get(per)
        self._storage = Storage("TokenBudgetPlugin", storage)
        self._counters = self._storage.shared or MemoryCounters()
        if self._period:
            self.in_replay = "recorded"

    def spent(self, context: Context | InvocationContext) -> int:
        """The tokens spent so far from the budget that `context` draws on. With Redis, this blocks."""
        return self._account(context).spent()

    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Reserves for the call, waits if it must, and counts what the call reports."""
        account = self._account(callback_context)
        model = callback_context.gated_model
        is_all_reported = model is not None and model.reports_all_usage

        async def metered() -> AsyncGenerator[LlmResponse, None]:
            prompt = _prompt_tokens(llm_request)
            guess = prompt + (llm_request.config.max_output_tokens or _FIRST_REPLY)
            slot, reserved = await self._room(callback_context, account, prompt, guess)
            reported = charged = length = 0

            async def settle(tokens: int) -> None:
                nonlocal reserved, charged
                if reserved or tokens > charged:
                    entry = partial(account.settle, slot, reserved, tokens - charged)
                    reserved, charged = 0, tokens
                    await self._storage.call(entry)
                    account.wake()

            try:
                async with source.open() as responses:
                    async for response in responses:
                        account.answering.add(callback_context)
                        if response.usage_metadata:  # Each chunk reports the call's running total.
                            reported = max(reported, _tokens(response.usage_metadata, prompt))
                        if response.partial:
                            length += _characters(response.content)
                        else:
                            length = 0 if is_all_reported else _characters(response.content)
                        if reported and not response.partial:
                            await settle(reported)
                        yield response
            finally:
                account.answering.discard(callback_context)
                # A reply that reports no usage, or is left before it does, has been paid for all the same.
                await settle(reported or (length and prompt + math.ceil(length / _CHARACTERS)))

        return Flowable.defer(metered)

    def close(self) -> Completable:
        """Closes the connection to Redis, if this plugin opened one."""
        return self._storage.close()

    async def _room(self, context: Context, account: _Account, prompt: int, guess: int) -> tuple[str, int]:
        """Where the call's reservation is kept, and its size. A call that ends meanwhile shows what such calls cost."""
        ended_before = account.calls_ended
        while True:
            ended = account.calls_ended
            tokens = max(account.dearest, guess if ended == ended_before or not account.dearest else prompt)
            # A call that a hook makes about a chunk must not wait for the call that the chunk is from.
            room = (math.inf, None) if context in account.answering else (self.limit, self._max_parallel)
            if slot := await self._storage.call(partial(account.reserve, tokens, self.limit, *room)):
                return slot, tokens
            if await self._storage.call(lambda: account.spent() >= self.limit):
                raise Refusal(self._message)
            await account.next_end(ended).timeout(_ASK_AGAIN, Completable.complete())

    def _account(self, context: Context | InvocationContext) -> _Account:
        run = context.invocation_context
        data, entry = run.callback_context_data, f"{self.name}:account"
        if entry not in data:
            name = counter_name(run, self.name, self._key(run)) if self._period else ""
            counters = self._counters if self._period else MemoryCounters()
            data.setdefault(entry, _Account(counters, name, self._period))
        account: _Account = data[entry]
        return account


class _Account:
    """One run's use of a budget."""

    def __init__(self, counters: Any, name: str, period: int | None) -> None:
        self.calls_ended = 0
        self.dearest = 0
        self.answering: set[Context] = set()  # The steps whose replies are under way.
        self._counters, self._name, self._period = counters, name, period
        self._in_flight = 0
        self._next_end: Future[None] | None = None  # Made only if a call has to wait.

    def spent(self) -> int:
        return int(self._counters.get(self._spent_key()))

    def reserve(self, tokens: int, limit: int, with_reserved: float, max_parallel: int | None) -> str | None:
        """Gives where the reservation is kept, or None if there is no room."""
        number = int(time.time() // _SLOT)
        slot, earlier = (f"tokens/{self._name}/reserved/{each}" for each in (number, number - 1))
        # Added first and taken back, so that two processes cannot both take the last of the room.
        others = self._add(slot, tokens) - tokens + max(0, self._counters.get(earlier))
        with MEMORY_LOCK:
            calls, self._in_flight = self._in_flight, self._in_flight + 1
        spent = self.spent()
        if spent < limit and spent + max(0, others) < with_reserved and calls < (max_parallel or math.inf):
            return slot
        self.settle(slot, tokens, 0)
        return None

    def settle(self, slot: str, reserved: int, tokens: int) -> None:
        if tokens:  # First, so that the call is never counted in neither place.
            self._counters.incr(self._spent_key(), self._period or _SLOT, tokens)
            self.dearest = max(self.dearest, tokens)
        if reserved:
            with MEMORY_LOCK:
                self._in_flight -= 1
            self._add(slot, -reserved)

    def next_end(self, calls_ended: int) -> Completable:
        """Completes once more calls than that have ended."""
        with MEMORY_LOCK:
            if self.calls_ended > calls_ended:
                return Completable.complete()
            self._next_end = self._next_end or Future()
            return Completable.from_completion_stage(self._next_end)

    def wake(self) -> None:
        with MEMORY_LOCK:
            self.calls_ended += 1
            waited_for, self._next_end = self._next_end, None
        if waited_for:
            waited_for.set_result(None)

    def _add(self, slot: str, tokens: int) -> int:
        return int(self._counters.incr(slot, 2 * _SLOT, tokens))

    def _spent_key(self) -> str:
        return f"tokens/{self._name}/{self._period}/{self._period and int(time.time() // self._period)}"


def _prompt_tokens(request: LlmRequest) -> int:
    return (sum(map(_characters, request.peek_contents())) + len(request.instruction_text)) // _CHARACTERS


def _characters(message: Content | None) -> int:
    count = 0
    for part in (message and message.parts) or ():
        if call := part.function_call:
            count += len(f"{call.name}{call.args}")
        elif result := part.function_response:
            count += len(str(result.response)) + sum(map(_file_characters, result.parts or ()))
        elif part.text is not None:
            count += len(part.text)
        elif code := part.executable_code or part.code_execution_result:
            count += len(str(code))
        else:
            count += _file_characters(part)
    return count


def _file_characters(part: Part | FunctionResponsePart) -> int:
    if (file := part.inline_data) is None:
        return _LEAST_FILE if part.file_data else 0
    kind, size = file.mime_type or "", len(file.data or b"")
    if kind.startswith(("audio/", "video/")):
        return size // _SOUND_BYTES
    packed = max(_LEAST_FILE, size // _IMAGE_BYTES)
    if kind.startswith("image/"):
        return min(packed, _LARGEST_IMAGE)
    return packed if kind == "application/pdf" or b"\0" in (file.data or b"")[:100] else size


def _tokens(usage: GenerateContentResponseUsageMetadata, prompt: int) -> int:
    """`prompt` stands in where the model counts only its reply."""
    reply = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
    return usage.total_token_count or (usage.prompt_token_count or (reply and prompt)) + reply
