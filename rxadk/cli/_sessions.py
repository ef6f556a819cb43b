"""`rxadk sessions`."""

import json
from datetime import datetime
from typing import Annotated

import typer
from google.genai.types import Part

from rxadk.cli._errors import CommandError
from rxadk.cli._text import one_line
from rxadk.data import Session
from rxadk.data.internal import parts_of
from rxadk.services import DatabaseSessionService, SessionSummary
from rxadk.services.internal import encode_model
from rxadk.tracing.internal import inert


def sessions(
    db: Annotated[str, typer.Option(metavar="URL", help="The database, such as sqlite:///sessions.db.")],
    session_id: Annotated[str | None, typer.Argument(metavar="ID", help="The session to show.")] = None,
    app: Annotated[str | None, typer.Option(help="Only this app's sessions.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's sessions.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the sessions in a database, or show one with its state and events."""
    service = DatabaseSessionService(db)
    try:
        found = service.list_summaries(app_name=app, user_id=user, session_id=session_id).blocking_get()
        if session_id is None:
            lines = _listing(found, as_json)
        elif len(found) == 1 and (session := _load(service, found[0])):
            lines = _transcript(session, as_json)
        else:
            raise _not_one(session_id, found)
    finally:
        service.close().blocking_await()
    for line in lines:
        print(inert(line).replace("\n", "\\n"))  # A name must not be able to pose as another line.


def _load(service: DatabaseSessionService, one: SessionSummary) -> Session | None:
    return service.get_session(app_name=one.app_name, user_id=one.user_id, session_id=one.id).blocking_get()


def _not_one(session_id: str, found: list[SessionSummary]) -> CommandError:
    if len(found) < 2:
        return CommandError(f"There is no session {session_id!r}. Leave the id out to list the sessions.")
    choices = " or ".join(f"--app {each.app_name!r} --user {each.user_id!r}" for each in found[:5])
    return CommandError(f"{len(found)} sessions have the id {session_id!r}. Add {choices}.")


def _listing(found: list[SessionSummary], as_json: bool) -> list[str]:
    if as_json:
        return json.dumps([each._asdict() for each in found], indent=2).splitlines()
    if not found:
        return ["No sessions."]
    table = [("APP", "USER", "SESSION", "EVENTS", "UPDATED")]
    for app, user, id_, count, updated in found:
        table.append((one_line(app), one_line(user), one_line(id_), str(count), _when(updated)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _transcript(session: Session, as_json: bool) -> list[str]:
    if as_json:
        return json.dumps(json.loads(encode_model(session)), indent=2).splitlines()
    lines = [f"Session {session.id} of user {session.user_id} in app {session.app_name}"]
    lines += [f"  {key} = {value!r}" for key, value in session.state.items()]
    for event in session.events:
        lines += ["", f"{_when(event.timestamp)}  {event.author}"]
        lines += [f"  {line}" for part in parts_of(event.content) for line in _said(part).splitlines()]
        lines += [f"  error {event.error_code}: {event.error_message}"] if event.error_code else []
        lines += [f"  state {event.actions.state_delta!r}"] if event.actions.state_delta else []
    return lines


def _said(part: Part) -> str:
    if call := part.function_call:
        return f"calls {call.name}({call.args or {}!r})"
    if result := part.function_response:
        return f"{result.name} returns {result.response!r}"
    if blob := part.inline_data:
        return f"[{blob.mime_type}, {len(blob.data or b''):,} bytes]"
    if part.text is not None:
        return f"(thought) {part.text}" if part.thought else part.text.expandtabs(4)
    return repr(part.model_dump(exclude_none=True))


def _when(timestamp: float) -> str:
    try:
        return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError, OSError):  # An event's clock may be any number.
        return str(timestamp)
