"""Compiles a Maven or Gradle project, and asks it for its classpath."""

import os
import shutil
from pathlib import Path

from rxadk.parity._error import ParityError
from rxadk.parity._jvm.build import run

_MAVEN_LIST = "target/rxadk-classpath.txt"  # Maven writes one in each module.
_GRADLE_MARK = "rxadk-classpath "
_GRADLE_TASK = """allprojects {
  plugins.withId('java') {
    def paths = files(sourceSets.main.runtimeClasspath, sourceSets.main.compileClasspath)
    tasks.register('rxadkClasspath') {
      dependsOn paths
      doLast { paths.each { println 'rxadk-classpath ' + it } }
    }
  }
}"""


def project_classpath(project: str | Path, scratch: Path) -> list[str]:
    """The classes of every module, then the jars that they need."""
    folder = Path(project).absolute()
    folder = folder.parent if folder.is_file() else folder
    if (folder / "pom.xml").is_file():
        paths = _maven(folder)
    elif any(folder.glob("build.gradle*")) or any(folder.glob("settings.gradle*")):
        paths = _gradle(folder, scratch)
    else:
        raise ParityError(f"{project} holds no pom.xml or build.gradle. Give the project's top folder.")
    return sorted(filter(os.path.exists, dict.fromkeys(paths)), key=os.path.isfile)


def _maven(folder: Path) -> list[str]:
    goals = ["compile", "dependency:build-classpath", f"-Dmdep.outputFile={_MAVEN_LIST}"]
    run([_wrapper(folder, "mvnw") or "mvn", "-B", "-q", *goals], f"Maven could not build {folder}", folder)
    lists = sorted(folder.glob(f"**/{_MAVEN_LIST}"))
    jars = [path for each in lists for path in each.read_text().split(os.pathsep)]
    return [*(str(each.with_name("classes")) for each in lists), *jars]


def _gradle(folder: Path, scratch: Path) -> list[str]:
    script = scratch / "classpath.gradle"
    script.write_text(_GRADLE_TASK)
    command = [
        _wrapper(folder, "gradlew") or "gradle",
        "-q",
        "--no-daemon",
        "-I",
        str(script),
        "rxadkClasspath",
    ]
    lines = run(command, f"Gradle could not build {folder}", folder).splitlines()
    return [line.removeprefix(_GRADLE_MARK) for line in lines if line.startswith(_GRADLE_MARK)]


def _wrapper(folder: Path, name: str) -> str | None:
    return shutil.which(name, path=str(folder))
