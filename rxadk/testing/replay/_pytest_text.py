"""The text of a pytest test for some recordings."""

from collections.abc import Sequence
from pathlib import Path


def pytest_text(recordings: Path, target: str, ignore: Sequence[str]) -> str:
    """For a folder, each recording that is in it when pytest runs is a case."""
    ignored = f", ignore={list(ignore)!r}" if ignore else ""
    imports = "from rxadk.cli import load_app\nfrom rxadk.testing import marbles\n"
    check = f"load_app({target!r}){ignored}).expect_same()\n"
    if not recordings.is_dir():
        return f"{imports}\n\ndef test_replay():\n    marbles.replay({recordings.as_posix()!r}, {check}"
    return (
        f"from pathlib import Path\n\nimport pytest\n{imports}\n"
        f"FILES = sorted(Path({recordings.as_posix()!r}).rglob('*.jsonl'))\n\n\n"
        "def test_there_are_recordings():\n    assert FILES\n\n\n"
        "@pytest.mark.parametrize('file', FILES, ids=str)\n"
        f"def test_replay(file):\n    marbles.replay(file, {check}"
    )
