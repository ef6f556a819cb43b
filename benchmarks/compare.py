"""Running two sides in turn, and checking that they did the same work."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

# No side may find a developer's keys or exporters, and reach an outside host with them.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("GOOGLE_", "GEMINI_", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "AGNO_"))
}


@dataclass(frozen=True)
class Job:
    side: str
    row: str
    options: dict = field(default_factory=dict)
    side_options: dict = field(default_factory=dict)
    new_process: bool = False


@contextmanager
def worker(side):
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.worker", side]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as process:
        yield process


class Bench(ExitStack):
    def __init__(self, rounds, server, cpu=False):
        super().__init__()
        self._rounds, self._server, self._cpu, self._workers = rounds, server, cpu, {}

    def compare(self, ours, theirs, same_work=True):
        """Each round's pair of values. The first round only warms up, and the sides take turns to go first."""
        pairs = []
        for index in range(self._rounds + 1):
            order = 1 if index % 2 else -1
            one, other = [self._run(job) for job in (ours, theirs)[::order]][::order]
            if same_work and one["work"] != other["work"]:
                raise SystemExit(f"{ours} and {theirs} did different work:\n{one['work']}\n{other['work']}")
            pairs.append((one["value"], other["value"]))
        return pairs[1:]

    def _run(self, job):
        if job.new_process:
            start = time.perf_counter()
            with worker(job.side) as process:
                result = self._ask(process, job)
                return result | {"value": time.perf_counter() - start} if result["value"] is None else result
        if job.side not in self._workers:
            self._workers[job.side] = self.enter_context(worker(job.side))
        return self._ask(self._workers[job.side], job)

    def _ask(self, process, job):
        self._server.received.clear()
        print(
            json.dumps({"row": job.row, "options": job.options, "side": job.side_options, "cpu": self._cpu}),
            file=process.stdin,
            flush=True,
        )
        if not (line := process.stdout.readline()):
            raise SystemExit(f'{job} failed; its error is above. For the peers: pip install ".[bench]"')
        result = json.loads(line)
        result["work"]["on the wire"] = dict(self._server.received)
        return result


def summary(pairs, unit):
    """The two means, their ratio, and its range. A median would hide the collector's rare, long pauses."""
    ratios = [theirs / ours for ours, theirs in pairs]
    ours, theirs = map(statistics.mean, zip(*pairs, strict=True))
    return [unit(ours), unit(theirs), f"{theirs / ours:.3g} ({min(ratios):.3g} to {max(ratios):.3g})"]


def duration(seconds):
    scale, name = next(
        ((scale, name) for scale, name in ((1, "s"), (1e-3, "ms")) if seconds >= scale), (1e-6, "µs")
    )
    return f"{seconds / scale:.3g} {name}"


def megabytes(size):
    return f"{size / 1e6:.3g} MB"
