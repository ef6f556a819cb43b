import logging
import re
import stat
import threading

import pytest
from google.genai.types import Content, Part

from rxadk import App, BasePlugin, BaseToolset, FunctionTool, InMemorySessionService, LlmAgent, plugins
from rxadk.plugins import RecordingPlugin
from rxadk.plugins.recording import _plugin, _values
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import STREAMING, lines_of, record, recording_runner, say

CARD = "4111 1111 1111 1111"


def app_of(turns=("a",), *stack, **options):
    agent = LlmAgent("clerk", model=ScriptedLlm(turns, repeat=True), **options)
    return App(name="shop", root_agent=agent, plugins=stack)


@pytest.mark.parametrize("session_id", ["../../up", "a/b\\c", "CON", ".", "é" * 100, "x\ny"])
def test_a_file_is_private_and_safely_named(tmp_path, session_id):
    with recording_runner(app_of(), folder := tmp_path / "new" / "folder") as runner:
        say(runner, "hi", session_id)
    [file] = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert file.parent == folder and file.name.isascii() and len(file.name) < 70
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, folder)] == [0o600, 0o700]
    assert lines_of(file)[0]["session"] == session_id


def test_sessions_whose_names_look_alike_get_their_own_files(tmp_path):
    with recording_runner(app_of(), tmp_path) as runner:
        for session_id in ("a b", "a/b", "A B"):
            say(runner, "hi", session_id)
    assert len({each.name.lower() for each in tmp_path.iterdir()}) == 3


def test_no_secret_is_written_and_the_recording_still_replays(tmp_path):
    def look_up(card: str, tool_context):
        """Look up a card, such as 4111 1111 1111 1111."""
        tool_context.state.update({"card": CARD, "temp:token": "hunter2"})
        tool_context.actions.artifact_delta[f"{CARD}.pdf"] = 0
        return {CARD: int(CARD.replace(" ", ""))}

    class Leaks(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            llm_request.append_instructions(f"Our card is {CARD}.")
            llm_request.config.stop_sequences = [CARD]

    class Server(BaseToolset):
        in_replay = "recorded"

        def get_tools(self, readonly_context=None):
            return [FunctionTool(look_up)]

    turns = [
        ScriptedLlm.call("look_up", {"card": CARD}),
        ["It is 4111 11", "11 1111 1", "111."],
        OSError(f"Bad {CARD}"),
    ]
    app = app_of(
        turns, Leaks("leaks"), plugins.RedactionPlugin(r"(?:\d ?){15}\d", longest=20), tools=[Server()]
    )
    with recording_runner(app, tmp_path) as runner:
        for _ in range(2):
            say(
                runner,
                f"Mine is {CARD}",
                CARD,
                run_config=STREAMING,
                state_delta={"n": CARD, "temp:key": "hunter2"},
            )
    [file] = tmp_path.iterdir()
    written = file.name + file.read_text()
    assert [
        secret for secret in ("4111 11", "11 1111", "4111111", "4111-1111", "hunter2") if secret in written
    ] == []
    result = marbles.replay(file, app)
    result.expect_same()
    assert "The recording is redacted, so it cannot show that redaction has weakened." in result.notes


def test_a_temp_value_is_kept_only_on_request(tmp_path):
    app = app_of(instruction="Speak {temp:language}.")
    for folder, keys in (("without", []), ("with", ["temp:language"])):
        with recording_runner(app, tmp_path / folder, temp_keys=keys) as runner:
            say(runner, "hi", state_delta={"temp:language": "Dutch"})
    marbles.replay(next(tmp_path.glob("with/*")), app).expect_same()
    marbles.replay(file := next(tmp_path.glob("without/*")), app).expect_same()
    assert "Dutch" not in file.read_text()
    with pytest.raises(AssertionError, match="give RecordingPlugin temp_keys"):
        marbles.replay(file, app_of(instruction="Speak {temp:language}. Be brief.")).expect_same()


def test_a_sample_is_of_whole_sessions(tmp_path):
    with recording_runner(app_of(), tmp_path, sample=0.25) as runner:
        for session in [*range(40)] * 2:
            say(runner, "hi", str(session))
    runs = [len(lines_of(file, "run")) for file in tmp_path.iterdir()]
    assert set(runs) == {2} and 4 <= len(runs) <= 17


def test_a_failed_run_is_kept_with_the_history_before_it(tmp_path):
    app = app_of(["a", ValueError("no"), "b"])
    with recording_runner(app, tmp_path, only_failed=True) as runner:
        for message in ("one", "two", "three"):
            say(runner, message)
    [file] = tmp_path.iterdir()
    assert [line["outcome"] for line in lines_of(file, "end")] == ["failed"]
    assert len(lines_of(file, "history")) == 2
    marbles.replay(file, app).expect_same()


@pytest.mark.parametrize("workers", [1, 3])
def test_a_file_grows_in_step_with_its_session_and_a_turn_costs_what_is_new(tmp_path, monkeypatch, workers):
    def dump(*arguments, real=_values._dump, **options):
        dumps[-1] += 1
        return real(*arguments, **options)

    monkeypatch.setattr(_values, "_dump", dump)
    shared = {"session_service": InMemorySessionService()}
    runners = [recording_runner(app_of(), tmp_path, shared) for _ in range(workers)]
    sizes, dumps = [], []
    for runner in runners * (18 // workers):
        dumps.append(0)
        say(runner, "hi")
        runner.plugin_manager.get_plugin("recording").flush().blocking_await()
        sizes.append(next(tmp_path.iterdir()).stat().st_size)
    for runner in runners:
        runner.close().blocking_await()
    assert sizes[-1] - sizes[-2] < 1.05 * (sizes[3] - sizes[2]) and dumps[-1] == dumps[9]
    result = marbles.replay(next(tmp_path.iterdir()), app_of())
    result.expect_same()
    assert (result.run_count, len(result.session.events)) == (18, 36)


def test_a_message_that_a_plugin_keeps_and_changes_is_written_as_it_was_sent(tmp_path):
    class Counts(BasePlugin):
        note = Content(role="user", parts=[Part(text="")])

        def before_model_callback(self, callback_context, llm_request):
            self.note.parts[0].text = str(len(llm_request.contents))
            llm_request.contents.insert(0, self.note)

    app = app_of(["a"], Counts("counts"))
    marbles.replay(file := record(app, tmp_path, *"123456"), app).expect_same()
    assert lines_of(file, "model")[-1]["request"]["contents"][0]["parts"] == [{"text": "11"}]


def test_a_password_is_masked_wherever_it_goes_and_the_recording_still_replays(tmp_path):
    def log_in(password: str, tool_context):
        """Log in."""
        tool_context.state["api_key"] = "fake-key-1"
        return {"session": {"token": "fake-token-2"}}

    class Adds(BasePlugin):
        def before_tool_callback(self, tool, tool_args, tool_context):
            tool_args["password"] = "fake-own-3"
            tool_context.state["db_password"] = "fake-state-4"

    turns = [ScriptedLlm.call("log_in", {"password": "fake-hunter2"}), "Ok."]
    app = app_of(turns, Adds("adds"), tools=[log_in], instruction="Use {api_key?}.")
    file = record(app, tmp_path, "one", "two")
    assert re.findall(r"fake-[\w-]+", file.read_text()) == []
    marbles.replay(file, app).expect_same()


def test_the_hash_of_a_message_that_held_a_secret_is_not_written(tmp_path):
    class Adds(BasePlugin):
        def on_user_message_callback(self, invocation_context, user_message):
            user_message.parts.append(Part(text="Be brief."))

    file = record(app := app_of(["a"], Adds("adds")), tmp_path, "password=fake-1", "two")
    assert len(set(re.findall("[0-9a-f]{64}", file.read_text()))) == 1
    marbles.replay(file, app).expect_same()


def test_a_file_stays_under_its_limit_and_the_loss_is_counted(tmp_path, caplog):
    with recording_runner(app_of(), tmp_path, max_bytes=4000) as runner:
        assert all(say(runner, "hi") for _ in range(5))
    [file] = tmp_path.iterdir()
    lost = runner.plugin_manager.get_plugin("recording").get_drop_stats()["rejected"]
    assert file.stat().st_size <= 4000 and "max_bytes" in caplog.text
    assert marbles.replay(file, app_of()).run_count == 5 - lost < 5


def test_a_run_neither_waits_for_the_disk_nor_fails_with_it(tmp_path, monkeypatch):
    def append(*_):
        assert ran.wait(60)
        raise OSError("disk full")

    ran = threading.Event()
    monkeypatch.setattr(_plugin, "append_run", append)
    with recording_runner(app_of(), tmp_path) as runner:
        assert [event.text for event in say(runner, "hi")] == ["a"]
        ran.set()
    assert runner.plugin_manager.get_plugin("recording").get_drop_stats() == {"rejected": 1}


def test_a_run_is_dropped_if_redaction_fails_on_it(tmp_path, caplog):
    def redact(text):
        if text == "only the recorder reads this":
            raise ValueError(text)
        return text

    config = STREAMING.model_copy(update={"custom_metadata": {"a": "only the recorder reads this"}})
    with (
        caplog.at_level(logging.WARNING),
        recording_runner(app_of(["a"], plugins.RedactionPlugin(redact)), tmp_path) as runner,
    ):
        assert say(runner, "hi", run_config=config)[-1].text == "a"
    assert list(tmp_path.iterdir()) == [] and "guard failed (ValueError)" in caplog.text
    assert runner.plugin_manager.get_plugin("recording").get_drop_stats() == {"rejected": 1}


@pytest.mark.parametrize(
    "options",
    [{"sample": 10}, {"sample": "0.1"}, {"max_bytes": 10**9}, {"temp_keys": ["x"]}, {"folder": __file__}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="RecordingPlugin"):
        RecordingPlugin(**options)
