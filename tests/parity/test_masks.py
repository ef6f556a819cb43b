"""What is hidden before two traces are compared, and what is not."""

import json

import pytest

from rxadk.parity import generate_scenario
from rxadk.parity._traces.masks import Masks
from rxadk.parity._traces.normalise import normalise

START = 1_600_000_000  # 2020-09-13
UUID, HEX = "123e4567-e89b-12d3-a456-426614174000", "0f" * 16


@pytest.mark.parametrize(
    ("java", "python"),
    [
        (f"in e-{UUID}, key_{UUID}", f"in e-{HEX}, key_{HEX}"),
        (f"adk-{UUID}", HEX),
        ("at 1600000000123", "at 1600000004567"),
        ("2020-09-13T12:26:40Z", "2020-09-13 12:26:41.250000+00:00"),
        ("rxadk.parity.ScriptedError: down", "ScriptedError: down"),
    ],
)
def test_ids_and_times_are_no_difference(java, python):
    assert Masks(START).hide(java) == Masks(START).hide(python)


@pytest.mark.parametrize(
    ("java", "python"),
    [
        (f"{UUID} {UUID}", f"{HEX} {'1e' * 16}"),  # One id twice, or two ids.
        ("1600000000123", "1600000000.123"),  # Another unit.
        ("1500000000", "1500000001"),  # Not the present.
        ("16000000001", "16000000002"),  # Not a time.
        ("2019-09-13T12:26:40Z", "2019-09-13T12:26:41Z"),
        ("a" * 64, "b" * 64),  # A hash.
    ],
)
def test_other_values_still_differ(java, python):
    assert Masks(START).hide(java) != Masks(START).hide(python)


def test_a_reading_of_the_scripted_clock_is_compared_in_either_spelling():
    hide = Masks().hide
    assert hide("2020-09-13T12:27Z") == hide("2020-09-13 12:27:00.000+00:00") != hide("2020-09-13T12:27:01Z")
    assert hide("1600000060") != hide("1600060000")


def test_a_time_that_is_a_number_stays_one():
    assert json.loads(Masks(START).hide("[1600000000.5, 1600000000500]")) == [1111111111.0, 1111111111111]


def test_an_ignored_field_goes_wherever_it_is_but_the_lines_keep_their_shape():
    result = {"result": {"id": "<id1>", "name": "t", "response": {"id": 4, "at": 5, "n": {"ms": 1}, "ms": 2}}}
    line = {"at": "store", "event": {"author": "a", "content": ["user", result]}}
    [pruned] = Masks(ignore=("id", "at", "n.ms")).without_ignored([line])
    kept = {"result": {"id": "<id1>", "name": "t", "response": {"n": {}, "ms": 2}}}
    assert pruned == {"at": "store", "event": {"author": "a", "content": ["user", kept]}}


@pytest.mark.parametrize("tool", ["lookup", "look-up", "crm.lookup"])
def test_a_retold_result_is_the_same_in_any_order_of_its_keys(tool):
    def request(result):
        content = {"role": "user", "parts": [{"text": f"[b] `{tool}` tool returned result: {result}"}]}
        return normalise([{"at": "model", "contents": [content]}], generate_scenario(0))

    assert request('{"a":1,"b":2}') == request('{"b":2,"a":1}') != request('{"b":1,"a":2}')
