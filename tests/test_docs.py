"""Runs every example in the README and docs/.

A page's `python` blocks run in order in one namespace, in an empty folder, and their `test_*` functions are
called. A following `text output` block is what they must print. `title="name"` also saves a block as a file.
The `$ rxadk`, `$ pytest` and `$ python` lines of `console` blocks are run; `# fails` expects a failure.
"""

import ast
import asyncio
import contextlib
import inspect
import io
import re
import runpy
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

from rxadk.testing import check_session_service

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PROGRAMS = {"rxadk": ["-c", "from rxadk.cli import main; main()"], "pytest": ["-m", "pytest"], "python": []}


def run_python(code, page, namespace, loop):
    before = dict(namespace)
    compiled = compile(code, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    results = [eval(compiled, namespace)]
    if inspect.iscoroutine(results[0]):
        loop.run(results.pop())
    for name, test in list(namespace.items()):
        is_new_test = name.startswith("test_") and test is not before.get(name)
        if is_new_test and not inspect.signature(test).parameters and inspect.iscoroutine(result := test()):
            loop.run(result)


def run_console(block):
    for line in re.findall(r"^\$ (.*)$", block, re.MULTILINE):
        program, *arguments = shlex.split(line, comments=True)
        done = subprocess.run(
            [sys.executable, *PROGRAMS[program], *arguments],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        assert (done.returncode != 0) == line.endswith("# fails"), f"{line}\n{done.stdout}\n{done.stderr}"


def marked(page):
    """Each command is a new process, which takes seconds to start."""
    has_commands = "```console" in page.read_text(encoding="utf-8") or page.name == "adk.md"
    marks = [pytest.mark.slow, pytest.mark.timeout(600)] if has_commands else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "docs_page", module := types.ModuleType("docs_page"))
    printed = None
    with asyncio.Runner() as loop:
        for language, info, body in BLOCK.findall(page.read_text(encoding="utf-8")):
            if title := re.search(r'title="([^"]+)"', info):
                Path(title[1]).write_text(body, encoding="utf-8")
            if language == "python":
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    run_python(body, page, vars(module), loop)
                printed = output.getvalue()
            elif language == "console":
                run_console(body)
            elif info.strip() == "output":
                assert [line.rstrip() for line in printed.splitlines()] == body.splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_store_keeps_the_contract():
    check_session_service(runpy.run_path(str(ROOT / "docs" / "dict_store.py"))["DictStore"]())


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
