"""What was recorded from the ADK Java jar. To record it again: python -m tests.support.parity"""

import functools
import json
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rxadk.parity import builtin_scenarios
from rxadk.parity._departures.compare import compare_traces
from rxadk.parity._jvm.build import ADK_JAVA_VERSION, JACOCO, adk_classpath, cached_classpath
from rxadk.parity._pair import open_pair
from rxadk.parity._player.play import play_python
from rxadk.parity._traces.normalise import dump, normalise

RECORDED = Path(__file__).parent.parent / "parity" / "recorded"
TRACES = RECORDED / f"traces-{ADK_JAVA_VERSION}.jsonl"
SURFACE = RECORDED / f"methods-{ADK_JAVA_VERSION}.json"
CLASSES = [
    "plugins.Plugin",
    "plugins.BasePlugin",
    "plugins.PluginManager",
    "agents.ReadonlyContext",
    "agents.CallbackContext",
    "agents.InvocationContext",
    "tools.ToolContext",
]
SCENARIOS = {scenario.name: scenario for scenario in builtin_scenarios()}

# The tests fetch nothing themselves.
_HAS_JAVA = (
    all(map(shutil.which, ["java", "javac", "javap", "mvn"]))
    and cached_classpath()
    and cached_classpath(JACOCO)
)
_REASON = "needs a JDK, Maven, the ADK Java jar and JaCoCo, which running `rxadk parity` once fetches"
needs_java = pytest.mark.slow if _HAS_JAVA else pytest.mark.skip(reason=_REASON)


@functools.cache
def recorded():
    """Each scenario's name is a line of its own, and its trace follows."""
    traces = {}
    for line in map(json.loads, TRACES.read_text("utf-8").splitlines()):
        if isinstance(line, str):
            trace = traces[line] = []
        else:
            trace.append(line)
    return traces


def traces_from_the_jar():
    with open_pair(None, None, ADK_JAVA_VERSION) as pair:
        return {name: normalise(pair.play_java(each).java, each) for name, each in SCENARIOS.items()}


def our_trace(scenario):
    return normalise(play_python(scenario), scenario)


def compared(scenario, java, python):
    return compare_traces(scenario, java, python)[0]


def methods_from_the_jar():
    jar = next(each for each in adk_classpath().split(os.pathsep) if "google-adk-" in each)
    command = ["javap", "-J-XX:TieredStopAtLevel=1", "-public", "-cp", jar]
    command += [f"com.google.adk.{name}" for name in CLASSES]
    listings = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(
        "Compiled from"
    )
    return {
        name.split(".")[1]: sorted(set(re.findall(r" ([a-z]\w*)\(", listing)))
        for name, listing in zip(CLASSES, listings[1:], strict=True)
    }


if __name__ == "__main__":
    logging.disable()
    lines = [dump(line) for name, trace in traces_from_the_jar().items() for line in (name, *trace)]
    TRACES.write_text("\n".join(lines) + "\n", "utf-8")
    SURFACE.write_text(json.dumps(methods_from_the_jar(), indent=1) + "\n")
