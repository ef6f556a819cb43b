"""`TestObserver`."""

import math
from collections.abc import Callable
from typing import Any, Generic, Self

from reactivex.abc import SchedulerBase

from rxadk.rx._completable import Completable
from rxadk.rx._engine.fiber import Signal
from rxadk.rx._engine.type_vars import T_co
from rxadk.rx._rxpy.delivery import Delivery
from rxadk.rx._stream import Stream


class TestObserver(Generic[T_co]):
    """Records one subscription. Assertions chain, and print the whole state when they fail."""

    __test__ = False

    def __init__(self, source: Stream[T_co], scheduler: SchedulerBase | None, request: int | None) -> None:
        self.values: list[T_co] = []
        self.error: Exception | None = None
        self.completed = False
        self.disposed = False
        self._waiters: list[Signal] = []
        on_subscribe = (
            None if request is None else lambda subscription: request and subscription.request(request)
        )
        self._subscription = Delivery(scheduler, self.values.append, self._end, self._end, on_subscribe)
        self._subscription.start(source)

    def _end(self, error: Exception | None = None) -> None:
        self.error, self.completed = error, error is None
        for waiter in list(self._waiters):
            waiter.set()

    def request(self, count: float = math.inf) -> Self:
        """Ask for more items. Less than 1 ends the subscription with a `ValueError`."""
        self._subscription.request(count)
        return self

    def dispose(self) -> None:
        """Stop the work. What was recorded stays."""
        self.disposed = True
        self._subscription.dispose()

    def done(self, timeout: float = 5.0) -> Completable:
        """`await observer.done()` waits for the end, and fails the test after `timeout` seconds."""

        async def wait() -> None:
            self._waiters.append(ended := Signal())
            if not self.completed and self.error is None:
                await ended

        too_slow = Completable.from_action(lambda: self._check(False, f"an end within {timeout:g} s"))
        return Completable(wait).timeout(timeout, too_slow)

    def await_done(self, timeout: float = 5.0) -> Self:
        """Block until the end, and fail the test after `timeout` seconds."""
        self.done(timeout).blocking_await()
        return self

    def assert_values(self, *values: object) -> Self:
        """Exactly these values so far."""
        return self._check(self.values == list(values), f"values {list(values)!r}")

    def assert_value(self, expected: Any) -> Self:
        """Exactly one value, which equals `expected`, or satisfies it if it is a function."""
        matches: Callable[[T_co], object] = (
            expected if callable(expected) else lambda value: value == expected
        )
        return self._check(
            len(self.values) == 1 and matches(self.values[0]), f"one value matching {expected!r}"
        )

    def assert_value_count(self, count: int) -> Self:
        """Exactly this many values so far."""
        return self._check(len(self.values) == count, f"{count} values")

    def assert_no_values(self) -> Self:
        """No value so far."""
        return self.assert_values()

    def assert_complete(self) -> Self:
        """It has ended without an error."""
        return self._check(self.completed, "completion")

    def assert_not_complete(self) -> Self:
        """It is still running, was disposed or has failed."""
        return self._check(not self.completed, "no completion")

    def assert_no_errors(self) -> Self:
        """It has not failed."""
        return self._check(self.error is None, "no error")

    def assert_error(self, expected: Exception | type[Exception]) -> Self:
        """The error is that very exception, or an instance of that class."""
        matches = isinstance(self.error, expected) if isinstance(expected, type) else self.error is expected
        return self._check(matches, f"error {expected!r}")

    def assert_result(self, *values: object) -> Self:
        """Exactly these values, then completion. With none: the source finished empty."""
        return self.assert_values(*values).assert_complete()

    def assert_failure(self, expected: Exception | type[Exception], *values: object) -> Self:
        """Exactly these values, then an error as in `assert_error`."""
        return self.assert_values(*values).assert_error(expected)

    def assert_empty(self) -> Self:
        """Nothing yet: no value and no end, as in RxJava. For 'finished empty', use `assert_result()`."""
        return self._check(not (self.values or self.completed or self.error), "no signal yet")

    def _check(self, holds: object, expectation: str) -> Self:
        __tracebackhide__ = True
        if not holds:
            running = not (self.completed or self.error or self.disposed)
            hint = " It is still running: call .await_done(), or advance the scheduler." if running else ""
            raise AssertionError(f"Expected {expectation}, but got {self!r}.{hint}") from self.error
        return self

    def __repr__(self) -> str:
        state = f"values={self.values!r}, error={self.error!r}, completed={self.completed}"
        return f"TestObserver({state}, disposed={self.disposed})"
