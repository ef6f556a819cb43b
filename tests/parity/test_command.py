"""`rxadk parity`, on the worked ports and on mistakes."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from rxadk.cli._parity import parity
from rxadk.parity._jvm import build
from tests.support.parity import needs_java

PORTS = Path(__file__).parents[2] / "docs" / "ports"
ONE = {"name": "[b]one\x1b[2J", "agent": {"name": "a", "turns": [{"text": "hello", "tokens": 10}]}}
PYTHON = """import asyncio
from google.genai.types import Content, Part
from rxadk import BasePlugin
class Greeter(BasePlugin):
    async def on_user_message_callback(self, *, invocation_context, user_message):
        print("noise from Python")
        await asyncio.to_thread(int)
        return Content(role="user", parts=[Part(text=self.text)])
def greeter(text):
    plugin = Greeter("greeter")
    plugin.text = text
    return plugin
"""
GREETER = ["--no-builtin", "--scenarios", "one.json", "--python", "greeter_port.py:greeter"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("COLUMNS", "200")
    Path("one.json").write_text(json.dumps(ONE))
    shutil.copy(Path(__file__).with_name("Greeter.java"), ".")
    Path("greeter_port.py").write_text(PYTHON)
    app = typer.Typer()
    app.command()(parity)
    return lambda *args: CliRunner().invoke(app, args, catch_exceptions=False)


def test_maven_is_named_only_until_the_jar_is_cached(command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(shutil, "which", lambda *args, **options: None)
    assert command().stderr.startswith("Asking Maven for ADK Java 1.8.0.")
    (jar := tmp_path / "adk.jar").touch()
    (tmp_path / "rxadk" / "parity" / "classpath-1.8.0.txt").write_text(str(jar))
    assert command().stderr.startswith("Starting ADK Java 1.8.0.")


@needs_java
@pytest.mark.parametrize(
    ("name", "args"), [("Budget", "[1000]"), ("Guard", '[["delete_order"]]'), ("Retry", "[3]")]
)
def test_a_worked_port_is_the_same_as_its_java(command, classes, name, args):
    # After the confirmation, a hook that calls a tool must get the outcome that Java's got.
    slow = {"name": "slow", "outcomes": [{"error": "one"}, {"error": "two"}], "delay": 4}
    slow |= {"error": "again", "failures": 6}
    tools, turns = [slow, {"name": "ask", "confirm": True}], [{"calls": ["ask"]}, {"calls": ["slow", "slow"]}]
    spender = {
        "name": "a",
        "turns": [{"usage": {"prompt": 1}, "no_parts": True}, {"chunks": ["a"], "text": "a", "tokens": 1000}],
    }
    spends = {"name": "spends", "agent": spender, "streaming": True, "messages": ["hi", "hi", "hi"]}
    mailer = {
        "name": "a",
        "tools": [{"name": "t", "result": {"to": "ada@example.com"}}],
        "turns": [{"calls": ["t"]}],
    }
    two = {"name": "two", "agent": {"name": "a", "tools": tools, "turns": turns}}
    Path("two.json").write_text(json.dumps([two, spends, {"name": "mails", "agent": mailer}]))
    pair = ["--java", name, "--classpath", *classes, "--python", f"{PORTS / name.lower()}.py:{name}"]
    done = command(*pair, "--args", args, "--no-builtin", "--scenarios", "two.json", "--search", "30")
    assert done.exit_code == 0, done.output
    assert "confirmation_pauses" in done.stdout
    assert "for 0.01" not in done.stdout  # Retry's proof covers the length of its waits.


@pytest.mark.parametrize("name", ["Budget", "Guard", "Retry"])
def test_a_worked_port_is_no_longer_than_its_java(name):
    def size(path):
        lines = [line.strip() for line in path.read_text().splitlines()]
        code = [line for line in lines if line and not line.startswith(("import ", "from "))]
        return len(code), sum(map(len, code))

    java, python = size(PORTS / f"{name}.java"), size(PORTS / f"{name.lower()}.py")
    assert python[0] <= java[0]
    assert python[1] <= java[1]


@needs_java
def test_a_jar_and_factories_with_their_own_arguments(command, classes):
    java = ["--java", "com.acme.Greeter::of", "--classpath", shutil.make_archive("greeter", "zip", *classes)]
    done = command(*GREETER, *java, "--java-args", '["é", 2]', "--python-args", '{"text": "éé"}')
    assert done.exit_code == 0, done.output
    assert "noise" not in done.output
    assert "The same, with every branch reached." in done.stdout

    done = command(*GREETER, *java, "--args", '["hi"]')
    assert done.exit_code == 2
    assert (
        "fit none of [public static com.acme.Greeter com.acme.Greeter.of(java.lang.String,int)]"
        in done.stderr
    )


@needs_java
def test_the_first_difference_is_shown_side_by_side(command):
    done = command(
        *GREETER,
        "--java",
        "Greeter.java::of",
        "--java-args",
        '["hi", 2]',
        "--python-args",
        '["hi"]',
        "--save",
        "found",
    )
    assert done.exit_code == 1
    assert re.search(r'> value\[1\] +"hihi" +"hi"', done.stdout)
    assert r"Scenario [b]one\x1b[2J first differs at line 2" in done.stdout
    [saved] = Path("found").iterdir()
    shrunk = {"name": ONE["name"], "agent": {"name": "a"}}
    assert json.loads(saved.read_text()) == shrunk
    assert json.dumps(shrunk) in done.stdout.splitlines()


@needs_java
@pytest.mark.parametrize(
    ("java", "message"),
    [
        (["--java", "com.acme.Gone"], "There is no class com.acme.Gone"),
        (["--java", "Broken.java"], "Broken.java:1: error"),
        (["--java", "com.acme.Greeter", "--project", "."], "holds no pom.xml or build.gradle"),
        (["--java", "Gone.java"], "There is no file or folder Gone.java"),
        (["--java", "com.acme.Greeter", "--classpath", "gone.jar"], "There is no file or folder gone.jar"),
    ],
)
def test_a_java_plugin_that_does_not_load_is_explained(command, java, message):
    Path("Broken.java").write_text("class Broken {")
    done = command(*GREETER, *java, "--args", '["hi"]')
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--java", "A"], "Give both --java and --python"),
        (["--no-builtin"], "There is nothing to play"),
        (["--scenarios", "Greeter.java"], "Greeter.java, line 1, column 1: not valid JSON"),
        (["--java", "A", "--python", "gone.py:A"], "Cannot import gone.py:A"),
        (["--java", "A", "--python", "greeter_port.py"], "names no class or function"),
        (["--java", "A", *GREETER], "missing 1 required positional argument: 'text'"),
        (["--java", "A", *GREETER, "--args", "hi"], "--args takes a JSON list"),
        (["--java", "A", *GREETER, "--java-fields", "[]"], "--java-fields takes a JSON object"),
        (["--java", "A", "--python", "builtins:dict"], "is not an rxadk plugin"),
        (["--search", "5", "--record", "r.jsonl"], "--record needs a plugin"),
        (["--java", "A", *GREETER, "--record", "gone/r.jsonl"], "Name a file in a folder that exists"),
        (["--java", "A", *GREETER, "--save", "one.json"], "which is a file"),
        (["--java", "A", *GREETER, "--python-args", '[{"$stand_in": "s", "return": {}}]'], "not 'return'"),
        (["--adk-version", "1</version>"], "is not a version of ADK Java"),
    ],
)
def test_a_mistake_is_explained(command, args, message):
    done = command(*args)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(("missing", "advice"), [("java", "Install a JDK"), ("mvn", "Install Maven")])
def test_a_missing_program_is_named(command, monkeypatch, tmp_path, missing, advice):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: None if name == missing else name)
    done = command()
    assert done.exit_code == 2
    assert f"`{missing}` is not on the PATH. {advice}" in done.stderr


def test_a_fault_of_the_instrument_is_not_taken_for_a_difference(command, monkeypatch):
    monkeypatch.setattr("rxadk.parity.check_port", lambda *args, **options: 1 / 0)
    done = command()
    assert (done.exit_code, "ZeroDivisionError" in done.stderr) == (2, True)


def test_an_id_that_no_store_takes_is_refused_with_its_file(command):
    Path("long.json").write_text(json.dumps(ONE | {"messages": [{"text": "hi", "user": "u" * 257}]}))
    assert "messages[0].user" in command("--scenarios", "long.json").stderr


def test_the_jdk_in_java_home_comes_first(command, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "which has no bin/java" in command().stderr
    (java := tmp_path / "bin" / "java").parent.mkdir()
    java.touch(0o755)
    assert build.program("java") == str(java)
