"""ADK Java in one JVM, after 30,000 turns of warming up. Needs a JDK and Maven."""

import functools
import subprocess
from pathlib import Path

from benchmarks.work import ANSWER, INSTRUCTION, PLUGINS, QUESTION, Measure
from rxadk.parity._jvm.build import adk_classpath

TALLIES = ("model calls", "messages sent", "tool calls", "events", "answers")


def play(jvm, turns):
    print(turns, file=jvm.stdin, flush=True)
    nanoseconds, *counts = map(int, jvm.stdout.readline().split())
    return Measure(
        turns,
        nanoseconds / 1e9 / turns,
        {name: count / turns for name, count in zip(TALLIES, counts, strict=True)},
    )


@functools.cache
def warm_jvm():
    """It ends with this process, when its input closes."""
    command = [
        "java",
        "-Dslf4j.internal.verbosity=ERROR",
        "-cp",
        adk_classpath(),
        Path(__file__).with_name("Turn.java"),
        INSTRUCTION,
        QUESTION,
        ANSWER,
        str(PLUGINS),
    ]
    jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    play(jvm, 30_000)
    return jvm


class Side:
    async def turn(self, times=2000):
        return play(warm_jvm(), times)
