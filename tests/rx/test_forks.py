import os
import threading
import time

import pytest

from rxadk.rx import fork_safe_lock

FIRST, SECOND = fork_safe_lock(), fork_safe_lock()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("outer", "inner"), [(FIRST, SECOND), (SECOND, FIRST)])
def test_a_fork_waits_for_locks_that_are_nested_in_any_order(outer, inner):
    steps, has_begun = [], threading.Event()

    def work():
        with outer:
            has_begun.set()
            time.sleep(0.05)  # So that the fork is under way.
            if inner.acquire(timeout=20):
                steps.append("done")
                inner.release()

    def take_both():
        steps.append(all(lock.acquire(timeout=20) for lock in (outer, inner)))

    threading.Thread(target=work).start()
    has_begun.wait()
    if (child := os.fork()) == 0:
        thread = threading.Thread(target=take_both)
        thread.start()
        thread.join()
        os._exit(0 if steps == ["done", True] else 1)
    assert os.waitpid(child, 0)[1] == 0
