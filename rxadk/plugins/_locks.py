"""Locks that a forked child never inherits while they are held."""

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """A fork waits for it. Make one for a module and not for each object, since it is never freed."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


MEMORY_LOCK = fork_safe_lock()
"""Guards what plugins share between runs. It is held for a few lookups, and never during a user's code."""
