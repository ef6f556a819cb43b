from pathlib import Path

import pytest

from tests.support.command import write
from tests.support.scenarios import few_scenarios  # noqa: F401

PRELUDE = """
from rxadk.plugins import *

def plugin(name, *hooks, answers=None, guard=False):
    '''Answers in all its hooks, unless told which.'''
    methods = {hook if "wrap" in hook else f"{hook}_callback": lambda *_: None for hook in hooks}
    role = {"answers_in": hooks if answers is None else answers, "is_guard": guard}
    return type("Made", (BasePlugin,), methods | role)(name)

def bundle(name, *plugins):
    return PluginManager(plugins, name=name)

def agent(name="agent", *hooks, **options):
    return LlmAgent(name, model=ScriptedLlm(), **{f"{hook}_callback": lambda *_: None for hook in hooks}, **options)

cache = plugin("cache", "before_model")
policy = plugin("policy", "before_model", guard=True)
"""


@pytest.fixture
def check(rxadk, few_scenarios):  # noqa: F811
    def run(plugins, *options, agent="agent()", code="", runs=False):
        options = options if runs else (*options, "--order-only")
        write("app.py", f"{PRELUDE}{code}\napp = App(name='shop', root_agent={agent}, plugins=[{plugins}])\n")
        return rxadk("check", "app.py", *options)

    return run


def found(result):
    """Each finding's level and rule. The exit status must agree with them."""
    lines = [
        line.partition("]")[0] + "]" for line in result.out.splitlines() if line.startswith(("error", "warn"))
    ]
    assert result.status == any(line.startswith("error") for line in lines), result
    assert result.out.count("\n  Fix: ") == len(lines)
    return lines


def test_the_whole_report(check):
    result = check(
        "cache, policy, plugin('timer', 'after_model', answers=())", agent="agent('desk', 'after_model')"
    )
    assert result.status == 1
    assert result.out.splitlines() == [
        "App 'shop' has 3 plugins, asked in this order:",
        "",
        "  1  cache   answers",
        "  2  policy  guard",
        "  3  timer   never answers",
        "",
        "hook               1  2  3   then agents",
        "before_model       A  A  .",
        "after_model        .  .  o   desk",
        "",
        "A may answer   ? not known   o observes or edits",
        "",
        "error [ahead-of-guard] 'cache' can answer in before_model ahead of the guard 'policy', "
        "which would never be asked.",
        "  Fix: Register 'cache' after 'policy'.",
        "",
        "Not looked at:",
        "  The plugins themselves were not run.",
        "",
        "1 error, 0 warnings.",
    ]


def test_the_production_stack_has_no_faults(rxadk):
    result = rxadk("check", "--strict", "rxadk.examples.production")
    assert (result.status, result.out.splitlines()[-1]) == (0, "No faults.")


AHEAD, SKIPS, HIDES = "error [ahead-of-guard]", "error [skips-guard]", "error [hides-callback]"
GUARDRAIL = "GuardrailPlugin(deny_output='x')"


@pytest.mark.parametrize(
    ("plugins", "expected"),
    [
        ("", []),
        ("policy, cache", []),
        ("plugin('budget', 'before_model', guard=True), policy", []),
        ("plugin('edits', 'before_model', answers=()), policy", []),
        ("plugin('tools', 'before_tool'), policy", []),
        ("CachePlugin(), policy", []),
        (f"{GUARDRAIL}, CachePlugin()", []),
        (f"CachePlugin(), {GUARDRAIL}", []),
        ("plugin('a', 'after_tool', guard=True), plugin('b', 'after_tool', guard=True)", [AHEAD]),
        ("plugin('judge', 'wrap_model', guard=True), cache", [SKIPS]),
        ("plugin('judge', 'after_model', guard=True), cache", [SKIPS]),
        ("plugin('judge', 'wrap_tool', guard=True), plugin('stub', 'before_tool')", [SKIPS]),
        (f"cache, {GUARDRAIL}", []),
        (f"{GUARDRAIL}, cache", []),
        ("TokenBudgetPlugin(9), cache", []),
        ("plugin('faq', 'before_run'), policy", ["warning [skips-guard]"]),
        ("bundle('speed', bundle('inner', cache)), bundle('safety', policy)", [AHEAD]),
        ("bundle('safety', policy), bundle('speed', cache)", []),
        ("plugin('client_view', 'on_event')", []),
        ("plugin('Redactor', 'on_event')", ["error [late-redaction]"]),
        ("plugin('hider', 'on_event', answers=(), guard=True)", ["error [late-redaction]"]),
        ("RedactionPlugin('secret')", []),
        ("LoggingPlugin()", ["error [logs-content]"]),
        ("bundle('ops', LoggingPlugin())", ["error [logs-content]"]),
        ("LoggingPlugin(include_content=False)", []),
        ("DebugLoggingPlugin()", ["warning [logs-content]"]),
    ],
)
def test_order_rules(check, plugins, expected):
    assert found(check(plugins)) == expected


def test_a_bundle_is_shown_by_its_members_and_may_be_a_guard(check):
    code = "rules = bundle('rules', plugin('a', 'before_model'))\nrules.is_guard = True"
    assert "Register 'speed/cache' after 'rules/a'." in check("bundle('speed', cache), rules", code=code).out


@pytest.mark.parametrize(
    ("plugins", "agent", "expected"),
    [
        ("cache", "agent('a', 'before_model')", [HIDES]),
        ("policy", "agent('a', 'before_model')", []),
        ("CachePlugin()", "agent('a', 'before_model', 'after_model')", []),
        ("plugin('p', 'after_model', guard=True)", "agent('a', 'after_model')", [HIDES]),
        ("ReflectAndRetryToolPlugin()", "agent('a', 'on_tool_error', 'after_tool')", [HIDES]),
        ("cache", "SequentialAgent('s', sub_agents=[agent('a', 'before_model')])", [HIDES]),
        ("cache", "agent(tools=[AgentTool(agent('a', 'before_model'))])", [HIDES]),
        ("cache", "agent(tools=[AgentTool(agent('a', 'before_model'), include_plugins=False)])", []),
    ],
)
def test_hidden_callbacks(check, plugins, agent, expected):
    assert found(check(plugins, agent=agent)) == expected


def port(hook, body, init="pass"):
    return (
        "import threading, sqlite3\nclass Port(BasePlugin):\n"
        f"    def __init__(self, name):\n        self.name, self.lock = name, threading.Lock()\n        {init}\n"
        f"    def {hook}:\n        {body}\n"
        "    def peek(self):\n        return None\n"
    )


BEFORE_MODEL = "before_model_callback(self, context, request)"
UNSURE = "warning [not-judged]"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return self.peek()", []),
        ("return LlmResponse.from_text('Hi.')", [AHEAD]),
        ("if context.user_id == 'ann':\n            return LlmResponse.from_text('Hi.')", [UNSURE]),
        ("request.contents[0].parts[1]", ["error [plugin-fault]"]),
    ],
)
def test_an_undeclared_plugin_is_run_to_see_where_it_answers(check, body, expected):
    result = check("Port('port'), policy", code=port(BEFORE_MODEL, body), runs=True)
    assert found(result) == expected


def test_the_order_alone_runs_no_hook_and_gives_no_clean_bill(check):
    result = check("Port('port'), policy", "--strict", code=port(BEFORE_MODEL, "open('ran', 'w')"))
    assert (result.status, Path("ran").exists()) == (1, False)
    assert UNSURE in result.out
    assert check("policy").out.endswith("No faults in what was looked at.\n")


def test_two_plugins_that_answer_cannot_be_ordered_without_a_guard(check):
    result = check("cache, plugin('auth', 'before_model')")
    assert (found(result), "neither is marked as a guard" in result.out) == ([UNSURE], True)


def test_each_case_gets_a_copy_of_the_plugin_as_the_app_built_it(check):
    code = port(
        BEFORE_MODEL,
        "self.seen.add(id(self)); assert len(self.seen) == 1; print('noise')",
        "self.seen = set()",
    )
    result = check("Port('port')", code=code, runs=True)
    assert (found(result), "noise" in result.out) == ([], False)


def test_a_plugin_that_cannot_be_copied_is_said_not_to_have_been_run(check):
    code = port("close(self)", "self.db.close()", "self.db = sqlite3.connect(':memory:')")
    result = check("Port('port')", code=code, runs=True)
    assert "its close() would close self.db" in result.out
    assert result.out.endswith("No faults in what was looked at.\n")


def test_an_undeclared_plugin_that_answers_with_events(check):
    code = port("on_event_callback(self, context, event)", "return event.model_copy()")
    assert found(check("Port('port')", code=code, runs=True)) == ["error [late-redaction]"]


def test_findings_can_be_ignored_or_made_strict(check):
    two = "LoggingPlugin('a'), LoggingPlugin('b')"
    assert check(two, "--ignore", "logs-content:a").out.endswith("1 error, 0 warnings (1 ignored).\n")
    assert check(two, "--ignore", "logs-content").status == 0
    assert check("DebugLoggingPlugin()", "--strict").status == 1


@pytest.mark.parametrize(
    ("plugins", "options", "code", "cause"),
    [
        ("", ["--ignore", "order"], "", "no such rule"),
        ("cache", ["--ignore", "logs-content:cach"], "", "the app's plugins are cache"),
        ("cache, cache", [], "", "already registered"),
        ("", [], "def broken(:", "SyntaxError"),
        ("", [], "raise SystemExit(0)", "exited when imported"),
    ],
)
def test_what_cannot_be_checked_exits_with_2(check, plugins, options, code, cause):
    result = check(plugins, *options, code=code)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


def test_a_runner_is_checked_with_its_plugins(rxadk):
    code = f"{PRELUDE}root_agent = agent()\nrunner = InMemoryRunner(root_agent, plugins=[cache, policy])\n"
    write("app.py", code)
    assert found(rxadk("check", "app.py", "--order-only")) == [AHEAD]
    write("two.py", code + "other = InMemoryRunner(root_agent)")
    assert "two.py:runner, two.py:other" in rxadk("check", "two.py").err
    assert found(rxadk("check", "two.py:other")) == []


def test_a_name_cannot_send_codes_to_the_terminal(check):
    assert "\x1b" not in check(r"plugin('a\x1b[2J[bold]', 'before_model'), policy").out


def test_a_file_saved_on_windows_gives_the_same_report(check, rxadk):
    code = "class Port(BasePlugin):\n\tdef before_model_callback(self, c, r):\n\t\treturn None  # é\n"
    clean = check("Port('port'), cache, policy", code=code)
    Path("saved.PY").write_bytes(b"\xef\xbb\xbf" + Path("app.py").read_bytes().replace(b"\n", b"\r\n"))
    assert rxadk("check", "saved.PY", "--order-only") == clean
