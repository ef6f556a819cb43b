"""Serving on a socket until a signal comes."""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI

from rxadk.runner import Runner
from rxadk.server._service import Service

_TIME_TO_READ = 5  # For readers to take the last frames of runs that the drain cancelled.


def listen(api: FastAPI, host: str, port: int, on_start: Callable[[int, Runner], None]) -> None:
    """Raises what stopped the start, or the closing. `on_start` is given the port."""
    service: Service = api.state.service

    class Server(uvicorn.Server):
        async def serve(self, sockets: list[socket.socket] | None = None) -> None:
            # Here rather than in uvicorn, which would turn an error into a traceback in its log.
            async with api.router.lifespan_context(api):
                gc.freeze()  # What was imported lasts as long as the process, so no collection need walk it.
                on_start(listener.getsockname()[1], service.runner)
                await super().serve(sockets)

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            if self.should_exit and sig == signal.SIGINT:  # A second Ctrl-C does not wait for the runs.
                asyncio.get_running_loop().call_soon_threadsafe(service.runs.cancel_all)
            self.should_exit = True  # uvicorn's own would raise the signal again, before the plugins close.

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # Together, so that runs with no reader share the deadline, and each reader hears how its run ended.
            await asyncio.gather(service.runs.drain(), super().shutdown(sockets))

    timeout = round(service.limits.drain_timeout) + _TIME_TO_READ
    config = uvicorn.Config(api, lifespan="off", log_level="warning", timeout_graceful_shutdown=timeout)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a chunk may wait 40 ms.
        Server(config).run([listener])
