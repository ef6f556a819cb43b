import io
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

from rxadk import Event
from tests.support.command import write
from tests.support.gemini_server import CUT, STALL, GeminiServer, Status, call, chunk, reply, text
from tests.support.openai_server import OpenAIServer, delta

APP = """
import sys, time

def pay(amount: int) -> dict:
    print("paying")
    return {"paid": amount}

def hang() -> None:
    print("hanging", flush=True)
    time.sleep(600)

class Watch(BasePlugin):
    async def on_run_end_callback(self, *, invocation_context, outcome):
        print("run", outcome, file=sys.stderr)

    async def close(self):
        print("closed", file=sys.stderr)

def build(*tools, plugins=()):
    return App(name="shop", root_agent=LlmAgent("clerk", model="gemini-3.5-flash", tools=tools), plugins=plugins)

app = build(pay)
watched = build(hang, plugins=[Watch("watch")])
careful = build(FunctionTool(pay, require_confirmation=True))
"""
COUNTER = "bot = LlmAgent('a', model=ScriptedLlm([lambda request: str(len(request.contents))], repeat=True))"


@pytest.fixture
def server(rxadk):
    with GeminiServer() as server:
        write("app.py", APP)
        Path(".env").write_text("\n".join(f"{name}={value}" for name, value in server.env.items()))
        yield server


@pytest.mark.parametrize("option", ["--stream", "--no-stream"])
def test_the_answer_goes_to_stdout_once_and_tool_calls_to_stderr(rxadk, server, option):
    server.script(
        [call("pay", {"amount": 5}), [chunk("Pa"), text("id.")] if option == "--stream" else text("Paid.")]
    )
    assert rxadk("run", "app.py", "Pay 5", option) == (
        0,
        "paying\nPaid.\n",
        '-> pay {"amount": 5}\n<- pay {"paid": 5}\n',
    )


def test_json_is_one_event_a_line_whatever_the_app_prints(rxadk, server):
    server.script([call("pay", {"amount": 5}, signature=b"\xff"), text("Paid \x9b.")])
    out = rxadk("run", "app.py", "Pay 5", "--json").out
    events = [Event.model_validate_json(line) for line in out.splitlines()]
    assert [event.partial for event in events] == [True, None, None, True, None]
    assert (events[1].content.parts[0].thought_signature, events[-1].text) == (b"\xff", "Paid \x9b.")
    assert out.isascii()


def test_escape_codes_and_markup_from_the_model_are_inert(rxadk, server):
    attack = "\x1b]0;title\x07\x9b2J\r\u202e[bold]x[/]"
    server.script([call(attack, {attack: attack}), [chunk("\x1b"), text(attack)], Status(400, attack)])
    _, out, err = rxadk("run", "app.py", "--trace", stdin="one\ntwo\n")
    assert out == r"\x1b\x1b]0;title\x07\x9b2J\r\u202e[bold]x[/]" + "\n"
    assert "400" in err
    assert not set(err) & set("\x1b\x07\x9b\r\u202e")


def test_a_whole_reply_that_a_hook_replaced_is_shown_after_its_chunks(rxadk):
    write(
        "app.py",
        "fix = lambda context, response: None if response.partial else LlmResponse.from_text('final')\n"
        "bot = LlmAgent('a', model=ScriptedLlm([['dra', 'ft']]), after_model_callback=fix)",
    )
    assert rxadk("run", "app.py", "hi").out == "draft\nfinal\n"


def test_parallel_agents_do_not_talk_over_each_other(rxadk):
    write(
        "app.py",
        "import asyncio\n"
        "class Slow(BaseLlm):\n"
        "    async def generate_content(self, llm_request, stream=False):\n"
        "        for _ in range(3):\n"
        "            yield LlmResponse.from_text(self.model, partial=True)\n"
        "            await asyncio.sleep(0)\n"
        "        yield LlmResponse.from_text(self.model * 3)\n"
        "bot = ParallelAgent('p', sub_agents=[LlmAgent(name, model=Slow(name)) for name in 'ab'])",
    )
    _, out, err = rxadk("run", "app.py", "hi")
    assert (sorted(out.split()), sorted(err.split())) == (["aaa", "bbb"], ["[a]", "[b]"])


@pytest.mark.parametrize(
    ("answer", "out", "cause"),
    [
        (Status(429, "Slow\ndown."), "", "ClientError: 429 Slow down."),
        ({"promptFeedback": {"blockReason": "SAFETY"}}, "", "'clerk' failed with SAFETY"),
        (reply("Once", finish="MAX_TOKENS"), "Once\n", "max_output_tokens"),
        ([chunk("Once"), CUT], "Once\n", "model 'gemini-3.5-flash'"),
    ],
)
def test_a_failed_reply_is_one_line_and_a_failing_status(rxadk, server, answer, out, cause):
    server.script([answer])
    result = rxadk("run", "app.py", "hi")
    assert (result.status, result.out, result.err.count("\n")) == (1, out, 1)
    assert cause in result.err


def test_a_tools_error_names_its_line_and_debug_adds_the_traceback(rxadk, monkeypatch):
    write(
        "app.py", "def f(): 1 / 0\nbot = LlmAgent('a', model=ScriptedLlm([ScriptedLlm.call('f')]), tools=[f])"
    )
    last_line = rxadk("run", "app.py", "hi").err.splitlines()[-1]
    assert last_line.startswith("rxadk: ZeroDivisionError")
    assert last_line.endswith("app.py:3)")
    monkeypatch.setenv("RXADK_DEBUG", "1")
    assert "Traceback" in rxadk("run", "app.py", "hi").err


def test_a_chat_keeps_its_history_until_exit(rxadk):
    write("app.py", COUNTER)
    assert rxadk("run", "app.py", stdin="\ufeffone\r\n\ntwo\nexit\nthree\n") == (0, "1\n3\n", "")


@pytest.mark.parametrize(
    ("closed", "arguments", "status"), [("stdout", ["hi"], 0), ("stderr", ["hi", "--session", "s"], 1)]
)
def test_a_closed_stream_is_an_empty_one(rxadk, closed, arguments, status):
    write("app.py", COUNTER)
    with mock.patch.object(sys, closed, None):  # As Python sets it when the descriptor is closed.
        assert rxadk("run", "app.py", *arguments) == (status, "", "")
        getattr(sys, closed).close()


@pytest.mark.slow
def test_a_chat_with_stdin_closed_ends_and_has_imported_only_what_it_used(rxadk):
    Path("app.py").write_text(
        "import atexit, sys, rxadk\n"
        "atexit.register(lambda: print(*sys.modules))\n"
        "bot = rxadk.LlmAgent('a', model='openai/x')\n"
        "rxadk.models.is_transient(OSError())"
    )
    command = [sys.executable, "-m", "rxadk.cli", "run", "app.py"]
    ended = subprocess.run(command, capture_output=True, text=True, preexec_fn=lambda: os.close(0))
    assert (ended.returncode, ended.stderr) == (0, "")
    unused = {"rxadk.plugins", "rxadk.checks", "rxadk.testing", "rxadk.parity", "openai", "mcp", "sqlalchemy"}
    assert set(ended.stdout.split()) & {"rxadk.cli._run", *unused} == {"rxadk.cli._run"}


def test_version_is_the_packages(rxadk, monkeypatch):
    monkeypatch.setattr("rxadk.__version__", "1.2.3", raising=False)
    assert rxadk("--version") == (0, "rxadk 1.2.3\n", "")


def test_help_names_every_command(rxadk):
    assert {"run", "sessions", "parity", "--version"} <= set(rxadk("--help").out.split())
    assert "No such command" in rxadk("rnu").err


def test_a_run_that_waits_says_for_what(rxadk):
    write(
        "app.py",
        "def export(): pass\n"
        "model = ScriptedLlm([ScriptedLlm.call('export')])\n"
        "bot = LlmAgent('a', model=model, tools=[LongRunningFunctionTool(export)])",
    )
    status, _, err = rxadk("run", "app.py", "hi")
    assert status == 0
    assert err.splitlines()[-1].startswith("rxadk: waiting for the result of the tool 'export', call adk-")


@pytest.mark.parametrize(("terminal", "status", "out"), [(True, 0, "back\n"), (False, 1, "")])
def test_a_failed_turn_ends_a_piped_chat_but_not_a_persons(rxadk, server, terminal, status, out):
    server.script([Status(503), text("back")])
    assert rxadk("run", "app.py", stdin="one\ntwo\n", terminal=terminal)[:2] == (status, out)


@pytest.mark.parametrize(
    ("stdin", "status", "out"), [("Y\n", 0, "paying\nok\n"), ("\n", 0, "ok\n"), ("", 1, "")]
)
def test_a_tool_that_needs_approval_runs_only_after_a_yes(rxadk, server, stdin, status, out):
    server.script([call("pay", {"amount": 5}), text("ok")])
    result = rxadk("run", "app.py:careful", "Pay 5", stdin=stdin)
    assert result[:2] == (status, out)
    assert 'Run pay {"amount": 5}? [y/N]' in result.err


def test_model_reaches_sub_agents_and_agent_tools(rxadk, server):
    write(
        "team.py",
        "helper = AgentTool(LlmAgent('helper', model=ScriptedLlm()))\n"
        "root_agent = SequentialAgent('s', sub_agents=[LlmAgent('a', model=ScriptedLlm(), tools=[helper])])",
    )
    server.script([call("helper", {"request": "x"}), text("helped"), text("done")])
    assert rxadk("run", "team.py", "hi", "--model", "gemini-3-pro").out == "done\n"
    assert [request.path.split(":")[0] for request in server.requests] == ["/v1beta/models/gemini-3-pro"] * 3
    server.wait_until(lambda: server.closed == server.opened)


def test_an_openai_model_needs_only_a_base_url(rxadk):
    pytest.importorskip("openai")
    write("app.py", COUNTER)
    with OpenAIServer([[delta("Hel"), delta("lo", finish="stop")]]) as server:
        assert rxadk("run", "app.py", "hi", "--model", "openai/q", "--base-url", server.url) == (
            0,
            "Hello\n",
            "",
        )
    assert server.bodies[0]["model"] == "q"


def test_a_session_in_a_database_is_resumed_by_its_own_user(rxadk):
    pytest.importorskip("sqlalchemy")
    write("app.py", COUNTER)
    start = ("run", "app.py", "hi", "--db", "sqlite:///chat.db")
    _, out, err = rxadk(*start)
    resume = (*start, *err.split()[-2:])
    assert (out, rxadk(*resume).out, rxadk(*resume, "--user", "other").out) == ("1\n", "3\n", "1\n")


def test_a_failed_run_is_still_traced(rxadk, server):
    server.script([Status(500)])
    status, out, err = rxadk("run", "app.py:watched", "hi", "--trace", "--trace-svg", "run.svg")
    assert (status, out) == (1, "")
    assert "model.gemini-3.5-flash" in err
    assert "model.gemini-3.5-flash" in "".join(ElementTree.parse("run.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hi", "--session", "s"], "Add: --db"),
        (["hi", "--base-url", "http://127.0.0.1:1"], "needs --model"),
        (["hi", "--model", "llama3"], "openai/llama3"),
        (["hi", "--trace-svg", "gone/run.svg"], "folder that exists"),
        ([" "], "empty"),
    ],
)
def test_a_bad_option_is_refused_before_the_model_is_called(rxadk, server, arguments, cause):
    status, _, err = rxadk("run", "app.py", *arguments)
    assert (status, err.count("\n"), server.requests) == (1, 1, [])
    assert cause in err


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Needs POSIX signals.")
@pytest.mark.parametrize(
    ("answer", "sign"),
    [([chunk("Once\n"), STALL], "Once\n"), (call("hang"), "hanging\n")],
    ids=["model", "tool"],
)
def test_ctrl_c_cancels_the_run_closes_the_plugins_and_exits(server, answer, sign):
    server.script([answer])
    with subprocess.Popen(
        [sys.executable, "-m", "rxadk.cli", "run", "app.py:watched", "hi"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            assert process.stdout.readline() == sign
            process.send_signal(signal.SIGINT)
            err = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert err.endswith("run cancelled\nclosed\n\nrxadk: cancelled\n")
    assert "Traceback" not in err


def test_a_terminal_that_has_only_ascii_gets_lanes_that_line_up(rxadk):
    write("app.py", "bot = LlmAgent('a', model=ScriptedLlm(['é']))")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    terminal.isatty = lambda: True
    with mock.patch.multiple(sys, stdout=terminal, stderr=terminal):
        assert rxadk("run", "app.py", "hi", "--trace").status == 0
    said, drawn = terminal.buffer.getvalue().decode().split("\n", 1)
    assert said == r"\xe9"
    assert "o passed  * answered" in drawn
    assert "\\" not in drawn


def test_a_line_in_another_encoding_is_named_and_the_chat_goes_on(rxadk):
    write("app.py", COUNTER)
    status, out, err = rxadk("run", "app.py", stdin="caf\udce9\nhi\n", terminal=True)
    assert (status, out) == (0, "1\n")
    assert "The message is not utf-8 text" in err


def test_progress_and_a_childs_words_go_to_stderr_once(rxadk):
    write(
        "app.py",
        """
def count():
    yield from (1, 2)

script = ScriptedLlm([ScriptedLlm.call("count"), ["Tw", "o."]])
helper = LlmAgent("helper", model=script, tools=[FunctionTool(count, streaming=True)])
model = ScriptedLlm([ScriptedLlm.call("helper", {"request": "go"}), "Done."])
agent = LlmAgent("boss", model=model, tools=[AgentTool(helper, stream_events=True)])
""",
    )
    status, out, err = rxadk("run", "app.py", "Count")
    assert (status, out) == (0, "Done.\n")
    assert err.splitlines()[1:-1] == [
        "   [helper] -> count {}",
        ".. count 1",
        ".. count 2",
        '   [helper] <- count {"result": 2}',
        "   [helper] Two.",
    ]


def test_edits_shows_who_changed_what(rxadk):
    write(
        "app.py",
        """
class Cool(BasePlugin):
    def before_model_callback(self, callback_context, llm_request):
        llm_request.config.temperature = 0.0
        callback_context.state["temp:key"] = "secret"

app = App(name="a", root_agent=LlmAgent("a", model=ScriptedLlm(["Hi."])), plugins=[Cool("cool")])
""",
    )
    assert rxadk("run", "app.py", "Hi", "--edits").err.splitlines() == [
        "~ cool.before_model llm_request.config.temperature: null => 0.0",
        "~ cool.before_model state.temp:key: (not shown)",
    ]


def test_edits_pass_the_exit(rxadk):
    write(
        "app.py",
        """
from rxadk.plugins import RedactionPlugin

class Pin(BasePlugin):
    def before_model_callback(self, callback_context, llm_request):
        callback_context.state["pin"] = "pin 1234"

plugins = [Pin("pin"), RedactionPlugin(r"\\d{4}")]
app = App(name="a", root_agent=LlmAgent("a", model=ScriptedLlm(["Hi."])), plugins=plugins)
""",
    )
    shown = rxadk("run", "app.py", "Hi", "--edits").err
    assert '~ pin.before_model state.pin: null => "pin [REDACTED]"' in shown
    assert "1234" not in shown
