import json
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from rxadk import LlmRequest
from rxadk.plugins.telemetry._masking import Masker, masked, masked_text


@pytest.mark.parametrize(
    "key",
    [
        "password",
        "DB_PASSWORD",
        "apiKey",
        "X-Api-Key",
        "user:api_key",
        "app:sig",
        "client_secret",
        "accessToken",
        "token",
        "Authorization",
        "Set-Cookie",
        "temp:anything",
        "aws_access_key_id",
        "private_key",
        "credentials",
    ],
)
def test_a_secret_key_is_masked_at_any_depth(key):
    assert masked({"a": [{key: {"b": "hunter2"}}]}) == {"a": [{key: "[REDACTED]"}]}


@pytest.mark.parametrize(
    "key", ["prompt_token_count", "max_tokens", "tokens", "secretary", "author", "key", "design"]
)
def test_token_counts_and_look_alikes_are_kept(key):
    assert masked({key: 7}) == {key: 7}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET /v1?q=1&api_key=hunter2&x=2", "GET /v1?q=1&api_key=[REDACTED]&x=2"),
        ('{"password": "hunter 2", "a": 1}', '{"password": "[REDACTED]", "a": 1}'),
        (r'"{\"token\": \"hunter2\"}"', r'"{\"token\": \"[REDACTED]\"}"'),
        ("error: password=hunter2", "error: password=[REDACTED]"),
        ("Authorization: Basic aHVudGVyMg==", "Authorization: [REDACTED]"),
        ("Authorization: Token abc\nHost: a", "Authorization: [REDACTED]\nHost: a"),
        ('Authorization: Digest user="a", response="b"', "Authorization: [REDACTED]"),
        ("curl -H 'Cookie: a=1; b=2' -v", "curl -H 'Cookie: [REDACTED]' -v"),
        ('{"credentials": {"a": ["b]", 7]}, "n": 1}', '{"credentials": {"a": ["[REDACTED]", 0]}, "n": 1}'),
        ("f(api_keys=('a', 'b'), n=1)", "f(api_keys=('[REDACTED]', '[REDACTED]'), n=1)"),
        ("{'password': b'hunter2'}", "{'password': '[REDACTED]'}"),
        ("pwd=(123)!abc x", "pwd=[REDACTED] x"),
        ("pwd=[]#abc x", "pwd=[REDACTED] x"),
        ("pwd=(1.a and 2 'b'", "pwd=[REDACTED] and 2 'b'"),
        ("pwd=[1]abc x", "pwd=[REDACTED] x"),
        ("postgres://a:p@ss@db/x@y", "postgres://a:[REDACTED]@db/x@y"),
        ("sent Bearer abc.def.ghi today", "sent Bearer [REDACTED] today"),
        ("postgresql://ann:hunter2@db/x", "postgresql://ann:[REDACTED]@db/x"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY----- b", "a [REDACTED] b"),
        ("a -----BEGIN PRIVATE KEY-----\nabc", "a [REDACTED]"),
        ("use sk-" + "a" * 30, "use [REDACTED]"),
        ("pwd=[a\\q1 x", "pwd=[REDACTED] x"),
        ("login gh" + "p_" + "a" * 36, "login [REDACTED]"),
        ("%3Fkey%3DAIza" + "a" * 35 + "%26", "%3Fkey%3D[REDACTED]%26"),
        ('{"pwd": 1234, "token": null}', '{"pwd": 0, "token": null}'),
        ("?key=AIza" + "a" * 35, "?key=[REDACTED]"),
    ],
)
def test_secrets_inside_text_are_masked(text, expected):
    assert masked_text(text) == expected == masked_text(expected)


@pytest.mark.parametrize(
    "text", ["I forgot my password.", "max_tokens=100", "the bearer certificates", "http://localhost:80/a@b"]
)
def test_ordinary_text_is_kept(text):
    assert masked_text(text) == text


def test_models_records_and_scalars_become_json():
    @dataclass
    class Login:
        user: str
        password: str

    value = [
        types.Part.from_bytes(data=b"abc", mime_type="image/png"),
        Login("ann", "hunter2"),
        namedtuple("Pair", "id token")(1, "hunter2"),
        {1: {Decimal("1.5")}},
        (date(2026, 1, 2), float("nan"), types.FinishReason.STOP, SecretStr("hunter2"), ValueError("no")),
    ]
    assert masked(value) == [
        {"inline_data": {"data": "<3 bytes>", "mime_type": "image/png"}},
        {"user": "ann", "password": "[REDACTED]"},
        {"id": 1, "token": "[REDACTED]"},
        {"1": ["1.5"]},
        ["2026-01-02", None, "STOP", "<SecretStr>", "ValueError: no"],
    ]


def test_a_request_is_shown_without_its_tool_objects():
    assert "tools_dict" not in masked(LlmRequest(tools_dict={"a": object()}))


def test_text_is_masked_before_it_is_cut():
    masker = Masker(20)
    assert masker.mask("postgresql://a:hunter2@db") == "postgresql://a:[REDA...[TRUNCATED]"
    assert masker.truncated


def test_a_low_limit_leaves_field_names_whole():
    assert masked({"token_count": 1, "token_limit": 2}, 5) == {"token_count": 1, "token_limit": 2}


def test_cycles_depth_and_shared_branches_end():
    cycle, deep, wide = [], [], []
    cycle += [cycle, cycle]
    for _ in range(5000):
        deep = [deep]
    for _ in range(30):
        wide = [wide, wide]
    assert masked(cycle) == ["...[TRUNCATED]"] * 2
    assert "TRUNCATED" in json.dumps(masked(deep))
    assert "TRUNCATED" in json.dumps(masked(wide))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.floats() | st.binary() | st.text(st.characters()),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=8,
    )
)
def test_anything_becomes_strict_json_in_utf8(value):
    copy = masked([value, "\ud800"])
    assert json.loads(json.dumps(copy, allow_nan=False, ensure_ascii=False).encode()) == copy
