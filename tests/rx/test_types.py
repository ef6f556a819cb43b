"""`mypy --strict` accepts a user's hooks in every style, and catches a wrong answer type."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_only_the_marked_lines_are_reported():
    pytest.importorskip("mypy")
    files = sorted(Path(__file__).with_name("typed").glob("*.py"))
    # From the root, to share the cache of the project's own run of mypy.
    done = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True, text=True)
    reported = {(name, int(line)) for name, line in re.findall(r"typed.(\w+)\.py:(\d+): error", done.stdout)}
    marked = {
        (file.stem, number)
        for file in files
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if line.endswith("# wrong")
    }
    assert marked
    assert reported == marked, done.stdout + done.stderr
