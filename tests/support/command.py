"""Running the `rxadk` command in this process, in an empty folder, and undoing what it imports and sets."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from rxadk.cli import main
from tests.support.modules import forget_modules_in

HEADER = "from rxadk import *\nfrom rxadk.testing import ScriptedLlm\n"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def write(name, code):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(HEADER + code, encoding="utf-8")


@pytest.fixture
def rxadk(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RXADK_DEBUG", raising=False)
    monkeypatch.setattr(logging.lastResort, "formatter", None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def command(*arguments, stdin="", terminal=False):
        lines = io.StringIO(stdin)
        lines.isatty = lambda: terminal
        with (
            mock.patch.dict(os.environ),
            mock.patch.multiple(sys, stdin=lines, path=list(sys.path)),
            pytest.raises(SystemExit) as ending,
        ):
            main(arguments)
        forget_modules_in(tmp_path)
        return Result(ending.value.code, *capsys.readouterr())

    return command
