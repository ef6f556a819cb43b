"""Marbles for one stream."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from reactivex import Observable, operators
from reactivex.abc import DisposableBase, ObserverBase, SchedulerBase
from reactivex.disposable import CompositeDisposable, Disposable, SingleAssignmentDisposable
from reactivex.scheduler import VirtualTimeScheduler
from reactivex.subject import Subject

from rxadk.rx.internal import subscription_scheduler
from rxadk.testing.harness import MAX_STEPS, Clock, duration_text, schedule_at, time_on
from rxadk.testing.marbles import _update
from rxadk.testing.marbles._notation import Failure, Values, checked_error, checked_values
from rxadk.testing.marbles._stream_notation import Marble, draw, in_frames, read_signals, read_subscription


class MarbleSource(Observable[Any]):
    """Plays a diagram on its subscriber's virtual clock, and logs the subscriptions made on the latest one."""

    def __init__(self, diagram: str, values: Values, error: Failure, is_hot: bool) -> None:
        super().__init__()
        self._signals = read_signals(diagram, is_hot=is_hot)
        self._values = checked_values(values)
        self._error = checked_error(error) or RuntimeError("error")
        self._is_hot = is_hot
        self._clock: SchedulerBase | None = None
        self._subject: Subject[Any] = Subject()
        self.subscriptions: list[list[Marble]] = []

    def _subscribe_core(
        self, observer: ObserverBase[Any], scheduler: SchedulerBase | None = None
    ) -> DisposableBase:
        clock = _virtual_clock(scheduler)
        if clock is not self._clock:
            self._clock, self._subject, self.subscriptions = clock, Subject(), []
            if self._is_hot:
                self._play(self._subject, clock, 0)
        self.subscriptions.append(log := [Marble(time_on(clock), "^")])
        playing = (
            self._subject.subscribe(observer) if self._is_hot else self._play(observer, clock, time_on(clock))
        )
        return CompositeDisposable(playing, Disposable(lambda: log.append(Marble(time_on(clock), "!"))))

    def _play(self, observer: ObserverBase[Any], clock: SchedulerBase, zero: int) -> DisposableBase:
        def send(symbol: str) -> None:
            if symbol == "|":
                observer.on_completed()
            elif symbol == "#":
                observer.on_error(self._error)
            else:
                observer.on_next(self._values.get(symbol, symbol))

        # A hot source that has ended says so to late subscribers, as a subject does.
        now = time_on(clock)
        due = [each for each in self._signals if zero + each.time >= now or each.symbol in "|#"]
        return CompositeDisposable(
            [schedule_at(clock, max(now, zero + time), partial(send, symbol)) for time, symbol in due]
        )


def _virtual_clock(given: SchedulerBase | None) -> SchedulerBase:
    for scheduler in (given, subscription_scheduler.get()):
        if isinstance(scheduler, VirtualTimeScheduler):
            return scheduler
    raise RuntimeError(
        "A marble source needs virtual time. Use it under marbles.expect(...) or marbles.run(...), "
        "or subscribe with scheduler=TestScheduler()."
    )


def cold(diagram: str, values: Values = None, error: Failure = None) -> MarbleSource:
    """A source that plays `diagram` from its start for each subscriber."""
    return MarbleSource(diagram, values, error, is_hot=False)


def hot(diagram: str, values: Values = None, error: Failure = None) -> MarbleSource:
    """A source that plays `diagram` once, whoever listens. `^` marks time zero."""
    return MarbleSource(diagram, values, error, is_hot=True)


def expect(
    source: Observable[Any],
    diagram: str,
    values: Values = None,
    error: Failure = None,
    *,
    subscription: str = "^",
) -> None:
    """Subscribe to `source` in virtual time, and assert that it does what `diagram` shows."""
    __tracebackhide__ = True
    if not isinstance(source, Observable):
        raise TypeError(
            f"marbles.expect takes an observable, not a {type(source).__name__}. For a run, write run.expect(diagram)."
        )
    expected, legend = in_frames(read_signals(diagram)), _Legend(values)
    start, end = read_subscription(subscription)
    signals, failure = _observe(source, start or 0, end)
    hints = itertools.chain((marble.symbol for marble in expected), itertools.repeat(""))
    actual = in_frames(
        Marble(time, symbol or legend.letter(value, hint, diagram))
        for (time, symbol, value), hint in zip(signals, hints, strict=False)
    )
    if actual == expected:
        _update.keep(diagram)
    elif legend.added or not _update.replace(diagram, draw(actual)[0]):
        added = f"\n    values={legend.added!r:.2000}" if legend.added else ""
        failed = f"\n    # is {failure!r}" if failure else ""
        raise AssertionError(_difference("stream", expected, actual) + added + failed) from failure
    if failure is not None and not is_expected(failure, error):
        raise AssertionError(f"The stream failed with {failure!r}, not with {error!r}.") from failure


def expect_subscriptions(source: MarbleSource, *diagrams: str) -> None:
    """Assert the subscriptions that `source` had in the last test: one diagram each. `"-----"` is none."""
    __tracebackhide__ = True
    if not isinstance(source, MarbleSource):
        raise TypeError("Only a source from marbles.cold(...) or marbles.hot(...) logs its subscriptions.")
    wanted = [marbles for marbles in map(_subscription_marbles, diagrams) if marbles]
    got = [in_frames(log) for log in source.subscriptions]
    for number, (expected, actual) in enumerate(itertools.zip_longest(wanted, got), 1):
        if expected != actual:
            paste = ", ".join(f'"{draw(log)[0]}"' for log in got) or "none"
            difference = _difference(f"source's subscription {number}", expected or [], actual or [])
            raise AssertionError(f"{difference}\n    All its subscriptions: {paste}")


def is_expected(error: Exception, expected: Failure) -> bool:
    """Any error for None, an instance for a class, and the same type and arguments for an exception."""
    if expected is None or isinstance(expected, type):
        return isinstance(error, expected or Exception)
    return error is expected or (type(error) is type(expected) and error.args == expected.args)


def _subscription_marbles(diagram: str) -> list[Marble]:
    start, end = read_subscription(diagram)
    if start is None and end is None:
        return []
    return in_frames([Marble(start or 0, "^")] + ([] if end is None else [Marble(end, "!")]))


def _observe(
    source: Observable[Any], start: int, end: int | None
) -> tuple[list[tuple[int, str, Any]], Exception | None]:
    clock, subscription = Clock(), SingleAssignmentDisposable()
    signals: list[tuple[int, str, Any]] = []

    def note(symbol: str, value: Any = None) -> None:
        signals.append((clock.micros, symbol, value))

    def subscribe() -> None:
        subscription.disposable = source.pipe(operators.take(MAX_STEPS)).subscribe(
            partial(note, ""), partial(note, "#"), partial(note, "|"), scheduler=clock
        )

    clock.at(start, subscribe)
    if end is not None:
        clock.at(end, subscription.dispose)
    clock.play(
        'For an endless source, say when to leave: subscription="^----!".',
        lambda: subscription.is_disposed or bool(signals and signals[-1][1]),
    )
    if len(signals) > MAX_STEPS:
        raise AssertionError(f"The source gave {MAX_STEPS:,} items or more. Test its start: source.take(5).")
    return signals, signals[-1][2] if signals and signals[-1][1] == "#" else None


class _Legend:
    """Finds the letter for a value, and makes one up for a value that the test did not name."""

    def __init__(self, values: Values) -> None:
        self._values = checked_values(values)
        self.added: dict[str, Any] = {}
        self._spare: Iterator[str] = filter(str.isalpha, map(chr, range(ord("A"), 0x110000)))

    def letter(self, value: Any, hint: str, diagram: str) -> str:
        if hint not in "|#" and self._values.get(hint, hint) == value:
            return hint
        # Only the first few are searched, which keeps a long wrong stream cheap to draw.
        known = itertools.chain(self._values.items(), itertools.islice(self.added.items(), 52))
        if letter := next((letter for letter, each in known if each == value), None):
            return letter
        is_free = isinstance(value, str) and value not in self._values and value not in self.added
        if is_free and len(value) == 1 and value.isalnum():
            return str(value)
        letter = next(each for each in self._spare if each not in self._values and each not in diagram)
        self.added[letter] = value
        return letter


def _difference(what: str, expected: Sequence[Marble], actual: Sequence[Marble]) -> str:
    index = next(i for i, (a, b) in enumerate(itertools.zip_longest(expected, actual)) if a != b)
    time = min(marbles[index].time for marbles in (expected, actual) if index < len(marbles))
    drawn = [draw(expected), draw(actual)]
    column = min(places[index] for _, places in drawn if index < len(places))
    return (
        f"The {what} differs from its diagram at {duration_text(time)}.\n"
        f'    expected  "{drawn[0][0]}"\n'
        f'    actual    "{drawn[1][0]}"\n'
        f"               {' ' * column}^ first difference"
    )
