"""Waits that were stored before events named their steps go on as they would have."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rxadk import (
    App,
    DatabaseSessionService,
    FunctionTool,
    LongRunningFunctionTool,
    ParallelAgent,
    ResumabilityConfig,
    Runner,
    SequentialAgent,
)
from tests.support.core import agent, reply, texts


@pytest.fixture
def send(tmp_path):
    with closing(sqlite3.connect(tmp_path / "chat.db")) as database:
        database.executescript(Path(__file__).with_name("waits_35e6a52.sql").read_text())
    store = DatabaseSessionService(tmp_path / "chat.db")

    def send(session_id, text=None):
        tools = [
            FunctionTool(lambda: "ok", name="confirm", require_confirmation=True),
            LongRunningFunctionTool(lambda: None, name="ask"),
        ]
        both = [agent("checked", name="check"), agent("approved", name="approve", tools=tools)]
        steps = [
            agent("filed", name="file"),
            ParallelAgent("both", sub_agents=both),
            agent("paid", name="pay"),
        ]
        config = ResumabilityConfig(is_resumable=session_id in ("call", "answered_call"))
        app = App(
            name="claim", root_agent=SequentialAgent("claim", sub_agents=steps), resumability_config=config
        )
        session = store.get_session(app_name="claim", user_id="u", session_id=session_id).blocking_get()
        last = [each for event in session.events for each in event.get_function_calls()][-1]
        message = text or reply(last, {"confirmed": True})
        events = Runner(app=app, session_service=store).run(
            user_id="u", session_id=session_id, new_message=message
        )
        return [each for each in texts(events) if each]

    yield send
    store.close().blocking_await()


@pytest.mark.parametrize("session_id", ["question", "call"])
def test_an_open_wait_holds_its_workflow_and_goes_on_once(send, session_id):
    assert send(session_id, "any news?") == ["approved"]
    assert send(session_id) == ["approved", "paid"]


def test_a_call_that_no_workflow_waited_for_runs_only_its_agent(send):
    assert send("unwaited_call") == ["approved"]


def test_what_was_answered_stays_done(send):
    assert send("answered_call") == []
    with pytest.raises(ValueError, match="already answered"):
        send("answered_question")
    assert send("answered_call", "hi") == ["filed", "checked", "approved", "paid"]
