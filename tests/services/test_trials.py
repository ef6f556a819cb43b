"""Each trial, small. `python -m benchmarks.trials NAME` runs it at full size."""

import os

import pytest

if os.name != "posix":
    pytest.skip("The trials fork and send signals", allow_module_level=True)

from benchmarks.trials.__main__ import TRIALS
from benchmarks.trials.common import OWNER, Database, audit
from rxadk import Event, EventActions, InMemorySessionService


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trial", "size"),
    [("kills", 4), ("processes", 1), ("counter", 40), ("threads", 1), ("faults", 61), ("mixed", 1)],
)
def test_on_each_database(trial, size, url, tmp_path, request):
    cluster = request.getfixturevalue("cluster") if url.startswith("postgres") else None
    TRIALS[trial].run(Database(url, tmp_path, cluster), size)  # Raises at a broken promise.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trial", "size"),
    [("threads", 5), ("faults", 7), ("churn", 900), ("stream", 5_000), ("limits", 1), ("mixed", 1)],
)
def test_in_memory(trial, size, tmp_path):
    TRIALS[trial].run(Database(None, tmp_path), size)


@pytest.mark.slow
def test_a_restart(cluster, tmp_path):
    assert TRIALS["restart"].run(Database(cluster.new_schema(), tmp_path, cluster), 1)["runs completed"] >= 4


@pytest.mark.parametrize(
    ("stored", "promise"),
    [
        ([("other", "a", 1)], "every event that a caller received"),
        ([("1", "a", 1), ("1", "a", 2)], "stored twice"),
        ([("1", "a", 1), ("2", "b", 2), ("3", "a", 3)], "do not interleave"),
        ([("1", "a", 1), ("2", "b", 1)], "no update is lost"),
        ([("1", "a", 1)], "sum of the stored deltas"),
    ],
)
def test_the_audit_finds_each_kind_of_damage(stored, promise):
    service = InMemorySessionService()
    session = service.create_session(**OWNER, session_id="s", state={"stray": 1}).blocking_get()
    for id_, run, count in stored:
        event = Event(
            author="a", id=id_, invocation_id=run, actions=EventActions(state_delta={"count": count})
        )
        service.append_event(session, event).blocking_get()
    with pytest.raises(AssertionError, match=promise):
        audit(service, "s", ["1"])
