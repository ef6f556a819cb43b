"""`mypy --strict` accepts a user's hooks in every style, and catches a wrong answer type."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import rxadk

SAMPLES = Path(__file__).parent / "typed"

# Following these is most of mypy's work, and no line of the samples depends on them.
CONFIG = """
[mypy]
strict = True
follow_imports = silent
mypy_path = {source}
[mypy-google.*,sqlalchemy.*,openai.*,mcp.*,opentelemetry.*,limits.*,fastapi.*,httpx.*,pytest.*]
follow_imports = skip
"""


def test_only_the_marked_lines_are_reported(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(CONFIG.format(source=Path(rxadk.__file__).parents[1]))
    files = sorted(SAMPLES.glob("*.py"))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *files], cwd=tmp_path, capture_output=True, text=True
    )
    reported = {(name, int(line)) for name, line in re.findall(r"(\w+)\.py:(\d+): error", done.stdout)}
    marked = {
        (file.stem, number)
        for file in files
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if line.endswith("# wrong")
    }
    assert marked
    assert reported == marked, done.stdout + done.stderr
