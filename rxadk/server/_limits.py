"""`Limits`."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one worker accepts, and how long it waits and remembers. Times are in seconds."""

    body_bytes: int = 32_000_000
    """The size of a request's body."""
    requests: int = 10_000
    """Requests in flight, open streams included."""
    runs: int = 2_000
    """Runs in flight."""
    runs_per_user: int = 100
    """Runs in flight of one authenticated user."""
    run_bytes: int = 32_000_000
    """What is kept of one run's stream. Past this, its oldest events go first."""
    client_timeout: float = 60
    """How long a client may take to send its body, or leave its stream unread."""
    keep_events_for: float = 600
    """How long after its end a run's stream can be read again."""
    keep_runs_for: float = 86_400
    """How long after its end a run's status and its Idempotency-Key are known."""
    worker_timeout: float = 10
    """How long a worker may be silent before its runs count as failed."""
    drain_timeout: float = 20
    """How long a shutdown waits for runs before it cancels them."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (isinstance(value, int | float) and 0 < value < float("inf")):
                raise ValueError(f"Limits({name}=...) must be a finite number above 0, not {value!r}.")
