import asyncio

import pytest
import reactivex
from hypothesis import given
from hypothesis import strategies as st
from reactivex import operators as ops
from reactivex.testing import TestScheduler

from rxadk import Flowable, Maybe
from rxadk.testing.marbles import DiagramError, cold, expect, expect_subscriptions, hot


def signals(source):
    scheduler, seen = TestScheduler(), []

    def note(value):
        seen.append((round(scheduler.clock * 1000, 3), value))

    source.subscribe(note, lambda _: note("#"), lambda: note("|"), scheduler=scheduler)
    scheduler.advance_to(10_000.0)
    return seen


def failure(check, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        check(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize(
    ("diagram", "expected"),
    [
        ("ab|", [(0, "a"), (1, "b"), (2, "|")]),
        ("  --a  -#", [(2, "a"), (4, "#")]),
        ("-(ab)c(d|)", [(1, "a"), (1, "b"), (2, "c"), (3, "d"), (3, "|")]),
        ("a 10ms b 1.5s c 1m d 1h |", [(0, "a"), (11, "b"), (1512, "c"), (61513, "d"), (3661514, "|")]),
        ("a1s", [(0, "a"), (1, "1"), (2, "s")]),
        ("---", []),
    ],
)
def test_the_notation(diagram, expected):
    assert signals(cold(diagram)) == expected


@pytest.mark.parametrize(
    ("diagram", "column"),
    [("--(a", 3), ("a)", 2), ("((a))", 2), ("(a-b)", 3), ("-a|b", 4), ("a#|", 3), ("-^a", 2), ("a-!", 3)],
)
def test_a_bad_diagram_names_its_column(diagram, column):
    with pytest.raises(DiagramError, match=f"column {column}:") as caught:
        cold(diagram)
    assert str(caught.value).splitlines()[-2:] == [f"    {diagram}", "^".rjust(4 + column)]


@pytest.mark.parametrize("subscription", ["^^", "!^", "^-a", "^!!"])
def test_a_bad_subscription_is_refused(subscription):
    with pytest.raises(DiagramError, match="one '\\^' and then one '!'"):
        expect(cold("a"), "a", subscription=subscription)


def test_a_cold_source_starts_again_for_each_subscriber():
    source = cold("-a-b|")
    expect(reactivex.concat(source, source), "-a-b-a-b|")
    expect_subscriptions(source, "^---!", "----^---!")


def test_a_hot_source_plays_once_from_its_zero():
    source = hot("a-^b-c-d|")
    expect(source, "-b-c-d|")
    expect(source, "---c", subscription="--^-!")
    expect_subscriptions(source, "--^-!")
    expect(source, "--------|", subscription="--------^")


def test_a_source_that_was_never_subscribed():
    first, second = cold("-(a|)"), cold("b|")
    expect(Maybe.from_observable(first).switch_if_empty(second), "-(a|)")
    expect_subscriptions(second)
    assert 'All its subscriptions: "^!"' in failure(expect_subscriptions, first)
    assert "All its subscriptions: none" in failure(expect_subscriptions, second, "^")


def test_stock_timers_and_asyncio_share_the_clock():
    async def slow():
        await asyncio.sleep(3600)
        return "b"

    source = reactivex.merge(cold("a|").pipe(ops.delay(0.005)), Maybe.from_async(slow))
    expect(source, "-----a 59m 59.994s (b|)")


def test_values_have_a_table():
    expect(cold("ab|", {"a": 1, "b": 2}).pipe(ops.scan(lambda a, b: a + b)), "pq|", {"p": 1, "q": 3})


def test_two_letters_may_name_one_value():
    expect(cold("aa|", {"a": None}), "pq|", {"p": None, "q": None})


def test_a_value_that_looks_like_an_ending_is_not_one():
    assert "values={'A': '|'}" in failure(expect, cold("a", {"a": "|"}), "|")


def test_a_letter_with_another_meaning_does_not_match_itself():
    assert "values={'A': 'a'}" in failure(expect, cold("a"), "a", {"a": 1})


def test_errors_are_compared_by_type_and_arguments():
    source = cold("#", error=ValueError("no"))
    for right in (None, ValueError, Exception, ValueError("no")):
        expect(source, "#", error=right)
    for wrong in (KeyError, KeyError("no"), ValueError("other")):
        assert "failed with ValueError('no'), not with" in failure(expect, source, "#", error=wrong)


def test_a_failure_is_drawn():
    assert failure(expect, cold("-a--b 30ms |", {"b": 7}), "-a-b|") == (
        "The stream differs from its diagram at 3ms.\n"
        '    expected  "-a-b|"\n'
        '    actual    "-a--A 30ms |"\n'
        "                  ^ first difference\n"
        "    values={'A': 7}"
    )


@given(st.lists(st.sampled_from(["-", "a", "1", "s", "m", "(ab)", " 20ms ", " 2s "]), max_size=8))
def test_the_actual_diagram_can_be_pasted(pieces):
    source = cold("".join(pieces))
    pasted = failure(expect, source, "#").splitlines()[2].split('"')[1]
    assert signals(cold(pasted)) == signals(source)


def test_an_endless_source_is_stopped_with_advice(monkeypatch):
    monkeypatch.setattr("rxadk.testing.harness._clock.MAX_STEPS", 500)
    monkeypatch.setattr("rxadk.testing.marbles._streams.MAX_STEPS", 500)
    ticks = reactivex.interval(0.002).pipe(ops.map(str))
    assert "say when to leave" in failure(expect, ticks, "--0")
    expect(ticks, "--0-1", subscription="^----!")
    assert "source.take(5)" in failure(expect, Flowable.just("a").repeat(), "a")


def test_a_source_outside_virtual_time_says_so():
    errors = []
    cold("a|").subscribe(on_error=errors.append)
    assert "needs virtual time" in str(errors[0])


def test_values_are_named_by_one_letter():
    with pytest.raises(ValueError, match="'ab' cannot name a value"):
        cold("ab", {"ab": 1})


def test_an_error_may_be_given_as_its_class():
    expect(cold("#", error=KeyError), "#", error=KeyError())
