"""`Gemini`."""

import asyncio
import os
import re
from base64 import urlsafe_b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import nullcontext, suppress

import httpx2
from google import genai
from google.genai import types

from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import parts_of
from rxadk.models._base import BaseLlm
from rxadk.models._clients import DEFAULT_TIMEOUT, Clients, check_settings
from rxadk.models._gemini_request import sdk_arguments
from rxadk.models._reply import Reply
from rxadk.rx import Completable, Flowable

DEFAULT_MODEL = "gemini-3.5-flash"


class Gemini(BaseLlm):
    """Gemini through google-genai, which reads its usual environment variables. `timeout` is in seconds.

    Give it `client`, or let it build one at its first call. It never closes a client that it was given.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        client: genai.Client | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: float | None = None,
    ) -> None:
        check_settings(client, api_key, base_url, timeout)
        super().__init__(model)
        self._given_client, self._api_key, self._base_url = client, api_key, base_url
        self._timeout = timeout
        # The SDK keeps a pool of connections for each event loop, so one client serves them all.
        self._clients = Clients(self._build_client, _close_client, per_loop=False)

    @property
    def supports_schema_with_tools(self) -> bool:
        return self._uses_vertex() or not re.search(r"(^|/)gemini-[12]\b", self.model)

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        return Flowable.defer(lambda: self._call(llm_request, stream))

    def close(self) -> Completable:
        return self._clients.close()

    async def _call(self, request: LlmRequest, stream: bool) -> AsyncGenerator[LlmResponse, None]:
        given = self._given_client
        extras = given._api_client._http_options.extra_body if given else None  # It has no public reader.
        arguments = sdk_arguments(request, self._timeout, extras)
        arguments["model"] = request.model or self.model
        reply = _GeminiReply(streamed=stream)
        async with nullcontext(given) if given else self._clients.borrow() as client:
            if not stream:
                reply.read(await client.aio.models.generate_content(**arguments))
            else:
                chunks = await client.aio.models.generate_content_stream(**arguments)
                async for chunk in chunks:
                    if partial := reply.read(chunk):
                        try:
                            yield partial
                        except BaseException:
                            await _hang_up(chunks)
                            raise
        yield reply.whole()

    def _uses_vertex(self) -> bool:
        if self._given_client:
            return self._given_client.vertexai
        switch = os.environ.get(
            "GOOGLE_GENAI_USE_ENTERPRISE", os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "")
        )
        return switch.lower() in ("true", "1")

    def _build_client(self) -> genai.Client:
        vertex = self._uses_vertex()
        if not (vertex or self._api_key or os.getenv("GOOGLE_API_KEY") or os.getenv("GEMINI_API_KEY")):
            raise ValueError(
                f"{self.model} needs an API key. Set GOOGLE_API_KEY, or write Gemini(api_key=...)."
            )
        options = types.HttpOptions(
            base_url=self._base_url,
            api_version=None if vertex or os.getenv("GOOGLE_GENAI_API_VERSION") else "v1beta",
            timeout=round(DEFAULT_TIMEOUT * 1000),
            # By default the 101st concurrent call would wait, unseen by any hook.
            async_client_args={"limits": httpx2.Limits(max_connections=None, max_keepalive_connections=100)},
        )
        return genai.Client(api_key=self._api_key, http_options=options)


async def _close_client(client: genai.Client) -> None:
    client.close()
    await client.aio.aclose()


async def _hang_up(chunks: AsyncIterator[object]) -> None:
    """`aclose` does not reach the SDK's inner generators, which hold the connection. A cancelled read does."""
    with suppress(Exception):
        async with asyncio.timeout(0):
            async for _ in chunks:
                pass


class _GeminiReply(Reply):
    def read(self, chunk: types.GenerateContentResponse) -> LlmResponse | None:
        self.note(usage_metadata=chunk.usage_metadata, model_version=chunk.model_version)
        candidate = next((each for each in chunk.candidates or () if not each.index), None)
        if candidate is None:
            self._read_feedback(chunk.prompt_feedback)
            return None
        self.detail = candidate.finish_message or self.detail
        self.note(grounding_metadata=candidate.grounding_metadata)
        if candidate.finish_reason is not types.FinishReason.FINISH_REASON_UNSPECIFIED:
            self.note(finish_reason=candidate.finish_reason)
        if token := candidate.continuation_token:
            self.note(custom_metadata={"continuation_token": urlsafe_b64encode(token).decode()})
        if candidate.citation_metadata and (citations := candidate.citation_metadata.citations):
            gathered = self.fields.setdefault("citation_metadata", types.CitationMetadata(citations=[]))
            gathered.citations += citations
        return self.add(parts_of(candidate.content))

    def _read_feedback(self, feedback: types.GenerateContentResponsePromptFeedback | None) -> None:
        if feedback and (feedback.block_reason or feedback.block_reason_message):
            reason = (feedback.block_reason or types.BlockedReason.OTHER).value
            message = feedback.block_reason_message or f"The prompt was blocked, for the reason {reason}."
            self.note(error_code=reason, error_message=message)
