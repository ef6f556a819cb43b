"""Marble tests in virtual time, for one stream and for a whole run. One dash is a millisecond."""

from rxadk.testing.harness import ScheduledError
from rxadk.testing.marbles._explore import Exploration, explore
from rxadk.testing.marbles._live import live
from rxadk.testing.marbles._notation import DiagramError
from rxadk.testing.marbles._replay import Replay, replay
from rxadk.testing.marbles._result import MarbleRun
from rxadk.testing.marbles._run import run, run_together
from rxadk.testing.marbles._stand_ins import callbacks, model, plugin, store, tool
from rxadk.testing.marbles._streams import cold, expect, expect_subscriptions, hot
from rxadk.testing.replay import Difference, RecordingError

__all__ = [
    "DiagramError",
    "Difference",
    "Exploration",
    "MarbleRun",
    "RecordingError",
    "Replay",
    "ScheduledError",
    "callbacks",
    "cold",
    "expect",
    "expect_subscriptions",
    "explore",
    "hot",
    "live",
    "model",
    "plugin",
    "replay",
    "run",
    "run_together",
    "store",
    "tool",
]
