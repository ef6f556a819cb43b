"""SIZE seconds of paced load on four shared sessions at a time, with troubles at random.

The troubles are forks, interrupts, hung tools, event loops that end, and rows that another transaction holds.
No run is stuck, every event that a caller received is stored, and at the end no lock is held.
"""

import faulthandler
import gc
import logging
import os
import random
import sqlite3
import sys
import threading
import time
import traceback
import warnings
from collections import Counter, defaultdict
from contextlib import closing

from benchmarks.trials import common, troubles
from benchmarks.trials.common import audit, connected, counting_runner, require

SIZE, STORES = 600, ("memory", "sqlite", "postgres")
STUCK_AFTER = 60  # Seconds.
SESSIONS, SESSION_LIFE = 4, 10  # Every so many seconds, the load moves on to new sessions.
# Each has a thread, and comes again after a random pause of up to this many seconds. The first has the main one.
LOAD = [
    ("interrupts", troubles.interrupt, 0.5),
    ("blocking runs", troubles.block, 0.5),
    ("triples of async runs", troubles.await_several, 1.0),
    ("hung tools", troubles.hang_a_tool, 1.0),
    ("ended loops", troubles.end_a_loop, 1.5),
    ("forks", troubles.fork, 3.0),
]


class Seen(list):
    """The events that one caller received."""

    def __init__(self, session_id, send_from_child):
        super().__init__()
        self.session_id, self._send_from_child = session_id, send_from_child

    def report_from_child(self):
        self._send_from_child(("received", {self.session_id: [event.id for event in self]}))


class Service:
    """The process under load. It is one of its own, since it takes signals and forks."""

    def __init__(self, pipe, runner, is_shared):
        self._pipe, self._runner = pipe, runner
        self._send_from_child = pipe.send if is_shared else lambda _: None
        self._began, self._busy_since = time.monotonic(), {}
        self.seen, self.done, self.longest = [], Counter(), 0.0

    def repeat(self, name, trouble, pause, seconds):
        chance = random.Random(name)
        try:
            while (elapsed := time.monotonic() - self._began) < seconds or not self.done[name]:
                session_id = f"s{elapsed // SESSION_LIFE:.0f}-{chance.randrange(SESSIONS)}"
                self.seen.append(seen := Seen(session_id, self._send_from_child))
                self._busy_since[name] = time.monotonic()
                trouble(self._runner, session_id, seen, chance)
                self.longest = max(self.longest, time.monotonic() - self._busy_since.pop(name))
                self.done[name] += 1
                time.sleep(chance.uniform(0, min(pause, seconds / 10)))
        except BaseException:
            self.fail(f"{name}: {traceback.format_exc()}")

    def watch(self):
        while True:
            time.sleep(1)
            for name, since in list(self._busy_since.items()):
                if time.monotonic() - since > STUCK_AFTER:
                    faulthandler.dump_traceback()
                    self.fail(f"no run is stuck, but one of the {name} is")

    def fail(self, why):
        self._pipe.send(("failed", why))
        os._exit(1)


def serve(pipe, url, seconds):
    # Python reports each task and coroutine that an ended loop or an interrupt leaves behind.
    logging.getLogger("asyncio").disabled, sys.unraisablehook = True, lambda _: None
    warnings.simplefilter("ignore")
    with connected(url) as store:
        service = Service(pipe, runner := counting_runner(store, troubles.count), is_shared=url is not None)
        threading.Thread(target=service.watch, daemon=True).start()
        threads = [threading.Thread(target=service.repeat, args=(*each, seconds)) for each in LOAD[1:]]
        for thread in threads:
            thread.start()
        service.repeat(*LOAD[0], seconds)
        for thread in threads:
            thread.join()
        gc.collect()
        received = defaultdict(list)
        for seen in service.seen:
            received[seen.session_id] += [event.id for event in seen]
        pipe.send(("received", dict(received)))
        try:
            stored = check(runner, received)
        except Exception:
            service.fail(traceback.format_exc())
        figures = {**service.done, "longest wait, in seconds": round(service.longest, 1)}
        pipe.send(("passed", figures | {"events stored": stored}))
        time.sleep(STUCK_AFTER)  # Alive, with whatever it still holds, while the trial tries each session.


def check(runner, received):
    for session_id, ids in received.items():
        ids += common.require_next_turn(runner, session_id)
    return sum(len(audit(runner.session_service, session_id, ids)) for session_id, ids in received.items())


def hold_rows(database, chance, longest):
    """As a clean-up job would. On PostgreSQL it holds the newest session's row; SQLite can only lock them all."""
    if database.cluster:
        import psycopg

        connection, missing = psycopg.connect(database.url), psycopg.errors.UndefinedTable
    else:
        connection = sqlite3.connect(database.url.removeprefix("sqlite:///"), timeout=STUCK_AFTER)
        missing = sqlite3.OperationalError
    with closing(connection):
        try:
            connection.execute(
                """UPDATE rxadk_sessions SET update_time = update_time
                WHERE id = (SELECT id FROM rxadk_sessions ORDER BY update_time DESC LIMIT 1)"""
            )
        except missing:
            return 0
        time.sleep(chance.uniform(0, longest))
    return 1


def run(database, size):
    chance, received, held, figures = random.Random(0), defaultdict(list), 0, None
    process, pipe = common.start_process(serve, database.url, size)
    try:
        while figures is None:
            if not pipe.poll(chance.uniform(0, min(4, size / 5))):
                held += hold_rows(database, chance, min(2, size / 10)) if database.url else 0
                continue
            kind, facts = pipe.recv()
            require(kind != "failed", facts)
            if kind == "passed":
                figures = facts
            else:
                for session_id, ids in facts.items():
                    received[session_id] += ids
        if database.url:
            with connected(database.url) as store:
                figures["events stored"] = check(counting_runner(store), received)
    finally:
        process.kill()
        process.join()
        pipe.close()
    return figures | {"held rows": held}
