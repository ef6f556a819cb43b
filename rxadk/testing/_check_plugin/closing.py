"""What is still going on, or still waiting, once a plugin has been closed."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from rxadk.testing._check_plugin.clock import HOUR
from rxadk.testing._check_plugin.heap import Heap
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.wording import Sign


def leftovers(subject: Subject, heap: Heap, clues: Callable[[str], Iterable[object]]) -> Iterator[Sign]:
    """A thread that is alive may have been told to end, so its sign has it as the detail for `have_ended`."""
    background, has_close = subject.clock.background, "close" in subject.hooks
    if has_close and any(each.kind == "task" for each in background.pending()):
        subject.clock.settle(HOUR)
        for origin in (each for each in background.pending() if each.kind == "task"):
            yield Sign("unclosed", origin, {"what": "a task goes on", "lines": f"{origin.line}\n"})
    for thread, line in background.threads.items():
        if thread.is_alive():
            yield Sign("thread", line, {"what": "a thread", "lines": f"{line}\n"}, [thread])
    if not (heap.has_threads or background.is_in_use):
        return
    spots = [spot for spot in heap.spots() if not spot.is_shared]
    for spot in spots:
        if isinstance(pool := spot.value, ThreadPoolExecutor) and id(pool) not in subject.first_held:
            if not pool._shutdown and (threads := list(pool._threads)):  # noqa: SLF001 - it has no public state
                yield Sign("thread", spot.path, {"what": f"the pool in {spot.path}"}, threads)
        elif isinstance(spot.value, asyncio.Queue | queue.Queue) and has_close and spot.value.qsize():
            rows = list(getattr(spot.value, "queue", None) or getattr(spot.value, "_queue", ()))
            is_lost = id(spot.value) not in subject.first_held and all(
                each.daemon for each in background.threads
            )
            if is_lost and (background.threads or background.cancelled()) and any(clues(repr(rows))):
                yield Sign("unclosed", spot.path, {"what": f"rows are still waiting in {spot.path}"})


def have_ended(threads: Collection[threading.Thread], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)
