"""`CachePlugin`."""

from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Literal

from google.genai.types import FinishReason

from rxadk import BasePlugin, Completable, Context, Flowable, LlmRequest, LlmResponse, Refusal
from rxadk.plugins import _options
from rxadk.plugins._locks import MEMORY_LOCK
from rxadk.plugins.guards._redaction import refuse_redacted
from rxadk.plugins.guards._stand_ins import STAND_IN
from rxadk.plugins.resilience._digest import request_digest
from rxadk.plugins.resilience._failures import is_refusal
from rxadk.rx import now

_SCOPES: dict[str, Callable[[Context], object]] = {
    "session": lambda context: (context.user_id, context.session_id),
    "user": lambda context: context.user_id,
    "app": lambda context: "",
}


class CachePlugin(BasePlugin):
    """Answers a model request that was answered in the last `max_age` seconds, from this process's memory.

    `scope` says who shares entries: one "user", one "session", the whole "app", or all for whom a function of
    the context returns the same text. Past `max_entries`, the entry that was used longest ago goes.
    """

    answers_in = ("gate_model",)
    in_replay = "recorded"
    acts_as = ("cache",)
    not_live_because = "it can neither compare sound nor give it back"

    def __init__(
        self,
        *,
        max_entries: int = 1000,
        max_age: float = 300.0,
        scope: Literal["user", "session", "app"] | Callable[[Context], str] = "user",
        name: str = "cache",
    ) -> None:
        super().__init__(name)
        if not callable(scope) and scope not in list(_SCOPES):
            raise ValueError(f"CachePlugin's scope is 'user', 'session', 'app' or a function, not {scope!r}.")
        self._scope = (
            _options.plain_function("CachePlugin's scope", scope) if callable(scope) else _SCOPES[scope]
        )
        self._max_entries = _options.whole_number("CachePlugin's max_entries", max_entries)
        self._max_age = _options.seconds("CachePlugin's max_age", max_age)
        self._entries: OrderedDict[bytes, tuple[float, list[LlmResponse]]] = OrderedDict()

    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Here the request is the one that would be sent, and every rule has had its say."""
        if callback_context.is_compaction:  # Only a model's own reply counts as a summary.
            return source
        key = self._key(callback_context, llm_request)
        if (known := self._get(key)) is not None:
            return Flowable.from_iterable(known).map(_replay)
        return Flowable.defer(lambda: _kept(source, callback_context, partial(self._put, key)))

    def close(self) -> Completable:
        """Forget every entry."""
        return Completable.from_action(self.clear)

    def clear(self) -> None:
        """Forget every entry now."""
        with MEMORY_LOCK:
            self._entries.clear()

    def _key(self, context: Context, request: LlmRequest) -> bytes:
        if not isinstance(scope := self._scope(context), str | tuple):
            # Such as None for every user with no tenant, who would then read each other's replies.
            raise TypeError(f"The scope function of plugin {self.name!r} must return a str, not {scope!r}.")
        if scope not in (context.user_id, (context.user_id, context.session_id)):
            refuse_redacted(
                context.invocation_context, str(scope), f"The scope function of plugin {self.name!r}"
            )
        return request_digest(
            (context.app_name, scope, request.model, request.config), request.peek_contents()
        )

    def _get(self, key: bytes) -> list[LlmResponse] | None:
        with MEMORY_LOCK:
            entry = self._entries.pop(key, None)
            if entry is None or now() - entry[0] >= self._max_age:
                return None
            self._entries[key] = entry
            return entry[1]

    def _put(self, key: bytes, responses: list[LlmResponse]) -> None:
        with MEMORY_LOCK:
            self._entries[key] = (now(), responses)
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)


async def _kept(
    source: Flowable[LlmResponse], context: Context, put: Callable[[list[LlmResponse]], None]
) -> AsyncGenerator[LlmResponse, None]:
    """Passes `source` on. If it ends well, `put` gets its whole responses as they passed the exit."""
    saved: list[LlmResponse] = []
    is_spoilt = False
    async with source.open() as responses:
        async for response in responses:
            if not response.partial:
                try:
                    saved.append(response.clone())  # Now, before later hooks edit it.
                except TypeError:  # Its metadata holds a live object.
                    is_spoilt = True
            yield response
    has_content = any(map(_says_something, saved))
    if (
        not has_content
        or is_spoilt
        or any(_is_unfit(each, context) for each in saved)
        or _was_refused(context)
    ):
        return
    with suppress(Refusal):
        clean = [await context.invocation_context.exit.screen(each, "agent") for each in saved]
        # A new stand-in is good for this session alone, and another may send the same request.
        if not any(
            new is not old and STAND_IN.search(new.model_dump_json(fallback=str))
            for old, new in zip(saved, clean, strict=True)
        ):
            put(clean)


def _was_refused(context: Context) -> bool:
    """Whether an `after_model` hook has put a refusal in the reply's place."""
    this_run = takewhile(
        lambda event: event.invocation_id == context.invocation_id, reversed(context.session.events)
    )
    return next((is_refusal(each) for each in this_run if each.id == context.event_id), False)


def _says_something(response: LlmResponse) -> bool:
    parts = (response.content and response.content.parts) or ()
    return any(not part.thought and (part.text is None or part.text.strip()) for part in parts)


def _is_unfit(response: LlmResponse, context: Context) -> bool:
    """Whether it is cut short, or breaks the agent's schema and so will be asked for again."""
    if (
        (schema := getattr(context.agent, "canonical_output_schema", None))
        and response.text
        and not response.get_function_calls()
    ):
        try:
            schema.parse(response.text)
        except ValueError:
            return True
    return bool(response.error_code) or response.finish_reason not in (None, FinishReason.STOP)


def _replay(saved: LlmResponse) -> LlmResponse:
    hit = saved.clone()
    hit.usage_metadata = None
    hit.custom_metadata = (hit.custom_metadata or {}) | {"cache_hit": True}
    for call in hit.get_function_calls():
        call.id = None  # It gets a new one, so that no two calls in a session share theirs.
    return hit
