from pathlib import Path

import pytest

from tests.support.command import write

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
def check(rxadk):
    def run(plugins, *options, agent="agent()", code=""):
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
        "A may answer   ? may answer, to judge by its source   o observes or edits",
        "",
        "error [ahead-of-guard] 'cache' can answer in before_model ahead of the guard 'policy', "
        "which would never be asked.",
        "  Fix: Register 'cache' after 'policy'.",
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


@pytest.mark.parametrize(
    ("body", "may_answer"),
    [
        ("print(request)", False),
        ("return Maybe.empty()", False),
        ("return None if request else Maybe.empty()", False),
        ("return super().before_model_callback(context, request)", False),
        ("return Maybe.from_action(lambda: print(request.model))", False),
        ("return Completable.timer(1).to_maybe()", False),
        ("return Maybe.from_action(print).switch_if_empty(self.known)", True),
        ("return Maybe.from_action(print).concat_map(self.known)", True),
        ("return self.known.get(request.model)", True),
        ("return Maybe.just(self.known) if request else Maybe.empty()", True),
    ],
)
def test_an_undeclared_plugin_is_judged_by_its_source(check, body, may_answer):
    code = (
        f"class Port(BasePlugin):\n    def before_model_callback(self, context, request):\n        {body}\n"
    )
    result = check("Port('port'), policy", code=code)
    assert found(result) == [AHEAD] * may_answer
    assert ("declare an answers_in without 'before_model'" in result.out) == may_answer


@pytest.mark.parametrize(("body", "expected"), [("source.retry(2)", []), ("self.known or source", [AHEAD])])
def test_an_undeclared_wrap_hook(check, body, expected):
    code = f"class Port(BasePlugin):\n    def wrap_model(self, context, request, source):\n        return {body}\n"
    guard = "plugin('guard', 'wrap_model', guard=True)"
    assert found(check(f"Port('port'), {guard}", code=code)) == expected


@pytest.mark.parametrize(
    ("body", "is_late"),
    [("event.content = None", True), ("return event.model_copy()", True), ("self.last = event", False)],
)
def test_an_undeclared_plugin_that_changes_events(check, body, is_late):
    code = f"class Port(BasePlugin):\n    def on_event_callback(self, context, event):\n        {body}\n"
    assert found(check("Port('port')", code=code)) == ["error [late-redaction]"] * is_late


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
    assert found(rxadk("check", "app.py")) == [AHEAD]
    write("two.py", code + "other = InMemoryRunner(root_agent)")
    assert "two.py:runner, two.py:other" in rxadk("check", "two.py").err
    assert found(rxadk("check", "two.py:other")) == []


def test_a_name_cannot_send_codes_to_the_terminal(check):
    assert "\x1b" not in check(r"plugin('a\x1b[2J[bold]', 'before_model'), policy").out


def test_a_file_saved_on_windows_gives_the_same_report(check, rxadk):
    code = "class Port(BasePlugin):\n\tdef before_model_callback(self, c, r):\n\t\treturn None  # é\n"
    clean = check("Port('port'), cache, policy", code=code)
    Path("saved.PY").write_bytes(b"\xef\xbb\xbf" + Path("app.py").read_bytes().replace(b"\n", b"\r\n"))
    assert rxadk("check", "saved.PY") == clean
