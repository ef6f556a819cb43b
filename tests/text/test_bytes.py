"""Bytes that hold text are screened as that text."""

import pytest

from rxadk.plugins import RedactionPlugin
from tests.support.core import Chat, agent, call


@pytest.mark.parametrize(
    ("written", "stored"), [(b"id EMP-123456", b"id [REDACTED]"), (b"\x89PNG\xff", b"\x89PNG\xff")]
)
def test_bytes_in_state(written, stored):
    def save(tool_context):
        tool_context.state["v"] = written

    chat = Chat(agent(call("save"), "Saved.", tools=[save]), RedactionPlugin(r"EMP-\d{6}"))
    chat.ask()
    assert chat.session.state["v"] == stored
