"""`OpenAICompatible`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import httpx2

from rxadk._extras import needs_extra
from rxadk.data import LlmRequest, LlmResponse
from rxadk.models._base import BaseLlm
from rxadk.models._clients import DEFAULT_TIMEOUT, NO_KEY, Clients, check_settings, may_have_keys
from rxadk.models._openai_reply import ChatReply, error_in
from rxadk.models._openai_request import ChatRequest
from rxadk.rx import Completable, Flowable

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class OpenAICompatible(BaseLlm):
    """A chat completions server, such as Ollama, vLLM or llama.cpp, through the openai SDK.

    `OPENAI_API_KEY` goes only to OpenAI, or to `OPENAI_BASE_URL`. Another server gets `api_key`, if it needs
    one. `timeout` is in seconds. A given `client` is never closed, and belongs to one event loop.
    """

    def __init__(
        self,
        model: str,
        *,
        client: AsyncOpenAI | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: float | None = None,
    ) -> None:
        if not model:
            raise ValueError(
                "Name the model as its server does, as in 'openai/qwen3' or OpenAICompatible('qwen3')."
            )
        check_settings(client, api_key, base_url, timeout)
        super().__init__(model)
        self._given_client = client and client.with_options(max_retries=0)
        self._api_key, self.base_url, self._timeout = api_key, base_url, timeout
        self._clients = Clients(self._build_client, lambda client: client.close(), per_loop=True)

    @property
    def supports_schema_with_tools(self) -> bool:
        """False: local servers turn the schema into a grammar, which no tool call would match."""
        return False

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        """A cold call: each subscription sends one request, mended so that the server accepts it."""
        return Flowable.defer(lambda: self._call(llm_request, stream))

    def close(self) -> Completable:
        """Close the clients that it built. Calls in flight finish first."""
        return self._clients.close()

    async def _call(self, request: LlmRequest, stream: bool) -> AsyncGenerator[LlmResponse, None]:
        chat = ChatRequest(request, request.model or self.model)
        reply = ChatReply(chat, streamed=stream)
        given = self._given_client
        async with nullcontext(given) if given else self._clients.borrow() as client:
            create, arguments = client.chat.completions.create, self._arguments(chat, client)
            if stream:
                async with await create(
                    stream=True, stream_options={"include_usage": True}, **arguments
                ) as chunks:
                    async for chunk in chunks:
                        if partial := reply.read(_checked(chunk, client)):
                            yield partial
            else:
                reply.read(_checked(await create(**arguments), client))
        if partial := reply.release_held_text():
            yield partial
        yield reply.whole()

    def _arguments(self, chat: ChatRequest, client: AsyncOpenAI) -> dict[str, Any]:
        timeout = chat.options.timeout / 1000 if chat.options.timeout else self._timeout
        return {
            "model": chat.model,
            "messages": [],  # Replaced by the extra body, which the SDK does not spend time walking.
            "extra_body": chat.body(client.base_url.host),
            "extra_headers": chat.options.headers,
            **({"timeout": timeout} if timeout else {}),
        }

    def _build_client(self) -> AsyncOpenAI:
        with needs_extra("openai", f"The model 'openai/{self.model}'"):
            from openai import AsyncOpenAI, omit

        api_key, headers = self._api_key, dict[str, Any]()
        if may_have_keys(self.base_url, variable="OPENAI_BASE_URL", domain="api.openai.com"):
            api_key = api_key or os.getenv("OPENAI_API_KEY")
        else:
            headers = dict.fromkeys(_headers_from_environment(), omit)
            headers["Authorization"] = f"Bearer {api_key or NO_KEY}"
        base_url = self.base_url or os.getenv("OPENAI_BASE_URL") or None
        if not (api_key or base_url):
            raise ValueError(
                f"'openai/{self.model}' needs a server. Set OPENAI_BASE_URL or pass a base URL, such as "
                "http://localhost:11434/v1; or set OPENAI_API_KEY to use OpenAI's own."
            )
        return AsyncOpenAI(
            api_key=api_key or NO_KEY,
            base_url=base_url,
            default_headers=headers,
            timeout=DEFAULT_TIMEOUT,
            max_retries=0,
        )


def _headers_from_environment() -> list[str]:
    """The names of the headers that the SDK would fill in from its variables. They may hold keys too."""
    lines = os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")
    custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
    return [
        name for name in ("OpenAI-Organization", "OpenAI-Project", *custom) if name.lower() != "authorization"
    ]


def _checked(completion: Any, client: AsyncOpenAI) -> Any:
    """An error under status 200 is raised as the SDK raises a stream's error event."""
    from openai import APIError

    if not hasattr(completion, "choices"):
        raise ValueError(f"{client.base_url.host} gave no chat completion. Most base URLs end in /v1.")
    if error := error_in(completion):
        message = error.get("message") if isinstance(error, dict) else None
        raise APIError(str(message or error), httpx2.Request("POST", client.base_url), body=error)
    return completion
