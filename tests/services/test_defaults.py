"""Who may open a store's files, and which names a store takes."""

import os
import sqlite3
from contextlib import closing

import pytest
from google.genai.types import Part

from rxadk import InMemorySessionService
from rxadk.services import FileArtifactService, InMemoryArtifactService
from rxadk.services._codec import digest

KEY = {"app_name": "app", "user_id": "u", "session_id": "s"}


@pytest.fixture
def open_umask():
    if os.name != "posix":
        pytest.skip("needs POSIX permissions")
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder):
    return {path.name: path.stat().st_mode & 0o777 for path in folder.rglob("*")}


async def test_a_new_database_is_private_with_all_its_files(tmp_path, connect, open_umask):
    service = connect(tmp_path / "new" / "folder" / "s.db")
    async with service.hold_session(**KEY):
        await service.create_session(**KEY)
    files = dict.fromkeys(["s.db", "s.db-wal", "s.db-shm", "s.db-locks"], 0o600)
    assert modes(tmp_path) == files | {"new": 0o700, "folder": 0o700}


async def test_a_database_that_its_owner_shares_stays_shared(tmp_path, connect, open_umask):
    (tmp_path / "s.db").touch(0o660)
    async with (service := connect(tmp_path / "s.db")).hold_session(**KEY):
        await service.create_session(**KEY)
    assert set(modes(tmp_path).values()) == {0o660}


async def test_artifacts_are_private_with_all_their_folders(tmp_path, open_umask):
    store = FileArtifactService(tmp_path / "new" / "root")
    await store.save_artifact(**KEY, filename="a", artifact=Part(text="x"))
    found = modes(tmp_path)
    assert found.pop("0.jsonl") == 0o600 and set(found.values()) == {0o700}


@pytest.mark.parametrize("name", KEY)
async def test_an_empty_name_is_refused(name, connect, tmp_path):
    key = KEY | {name: ""}
    for service in (InMemorySessionService(), connect("sqlite://")):
        for call in (
            service.create_session,
            service.get_session,
            service.delete_session,
            service.hold_session,
        ):
            with pytest.raises(ValueError, match=f"{name} is empty"):
                await call(**key)
        if name != "session_id":
            with pytest.raises(ValueError, match=f"{name} is empty"):
                await service.list_sessions(app_name=key["app_name"], user_id=key["user_id"])
    for artifacts in (InMemoryArtifactService(), FileArtifactService(tmp_path)):
        with pytest.raises(ValueError, match="not empty"):
            await artifacts.save_artifact(**key, filename="a", artifact=Part(text="x"))


async def test_a_session_that_was_stored_under_an_empty_name_can_be_read_and_deleted(tmp_path, connect):
    await (service := connect(tmp_path / "s.db")).create_session(**KEY)
    with closing(sqlite3.connect(tmp_path / "s.db")) as connection, connection:
        connection.execute("UPDATE rxadk_sessions SET user_id = '', id = ?", [digest("app", "", "s")])
    assert (await service.get_session(**KEY | {"user_id": ""})).id == "s"
    assert len((await service.list_sessions(app_name="app", user_id="")).sessions) == 1
    await service.delete_session(**KEY | {"user_id": ""})
    assert (await service.list_sessions(app_name="app")).sessions == []
