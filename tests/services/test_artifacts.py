import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.genai.types import Part

from rxadk.services import FileArtifactService, InMemoryArtifactService

OWNER = {"app_name": "app", "user_id": "u", "session_id": "s"}
FILE = OWNER | {"filename": "a.txt"}
NAMES = [
    "../../x",
    "/x",
    "..",
    ".",
    "a/b",
    "a\\b",
    "a_b",
    "A_b",
    "C:x",
    "NUL",
    "n\x00\n",
    "é🙂\ud800",
    "x" * 999,
]


@pytest.fixture(params=["memory", "files"])
def store(request, tmp_path):
    return InMemoryArtifactService() if request.param == "memory" else FileArtifactService(tmp_path / "root")


async def test_each_save_is_a_new_version(store):
    parts = [Part.from_bytes(data=bytes(range(256)), mime_type="image/png")]
    parts += [Part(text=f"{number}\r\n\u2028\x00") for number in range(11)]
    assert [await store.save_artifact(**FILE, artifact=part) for part in parts] == list(range(12))
    assert await store.list_versions(**FILE) == list(range(12))
    loaded = [await store.load_artifact(**FILE, version=version) for version in (None, 0, 12, -1)]
    assert loaded == [parts[-1], parts[0], None, None]


async def test_user_artifacts_are_shared_by_one_users_sessions(store):
    for name in ("a.txt", "user:b.txt"):
        await store.save_artifact(**OWNER, filename=name, artifact=Part(text="x"))
    changes = [{}, {"session_id": "user"}, {"user_id": "v"}, {"app_name": "other"}]
    listed = [await store.list_artifact_keys(**OWNER | change) for change in changes]
    assert listed == [["a.txt", "user:b.txt"], ["user:b.txt"], [], []]


async def test_deleting_takes_every_version(store):
    await store.delete_artifact(**FILE)
    for _ in range(2):
        await store.save_artifact(**FILE, artifact=Part(text="x"))
    await store.delete_artifact(**FILE)
    assert (await store.load_artifact(**FILE), await store.list_artifact_keys(**OWNER)) == (None, [])
    assert await store.save_artifact(**FILE, artifact=Part(text="x")) == 0


async def test_only_a_part_can_be_saved(store):
    with pytest.raises(TypeError, match=r"'a\.txt' must be a Part"):
        await store.save_artifact(**FILE, artifact=b"raw")


@pytest.mark.parametrize("field", FILE)
async def test_no_name_escapes_the_folder_or_meets_another(field, tmp_path):
    store = FileArtifactService(root := tmp_path / "deep" / "down" / "root")
    for name in NAMES:
        assert await store.save_artifact(**FILE | {field: name}, artifact=Part(text=name)) == 0
    assert [(await store.load_artifact(**FILE | {field: name})).text for name in NAMES] == NAMES
    assert await store.list_artifact_keys(**OWNER) == (sorted(NAMES) if field == "filename" else [])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len({str(path).lower() for path in files if path.is_relative_to(root)}) == len(files) == len(NAMES)


def test_writers_at_once_each_get_a_version_of_their_own(tmp_path):
    def save(number):
        return (
            FileArtifactService(tmp_path)
            .save_artifact(**FILE, artifact=Part(text=str(number)))
            .blocking_get()
        )

    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(save, range(40)))
    load = FileArtifactService(tmp_path).load_artifact
    assert [int(load(**FILE, version=version).blocking_get().text) for version in versions] == list(range(40))


async def test_a_failed_write_leaves_the_last_version_and_no_file(tmp_path, monkeypatch):
    store = FileArtifactService(tmp_path)
    await store.save_artifact(**FILE, artifact=Part(text="good"))

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        await store.save_artifact(**FILE, artifact=Part(text="bad"))
    assert (await store.load_artifact(**FILE)).text == "good"
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["0.jsonl"]


async def test_other_files_in_the_folder_are_ignored(tmp_path):
    store = FileArtifactService(tmp_path)
    await store.save_artifact(**FILE, artifact=Part(text="x"))
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (folder / ".DS_Store").touch()
    assert (await store.list_artifact_keys(**OWNER), await store.list_versions(**FILE)) == (["a.txt"], [0])


async def test_a_damaged_version_is_named(tmp_path):
    await (store := FileArtifactService(tmp_path)).save_artifact(**FILE, artifact=Part(text="x"))
    next(tmp_path.rglob("0.jsonl")).write_text('"a.txt"\n')
    with pytest.raises(ValueError, match=r"'a\.txt' is damaged.*0\.jsonl"):
        await store.load_artifact(**FILE)
