"""`rxadk serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rxadk.cli._errors import CommandError
from rxadk.cli._load import load_module, load_own_app, load_target
from rxadk.cli._model_option import BaseUrl, Model, using_model
from rxadk.cli._text import aside
from rxadk.runner import Runner
from rxadk.services import InMemorySessionService


def _option(metavar: str, help: str, envvar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=help, envvar=envvar)


def serve(
    target: Annotated[str, typer.Argument(metavar="FILE_OR_MODULE[:app]", help="An App, Runner or agent.")],
    host: Annotated[str, _option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 8000,
    ui: Annotated[bool, typer.Option("--ui", help="Serve ADK's dev UI too.")] = False,
    db: Annotated[
        str | None, _option("URL", "Keep sessions here, as in postgresql://...", "RXADK_DB")
    ] = None,
    redis: Annotated[str | None, _option("URL", "Share runs between machines here.", "RXADK_REDIS")] = None,
    data_dir: Annotated[Path, _option("FOLDER", "For all that has no other place.")] = Path(".rxadk"),
    authenticate: Annotated[str | None, _option("FILE:FUNCTION", "From a request to its user's id.")] = None,
    behind_proxy: Annotated[bool, typer.Option("--behind-proxy", help="A proxy authenticates.")] = False,
    client_state: Annotated[list[str] | None, _option("KEY", "State that such a user may write.")] = None,
    allow_host: Annotated[list[str] | None, _option("NAME", "A Host that is allowed on loopback.")] = None,
    allow_origin: Annotated[list[str] | None, _option("URL", "A site whose pages may call it.")] = None,
    model: Model = None,
    base_url: BaseUrl = None,
) -> None:
    """Serve your app over HTTP, to ADK's clients and AG-UI's. Reads the .env beside it."""
    from rxadk.server import create_app
    from rxadk.server.internal import is_loopback, listen

    if not (is_loopback(host) or authenticate or behind_proxy):
        raise CommandError(
            f"Anyone who reaches {host} could act as any user. Add --authenticate FILE:FUNCTION, "
            "or --behind-proxy if a proxy authenticates every request."
        )
    found = load_target(target)
    # A runner that is there to try the app out would lose its sessions at each restart.
    has_store = isinstance(found, Runner) and not isinstance(found.session_service, InMemorySessionService)
    app = load_own_app(target)
    api = create_app(
        found if has_store else app,
        db_url=db,
        redis_url=redis,
        data_dir=data_dir,
        authenticate=None if authenticate is None else _function(authenticate),
        behind_proxy=behind_proxy,
        client_state=client_state or (),
        allow_hosts=allow_host or (),
        allow_origins=allow_origin or (),
        ui=ui,
    )

    def announce(port: int, runner: Runner) -> None:
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        aside(f"Sessions are kept in {runner.session_service!r}")
        aside(f"Serving {runner.app_name} at {url}" + (f", with the dev UI at {url}/dev-ui/" if ui else ""))

    with using_model(app.root_agent, model, base_url):
        listen(api, host, port, announce)


def _function(target: str) -> Any:
    module, name = load_module(target)
    if not callable(function := getattr(module, name or "authenticate", None)):
        raise CommandError(f"--authenticate {target} names no function. Write it as in auth.py:authenticate.")
    return function
