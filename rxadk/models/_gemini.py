"""`Gemini`."""

import asyncio
import os
from base64 import urlsafe_b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

import httpx2
from google import genai
from google.genai import types

from rxadk.data import LlmRequest, LlmResponse, RunConfig
from rxadk.data.internal import parts_of
from rxadk.models._base import BaseLlm, LiveConnection
from rxadk.models._clients import DEFAULT_TIMEOUT, NO_KEY, Clients, check_settings, may_have_keys
from rxadk.models._gemini_request import sdk_arguments
from rxadk.models._gemini_rules import acceptable, is_before_gemini_3
from rxadk.models._gemini_tools import real_names
from rxadk.models._reply import Reply
from rxadk.rx import Completable, Flowable

DEFAULT_MODEL = "gemini-3.5-flash"


class Gemini(BaseLlm):
    """Gemini through google-genai, which reads its usual environment variables. `timeout` is in seconds.

    The environment's key goes only to Google, or to `GOOGLE_GEMINI_BASE_URL`. Another server gets `api_key`.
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
        self._given_client, self._api_key, self.base_url = client, api_key, base_url
        self._timeout = timeout
        # The SDK keeps a pool of connections for each event loop, so one client serves them all.
        self._clients = Clients(self._build_client, _close_client, per_loop=False)

    @property
    def supports_schema_with_tools(self) -> bool:
        """False for Gemini 1 and 2 on the Gemini API."""
        return self._uses_vertex(self.model) or not is_before_gemini_3(self.model)

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        """A cold call: each subscription sends one request, mended so that Gemini accepts it."""
        return Flowable.defer(lambda: self._call(llm_request, stream))

    @asynccontextmanager
    async def connect(
        self, llm_request: LlmRequest, run_config: RunConfig, handle: str | None
    ) -> AsyncIterator[LiveConnection]:
        """A connection to the Live API."""
        from rxadk.models._gemini_live import connection

        model = llm_request.model or self.model
        async with (
            self._client_for(llm_request, model) as client,
            connection(client, model, llm_request, run_config, handle) as opened,
        ):
            yield opened

    def close(self) -> Completable:
        """Close the clients that it built. Calls in flight finish first."""
        return self._clients.close()

    async def _call(self, request: LlmRequest, stream: bool) -> AsyncGenerator[LlmResponse, None]:
        model = request.model or self.model
        borrowed = self._client_for(request, model)
        reply = _GeminiReply(real_names(request.config), streamed=stream)
        request = acceptable(request, model, on_vertex=self._uses_vertex(model))
        async with borrowed as client:
            arguments = {"model": model, **sdk_arguments(request, self._timeout, client)}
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

    def _client_for(self, request: LlmRequest, model: str) -> AbstractAsyncContextManager[genai.Client]:
        if given := self._given_client:
            if model.startswith("projects/") and not given.vertexai:
                raise ValueError(
                    f"{model} is on Vertex AI. Give it a genai.Client(vertexai=True), or no client."
                )
            return nullcontext(given)
        base_url = getattr(request.config.http_options, "base_url", None) or self.base_url
        return self._clients.borrow(base_url, self._uses_vertex(model), *_home_of(model))

    def _uses_vertex(self, model: str) -> bool:
        if self._given_client:
            return self._given_client.vertexai
        switch = os.environ.get(
            "GOOGLE_GENAI_USE_ENTERPRISE", os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "")
        )
        return model.startswith("projects/") or switch.lower() in ("true", "1")

    def _build_client(
        self, base_url: str | None, on_vertex: bool, project: str | None, location: str | None
    ) -> genai.Client:
        api_key = self._api_key
        has_key = api_key or os.getenv("GOOGLE_API_KEY") or os.getenv("GEMINI_API_KEY")
        variable = "GOOGLE_VERTEX_BASE_URL" if on_vertex else "GOOGLE_GEMINI_BASE_URL"
        if has_key and not may_have_keys(base_url, variable=variable, domain="googleapis.com"):
            api_key = api_key or NO_KEY
        if not (on_vertex or has_key):
            raise ValueError(
                f"{self.model} needs an API key. Set GOOGLE_API_KEY, or write Gemini(api_key=...)."
            )
        options = types.HttpOptions(
            base_url=base_url,
            timeout=round(DEFAULT_TIMEOUT * 1000),
            # By default the 101st concurrent call would wait, unseen by any hook.
            async_client_args={"limits": httpx2.Limits(max_connections=None, max_keepalive_connections=100)},
        )
        # Given a project, the SDK wants cloud credentials, which whoever gave a key or a gateway may not have.
        if has_key or base_url or os.getenv("GOOGLE_VERTEX_BASE_URL"):
            project = location = None
        return genai.Client(
            vertexai=on_vertex,
            api_key=api_key,
            project=project,
            location=location,
            http_options=options,
        )


def _home_of(model: str) -> tuple[str | None, str | None]:
    """The project and location in a Vertex AI resource name. The location decides which host serves it."""
    match model.split("/"):
        case ["projects", project, "locations", location, *_]:
            return project, location
    return None, None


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
    def __init__(self, real_names: dict[str, str], *, streamed: bool) -> None:
        super().__init__(streamed=streamed)
        self._real_names = real_names

    def read(self, chunk: types.GenerateContentResponse) -> LlmResponse | None:
        self.note(usage_metadata=chunk.usage_metadata, model_version=chunk.model_version)
        candidate = next((each for each in chunk.candidates or () if not each.index), None)
        self._read_feedback(chunk.prompt_feedback)
        if candidate is None:
            return None
        self.detail = candidate.finish_message or self.detail
        self.note(
            grounding_metadata=candidate.grounding_metadata,
            avg_logprobs=candidate.avg_logprobs,
            logprobs_result=candidate.logprobs_result,
        )
        if (reason := candidate.finish_reason) and reason is not types.FinishReason.FINISH_REASON_UNSPECIFIED:
            self.finish(reason)
        if token := candidate.continuation_token:
            self.note(custom_metadata={"continuation_token": urlsafe_b64encode(token).decode()})
        if candidate.citation_metadata and (citations := candidate.citation_metadata.citations):
            gathered = self.fields.setdefault("citation_metadata", types.CitationMetadata(citations=[]))
            gathered.citations += citations
        for part in parts_of(candidate.content):
            if (call := part.function_call) and call.name in self._real_names:
                call.name = self._real_names[call.name]
        return self.add(parts_of(candidate.content))

    def _read_feedback(self, feedback: types.GenerateContentResponsePromptFeedback | None) -> None:
        is_unspecified = feedback and feedback.block_reason is types.BlockedReason.BLOCKED_REASON_UNSPECIFIED
        if feedback and (feedback.block_reason_message or (feedback.block_reason and not is_unspecified)):
            reason = (feedback.block_reason or types.BlockedReason.OTHER).value
            message = feedback.block_reason_message or f"The prompt was blocked, for the reason {reason}."
            self.note(error_code=reason, error_message=message)
