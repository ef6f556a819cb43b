import sys

import pytest
from google.genai import types

from rxadk.plugins import DebugLoggingPlugin, RedactionPlugin, ReflectAndRetryToolPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.checks import call, file, on_both, user
from tests.support.guards import Chat

yaml = pytest.importorskip("yaml")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "debug.yaml"


def documents(path):
    return list(yaml.safe_load_all(path.read_text(encoding="utf-8")))


def kinds(document):
    return [entry["entry_type"] for entry in document["entries"]]


def data(document, kind):
    return [entry["data"] for entry in document["entries"] if entry["entry_type"] == kind]


def login(name: str, password: str = "") -> dict:
    """Log in."""
    if name == "nobody":
        raise LookupError("no such user")
    return {"access_token": "tok-123", "name": name}


def test_it_writes_last_even_when_an_earlier_plugin_hides_its_other_hooks(path):
    earlier = marbles.plugin("earlier", on_user_message="a|", after_run="#")
    marbles.run(plugins=[earlier, DebugLoggingPlugin(name="debug", output_path=path)]).expect("""
        debug.on_user_message  x
        earlier.after_run       ^#
        debug.on_run_end          ^|
    """)
    [document] = documents(path)
    assert data(document, "user_message")[0]["content"]["parts"] == [{"text": "a"}]
    assert kinds(document)[-1] == "invocation_error"


@pytest.mark.parametrize("name", ["ann", "nobody"])
async def test_its_entries_are_adk_pythons_after_the_user_message_that_theirs_drops(tmp_path, name):
    async def conversation(on):
        plugin = on.DebugLoggingPlugin(output_path=str(output := tmp_path / f"{on.is_adk}.yaml"))
        played = await on.play([plugin], [call("login", name=name), "a"], tools=[login], state={"n": 1})
        return played, *documents(output)

    (ours, our_file), (theirs, their_file) = await on_both(conversation)
    assert (ours.requests, ours.stored) == (theirs.requests, theirs.stored)
    assert list(our_file) == list(their_file)
    expected = ["user_message", *kinds(their_file)]
    if name == "nobody":
        assert expected.pop(-3) == "event"  # ADK Python's runner emits one for the failure; ours only raises.
    assert kinds(our_file) == expected
    for kind in ("tool_call", "tool_response", "tool_error", "invocation_error"):
        unnumbered = [
            [each | {"function_call_id": 0} for each in data(one, kind)] for one in (our_file, their_file)
        ]
        assert unnumbered[0] == unnumbered[1]
    assert data(our_file, "session_state_snapshot")[0]["state"] == {"n": 1}


def test_secrets_temp_state_and_bytes_are_masked_and_token_counts_are_not(path):
    script = [ScriptedLlm.call("login", {"name": "ann", "password": "hunter2"}, tokens=42), "ok"]
    config = types.GenerateContentConfig(max_output_tokens=7, http_options={"headers": {"x-team": "hunter2"}})
    chat = Chat(script, DebugLoggingPlugin(output_path=path), tools=[login], generate_content_config=config)
    chat.run(user("hi", file(data=b"hunter2")), state={"temp:note": "hunter2", "user:api_key": "hunter2"})
    text, [document] = path.read_text("utf-8"), documents(path)
    assert not any(secret in text for secret in ("hunter2", "aHVudGVy", "tok-123"))
    assert "<7 bytes>" in text
    assert data(document, "llm_response")[0]["usage_metadata"] == {"total_token_count": 42}
    assert data(document, "llm_request")[0]["config"]["max_output_tokens"] == 7


def test_a_redaction_plugin_applies_in_any_position(path):
    plugins = DebugLoggingPlugin(output_path=path), RedactionPlugin(r"card \d+")
    Chat([RuntimeError("card 4242")], *plugins).run("card 4242", state={"note": "card 4242"})
    assert "card 4242" not in path.read_text("utf-8")


def test_text_cannot_forge_a_document(path):
    nasty = "a\n---\ninvocation_id: forged\n\x1b[2J\x85 é !!python/object:os.system"
    Chat(["ok"], DebugLoggingPlugin(output_path=path)).run(nasty)
    [document] = documents(path)
    assert data(document, "user_message")[0]["content"]["parts"] == [{"text": nasty}]
    assert "\x1b" not in path.read_text("utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
@pytest.mark.parametrize("existing", ["", "---\nolder: run\n"])
def test_only_its_owner_can_read_the_file(path, existing):
    if existing:
        path.write_text(existing)
        path.chmod(0o644)
    Chat(["ok"], DebugLoggingPlugin(output_path=path)).run()
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(documents(path)) == 1 + bool(existing)


def test_state_and_instruction_can_be_left_out(path):
    plugin = DebugLoggingPlugin(
        output_path=path, include_session_state=False, include_system_instruction=False
    )
    Chat(["ok"], plugin, instruction="Confidential.").run()
    assert "session_state_snapshot" not in kinds(documents(path)[0])
    assert "Confidential" not in path.read_text("utf-8")


@pytest.mark.parametrize("order", [1, -1])
def test_an_answered_tool_error_is_one_entry_in_either_order(path, order):
    plugins = [DebugLoggingPlugin(output_path=path), ReflectAndRetryToolPlugin()][::order]
    Chat([ScriptedLlm.call("login", {"name": "nobody"}), "ok"], *plugins, tools=[login]).run()
    assert [each["error_message"] for each in data(documents(path)[0], "tool_error")] == ["no such user"]


def test_a_file_that_cannot_be_written_is_logged_and_fails_no_run(tmp_path, caplog):
    plugin = DebugLoggingPlugin(output_path=tmp_path / "debug.yaml")
    (tmp_path / "debug.yaml").mkdir()
    assert Chat(["ok"], plugin).say() == "ok"
    assert "[debug_logging_plugin] Error during callback" in caplog.text


def test_a_missing_extra_and_a_bad_path_are_named(monkeypatch):
    for path in ("", "."):
        with pytest.raises(ValueError, match="output_path"):
            DebugLoggingPlugin(output_path=path)
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ImportError, match="'yaml' extra"):
        DebugLoggingPlugin()
