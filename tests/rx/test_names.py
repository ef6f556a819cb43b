"""The manual's table of methods is true of our types and of the RxJava jar."""

import re
import subprocess
from pathlib import Path

import pytest

from rxadk import rx
from tests.rx import java
from tests.rx.own_methods import own_methods

KINDS = ["Flowable", "Maybe", "Single", "Completable"]
MANUAL = (Path(__file__).parents[2] / "docs" / "rx.md").read_text("utf-8")


def listed(kind, column):
    """The names that the table gives `kind`. Column 0 has RxJava's, and column 1 our own."""
    table = MANUAL.partition("| On | ")[2].partition("\n\n")[0]
    rows = [line.strip("|").split("|") for line in table.splitlines()[2:]]
    mine = [cells for on, *cells in rows if f"`{kind}`" in on or on.strip() == "all four"]
    return {name for cells in mine for name in re.findall(r"`(\w+)`", cells[column])}


def in_rxjava(kind):
    command = [
        "javap",
        "-J-XX:TieredStopAtLevel=1",
        "-public",
        "-cp",
        java.SAVED.read_text(),
        f"io.reactivex.rxjava3.core.{kind}",
    ]
    names = re.findall(
        r" ([a-z]\w*)\(", subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )
    return {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name) for name in names}


@pytest.mark.parametrize("kind", KINDS)
def test_the_table_lists_every_method_and_each_has_a_docstring(kind):
    methods = own_methods(getattr(rx, kind))
    assert listed(kind, 0) | listed(kind, 1) == methods
    assert [name for name in methods if not getattr(getattr(rx, kind), name).__doc__] == []


@java.needs_java
def test_the_table_says_rightly_which_names_are_rxjavas():
    theirs = {kind: in_rxjava(kind) for kind in KINDS}
    for kind in KINDS:
        assert listed(kind, 0) - theirs[kind] == set()
        assert listed(kind, 1) & theirs[kind] == set()
