"""The text of a pytest test for some recordings."""

import json
from collections.abc import Sequence
from pathlib import Path


def pytest_text(recordings: Path, module: str, name: str, ignore: Sequence[str]) -> str:
    """`name` is the app's, in `module`. For a folder, each recording that is in it when pytest runs is a case."""
    ignored = f", ignore={json.dumps(list(ignore), ensure_ascii=False)}" if ignore else ""
    path = json.dumps(recordings.as_posix(), ensure_ascii=False)
    imports = f"from rxadk.testing import marbles\n\nfrom {module} import {name}\n\n\n"
    if not recordings.is_dir():
        return f"{imports}def test_replay():\n    marbles.replay({path}, {name}{ignored}).expect_same()\n"
    return (
        f"from pathlib import Path\n\nimport pytest\n{imports}"
        f'FILES = sorted(Path({path}).rglob("*.jsonl"))\n\n\n'
        "def test_there_are_recordings():\n    assert FILES\n\n\n"
        '@pytest.mark.parametrize("file", FILES, ids=str)\n'
        f"def test_replay(file):\n    marbles.replay(file, {name}{ignored}).expect_same()\n"
    )
