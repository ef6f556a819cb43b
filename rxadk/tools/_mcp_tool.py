"""One tool of an MCP server, and what its results become."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from zlib import crc32

from google.genai.types import Part
from mcp import types

from rxadk.context import Context
from rxadk.data.internal import to_json
from rxadk.rx import Single
from rxadk.tools._base import BaseTool, cold
from rxadk.tools._built_in import SchemaTool
from rxadk.tools._mcp_server import Server


class McpTool(SchemaTool):
    def __init__(self, server: Server, listed: types.Tool, name: str) -> None:
        super().__init__(name, listed.description or "", listed.input_schema)
        self.raw_mcp_tool = listed
        self._server = server

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context | None) -> Single[Any]:
        async def pass_on(progress: float, total: float | None, message: str | None) -> None:
            # Not awaited: MCP has no way to slow a server down, so waiting would only pile up tasks.
            if tool_context is not None:
                tool_context.report_progress({"progress": progress, "total": total, "message": message})

        return self._server.call_tool(self.raw_mcp_tool.name, args, pass_on).map(_result)


def named_tools(
    server: Server, listing: list[types.Tool], prefix: str | None, is_offered: Callable[[BaseTool], bool]
) -> list[BaseTool]:
    """Where `user.get` and `user_get` would share a name, the one that the server spells so keeps it."""
    namesakes: dict[str, list[McpTool]] = defaultdict(list)
    tools = [
        McpTool(server, each, _callable_name(f"{prefix}_{each.name}" if prefix else each.name))
        for each in listing
    ]
    for tool in tools:
        namesakes[tool.name].append(tool)
    renamed = {}
    for name, group in namesakes.items():
        rivals = [tool.raw_mcp_tool for tool in group if is_offered(tool)] if len(group) > 1 else []
        for listed in sorted(rivals, key=lambda each: (not name.endswith(each.name), each.name))[1:]:
            renamed[listed.name] = McpTool(server, listed, f"{name}_{crc32(listed.name.encode()):08x}")
    return [renamed.get(tool.raw_mcp_tool.name, tool) for tool in tools]


def _callable_name(name: str) -> str:
    """MCP allows names, such as `files/read`, for which a provider would refuse the whole request."""
    name = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def _result(result: types.CallToolResult) -> dict[str, Any] | list[Part]:
    parts = [_part(block) for block in result.content]
    texts = [part.text for part in parts if part.text]
    data = result.structured_content
    if result.is_error:
        if texts and data:
            return {"error": "\n".join(texts), "details": data}
        return {"error": "\n".join(texts) or data or "The tool failed and gave no reason."}
    if any(part.inline_data for part in parts):
        is_told = data is None or _canonical(data) in map(_canonical_text, texts)
        return parts if is_told else [*parts, Part(text=to_json(data))]
    if data is None:
        return {"result": "\n".join(texts)} if texts else {}
    fields = data if isinstance(data, dict) else {"result": data}
    if not (text := "\n".join(_beyond(fields, texts))):
        return fields
    return {"result": data, "text": text} if "text" in fields else {**fields, "text": text}


def _beyond(fields: dict[str, Any], texts: list[str]) -> list[str]:
    """Without the texts that only repeat the structured content, one of its values, or an item of such a list."""
    items = [item for value in fields.values() if isinstance(value, list) for item in value]
    known = set(map(_canonical, [fields, *fields.values(), *items])) if texts else set()
    return [text for text in texts if known.isdisjoint([_canonical(text), _canonical_text(text)])]


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _canonical_text(text: str) -> str | None:
    try:
        return _canonical(json.loads(text))
    except (ValueError, RecursionError):
        return None


def _part(block: types.ContentBlock) -> Part:
    match block.resource if isinstance(block, types.EmbeddedResource) else block:
        case types.TextContent(text=text) | types.TextResourceContents(text=text):
            return Part(text=text)
        case (
            types.ImageContent(data=data, mime_type=kind)
            | types.AudioContent(data=data, mime_type=kind)
            | types.BlobResourceContents(blob=data, mime_type=kind)
        ):
            return Part.from_bytes(data=base64.b64decode(data), mime_type=kind or "application/octet-stream")
    return Part(text=block.model_dump_json(by_alias=True, exclude_none=True))
