"""A real MCP server: `python mcp_server.py` speaks stdio, and `python mcp_server.py FD` serves HTTP on that socket."""

import asyncio
import base64
import json
import os
import socket
import sys

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

PNG = b"\x89PNG\r\n\x1a\n"
NAMES = ["add", "say", "fail", "picture", "files/read", "hang", "waits", "die", "whoami", "count", "large"]
PAGE = 4

waits = {"started": 0, "cancelled": 0}


def text(value):
    return types.TextContent(type="text", text=value)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
    tools = [types.Tool(name=name, description=f"Do {name}.", input_schema=schema) for name in NAMES]
    more = str(start + PAGE) if start + PAGE < len(NAMES) else None
    return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=more)


async def hang():
    waits["started"] += 1
    try:
        await asyncio.Event().wait()
    finally:
        waits["cancelled"] += 1


async def call_tool(context, params):
    args, result = params.arguments or {}, types.CallToolResult
    match params.name:
        case "add":
            total = {"sum": args["a"] + args["b"]}
            return result(content=[text(json.dumps(total))], structured_content=total)
        case "say":
            return result(content=[text("one"), text("two")])
        case "fail":
            return result(content=[text("no such order")], is_error=True)
        case "picture":
            image = types.ImageContent(
                type="image", data=base64.b64encode(PNG).decode(), mime_type="image/png"
            )
            return result(content=[text("a chart"), image])
        case "files/read":
            file = types.TextResourceContents(uri="file:///a.txt", text="inside")
            return result(content=[types.EmbeddedResource(type="resource", resource=file)])
        case "hang":
            await hang()
        case "waits":
            return result(content=[], structured_content=dict(waits))
        case "count":
            for step in range(1, 4):
                await context.session.report_progress(step, 3, f"step {step}")
        case "large":
            await context.session.report_progress(1)  # So that over HTTP the answer is an event stream.
            return result(content=[text("x" * 2_000_000)])
        case "die":
            os._exit(1)
    key = context.request and context.request.headers.get("x-key")
    return result(content=[], structured_content={"pid": os.getpid(), "key": key})


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        asyncio.run(serve_stdio())
