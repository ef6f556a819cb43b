"""`create_app`."""

import os
import platform
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

import rxadk
from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.runner import Runner
from rxadk.server import _ag_ui_route, _artifact_routes, _live_route, _run_routes, _session_routes
from rxadk.server._access import Access, Authenticate
from rxadk.server._dev_ui import add_dev_ui
from rxadk.server._front import Front
from rxadk.server._limits import Limits
from rxadk.server._log import Log
from rxadk.server._log_sqlite import SqliteLog
from rxadk.server._runs import Runs
from rxadk.server._service import Service
from rxadk.server._streams import RUN_ID
from rxadk.services import (
    DatabaseSessionService,
    FileArtifactService,
    InMemoryMemoryService,
    InMemorySessionService,
)


def create_app(
    app: App | BaseAgent | Runner,
    *,
    db_url: str | None = None,
    redis_url: str | None = None,
    data_dir: str | os.PathLike[str] = ".rxadk",
    authenticate: Authenticate | None = None,
    behind_proxy: bool = False,
    client_state: Iterable[str] = (),
    allow_hosts: Iterable[str] = (),
    allow_origins: Iterable[str] = (),
    ui: bool = False,
    limits: Limits | None = None,
) -> FastAPI:
    """An ASGI app with ADK's routes and AG-UI's. Its shutdown drains the runs, and then closes the runner.

    Args:
        app: What to serve. A `Runner` brings its own stores.
        db_url: Where sessions are kept, if not in `data_dir`.
        redis_url: Where runs in flight are kept, so that workers on several machines share them.
        data_dir: A folder, made private, for whatever has no other place: sessions, artifacts and runs.
        authenticate: From a request to its user's id, or to None to refuse it. It may be async.
        behind_proxy: Serve other machines with no `authenticate`, because a proxy checks every request.
        client_state: The state keys that an authenticated client may write.
        allow_hosts: Names besides localhost under which the server is reached on loopback, as by a proxy.
        allow_origins: The origins of other sites whose pages may call it.
        ui: Serve ADK's dev UI too, from the installed google-adk.
        limits: Sizes, counts and times.
    """
    limits, folder = limits or Limits(), Path(data_dir).expanduser().absolute()
    access = Access(authenticate, behind_proxy, client_state, allow_hosts, allow_origins)
    if isinstance(app, Runner) and db_url:
        raise ValueError("A Runner has its own session_service. Leave db_url out, or serve its App.")
    if redis_url and not (db_url or isinstance(app, Runner)):
        raise ValueError(
            "Workers that share runs must share sessions too. Add a db_url (--db postgresql://...)."
        )
    runner = app if isinstance(app, Runner) else _new_runner(app, db_url, folder)
    runs = Runs(_new_log(runner, redis_url, folder, limits), limits)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if runner is not app:
                stack.push_async_callback(runner.session_service.close)
            stack.push_async_callback(runs.close)
            await stack.enter_async_context(runner)
            # A store that cannot be reached stops the start, rather than the first request.
            await runner.session_service.get_session(app_name=runner.app_name, user_id="-", session_id="-")
            await runs.open()
            stack.push_async_callback(runs.drain)
            yield

    api = FastAPI(lifespan=lifespan, openapi_url=None)
    api.state.service = Service(runner, runs, limits)
    for routes in (_run_routes, _live_route, _ag_ui_route, _session_routes, _artifact_routes):
        api.include_router(routes.router)
    _add_descriptions(api, runner)
    if ui:
        add_dev_ui(api)
    api.add_middleware(Front, access=access, limits=limits)
    if access.origins:  # Outermost, since a browser's preflight request has no credentials.
        api.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_credentials=True,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[RUN_ID],
        )
    return api


def _add_descriptions(api: FastAPI, runner: Runner) -> None:
    @api.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/version")
    async def versions() -> dict[str, str]:
        return {
            "version": rxadk.__version__,
            "language": "python",
            "language_version": platform.python_version(),
        }

    @api.get("/list-apps")
    async def list_apps(detailed: bool = False) -> Any:
        agent = runner.agent
        about = {"name": runner.app_name, "rootAgentName": agent.name, "description": agent.description}
        return {"apps": [about | {"language": "python"}]} if detailed else [runner.app_name]


def _new_runner(app: App | BaseAgent, db_url: str | None, folder: Path) -> Runner:
    if not isinstance(app, App | BaseAgent):
        raise TypeError(f"create_app takes an App, an agent or a Runner, not a {type(app).__name__}.")
    return Runner(
        app=app if isinstance(app, App) else App(name=app.name, root_agent=app),
        session_service=DatabaseSessionService(db_url or _private_file(folder, "sessions.db")),
        artifact_service=FileArtifactService(_private(folder) / "artifacts"),
        memory_service=InMemoryMemoryService(),
        keep_runs_for=10,  # Readers use the log, so a handle need only last until it is copied there.
    )


def _new_log(runner: Runner, redis_url: str | None, folder: Path, limits: Limits) -> Log:
    if redis_url:
        from rxadk.server._log_redis import RedisLog

        return RedisLog(redis_url, limits)
    if isinstance(runner.session_service, InMemorySessionService):  # Runs must not outlast their sessions.
        return SqliteLog(None, limits)
    return SqliteLog(_private_file(folder, "runs-1.db"), limits)


def _private(folder: Path) -> Path:
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def _private_file(folder: Path, name: str) -> Path:
    path = _private(folder) / name
    if not path.exists():  # Closing a file that SQLite has open in this process would drop its locks.
        path.touch(mode=0o600)
    return path
