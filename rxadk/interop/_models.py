"""Models in the other side's type."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from rxadk.data import LlmRequest, LlmResponse
from rxadk.interop import _adk as adk
from rxadk.interop._mirrors import their_request
from rxadk.interop._values import our_response
from rxadk.models import BaseLlm


class ModelFromAdk(BaseLlm):
    def __init__(self, original: adk.BaseLlm) -> None:
        super().__init__(original.model)
        self.original = original

    @property
    def supports_schema_with_tools(self) -> bool:
        return self.original.capabilities.output_schema_and_tools

    async def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        request = self._as_adk_would_send(their_request(llm_request.clone()))
        async with aclosing(self.original.generate_content_async(request, stream=stream)) as responses:
            async for response in responses:
                yield our_response(response)

    def _as_adk_would_send(self, request: adk.LlmRequest) -> adk.LlmRequest:
        request.model = request.model or self.model
        # Some providers pair calls with results by id; others refuse an id that they did not issue.
        keeps_ids = adk._is_id_pairing_model(self.original) or getattr(
            self.original, "use_interactions_api", False
        )
        request.contents = [
            adk._copy_content_for_request(each, strip_client_function_call_ids=not keeps_ids)
            for each in request.contents
        ]
        # ADK's adapters read an output schema from `response_schema`, and would ignore the other field.
        if (schema := request.config.response_json_schema) is not None:
            request.config.response_schema, request.config.response_json_schema = schema, None
        return request
