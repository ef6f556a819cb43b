"""One session with the model, which outlasts its connections."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager

from google.genai.types import LiveServerMessage

from rxadk.data.internal import MAX_QUEUED
from rxadk.models import LiveConnection, is_transient
from rxadk.models.internal import LiveMessage
from rxadk.runner._live._guards import Guards
from rxadk.runner._live._inbox import Inbox
from rxadk.runner._live._outbox import Outbox
from rxadk.rx.internal import Condition, until

Connect = Callable[[str | None], AbstractAsyncContextManager[LiveConnection]]

_WAITS = (0.0, 0.1, 0.3, 1.0, 2.0, 4.0)  # Seconds before each try to resume, while none gets anywhere.
_HEALTHY = 10.0  # A connection that lasted this many seconds got somewhere.
_NEXT_MESSAGE = 0.05  # Seconds to wait for a message that belongs with the last.


class Socket:
    def __init__(self, changed: Condition, guards: Guards, media: Iterable[LiveMessage] = ()) -> None:
        self.outbox = Outbox(media)
        self.inbox = Inbox(self.outbox, guards)
        self.room = Condition()  # In the inbox.
        self.has_opened = False
        self.is_over = False
        self.error: Exception | None = None
        self._changed = changed
        self._handle: str | None = None
        self._leave_by: float | None = None  # Set by a `goAway`.
        self._failures = 0

    async def keep_open(self, connect: Connect, handle: str | None) -> None:
        self._handle = handle
        try:
            while await self._use_one_connection(connect):
                await asyncio.sleep(_WAITS[self._failures])
                self._failures += 1
                self.inbox.rewind()
                self._changed.notify()
            self.inbox.note_lost_connection(False)
        except Exception as error:
            self.end(error)
        finally:
            self.end(None)

    def end(self, error: Exception | None) -> None:
        self.is_over, self.error = True, self.error or error
        self._changed.notify()

    async def _use_one_connection(self, connect: Connect) -> bool:
        """Whether to resume after it."""
        self._leave_by, cause = None, None
        try:
            async with connect(self._handle) as connection:
                await self._use(connection)
            if self._handle is None and self._leave_by is None:
                return False
        except Exception as error:
            if not self.has_opened or not (is_transient(error) or self._leave_by):
                raise
            cause = error
        if self._failures == len(_WAITS):
            raise ConnectionError(f"The live connection was lost {len(_WAITS) + 1} times running.") from cause
        return True

    async def _use(self, connection: LiveConnection) -> None:
        clock = asyncio.get_running_loop().time
        opened_at, sending = clock(), asyncio.create_task(self._send(connection))
        self.has_opened = True
        self._changed.notify()
        try:
            while (message := await self._receive(connection)) is not None:
                self._read(message)
                self._changed.notify()
                if self.inbox.size > MAX_QUEUED:
                    await until(self._has_room, lambda: [self.room])
        finally:
            sending.cancel()
            if clock() - opened_at > _HEALTHY:
                self._failures = 0

    def _has_room(self) -> bool:
        return self.inbox.size <= MAX_QUEUED or not self.inbox.items

    async def _send(self, connection: LiveConnection) -> None:
        try:
            await self.outbox.send_all(connection)
        except ConnectionError:
            pass  # The reader will meet it too, after what it has still to read.
        except Exception as error:
            self.end(error)

    async def _receive(self, connection: LiveConnection) -> LiveServerMessage | None:
        """None when the server has closed, or has asked us to leave and nothing is under way."""
        inbox = self.inbox
        while inbox.is_ending or self._leave_by is not None:
            try:
                async with asyncio.timeout(_NEXT_MESSAGE):
                    return await connection.receive()
            except TimeoutError:
                if inbox.is_ending:
                    inbox.end_reply()
                    self._changed.notify()
            if self._leave_by and (not inbox.is_busy or asyncio.get_running_loop().time() > self._leave_by):
                return None
        return await connection.receive()

    def _read(self, message: LiveServerMessage) -> None:
        self.inbox.read(message)
        if message.server_content or message.tool_call:
            self._failures = 0
        if (update := message.session_resumption_update) and update.new_handle:
            self._handle = update.new_handle
            self.inbox.cover(update.last_consumed_client_message_index)
        if message.go_away:
            left = float((message.go_away.time_left or "0").removesuffix("s"))
            self._leave_by = asyncio.get_running_loop().time() + max(left / 2, _NEXT_MESSAGE)
