"""`rxadk run`."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from rxadk import services
from rxadk.cli._conversation import Conversation
from rxadk.cli._errors import CommandError
from rxadk.cli._load import load_own_app
from rxadk.cli._model_option import BaseUrl, Model, using_model
from rxadk.cli._printers import JsonPrinter, TextPrinter, show_edits
from rxadk.cli._text import aside
from rxadk.cli._tracing import TraceSvg, traced
from rxadk.data import RunConfig, StreamingMode
from rxadk.data.internal import new_id
from rxadk.records import detailed
from rxadk.runner import InMemoryRunner


def run(
    target: Annotated[str, typer.Argument(metavar="FILE_OR_MODULE[:app]", help="An App, Runner or agent.")],
    message: Annotated[str | None, typer.Argument(help="Leave it out to chat.")] = None,
    model: Model = None,
    base_url: BaseUrl = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
    stream: Annotated[bool, typer.Option(help="Ask the model for chunks.")] = True,
    db: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep the session here, as in sqlite:///chat.db.")
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Resume or start it in --db.")] = None,
    user: Annotated[str, typer.Option(metavar="ID", help="Whose session it is.")] = "user",
    trace: Annotated[bool, typer.Option("--trace", help="Draw a lane for each plugin, on stderr.")] = False,
    trace_svg: TraceSvg = None,
    edits: Annotated[bool, typer.Option("--edits", help="Show what each plugin changes, on stderr.")] = False,
    record: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Record it, for rxadk replay.")
    ] = None,
) -> None:
    """Run your app on one message, or chat with it. Reads the .env beside it."""
    if session and not db:
        raise CommandError("--session needs somewhere to keep it. Add: --db sqlite:///chat.db")
    if message is not None and not message.strip():
        raise CommandError("The message is empty. Give it some text, or leave it out to chat.")
    out = sys.stdout
    with ExitStack() as stack:
        if as_json:  # What the app itself prints must not break the JSON.
            stack.enter_context(redirect_stdout(sys.stderr))
        app = load_own_app(target)
        stack.enter_context(using_model(app.root_agent, model, base_url))
        store = services.DatabaseSessionService(db) if db else services.InMemorySessionService()
        stack.callback(lambda: store.close().blocking_await())
        runner = stack.enter_context(InMemoryRunner(app=app, session_service=store, auto_create_session=True))
        stack.enter_context(traced(runner, aside if trace else None, trace_svg))
        if edits:
            stack.enter_context(detailed(runner.dispatch_records).subscribe(show_edits))
        if record:
            from rxadk.plugins import RecordingPlugin

            runner.plugin_manager.register_plugin(RecordingPlugin(record, name="--record"))
        conversation = Conversation(
            runner,
            user,
            session or new_id(),
            RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE),
            JsonPrinter(out) if as_json else TextPrinter(out, app.root_agent.name),
        )
        if db and not session:
            aside(f"To come back to this conversation, add: --session {conversation.session_id}")
        if message is None:
            conversation.chat()
        else:
            conversation.say(message)
