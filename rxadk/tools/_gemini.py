"""Tools that Gemini runs on its own side."""

from typing import Any

from google.genai import types

from rxadk.context import Context
from rxadk.data import LlmRequest
from rxadk.tools._base import BaseTool, cold


class _ServerSideTool(BaseTool):
    """It is switched on in each request. No call to it comes back, so no tool hook sees it at work."""

    def declaration(self) -> None:
        return None

    def process_llm_request(self, tool_context: Context, llm_request: LlmRequest) -> None:
        tools = llm_request.config.tools or []
        if all(getattr(tool, self.name, None) is None for tool in tools):
            llm_request.config.tools = [*tools, types.Tool.model_validate({self.name: {}})]

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        return {"error": f"{self.name} is built into the model, and is not a function that can be called."}


google_search: BaseTool = _ServerSideTool("google_search", "Gemini grounds its reply in Google Search.")
url_context: BaseTool = _ServerSideTool(
    "url_context", "Gemini reads the pages whose URLs are in the request."
)
