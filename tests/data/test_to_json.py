import datetime
from decimal import Decimal

import pytest
from google.genai.types import Part

from rxadk.data.internal import to_json


class Opaque:
    def __str__(self):
        return "opaque"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"é": [1, None]}, '{"é": [1, null]}'),
        ([float("nan"), float("inf")], "[null, null]"),
        ({datetime.date(2025, 1, 2): {Decimal("1.50")}}, '{"2025-01-02": ["1.50"]}'),
        (b"\xff", '"_w=="'),
        (Part(text="hi"), '{"text": "hi"}'),
        ([Opaque()], '["opaque"]'),
        ({"\ud800": "\ud800"}, '{"\ud800": "\ud800"}'),
    ],
    ids=["letters", "nan", "keys", "bytes", "model", "opaque", "surrogate"],
)
def test_any_value_has_a_text(value, text):
    assert to_json(value) == text
