import os
import subprocess
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from rxadk.parity._jvm import build, process

START_JVM = "rxadk.parity._pair.start_jvm"


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The Java of these tests and of the worked ports, compiled once."""
    folder, here = tmp_path_factory.mktemp("classes"), Path(__file__).parent
    sources = [*here.glob("*.java"), *(here.parents[1] / "docs" / "ports").glob("*.java")]
    options = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-cp", build.adk_classpath()]
    subprocess.run([build.program("javac"), *options, "-d", folder, *sources], check=True)
    return folder


@pytest.fixture(scope="session")
def start_warm(compiled, tmp_path_factory):
    """Like `start_jvm`, for the compiled classes. Loading ADK costs more than most tests, so they share a JVM."""
    work = tmp_path_factory.mktemp("warm")
    with zipfile.ZipFile(work / "warm.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", "Premain-Class: Warm\n")
        jar.write(compiled / "Warm.class", "Warm.class")
    jars = os.pathsep.join([build.adk_classpath(), build.maven_classpath(build.JACOCO)])
    command = [build.program("java"), *process._OPTIONS, f"-javaagent:{work / 'warm.jar'}", "Warm"]
    command += [f"{folder.as_uri()}/" for folder in (build.harness(jars), compiled)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"CLASSPATH": jars}}

    @contextmanager
    def start(plugin, version, *, logs):
        name, _, factory = plugin.target.partition("::") if plugin else ("none", "", "")
        java.stdin.write(f"{name}\n".encode())
        jvm = process.Jvm(java, work / "log", [])
        jvm.send(plugin and {"class": name, "factory": factory, "args": plugin.args, "fields": plugin.fields})
        try:
            yield jvm
        finally:
            java.stdin.write(b"\n")

    with (work / "log").open("wb") as log:
        java = subprocess.Popen(command, stderr=log, **pipes)
    yield start
    java.kill()
    java.communicate()


@pytest.fixture(scope="session")
def classes(compiled, start_warm):
    """A classpath. A plugin on it runs in the shared JVM, unless its logs are compared."""
    classpath = [str(compiled)]

    def start(plugin, version, *, logs):
        is_shared = plugin and list(plugin.classpath) == classpath and not logs
        return (start_warm if is_shared else process.start_jvm)(plugin, version, logs=logs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(START_JVM, start)
        yield classpath


@pytest.fixture
def warm_jvm(start_warm, monkeypatch):
    """For a test with no plugin."""
    monkeypatch.setattr(START_JVM, start_warm)
