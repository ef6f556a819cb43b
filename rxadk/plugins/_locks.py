"""The lock that the shipped plugins share."""

from rxadk.rx import fork_safe_lock

MEMORY_LOCK = fork_safe_lock()
"""Guards what plugins share between runs. It is held for a few lookups, and never during a user's code."""
