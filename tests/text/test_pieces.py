"""However a text is cut or encoded, it is cleaned as the plain whole is."""

import json
import re
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import quote, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rxadk import Single
from rxadk.plugins import API_KEY, CARD_NUMBER, RedactionPlugin
from rxadk.text import Exit
from rxadk.text._edits import edited, edits_between
from rxadk.text.internal import Holdback, Screen, Screens

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
KEY = "sk-abc123xyz"
# Unbounded, between word boundaries, behind a label, ahead of one, and across lines.
PATTERNS = [r"sk-\w{6,}", r"\b\d{4}-\d{4}\b", r"(?<=pin: )\d+", r"\d\d(?= eur)", r"(?s)<k>.{1,8}?</k>"]
WORDS = [
    KEY,
    KEY * 3,
    "sk-",
    "1234",
    "-",
    "1234-5678",
    "pin: ",
    " eur",
    "<k>",
    "</k>",
    "\n",
    " ",
    "é😀",
    '"',
    "so on ",
]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=14).map("".join)
cuts = st.sets(st.integers(1, 120), max_size=25) | st.just(range(1, 300))


def split(text, cuts):
    return [text[start:end] for start, end in pairwise([0, *sorted(cuts), None]) if text[start:end]]


def streamed(plugin, pieces, **options):
    screen = Screen("guard", plugin.screen_text, plugin.hold_back, may_clean=True, is_remembered=False)
    held = Holdback(
        Exit(Screens([screen]), SimpleNamespace(session=SimpleNamespace(state={}))), "agent", **options
    )

    async def play():
        return [each for piece in pieces for each in await held.push(piece)] + await held.flush()

    return Single.from_async(play).blocking_get()


@quick
@given(old=texts, new=texts)
def test_the_edits_between_two_texts_make_the_one_of_the_other(old, new):
    assert edited(old, edits_between(old, new), [len(old)]) == [new]


@quick
@given(text=texts, cuts=cuts, keeps_pieces=st.booleans())
def test_a_stream_cut_anywhere_shows_no_character_of_a_secret(text, cuts, keeps_pieces):
    hidden = {at for each in PATTERNS for match in re.finditer(each, text) for at in range(*match.span())}
    pieces = split(text, cuts)
    out = streamed(RedactionPlugin(PATTERNS, replacement="█"), pieces, keeps_pieces=keeps_pieces)
    assert "".join(out).replace("█", "") == "".join(char for at, char in enumerate(text) if at not in hidden)
    assert not keeps_pieces or len(out) == len(pieces)


@quick
@given(text=texts, cuts=cuts, levels=st.lists(st.sampled_from(["json", "url"]), min_size=1, max_size=2))
def test_encoded_text_is_cleaned_as_its_plain_form_is_and_still_decodes(text, cuts, levels):
    plugin, encoded = RedactionPlugin([r"sk-\w{6,}", "é😀", "1234-5678"], replacement="X"), text
    for level in levels:
        encoded = json.dumps({"a": encoded, "b": ""}) if level == "json" else quote(encoded)
    for clean in (plugin.redact(encoded), "".join(streamed(plugin, split(encoded, cuts)))):
        for level in reversed(levels):
            clean = json.loads(clean)["a"] if level == "json" else unquote(clean)
        assert clean == plugin.redact(text)


@pytest.mark.parametrize("longest", [None, 1, 20])
@pytest.mark.parametrize(
    ("pattern", "secret"),
    [
        (API_KEY, "AI" + "za" + "Fake" * 9),
        (CARD_NUMBER, "4111 - 1111 - 1111 - 1111"),
        (r"\S+@\S+", "a" * 500 + "@b"),
    ],
)
def test_the_patterns_decide_how_much_is_held_back(pattern, secret, longest):
    out = streamed(RedactionPlugin(pattern, longest=longest), f"Now use this one of mine: {secret} for it")
    assert "".join(out) == "Now use this one of mine: [REDACTED] for it" and len(out) > 2


def test_one_long_secret_is_not_read_again_for_every_piece():
    class Counting(RedactionPlugin):
        read = 0

        def hold_back(self, text, origin):
            self.read += len(text)
            return super().hold_back(text, origin)

    plugin = Counting(r"sk-\w{6,}", replacement="#")
    assert "".join(streamed(plugin, "a sk-" + "x" * 20_000 + " b")) == "a # b"
    assert plugin.read < 5 * 20_000
