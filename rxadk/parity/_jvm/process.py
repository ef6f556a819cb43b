"""One JVM that plays scenarios for as long as a comparison lasts. `java/Harness.java` is the other end."""

import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rxadk.parity._error import ParityError
from rxadk.parity._jvm import build
from rxadk.parity._jvm.build import JavaPlugin
from rxadk.parity._jvm.project import project_classpath

_PATIENCE = 300  # Seconds, for one scenario.
# Most runs are short, so the quick compiler alone finishes sooner. The JVM would leave out the stack of
# an exception that it throws often, and the harness reads that stack.
_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-OmitStackTraceInFastThrow", "-Xss16m"]
# Verifying the thousands of classes that ADK loads would take a quarter of a short run.
_OPTIONS += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
_REPLY = b"rxadk-reply "  # The JVM's own warnings go to the same stream.


class Jvm:
    """A running harness. `warnings` are what the user should know of how it was started."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path, warnings: list[str]) -> None:
        self._process, self._log, self.warnings = process, log, warnings

    def send(self, request: object) -> None:
        """Start a request. Python can play its side before it calls `receive`."""
        assert self._process.stdin
        with suppress(OSError):  # `receive` says why the JVM has gone.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, doing: str) -> dict[str, Any]:
        assert self._process.stdout
        watchdog = threading.Timer(_PATIENCE, self._process.kill)
        watchdog.start()
        try:
            for line in self._process.stdout:
                if line.startswith(_REPLY):
                    return dict(json.loads(line.removeprefix(_REPLY)), size=len(line))
            if watchdog.finished.wait(0.1):
                raise ParityError(f"Java did not finish {doing} in {_PATIENCE} s. Does the plugin block?")
        finally:
            watchdog.cancel()
        status, said = self._process.wait(), self._log.read_text(errors="replace").splitlines()
        if status == 2 and said:  # The harness's own message for the user.
            raise ParityError(said[-1])
        raise ParityError("\n".join([f"Java exited during {doing}.", *said[-25:]]))


@contextmanager
def start_jvm(plugin: JavaPlugin | None, version: str, *, logs: bool = False) -> Iterator[Jvm]:
    java, warnings = build.program("java"), list[str]()
    classpath = [build.adk_classpath(version), build.maven_classpath(build.JACOCO)]
    harness = build.harness(os.pathsep.join(classpath))
    classpath.append(str(harness))
    options = [*_OPTIONS, *["-Dslf4j.provider=rxadk.parity.Logs"] * logs]
    with tempfile.TemporaryDirectory(prefix="rxadk-parity-") as folder:
        work, subject = Path(folder), None
        if plugin:
            own = [
                *build.existing(plugin.classpath),
                *(project_classpath(plugin.project, work) if plugin.project else ()),
            ]
            warnings += _other_versions(own, version)
            classpath += [folder, *own]
            name, _, factory = os.fspath(plugin.target).partition("::")
            if name.endswith(".java"):
                name = build.compile_plugin(name, os.pathsep.join(classpath), own, work)
            subject = {
                "class": name,
                "factory": factory,
                "args": list(plugin.args),
                "fields": dict(plugin.fields),
            }
            options.append(f"-javaagent:{harness / 'agent.jar'}={name}")
        # The classpath goes in the environment because it is too long for a command line on Windows.
        env = os.environ | {"CLASSPATH": os.pathsep.join(classpath)}
        with (work / "log").open("wb") as log:
            command, pipe = [java, *options, "rxadk.parity.Harness"], subprocess.PIPE
            process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=log)
        try:
            jvm = Jvm(process, work / "log", warnings)
            jvm.send(subject)
            yield jvm
        finally:
            process.kill()
            process.communicate()


def _other_versions(classpath: list[str], version: str) -> list[str]:
    jars = (re.fullmatch(r"google-adk-(\d[\w.-]*)\.jar", os.path.basename(path)) for path in classpath)
    return [
        f"The plugin's classpath has ADK Java {jar[1]}, but it ran on {version}. To use its own: --adk-version {jar[1]}"
        for jar in jars
        if jar and jar[1] != version
    ]
