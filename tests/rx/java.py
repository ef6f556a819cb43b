"""RxJava and the Reactive Streams TCK, from Maven. To fetch them: python -m tests.rx.java"""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

JARS = ["io.reactivex.rxjava3:rxjava:3.1.12", "org.reactivestreams:reactive-streams-tck:1.0.4"]
SOURCES = sorted(Path(__file__).parent.glob("*/*.java"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rxadk", "rx-tests")


def digest(*parts):
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


SAVED = CACHE / f"classpath-{digest(*JARS)}.txt"


def is_fetched():
    return SAVED.exists() and all(map(os.path.isfile, SAVED.read_text().split(os.pathsep)))


# The tests fetch nothing themselves.
_skip_without_jars = pytest.mark.skipif(
    not (shutil.which("java") and shutil.which("javac") and is_fetched()),
    reason="needs a JDK, and the jars that `python -m tests.rx.java` fetches with Maven",
)


def needs_java(test):
    return pytest.mark.slow(_skip_without_jars(test))


def fetch():
    entry = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        pom = Path(folder, "pom.xml")
        pom.write_text(
            "<project><modelVersion>4.0.0</modelVersion>"
            "<groupId>rxadk</groupId><artifactId>rx-tests</artifactId><version>1</version>"
            f"<dependencies>{''.join(entry.format(*jar.split(':')) for jar in JARS)}</dependencies></project>"
        )
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={SAVED}"]
        subprocess.run(["mvn", "-B", "-q", "-f", pom, *goal], check=True)


def command(main_class):
    """Runs a class of the .java files under this folder, which are compiled when they have changed."""
    jars = SAVED.read_text()
    classes = CACHE / f"classes-{digest(jars, *(source.read_text() for source in SOURCES))}"
    if not classes.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            built = Path(folder, "classes")
            subprocess.run(["javac", "-nowarn", "-cp", jars, "-d", built, *SOURCES], check=True)
            try:
                built.rename(classes)
            except OSError:
                if not classes.exists():  # Otherwise another process built it meanwhile.
                    raise
    quick = [
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
    ]  # The runs are too short for the optimiser to pay.
    return ["java", *quick, "-cp", f"{classes}{os.pathsep}{jars}", main_class]


if __name__ == "__main__":
    if not is_fetched():
        fetch()
    command("Oracle")
