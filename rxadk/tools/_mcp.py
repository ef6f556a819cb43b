"""`McpToolset`. The SDK is imported only when one is built."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rxadk._extras import needs_extra
from rxadk.context import ReadonlyContext
from rxadk.rx import Completable, Single
from rxadk.tools._base import BaseTool, BaseToolset, offers

if TYPE_CHECKING:
    from mcp import StdioServerParameters


class McpToolset(BaseToolset):
    """The tools of an MCP server, which is started or reached on first use and again after it is lost.

    `connection_params` is a URL for streamable HTTP, or for stdio a command as a list or the SDK's
    `StdioServerParameters`. `timeout` is the seconds that the server has to connect, and for each answer.
    Each tool has the server's own entry for it as `raw_mcp_tool`.
    """

    in_replay = "recorded"

    def __init__(
        self,
        connection_params: str | Sequence[str] | StdioServerParameters,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60.0,
        tool_filter: Collection[str] | Callable[[BaseTool, ReadonlyContext], bool] | None = None,
        tool_name_prefix: str | None = None,
    ) -> None:
        with needs_extra("mcp", "McpToolset"):
            from rxadk.tools._mcp_server import Server
            from rxadk.tools._mcp_tool import named_tools
        super().__init__(tool_filter=tool_filter)
        self._server = Server(connection_params, headers, timeout)
        self._named_tools = partial(named_tools, self._server, prefix=tool_name_prefix)

    def get_tools(self, readonly_context: ReadonlyContext | None = None) -> Single[list[BaseTool]]:
        """The tools that the server lists now."""

        def is_offered(tool: BaseTool) -> bool:
            return readonly_context is None or offers(self, tool, readonly_context)

        return self._server.list_tools().map(
            lambda listing: self._named_tools(listing, is_offered=is_offered)
        )

    def close(self) -> Completable:
        """Disconnect, and wait until a stdio server's process has ended."""
        return self._server.close()

    def __repr__(self) -> str:
        return f"McpToolset({self._server.name!r})"
