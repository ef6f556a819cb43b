import subprocess
from pathlib import Path

import pytest

from rxadk.parity._jvm.build import adk_classpath, program


@pytest.fixture(scope="session")
def classes(tmp_path_factory):
    """The Java of these tests and of the worked ports, compiled once."""
    folder, here = tmp_path_factory.mktemp("classes"), Path(__file__).parent
    sources = [*here.glob("*.java"), *(here.parents[1] / "docs" / "ports").glob("*.java")]
    options = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"]
    subprocess.run([program("javac"), *options, "-cp", adk_classpath(), "-d", folder, *sources], check=True)
    return [str(folder)]
