"""Seeded chains give what RxJava gives. oracle/compare.py has the long run."""

import re

import pytest

from rxadk.rx import Completable, Flowable, Maybe, Single
from tests.rx import java
from tests.rx.oracle.chains import RULES
from tests.rx.oracle.compare import DIFFERS, SAME, compare, report
from tests.rx.own_methods import own_methods

# These start a stream, which the comparison does itself; or RxJava has nothing like them, or reads ahead for them.
NOT_IN_CHAINS = {"open", "sequence_equal", "subscribe", "subscribe_with", "test", "uncancellable"}


@java.needs_java
def test_no_chain_differs_except_by_a_named_departure():
    verdicts = compare(range(1500))
    assert not verdicts[DIFFERS], report(verdicts[DIFFERS])
    assert len(verdicts[SAME]) > 1400


@java.needs_java
def test_a_wrong_operator_is_noticed(monkeypatch):
    take = Flowable.take
    monkeypatch.setattr(Flowable, "take", lambda source, count: take(source, count + 1))
    assert compare(range(100))[DIFFERS]


@pytest.mark.parametrize("kind", [Flowable, Maybe, Single, Completable])
def test_every_method_is_in_the_generator(kind):
    rules = "\n".join(python for group in RULES.values() for python, _ in group)
    called = set(re.findall(rf"\b(?:{kind.__name__}|{kind.__name__[0]}\d?)\.(\w+)", rules))
    called |= set(re.findall(r"[x)]\.(blocking_\w+|compose)", rules))
    assert own_methods(kind) - called - NOT_IN_CHAINS == set()
