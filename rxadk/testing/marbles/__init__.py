"""Marble tests in virtual time, for one stream and for a whole run. One dash is a millisecond."""

from rxadk.testing.marbles._notation import DiagramError
from rxadk.testing.marbles._run import MarbleRun, run
from rxadk.testing.marbles._stand_ins import callbacks, model, plugin, store, tool
from rxadk.testing.marbles._streams import cold, expect, expect_subscriptions, hot

__all__ = [
    "DiagramError",
    "MarbleRun",
    "callbacks",
    "cold",
    "expect",
    "expect_subscriptions",
    "hot",
    "model",
    "plugin",
    "run",
    "store",
    "tool",
]
