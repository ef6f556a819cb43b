"""How rows are batched and retried, and how a sink reports a write that only partly worked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reactivex.scheduler import VirtualTimeScheduler

from rxadk.plugins._options import seconds, whole_number

Row = dict[str, Any]


class PartialWriteError(Exception):
    """A sink took the batch, except for `rejected` rows that it never will and the `unwritten` that it may."""

    def __init__(self, reason: str, *, rejected: int, unwritten: list[Row]) -> None:
        super().__init__(reason)
        self.rejected, self.unwritten = rejected, unwritten


@dataclass(frozen=True)
class RetryConfig:
    """How a failed write is tried again. Delays are in seconds."""

    max_retries: int = 3
    initial_delay: float = 1.0
    multiplier: float = 2.0
    max_delay: float = 10.0

    def __post_init__(self) -> None:
        whole_number("max_retries", self.max_retries, least=0)
        seconds("initial_delay", self.initial_delay)
        seconds("max_delay", self.max_delay)
        if not isinstance(self.multiplier, int | float) or not self.multiplier >= 1:
            raise ValueError(f"multiplier must be a number of at least 1, not {self.multiplier!r}.")


def delays_of(retry: RetryConfig) -> Iterator[float]:
    delay = retry.initial_delay
    for _ in range(retry.max_retries):
        yield min(delay, retry.max_delay)
        delay *= retry.multiplier


@dataclass(kw_only=True)
class Delivery:
    """The options of an `Outbox`. With a `scheduler`, it runs in virtual time and has no thread."""

    batch_size: int = 1
    batch_flush_interval: float = 1.0
    queue_max_size: int = 10_000
    shutdown_timeout: float = 10.0
    retry_config: RetryConfig = RetryConfig()
    scheduler: VirtualTimeScheduler | None = None

    def __post_init__(self) -> None:
        whole_number("batch_size", self.batch_size)
        whole_number("queue_max_size", self.queue_max_size)
        seconds("batch_flush_interval", self.batch_flush_interval)
        seconds("shutdown_timeout", self.shutdown_timeout)
        if not isinstance(self.retry_config, RetryConfig):
            raise ValueError(f"retry_config must be a RetryConfig(...), not {self.retry_config!r}.")
        if not isinstance(self.scheduler, VirtualTimeScheduler | None):
            raise ValueError("scheduler is for tests in virtual time: pass a TestScheduler, or leave it out.")
