"""A streaming service whose runs outlive their connections. It needs the "service" extra, and no key.

Start it with `python -m rxadk.examples.service`. The manual's page on services shows how to call it.
"""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any

from reactivex import Observable

from rxadk import (
    App,
    BaseLlm,
    BasePlugin,
    Event,
    Flowable,
    FunctionTool,
    InvocationContext,
    LlmAgent,
    LlmRequest,
    LlmResponse,
    RunConfig,
    Runner,
    StreamingMode,
)
from rxadk._extras import needs_extra
from rxadk.runner import EventsExpiredError, RunHandle
from rxadk.rx import Limiter
from rxadk.testing import ScriptedLlm

with needs_extra("service", "The example service"):
    import uvicorn
    from fastapi import Body, Depends, FastAPI, Header, HTTPException
    from fastapi.responses import StreamingResponse

# From a token to "tenant/user". A real service asks its identity provider.
DEMO_TOKENS = {"token-1": "north/user-1", "token-2": "north/user-2", "token-3": "south/user-3"}
STREAMING = RunConfig(streaming_mode=StreamingMode.SSE)


class TenantCap(BasePlugin):
    """Each tenant has so many runs at work at once. Its other runs wait, and other tenants' do not."""

    def __init__(self, runs: int) -> None:
        super().__init__("tenant_cap")
        self._limiter = Limiter(runs)

    def wrap_run(self, invocation_context: InvocationContext, source: Flowable[Event]) -> Observable[Event]:
        tenant = invocation_context.user_id.partition("/")[0]
        return source.pipe(self._limiter.for_key(tenant))


class DemoModel(BaseLlm):
    """Stands in for a real model: it calls the tool, and then answers a few words at a time."""

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Observable[LlmResponse]:
        has_result = any(part.function_response for part in llm_request.contents[-1].parts or ())
        turn = (
            ["The count ", "is finished."] if has_result else ScriptedLlm.call("count_stock", {"shelves": 5})
        )
        return Flowable.from_observable(ScriptedLlm([turn]).generate_content(llm_request, stream))


def build_app(seconds_per_shelf: float = 1.0, runs_per_tenant: int = 2) -> App:
    async def count_stock(shelves: int) -> AsyncIterator[dict[str, int]]:
        """Count the stock, shelf by shelf."""
        for shelf in range(1, shelves + 1):
            await asyncio.sleep(seconds_per_shelf)
            yield {"counted": shelf, "of": shelves}

    agent = LlmAgent("clerk", model=DemoModel("demo"), tools=[FunctionTool(count_stock, streaming=True)])
    return App(name="stock", root_agent=agent, plugins=[TenantCap(runs_per_tenant)])


def build_api(runner: Runner, tokens: Mapping[str, str] = DEMO_TOKENS) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with runner:
            yield

    async def caller(authorization: Annotated[str, Header()] = "") -> str:
        if (user_id := tokens.get(authorization.removeprefix("Bearer "))) is None:
            raise HTTPException(401, "Send the header Authorization: Bearer TOKEN.")
        return user_id

    async def own_run(run_id: str, user_id: Annotated[str, Depends(caller)]) -> RunHandle:
        run = runner.find_run(run_id)
        if (
            run is None or run.user_id != user_id
        ):  # One answer for both, so that no one learns which ids exist.
            raise HTTPException(404, "You have no such run, or it ended too long ago.")
        return run

    api = FastAPI(lifespan=lifespan)

    @api.post("/sessions/{session_id}/runs", status_code=202)
    async def start(
        session_id: str, message: Annotated[str, Body(embed=True)], user_id: Annotated[str, Depends(caller)]
    ) -> dict[str, str]:
        try:
            run = runner.start(
                user_id=user_id, session_id=session_id, new_message=message, run_config=STREAMING
            )
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return {"run_id": run.id}

    @api.get("/runs/{run_id}/events")
    async def follow(
        run: Annotated[RunHandle, Depends(own_run)], last_event_id: Annotated[int, Header(ge=0)] = 0
    ) -> StreamingResponse:
        return StreamingResponse(server_sent_events(run, last_event_id), media_type="text/event-stream")

    @api.post("/runs/{run_id}/stop", status_code=204)
    async def stop(run: Annotated[RunHandle, Depends(own_run)]) -> None:
        run.cancel()

    return api


async def server_sent_events(run: RunHandle, count: int) -> AsyncIterator[str]:
    """Each message's id is the count so far, which the client sends back as `Last-Event-ID`."""
    ending: dict[str, Any] = {}
    try:
        async with run.events(after=count).open() as events:
            async for event in events:
                count += 1
                yield f"id: {count}\ndata: {event.model_dump_json(exclude_none=True)}\n\n"
    except EventsExpiredError:
        ending["missed_events"] = True
    except Exception as error:  # Its text may hold what the client must not see.
        ending["error"] = type(error).__name__
    yield f"event: end\ndata: {json.dumps({'outcome': run.outcome, **ending})}\n\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    uvicorn.run(build_api(Runner(app=build_app(), auto_create_session=True)), host="127.0.0.1", port=port)
