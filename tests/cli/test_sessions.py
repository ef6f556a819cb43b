import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from google.genai.types import Content, Part

from rxadk import DatabaseSessionService, Event
from tests.support.command import write

DB = ("--db", "sqlite:///chat.db")
APP = """
def look(order: int, tool_context):
    "Looks an order up."
    tool_context.state["order"] = order
    return {"status": "sent"}

turns = [ScriptedLlm.call("look", {"order": 7}), lambda request: f"I see {len(request.contents)} messages."]
app = App(name="shop", root_agent=LlmAgent(name="clerk", model=ScriptedLlm(turns), tools=[look]))
"""


@pytest.fixture
def chat(rxadk):
    write("shop.py", APP)
    return lambda *options: rxadk("run", "shop.py", "Where is it?", *DB, *options)


def test_a_resumed_conversation_is_listed_and_shown(rxadk, chat):
    chat("--session", "first")
    assert "I see 7 messages." in chat("--session", "first").out
    header, row = rxadk("sessions", *DB).out.splitlines()
    assert (header.split()[:4], row.split()[:4]) == (
        ["APP", "USER", "SESSION", "EVENTS"],
        ["shop", "user", "first", "8"],
    )
    shown = rxadk("sessions", "first", *DB).out
    expected = [
        "  order = 7",
        "  Where is it?",
        "  calls look({'order': 7})",
        "  look returns {'status': 'sent'}",
    ]
    assert set(expected) <= set(shown.splitlines())


def test_json_has_the_same_facts(rxadk, chat):
    chat("--session", "first")
    [row] = json.loads(rxadk("sessions", *DB, "--json").out)
    session = json.loads(rxadk("sessions", "first", *DB, "--json").out)
    assert (row["id"], row["event_count"], session["state"], len(session["events"])) == (
        "first",
        4,
        {"order": 7},
        4,
    )


def test_an_id_must_name_one_session(rxadk, chat):
    for user in ("ann", "bo"):
        chat("--session", "first", "--user", user)
    assert "--app 'shop' --user 'ann' or --app 'shop' --user 'bo'" in rxadk("sessions", "first", *DB).err
    assert rxadk("sessions", "first", *DB, "--user", "bo").out.startswith(
        "Session first of user bo in app shop"
    )
    assert "There is no session 'second'" in rxadk("sessions", "second", *DB).err
    assert rxadk("sessions", *DB, "--app", "other").out == "No sessions.\n"


def test_looking_makes_and_changes_nothing(rxadk):
    missing = rxadk("sessions", *DB)
    assert (missing.status, list(Path().iterdir())) == (1, [])
    with closing(sqlite3.connect("chat.db")) as connection:
        connection.execute("CREATE TABLE theirs (a)")
    before = Path("chat.db").read_bytes()
    assert all("no rxadk session database" in each.err for each in (missing, rxadk("sessions", *DB)))
    assert Path("chat.db").read_bytes() == before


def test_stored_text_cannot_drive_the_terminal(rxadk):
    odd, service = "a\x1b[2J\nb\x9b\u202e", DatabaseSessionService(DB[1])
    session = service.create_session(
        app_name=odd, user_id=odd, session_id=odd, state={odd: odd}
    ).blocking_get()
    parts = [Part(text=f"{odd}\ud800"), Part.from_bytes(data=b"\xff" * 2000, mime_type=odd)]
    service.append_event(session, Event(author=odd, content=Content(parts=parts))).blocking_get()
    service.close().blocking_await()
    for arguments in ((), (odd,), ("--json",), (odd, "--json")):
        lines = rxadk("sessions", *DB, *arguments).out.split("\n")
        assert len(lines) > 2 and all(line.isprintable() and not line.startswith("b") for line in lines)
