from pathlib import Path

import pytest

from rxadk.cli._load import load_app
from tests.support.command import write


def agent(says, name="a"):
    return f"LlmAgent({name!r}, model=ScriptedLlm([{says}]))"


@pytest.mark.parametrize(
    "target",
    ["shop/agent.py", "shop/agent.py:root_agent", "shop", "shop/", "shop.agent", "shop.agent:root_agent"],
)
@pytest.mark.parametrize("is_package", [False, True])
def test_every_way_to_name_an_app_finds_it_with_its_env_and_neighbours(rxadk, target, is_package):
    if is_package:
        write("shop/__init__.py", "")
    write("shop/words.py", "import os\nword = os.environ['WORD']")
    source = ".words" if is_package or target.startswith("shop.") else "words"
    write("shop/agent.py", f"from {source} import word\nroot_agent = {agent('word')}")
    Path("shop/.env").write_text("WORD=near")
    Path(".env").write_text("WORD=far")
    assert rxadk("run", target, "hi") == (0, "near\n", "")


@pytest.mark.parametrize("name", ["my app.py", "json.py", "v1.2.py", "APP.PY"])
def test_any_file_name_works(rxadk, name):
    write(name, f"import json\nbot = {agent('json.dumps(1)')}")
    assert rxadk("run", name, "hi").out == "1\n"


@pytest.mark.parametrize(
    "data",
    [
        b"WORD=caf\xc3\xa9",
        b"\xef\xbb\xbfWORD=caf\xc3\xa9\r\n",
        b'# note\r\r\rexport WORD = "caf\xc3\xa9" \r',
    ],
)
def test_an_env_file_reads_the_same_however_it_was_saved(rxadk, data):
    write("app.py", f"import os\nword = os.environ['WORD']\nbot = {agent('word')}")
    Path(".env").write_bytes(data)
    assert rxadk("run", "app.py", "hi") == (0, "café\n", "")


def test_the_environment_wins_over_the_env_file(rxadk, monkeypatch):
    write("app.py", f"import os\nword = os.environ['WORD']\nbot = {agent('word')}")
    Path(".env").write_text("WORD=file")
    monkeypatch.setenv("WORD", "shell")
    assert rxadk("run", "app.py", "hi").out == "shell\n"


def test_an_app_is_chosen_over_its_root_agent_so_that_its_plugins_run(rxadk):
    write(
        "app.py",
        f"from rxadk.plugins import MaintenancePlugin\nroot_agent = {agent(repr('unguarded'))}\n"
        "shop = App(name='s', root_agent=root_agent, plugins=[MaintenancePlugin(True, message='closed')])",
    )
    assert rxadk("run", "app.py", "hi").out == "closed\n"


@pytest.mark.parametrize(
    ("target", "code", "cause"),
    [
        ("gone.py", "", "no file 'gone.py'"),
        ("gone.agent", "", "no file or module 'gone.agent'"),
        ("", "", "no file ''"),
        ("app.py", "x = 1", "defines no App or agent"),
        ("app.py:x", "x = 1", "'x' is of type int"),
        ("app.py:bott", "bot = LlmAgent('b')", "'bott' is not defined. Choose from: bot."),
        ("app.py", "a, b = LlmAgent('a'), LlmAgent('b')", "Choose from: app.py:a, app.py:b."),
        ("app.py", "def (", "app.py, line 3"),
        ("app.py", "x\0", "app.py: it has null bytes"),
        ("app.py", "raise SystemExit", "app.py exited when imported, with 0"),
        ("app.py", "raise SystemExit('no key')", "with 'no key'"),
        ("app.py", "1 / 0", "app.py:3)"),
        ("app", "import absent", "No module named 'absent'"),
        ("app.py", "bot = LlmAgent('b', model='gemini-3.5-flash')", "Set GOOGLE_API_KEY"),
    ],
)
def test_a_failure_to_start_is_one_line(rxadk, target, code, cause):
    write("app.py", code)
    status, out, err = rxadk("run", target, "hi")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_env_file_that_is_not_utf8_is_named(rxadk, encoding):
    write("app.py", "")
    Path(".env").write_bytes("WORD=café".encode(encoding))
    assert ".env: save it as UTF-8" in rxadk("run", "app.py", "hi").err


@pytest.mark.parametrize("target", ["app.py", "app.py:runner"])
def test_a_runner_is_chosen_over_its_agent_so_that_its_plugins_run(rxadk, target):
    write(
        "app.py",
        f"from rxadk.plugins import MaintenancePlugin\nroot_agent = {agent(repr('unguarded'))}\n"
        "runner = InMemoryRunner(root_agent, plugins=[MaintenancePlugin(True, message='closed')])",
    )
    assert rxadk("run", target, "hi").out == "closed\n"


@pytest.mark.parametrize("name", ["my shop", "shop.v2", "json"])
def test_any_package_name_works(rxadk, name):
    write(f"{name}/__init__.py", "word = 1")
    write(f"{name}/agent.py", f"import json\nfrom . import word\nbot = {agent('json.dumps(word)')}")
    assert rxadk("run", name, "hi") == (0, "1\n", "")


def test_a_runners_app_keeps_its_settings(rxadk):
    settings = "max_approval_age=5, resumability_config=ResumabilityConfig(is_resumable=True)"
    write("shop.py", f"runner = Runner(app=App(name='shop', root_agent={agent('1')}, {settings}))")
    app = load_app("shop.py")
    assert (app.max_approval_age, app.resumability_config.is_resumable) == (5, True)


@pytest.mark.parametrize("is_package", [False, True])
def test_a_folders_agent_may_be_a_package(rxadk, is_package):
    if is_package:
        write("shop/__init__.py", "")
    write("shop/agent/__init__.py", f"root_agent = {agent(repr('found'))}")
    assert rxadk("run", "shop", "hi").out == "found\n"
