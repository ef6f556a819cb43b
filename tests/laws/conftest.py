from functools import partial

import pytest

from rxadk import DatabaseSessionService
from tests.support.core import Chat
from tests.support.steps import DatabaseChat


@pytest.fixture(params=["memory", "sqlite"])
def new_chat(request, tmp_path):
    """Makes a `Chat` on each kind of store."""
    if request.param == "memory":
        yield Chat
        return
    store = DatabaseSessionService(tmp_path / "chat.db")
    yield partial(DatabaseChat, session_service=store)
    store.close().blocking_await()
