"""What the instruments share: a virtual clock, a player of callers and schedules, and one seam to the runtime."""

from rxadk.testing.harness._clock import (
    MAX_STEPS,
    Clock,
    ClockLoop,
    StillBusyError,
    current_run,
    schedule_at,
    time_on,
)
from rxadk.testing.harness._differences import ABSENT, RANDOM_ID, Mismatch, differences, mask
from rxadk.testing.harness._director import ScheduledError
from rxadk.testing.harness._host import RxadkHost
from rxadk.testing.harness._hosts import host_for
from rxadk.testing.harness._marks import Mark, gist, known_lanes, letter_for, narrowings
from rxadk.testing.harness._patterns import Pattern, parse_pattern
from rxadk.testing.harness._player import Caller, Player, new_player, quiet_runs
from rxadk.testing.harness._scenario import CUT, USAGE, Case, Reply, Scenario, Turn, letters
from rxadk.testing.harness._scenario_player import EARLIER, LATER, ScenarioPlayer
from rxadk.testing.harness._schedule import CANCELS, FAILS, WAITS, Effect, Point, Sampler, Schedule
from rxadk.testing.harness._shrink import shrink
from rxadk.testing.harness._stand_ins import ANSWERABLE, StandIns
from rxadk.testing.harness._time import DURATION, MAX_TIME, TICK, duration_in, duration_text, micros
from rxadk.testing.harness._traffic import CONFIRMATION, EDIT, Exchange, Request, tags_in, text_in

__all__ = [
    "ABSENT",
    "ANSWERABLE",
    "CANCELS",
    "CONFIRMATION",
    "CUT",
    "DURATION",
    "EARLIER",
    "EDIT",
    "FAILS",
    "LATER",
    "MAX_STEPS",
    "MAX_TIME",
    "RANDOM_ID",
    "TICK",
    "USAGE",
    "WAITS",
    "Caller",
    "Case",
    "Clock",
    "ClockLoop",
    "Effect",
    "Exchange",
    "Mark",
    "Mismatch",
    "Pattern",
    "Player",
    "Point",
    "Reply",
    "Request",
    "RxadkHost",
    "Sampler",
    "Scenario",
    "ScenarioPlayer",
    "Schedule",
    "ScheduledError",
    "StandIns",
    "StillBusyError",
    "Turn",
    "current_run",
    "differences",
    "duration_in",
    "duration_text",
    "gist",
    "host_for",
    "known_lanes",
    "letter_for",
    "letters",
    "mask",
    "micros",
    "narrowings",
    "new_player",
    "parse_pattern",
    "quiet_runs",
    "schedule_at",
    "shrink",
    "tags_in",
    "text_in",
    "time_on",
]
