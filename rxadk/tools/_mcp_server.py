"""The connection to an MCP server.

The SDK's client must be opened and closed by one task, and used on that task's loop. Callers come and go
on many loops, so a task of its own on the library's loop holds the client, and requests are sent there.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

from rxadk.rx import Completable, Single
from rxadk.rx.internal import library_loop

T = TypeVar("T")

MAX_PAGES = 1_000
MAX_EVENT_BYTES = 128 * 2**20  # The SDK allows 1 MiB, which one photograph passes.


class Server:
    def __init__(
        self,
        address: str | Sequence[str] | StdioServerParameters,
        headers: Mapping[str, str] | None,
        timeout: float,
    ) -> None:
        self._address = _checked(address)
        if headers and not isinstance(self._address, str):
            raise ValueError("headers are for a URL. Give a stdio server StdioServerParameters(env={...}).")
        if not timeout > 0:
            raise ValueError(f"timeout is in seconds and must be above 0, not {timeout}.")
        self.name = _name(self._address)
        self._headers, self._timeout = dict(headers or {}), timeout
        self._current: _Connection | None = None  # These two are touched only on the library's loop.
        self._holders: dict[asyncio.Task[None], _Connection] = {}

    def list_tools(self) -> Single[list[types.Tool]]:
        async def listed() -> list[types.Tool]:
            # A server may have gone since it was last used. A list, unlike a call, is safe to ask for twice.
            was_open = self._current is not None and self._current.client.done()
            try:
                return await self._request(self._pages)
            except ConnectionError:
                if not was_open:
                    raise
            return await self._request(self._pages)

        return _on_library_loop(listed)

    def call_tool(
        self, name: str, args: dict[str, Any], on_progress: ProgressFnT
    ) -> Single[types.CallToolResult]:
        async def called(client: Client) -> types.CallToolResult:
            try:
                return await client.call_tool(name, args, progress_callback=on_progress)
            except MCPError as error:
                if error.code != types.INVALID_PARAMS:
                    raise
                # The model wrote the arguments, so it is the one that can mend them.
                said = types.TextContent(type="text", text=error.message)
                return types.CallToolResult(
                    content=[said], structured_content=error.data or None, is_error=True
                )

        return _on_library_loop(lambda: self._request(called))

    def close(self) -> Completable:
        async def closed() -> bool:
            for connection in self._holders.values():
                self._drop(connection)
            if self._holders:
                await asyncio.wait(self._holders)
            return True

        return _on_library_loop(closed).ignore_element()

    async def _pages(self, client: Client) -> list[types.Tool]:
        """An empty cursor is a cursor. Older servers mean the end by it: they then refuse it, or start again."""
        tools: dict[str, types.Tool] = {}
        cursor = None
        used: set[str | None] = {None}
        for _ in range(MAX_PAGES):
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor != "" or isinstance(
                    error, ConnectionClosedError | RequestTimeoutError | SessionNotFoundError
                ):
                    raise
                return list(tools.values())
            tools |= {tool.name: tool for tool in page.tools}
            if (cursor := page.next_cursor) in used:
                return list(tools.values())
            used.add(cursor)
        raise ValueError(f"MCP server {self.name!r} lists more than {MAX_PAGES} pages of tools.")

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        connection = self._current or self._connect()
        # Shielded: a caller that gives up must not cancel what other callers wait for.
        if isinstance(client := await asyncio.shield(connection.client), str):
            raise ConnectionError(f"Could not connect to MCP server {self.name!r}: {client}.")
        connection.requests += 1
        try:
            return await send(client)
        except RequestTimeoutError as error:
            raise TimeoutError(f"MCP server {self.name!r} {self._too_slow()}.") from error
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if self._current is connection:
                self._current = None
            raise ConnectionError(
                f"The connection to MCP server {self.name!r} was lost ({error}). The next use connects again."
            ) from error
        finally:
            # Over HTTP, one request may be cut while other runs' requests are healthy. Those finish first.
            connection.requests -= 1
            if self._current is not connection and not connection.requests:
                self._drop(connection)

    def _connect(self) -> "_Connection":
        connection = self._current = _Connection()
        holder = asyncio.create_task(self._hold(connection))
        self._holders[holder] = connection
        holder.add_done_callback(self._holders.pop)
        return connection

    def _drop(self, connection: "_Connection") -> None:
        if self._current is connection:
            self._current = None
        connection.unwanted.set()
        connection.opening.cancel()

    async def _hold(self, connection: "_Connection") -> None:
        reason = "it was closed first"
        try:
            with connection.opening as scope:
                scope.deadline = anyio.current_time() + self._timeout
                async with self._client() as client:
                    # From here on it ends by leaving the block, which says goodbye to the server.
                    scope.deadline, connection.opening = float("inf"), anyio.CancelScope()
                    connection.client.set_result(client)
                    await connection.unwanted.wait()
            if not connection.unwanted.is_set():
                reason = f"it {self._too_slow()}"
        except Exception as error:
            reason = _cause(error)
        finally:
            self._drop(connection)
            if not connection.client.done():
                connection.client.set_result(reason)

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        if not isinstance(self._address, str):
            async with Client(self._address, read_timeout_seconds=self._timeout) as client:
                yield client
            return
        # No read limit here: a quiet event stream is no fault, and each request has its own limit.
        timeout = httpx2.Timeout(self._timeout, read=None)
        # By default the 101st concurrent call would wait, and use up its time doing so.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        async with httpx2.AsyncClient(headers=self._headers, timeout=timeout, limits=limits) as http:
            transport = streamable_http_client(
                self._address,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
            async with Client(transport, read_timeout_seconds=self._timeout) as client:
                yield client

    def _too_slow(self) -> str:
        return f"did not answer within {self._timeout:g} s (McpToolset's timeout)"


class _Connection:
    def __init__(self) -> None:
        self.client: asyncio.Future[Client | str] = asyncio.Future()  # Or why there is none.
        self.opening = anyio.CancelScope()
        self.unwanted = asyncio.Event()
        self.requests = 0


def _on_library_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> Single[T]:
    return Single.defer(lambda: Single.from_future(asyncio.run_coroutine_threadsafe(work(), library_loop())))


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".rstrip(".: ")


def _checked(address: object) -> str | StdioServerParameters:
    if isinstance(address, StdioServerParameters):
        return address
    if isinstance(address, str) and urlsplit(address.strip()).scheme in ("http", "https"):
        return address.strip()
    if isinstance(address, list | tuple) and address:
        command, *args = map(os.fspath, address)
        return StdioServerParameters(command=command, args=args)
    raise ValueError(
        'McpToolset takes a URL, as in McpToolset("http://localhost:8000/mcp"); a command as a list, as in '
        'McpToolset(["python", "server.py"]); or mcp.StdioServerParameters.'
    )


def _name(address: str | StdioServerParameters) -> str:
    """Without the arguments, query and password, where keys are often put."""
    if not isinstance(address, str):
        return address.command
    url = urlsplit(address)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
