"""ADK's dev UI, served from the installed google-adk. The panels that we do not back are given nothing to show."""

from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.routing import Route

from rxadk._extras import needs_extra
from rxadk.server._adk_json import response

_APP = "/dev/apps/{app_name}"
_NO_GRAPH = {"dotSrc": "digraph { bgcolor=transparent }"}  # With none at all, its panel would load for ever.
_ANSWERS: dict[str, object] = {
    "/config/telemetry": {"telemetry": False},
    "/dev-ui/config": {},
    _APP + "/build_graph": {"root_agent": {"name": ""}},
    _APP + "/build_graph_image": {"": _NO_GRAPH},
    _APP + "/builder": "",
    _APP + "/debug/trace/session/{session_id}": [],
    _APP + "/debug/trace/{event_id}": {},
    _APP + "/eval_results": [],
    _APP + "/eval_sets": [],
    _APP + "/metrics-info": {"metricsInfo": []},
    _APP + "/tests": [],
    _APP + "/users/{user_id}/sessions/{session_id}/events/{event_id}/graph": _NO_GRAPH,
}


def add_dev_ui(api: FastAPI) -> None:
    with needs_extra("adk", "The dev UI"):
        # Found, not imported: only its files are needed, and the import takes seconds.
        if (adk := find_spec("google.adk")) is None or adk.origin is None:
            raise ModuleNotFoundError("No module named 'google.adk'")
    for path, answer in _ANSWERS.items():
        api.routes.append(Route(path, response(answer), methods=["GET"]))

    @api.get("/dev-ui/assets/config/runtime-config.json")
    async def runtime_config(request: Request) -> Response:
        return response({"backendUrl": request.scope.get("root_path", ""), "telemetry": False})

    api.routes.append(Route("/", RedirectResponse("dev-ui/"), methods=["GET"]))
    api.mount("/dev-ui", StaticFiles(directory=Path(adk.origin).parent / "cli" / "browser", html=True))
