"""`CachePlugin`."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal

from google.genai.types import FinishReason

from rxadk import BasePlugin, Completable, Context, Flowable, LlmRequest, LlmResponse
from rxadk.plugins import _options
from rxadk.rx import now

_SCOPES: dict[str, Callable[[Context], object]] = {
    "session": lambda context: (context.user_id, context.session_id),
    "user": lambda context: context.user_id,
    "app": lambda context: "",
}
# Call ids are new in every run, so with them no request would ever repeat after a tool call.
_CALL_IDS: Any = {
    "contents": {"__all__": {"parts": {"__all__": {"function_call": {"id"}, "function_response": {"id"}}}}}
}


class CachePlugin(BasePlugin):
    """Answers a model request that was answered in the last `max_age` seconds, from this process's memory.

    `scope` says who shares entries: one "user", one "session", the whole "app", or all for whom a function of
    the context returns the same text. Past `max_entries`, the entry that was used longest ago goes.
    """

    answers_in = ("wrap_model",)
    acts_as = ("cache",)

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
        self._lock = threading.Lock()

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Here the request is final, and every `before_model` policy has had its say."""
        key = self._key(callback_context, llm_request)
        if (known := self._get(key)) is not None:
            return Flowable.from_iterable(known).map(_replay)
        whole: list[LlmResponse] = []

        def keep(response: LlmResponse) -> None:
            if not response.partial:
                whole.append(response.model_copy(deep=True))  # Now, before later hooks edit it.

        return source.do_on_next(keep).do_on_complete(lambda: self._put(key, whole))

    def close(self) -> Completable:
        return Completable.from_action(self.clear)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _key(self, context: Context, request: LlmRequest) -> bytes:
        if not isinstance(scope := self._scope(context), str | tuple):
            # Such as None for every user with no tenant, who would then read each other's replies.
            raise TypeError(f"The scope function of plugin {self.name!r} must return a str, not {scope!r}.")
        asked = request.model_dump(exclude=_CALL_IDS, exclude_none=True, warnings=False)
        return hashlib.sha256(repr((context.app_name, scope, asked)).encode()).digest()

    def _get(self, key: bytes) -> list[LlmResponse] | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or now() - entry[0] >= self._max_age:
                return None
            self._entries[key] = entry
            return entry[1]

    def _put(self, key: bytes, responses: list[LlmResponse]) -> None:
        if any(map(_is_cut_short, responses)) or not any(
            each.content and each.content.parts for each in responses
        ):
            return
        with self._lock:
            self._entries[key] = (now(), responses)
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)


def _is_cut_short(response: LlmResponse) -> bool:
    return bool(response.error_code) or response.finish_reason not in (None, FinishReason.STOP)


def _replay(response: LlmResponse) -> LlmResponse:
    hit = response.model_copy(deep=True)
    hit.usage_metadata = None
    hit.custom_metadata = (hit.custom_metadata or {}) | {"cache_hit": True}
    for call in hit.get_function_calls():
        call.id = None  # It gets a new one, so that no two calls in a session share theirs.
    return hit
