"""Gets ADK Java and JaCoCo through Maven, and compiles the harness and the plugin."""

import glob
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rxadk.parity._error import ParityError

ADK_JAVA_VERSION = "1.8.0"
JACOCO = "org.jacoco:org.jacoco.core:0.8.13+org.ow2.asm:asm-analysis:9.8"
_SOURCES = Path(__file__).parent / "java"
_JDK = "Install a JDK, version 17 or later (Debian and Ubuntu: apt install default-jdk)."
_INSTALL = {
    "java": _JDK,
    "javac": _JDK,
    "mvn": "Install Maven (Debian and Ubuntu: apt install maven).",
    "gradle": "Install Gradle, or add its wrapper to the project.",
}
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>rxadk</groupId><artifactId>parity</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


@dataclass(frozen=True)
class JavaPlugin:
    """The Java plugin under test.

    `target` is a class name or a `.java` file, with `::method` after it to name a static factory.
    `args` go to the constructor or factory. `classpath` holds jars and folders.
    `project` is the folder of a Maven or Gradle project, which is compiled and asked for its classpath.
    `fields` are set once the plugin is made, as Spring would inject them.
    """

    target: str
    args: Sequence[Any] = ()
    classpath: Sequence[str] = ()
    project: str | Path | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)


def source_files(plugin: JavaPlugin) -> list[Path]:
    """Those under the project's `src` folders, or the current folder's, and the file that was named."""
    root, target = Path(plugin.project or "."), os.fspath(plugin.target).partition("::")[0]
    root = root.parent if root.is_file() else root
    found = [file for files in ("*.java", "src/**/*.java", "*/src/**/*.java") for file in root.glob(files)]
    return [*found, Path(target)] if target.endswith(".java") else found


def adk_classpath(version: str = ADK_JAVA_VERSION) -> str:
    """The ADK Java jar and its dependencies."""
    if not re.fullmatch(r"\d[\w.-]*", version):
        raise ParityError(f"{version!r} is not a version of ADK Java, such as {ADK_JAVA_VERSION}.")
    return maven_classpath(f"com.google.adk:google-adk:{version}")


def cached_classpath(artifact: str = f"com.google.adk:google-adk:{ADK_JAVA_VERSION}") -> str | None:
    classpath = _saved(artifact).read_text() if _saved(artifact).exists() else ""
    return classpath if all(map(os.path.isfile, classpath.split(os.pathsep))) else None


def is_downloaded(version: str) -> bool:
    return cached_classpath(f"com.google.adk:google-adk:{version}") is not None


def _saved(artifact: str) -> Path:
    return _cache() / f"classpath-{artifact.removeprefix('com.google.adk:google-adk:').replace(':', '-')}.txt"


def maven_classpath(artifact: str) -> str:
    """The jars of `group:name:version`, or of several joined by `+`. Maven is asked once for each."""
    if cached_classpath(artifact) is None:
        with tempfile.TemporaryDirectory(dir=_cache()) as folder:
            pom, found = Path(folder, "pom.xml"), Path(folder, "classpath.txt")
            pom.write_text(
                _POM.format("".join(_DEPENDENCY.format(*each.split(":")) for each in artifact.split("+")))
            )
            goal = ["dependency:build-classpath", f"-Dmdep.outputFile={found}"]
            run(["mvn", "-B", "-q", "-f", str(pom), *goal], f"Maven could not get {artifact}")
            found.replace(_saved(artifact))
    return _saved(artifact).read_text()


def harness(classpath: str) -> Path:
    """The folder of the harness's classes. Its agent.jar starts JaCoCo."""
    sources = sorted(_SOURCES.glob("**/*.java"))
    compiled_from = b"".join([classpath.encode(), *(source.read_bytes() for source in sources)])
    classes = _cache() / f"harness-{hashlib.sha256(compiled_from).hexdigest()[:16]}"
    if not classes.exists():
        with tempfile.TemporaryDirectory(dir=_cache()) as folder:
            built = Path(folder, "classes")
            failure = "The harness does not compile against this ADK Java"
            _compile(["-proc:none", *map(str, sources)], classpath, built, failure)
            with zipfile.ZipFile(built / "agent.jar", "w") as agent:
                agent.writestr("META-INF/MANIFEST.MF", "Premain-Class: rxadk.parity.Jacoco\n")
            try:
                built.rename(classes)
            except OSError:
                if not classes.exists():  # Otherwise another process built it meanwhile.
                    raise
    return classes


def compile_plugin(name: str, classpath: str, own_classpath: Sequence[str], classes: Path) -> str:
    """Compile one source file into `classes`, and give its class's full name."""
    [source] = existing([name])
    # Annotation processors, such as Lombok, are taken from the user's jars alone: ADK's jars hold one too.
    arguments = classes / "processors.txt"  # A long classpath does not fit a command line on Windows.
    processors = os.pathsep.join(own_classpath).replace("\\", "\\\\")
    arguments.write_text(f'-processorpath "{processors}"' if processors else "-proc:none")
    _compile([f"@{arguments}", source], classpath, classes, f"{name} does not compile")
    stem = Path(source).stem
    if (compiled := next(classes.rglob(f"{stem}.class"), None)) is None:
        raise ParityError(f"{name} has no class named {stem}. Name the file after the plugin.")
    return ".".join(compiled.relative_to(classes).with_suffix("").parts)


def existing(paths: Sequence[str]) -> list[str]:
    """The paths made absolute, with `lib/*` as every jar in lib. Java would pass over a missing one in silence."""
    found: list[str] = []
    for path in paths:
        if not os.path.exists(place := os.fspath(path).removesuffix("*") or "."):
            raise ParityError(f"There is no file or folder {path}.")
        is_wildcard = os.fspath(path).endswith("*")
        found += sorted(glob.glob(os.path.join(glob.escape(place), "*.jar"))) if is_wildcard else [place]
    return [os.path.abspath(path) for path in found]


def _compile(arguments: Sequence[str], classpath: str, classes: Path, failure: str) -> None:
    quick_start = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]
    options = ["--release", "17", "-encoding", "UTF-8", "-parameters", "-d", str(classes)]
    run(["javac", *quick_start, *options, *arguments], failure, CLASSPATH=classpath)


def run(command: list[str], failure: str, cwd: Path | None = None, **env: str) -> str:
    """What the command printed. If it fails, the error starts with `failure`."""
    done = subprocess.run(
        [program(command[0]), *command[1:]],
        cwd=cwd,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        said = re.sub(r"\x1b\[[\d;]*m", "", done.stdout + done.stderr)  # Maven colours even in batch mode.
        raise ParityError("\n".join([f"{failure}:", *said.splitlines()[:20]]))
    return done.stdout


def program(name: str) -> str:
    """The program's path. As for Maven, the JDK in JAVA_HOME comes before the one on the PATH."""
    home = os.environ.get("JAVA_HOME")
    if home and name in ("java", "javac"):
        if found := shutil.which(name, path=Path(home, "bin")):
            return found
        raise ParityError(f"JAVA_HOME is {home}, which has no bin/{name}. Point it at a JDK, or unset it.")
    if found := shutil.which(name):
        return found
    raise ParityError(f"`{name}` is not on the PATH. {_INSTALL[name]}")


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rxadk", "parity")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
