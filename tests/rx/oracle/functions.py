"""The functions and constants that chains use. Functions.java has the same ones."""

import asyncio
import itertools
from concurrent.futures import Future

import reactivex
from reactivex.notification import Notification

from rxadk.rx import Completable, Flowable, Maybe, Single

__all__ = ["Completable", "Flowable", "Maybe", "Single", "asyncio", "reactivex"]

append = list.append


class Boom(Exception):
    pass


def fold(value):
    """Any value as a small number."""
    if isinstance(value, Notification):
        return fold(value.value) if value.kind == "N" else {"E": 5, "C": 6}[value.kind]
    if isinstance(value, list | tuple):
        total = 0
        for item in value:
            total = (total * 7 + fold(item)) % 101
        return total
    return int(value) if isinstance(value, int) else 5 if isinstance(value, Exception) else 0


def seconds(count):
    return float(count)


def optional(number):
    return number if number % 2 else None


def if_odd(value):
    return optional(fold([value]))


def finished(value):
    future = Future()
    future.set_result(value)
    return future


class AsyncItems:
    def __init__(self, delay, items):
        self._delay, self._items = delay, items

    async def __aiter__(self):
        await asyncio.sleep(self._delay)
        for item in self._items:
            yield item


def same_parity(a, b):
    return fold(a) % 2 == fold(b) % 2


def spread(value):
    return [fold([value]), 1][: fold([value]) % 3]


def plus(k):
    return lambda *args: fold(args) + k


def unless_multiple(k):
    return lambda value: fold([value]) % k != 0


def key(k):
    return lambda value: fold([value]) % k


def attempts_under(k):
    return lambda attempts, _error: attempts < k


def every(k):
    calls = itertools.count(1)
    return lambda *_: next(calls) % k == 0


def all_but_every(k):
    calls = itertools.count(1)
    return lambda _: next(calls) % k != 0


def one_of(*sources):
    return lambda *args: sources[fold(args) % len(sources)]


def in_turn(*sources):
    turns = itertools.cycle(sources)
    return lambda *_: next(turns)


def fails_on_multiple(k):
    def check(*args):
        if fold(args) % k == 0:
            raise Boom(k)
        return fold(args)

    return check


class add_one:
    """An observer of any kind, for `lift`."""

    def __init__(self, downstream):
        self._downstream = downstream

    def __getattr__(self, name):
        signal = getattr(self._downstream, name)
        return (lambda item: signal(fold([item]) + 1)) if name in ("on_next", "on_success") else signal


def recording(note):
    """The functions that leave a side effect with `note(who, what)`."""

    def log(k):
        return lambda *args: note(k, fold(args)) or k

    def emit(k, items, ending, send="on_success"):
        def run(emitter):
            emitter.set_cancellable(lambda: note(k, 0))
            for item in items:
                getattr(emitter, send)(item)
            if ending:
                emitter.on_complete() if ending == 1 else emitter.on_error(Boom(k))

        return run

    return {"log": log, "emit": emit}
