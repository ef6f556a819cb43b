"""`OpenAICompatible`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from rxadk._extras import needs_extra
from rxadk.data import LlmRequest, LlmResponse
from rxadk.models._base import BaseLlm
from rxadk.models._clients import DEFAULT_TIMEOUT, Clients, check_settings
from rxadk.models._openai_reply import ChatReply
from rxadk.models._openai_request import ChatRequest
from rxadk.rx import Completable, Flowable

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class OpenAICompatible(BaseLlm):
    """A chat completions server, such as Ollama, vLLM or llama.cpp, through the openai SDK.

    The SDK reads `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of your own needs no key. `timeout` is in
    seconds. A given `client` is never closed, and belongs to one event loop.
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
        self._api_key, self._base_url, self._timeout = api_key, base_url, timeout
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
        given, reply = self._given_client, ChatReply(self._chat(request), streamed=stream)
        async with nullcontext(given) if given else self._clients.borrow() as client:
            create, arguments = client.chat.completions.create, self._arguments(request, client)
            if stream:
                async with await create(
                    stream=True, stream_options={"include_usage": True}, **arguments
                ) as chunks:
                    async for chunk in chunks:
                        if partial := reply.read(chunk):
                            yield partial
            elif hasattr(completion := await create(**arguments), "choices"):
                reply.read(completion)
            else:
                raise ValueError(f"{client.base_url} gave no chat completion. Most base URLs end in /v1.")
        if partial := reply.release_answer():
            yield partial
        yield reply.whole()

    def _chat(self, request: LlmRequest) -> ChatRequest:
        return ChatRequest(request, request.model or self.model)

    def _arguments(self, request: LlmRequest, client: AsyncOpenAI) -> dict[str, Any]:
        body, options = self._chat(request).body(client.base_url.host), request.config.http_options
        timeout = options.timeout / 1000 if options and options.timeout else self._timeout
        return {
            "model": request.model or self.model,
            "messages": [],  # Replaced by the extra body, which the SDK does not spend time walking.
            "extra_body": body | ((options and options.extra_body) or {}),
            "extra_headers": options and options.headers,
            **({"timeout": timeout} if timeout else {}),
        }

    def _build_client(self) -> AsyncOpenAI:
        with needs_extra("openai", f"The model 'openai/{self.model}'"):
            from openai import AsyncOpenAI

        api_key = self._api_key or os.getenv("OPENAI_API_KEY")
        base_url = self._base_url or os.getenv("OPENAI_BASE_URL") or None
        if not (api_key or base_url):
            raise ValueError(
                f"'openai/{self.model}' needs a server. Set OPENAI_BASE_URL or pass a base URL, such as "
                "http://localhost:11434/v1; or set OPENAI_API_KEY to use OpenAI's own."
            )
        return AsyncOpenAI(
            api_key=api_key or "none", base_url=base_url, timeout=DEFAULT_TIMEOUT, max_retries=0
        )
