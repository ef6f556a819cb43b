"""The run log: each run's status, and the frames that its stream delivered. Workers share nothing else about a run."""

from typing import Literal, NamedTuple, Protocol

Status = Literal["running", "waiting", "completed", "failed", "cancelled"]

FRAMES_PER_READ = 64


class Record(NamedTuple):
    """What is known of a run when it starts. It is stored as a JSON array, in format 1 of the log."""

    id: str
    app_name: str
    user_id: str
    session_id: str
    request_digest: str
    failure_frame: str
    """The end of its stream if it fails. Readers add it, since the run's own worker may be dead."""


class Page(NamedTuple):
    """A run as one read found it."""

    record: Record
    status: Status
    is_overdue: bool
    """It is running, but its worker has stopped renewing it."""
    length: int
    """How many frames it has had."""
    frames: list[str] | None
    """The next few, or None if they are no longer kept."""


class Log(Protocol):
    """Only a running run changes, so a worker that was given up for dead can add nothing later."""

    async def create(self, record: Record) -> bool:
        """Add a running run. False if its id is taken."""

    async def append(self, run_id: str, after: int, frames: list[str], oldest_kept: int) -> bool:
        """Add frames, and drop those before `oldest_kept`, counting from 1. False if the run has ended."""

    async def end(self, run_id: str, status: Status) -> bool:
        """False if it had ended already."""

    async def read(self, run_id: str, after: int | None) -> Page | None:
        """The run, with no frames if `after` is None."""

    async def ask_to_stop(self, run_id: str) -> None:
        """Its worker hears of this when it next renews."""

    async def renew(self, run_ids: list[str]) -> list[str]:
        """Say that these runs' worker is alive. Gives those that it must stop."""

    async def close(self) -> None: ...
