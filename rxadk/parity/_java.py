"""Gets ADK Java through Maven, builds the harness, and plays scenarios in one JVM."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rxadk.parity._error import ParityError
from rxadk.parity._scenario import Scenario
from rxadk.parity._trace import Trace, normalise

ADK_JAVA_VERSION = "1.8.0"
_SOURCES = sorted((Path(__file__).parent / "java").glob("*.java"))
_JDK = "Install a JDK, version 17 or later (Debian and Ubuntu: apt install default-jdk)."
_INSTALL = {"java": _JDK, "javac": _JDK, "mvn": "Install Maven (Debian and Ubuntu: apt install maven)."}
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>rxadk</groupId><artifactId>parity</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>com.google.adk</groupId><artifactId>google-adk</artifactId><version>{version}</version>
  </dependency></dependencies>
</project>"""


@dataclass(frozen=True)
class JavaPlugin:
    """The Java plugin under test.

    `target` is a class name or a `.java` file, with `::method` after it to name a static factory.
    `args` go to the constructor or factory. `classpath` holds jars and folders.
    """

    target: str
    args: Sequence[Any] = ()
    classpath: Sequence[str] = ()


def play_java(
    scenarios: Sequence[Scenario], subject: JavaPlugin | None = None, version: str = ADK_JAVA_VERSION
) -> Generator[Trace, None, None]:
    """Yield each scenario's trace. Closing the generator ends the JVM."""
    if not re.fullmatch(r"\d[\w.-]*", version):
        raise ParityError(f"{version!r} is not a version of ADK Java, such as {ADK_JAVA_VERSION}.")
    java = _program("java")
    classpath = [adk_classpath(version)]
    classpath.append(_harness(classpath[0]))
    with tempfile.TemporaryDirectory(prefix="rxadk-parity-") as folder:
        work = Path(folder)
        script = work / "scenarios.jsonl"
        script.write_text("".join(json.dumps(s.model_dump()) + "\n" for s in scenarios), "ascii")
        arguments = [str(script)]
        if subject:
            classpath += [*_existing(subject.classpath), str(work)]
            arguments.append(_subject(subject, os.pathsep.join(classpath), work))
        # The run is short, so the quick compiler alone finishes sooner.
        command = [java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xss16m", "rxadk.parity.Harness"]
        lines = _output([*command, *arguments], os.pathsep.join(classpath), work / "log")
        try:
            if (loaded := next(lines).strip()) != version:
                raise ParityError(f"Asked Maven for ADK Java {version}, but the jar says {loaded}.")
            yield from (normalise(line) for line in lines)
        finally:
            lines.close()


def cached_classpath(version: str = ADK_JAVA_VERSION) -> str | None:
    saved = _cache() / f"classpath-{version}.txt"
    classpath = saved.read_text() if saved.exists() else ""
    return classpath if all(map(os.path.isfile, classpath.split(os.pathsep))) else None


def adk_classpath(version: str = ADK_JAVA_VERSION) -> str:
    """The jar and its dependencies. Maven is asked once for each version."""
    saved = _cache() / f"classpath-{version}.txt"
    if cached_classpath(version) is None:
        with tempfile.TemporaryDirectory(dir=_cache()) as folder:
            pom, found = Path(folder, "pom.xml"), Path(folder, "classpath.txt")
            pom.write_text(_POM.format(version=version))
            _run(
                [
                    "mvn",
                    "-B",
                    "-q",
                    "-f",
                    str(pom),
                    "dependency:build-classpath",
                    f"-Dmdep.outputFile={found}",
                ],
                f"Maven could not get com.google.adk:google-adk:{version}",
            )
            found.replace(saved)
    return saved.read_text()


def _harness(classpath: str) -> str:
    compiled_from = b"".join([classpath.encode(), *(source.read_bytes() for source in _SOURCES)])
    classes = _cache() / f"harness-{hashlib.sha256(compiled_from).hexdigest()[:16]}"
    if not classes.exists():
        with tempfile.TemporaryDirectory(dir=_cache()) as folder:
            built = Path(folder, "classes")
            _compile(_SOURCES, classpath, built, "The harness does not compile against this ADK Java")
            try:
                built.rename(classes)
            except OSError:
                if not classes.exists():  # Otherwise another process built it meanwhile.
                    raise
    return str(classes)


def _subject(subject: JavaPlugin, classpath: str, classes: Path) -> str:
    name, _, factory = subject.target.partition("::")
    if name.endswith(".java"):
        source = Path(*_existing([name]))
        _compile([source], classpath, classes, f"{name} does not compile")
        compiled = next(classes.rglob(f"{source.stem}.class"), None)
        if compiled is None:
            raise ParityError(f"{name} has no class named {source.stem}. Name the file after the plugin.")
        name = ".".join(compiled.relative_to(classes).with_suffix("").parts)
    return json.dumps({"class": name, "factory": factory, "args": list(subject.args)})


def _existing(paths: Sequence[str]) -> list[str]:
    for path in paths:
        # Java reads `lib/*` as every jar in lib, and ignores a missing entry in silence.
        if not os.path.exists(path.removesuffix("*") or "."):
            raise ParityError(f"There is no file or folder {path}.")
    return [os.path.abspath(path) for path in paths]


def _compile(sources: Sequence[Path], classpath: str, classes: Path, failure: str) -> None:
    options = ["--release", "17", "-encoding", "UTF-8", "-parameters", "-proc:none", "-d", str(classes)]
    _run(["javac", *options, *map(str, sources)], failure, CLASSPATH=classpath)


def _run(command: list[str], failure: str, **env: str) -> None:
    done = subprocess.run(
        [_program(command[0]), *command[1:]], env=os.environ | env, capture_output=True, errors="replace"
    )
    if done.returncode:
        said = re.sub(r"\x1b\[[\d;]*m", "", done.stdout + done.stderr)  # Maven colours even in batch mode.
        raise ParityError("\n".join([f"{failure}:", *said.splitlines()[:20]]))


def _output(command: list[str], classpath: str, log: Path) -> Generator[str, None, None]:
    # The classpath goes in the environment because it is too long for a command line on Windows.
    env = os.environ | {"CLASSPATH": classpath}
    with (
        log.open("wb") as stderr,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr, encoding="utf-8") as jvm,
    ):
        try:
            yield from jvm.stdout or ()
            status = jvm.wait()
        finally:
            jvm.kill()
    if status:
        said = log.read_text(errors="replace").splitlines()
        raise ParityError(said[-1] if status == 2 and said else "\n".join(["Java stopped:", *said[-25:]]))


def _program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise ParityError(f"`{name}` is not on the PATH. {_INSTALL[name]}")


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rxadk", "parity")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
