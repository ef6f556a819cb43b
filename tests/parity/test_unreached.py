"""The file of accepted lines."""

import pytest

from rxadk.parity import ParityError
from rxadk.parity._port.source import SourceLine
from rxadk.parity._unreached import Unreached, accepted_in

GOOD = "'A.java:2: f(\"é\");' = 'dead'\n\n'A.java:3: g();' = ' '\n"


def read(tmp_path, data):
    (file := tmp_path / "a.parity.toml").write_bytes(data)
    return accepted_in(file)


@pytest.mark.parametrize(
    "data", [GOOD.encode(), f"version = 1\n{GOOD}".replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_only_a_line_with_a_reason_is_accepted(tmp_path, data):
    assert read(tmp_path, data) == {'A.java:2: f("é");': "dead"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GOOD.encode("utf-16"), "is not UTF-8"),
        (b"A.java:2 = 'dead'", "is not valid TOML.*line 1"),
        (b"'g();' = 'dead'", "as the report does"),
        (b"version = 2", "is of version 2"),
    ],
)
def test_a_fault_is_named(tmp_path, data, message):
    with pytest.raises(ParityError, match=message):
        read(tmp_path, data)


def test_an_entry_follows_its_line_unless_another_reads_the_same(tmp_path):
    (file := tmp_path / "A.java").write_text("g();\n  f();\ng();\n")
    (accepted := tmp_path / "a.parity.toml").write_text(
        "'A.java:9: f();' = 'moved'\n'A.java:1: g();' = 'dead'"
    )
    unreached = Unreached([file], accepted)
    gaps = unreached.gaps([SourceLine("A.java", number, "never ran") for number in (1, 2, 3)])
    assert list(unreached.accepted.values()) == ["dead", "moved"]
    assert gaps[1:] == ["""  'A.java:3: g();' = ""  # never ran"""]
