"""A changed app is caught, and the plugin that changed it is named."""

import pytest

from rxadk import App, BasePlugin, FunctionTool, LlmAgent, LlmResponse, plugins
from rxadk.testing import ScriptedLlm, make_request, marbles
from tests.testing.replay.support import STREAMING, record, recording_runner

SPARE = ScriptedLlm(["spare"], model="spare", repeat=True)


def hook(name, **methods):
    plugin = BasePlugin(name)
    vars(plugin).update(methods)
    return plugin


def appends(name, text):
    return hook(name, before_model_callback=lambda context, request: request.append_instructions(text))


def shouts(response):
    return (
        LlmResponse.from_text(response.text.upper()) if response.text and not response.partial else response
    )


async def asks_a_judge(context, request):
    await context.call_model(SPARE, make_request()).ignore_elements()


def stack():
    return {
        "guardrail": plugins.GuardrailPlugin(deny_input="hack", deny_tools=["refund"]),
        "redaction": plugins.RedactionPlugin(r"\d{16}", longest=20),
        "budget": plugins.TokenBudgetPlugin(1000, name="budget"),
        "first": appends("first", "Be brief."),
        "second": appends("second", "Be kind."),
        "fallback": plugins.FallbackPlugin(SPARE),
        "retry": plugins.RetryPlugin(1),
        "timeout": plugins.TimeoutPlugin(60),
        "tally": hook(
            "tally", after_tool_callback=lambda tool, args, context, result: context.state.update(n=1)
        ),
    }


def build(changes=(), order=None, instruction="Help."):
    def look_up(key: str):
        """Find an order."""
        return {"owner": "ann@example.com", "card": "4111111111111111"}

    def refund():
        """Pay back."""

    replies = {
        "a": ScriptedLlm.call("look_up", {"key": "A"}, tokens=100),
        "b": ScriptedLlm.call("refund"),
        "c": "Done.",
    }
    model = marbles.model(
        "5s a|", "b|", "c|", "#", "dc|", "#", "#", "1h", "c|", values=replies, error=ConnectionError()
    )
    chosen = stack() | dict(changes)
    agent = LlmAgent("clerk", model=model, tools=[look_up, refund], instruction=instruction)
    return App(
        name="shop", root_agent=agent, plugins=[chosen[name] for name in order or chosen if chosen[name]]
    )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    with recording_runner(build(), folder) as runner:
        marbles.run(
            runner, message=["find", "retried", "falls back", "stalls", "hack it"], run_config=STREAMING
        )
    return next(folder.iterdir())


def test_what_changes_nothing_is_no_difference(file):
    idle = hook("idle", on_event_callback=lambda context, event: None)
    marbles.replay(file, build()).expect_same()
    marbles.replay(file, build({"idle": idle, "budget": None})).expect_same()
    waits = {"retry": plugins.RetryPlugin(1, delay=20), "timeout": plugins.TimeoutPlugin(600)}
    marbles.replay(file, build(waits)).expect_same()


INSTRUCTION = "request.config.system_instruction"
RESULT = "event.content.parts[0].function_response.response"
CHANGES = [
    ("guardrail", None, ""),
    ("guardrail", plugins.GuardrailPlugin(deny_input="hack", deny_tools=["refund", "look_up"]), ""),
    ("guardrail", plugins.GuardrailPlugin(deny_input="hack", deny_tools=["refund"], deny_output="zzz"), ""),
    ("redaction", plugins.RedactionPlugin(r"\w+@[\w.]+", longest=20), f"{RESULT}.owner"),
    ("budget", plugins.TokenBudgetPlugin(50, name="budget"), ""),
    ("first", None, INSTRUCTION),
    ("first", appends("first", "Be long."), INSTRUCTION),
    ("second", appends("second", "Be rude."), INSTRUCTION),
    ("fallback", None, ""),
    ("retry", None, "request.model"),
    ("retry", plugins.RetryPlugin(2), "request.model"),
    ("timeout", plugins.TimeoutPlugin(2), ""),
    ("timeout", None, ""),
    ("tally", None, "state.n"),
    ("new", hook("new", before_tool_callback=lambda tool, args, context: args.update(key="B")), "args.key"),
    (
        "new",
        hook("new", wrap_tool=lambda tool, args, context, source: source.map(lambda _: {})),
        f"{RESULT}.owner",
    ),
    (
        "new",
        hook("new", wrap_model=lambda context, request, source: source.map(shouts)),
        "event.content.parts[0].text",
    ),
    (
        "new",
        hook("new", on_event_callback=lambda context, event: setattr(event, "author", "x")),
        "event.author",
    ),
    (
        "new",
        hook("new", wrap_run=lambda context, source: source.filter(lambda event: event.text)),
        "event.content",
    ),
    ("new", hook("new", before_model_callback=asks_a_judge), "request.model"),
    ("new", hook("new", before_run_callback=lambda context: 1 / 0), ""),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "plugin", "path"), CHANGES)
def test_a_change_is_caught_and_blamed(file, name, plugin, path):
    noise = hook("noise", before_agent_callback=lambda agent, context: None)
    difference = marbles.replay(file, build({name: plugin, "noise": noise})).differences[0]
    assert difference.plugin == name, difference
    assert difference.path.startswith(path) and bool(difference.path) == bool(path), difference


def answers(tool, args, context, result):
    return result


def loud(word, only_whole=False):
    def edit(context, response):
        for part in response.content.parts if not (only_whole and response.partial) else ():
            part.text = part.text and part.text.replace("left", word)

    return {"after_model_callback": edit}


def only_chunks(word):
    edit = loud(word)["after_model_callback"]
    return {
        "after_model_callback": lambda context, response: (
            edit(context, response) if response.partial else None
        )
    }


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ({}, {"after_tool_callback": answers}),
        ({"after_tool_callback": answers}, {}),
        (loud("LEFT"), loud("LEFT", only_whole=True)),
        (only_chunks("LEFT"), only_chunks("Left")),
        ({}, only_chunks("LEFT")),
    ],
)
def test_the_plugin_that_hides_another_or_edits_chunks_is_blamed(tmp_path, then, now):
    def app(methods):
        model = ScriptedLlm([ScriptedLlm.call("stock"), ["Three ", "are left."]])
        agent = LlmAgent(
            "clerk", model=model, tools=[FunctionTool(lambda: 3, name="stock", description="Count.")]
        )
        return App(name="shop", root_agent=agent, plugins=[hook("changed", **methods), stack()["tally"]])

    file = record(app(then), tmp_path, run_config=STREAMING)
    assert marbles.replay(file, app(now)).differences[0].plugin == "changed"


def test_plugins_that_swap_places_are_named(file):
    order = ["guardrail", "redaction", "budget", "second", "first", "fallback", "retry", "timeout", "tally"]
    difference = marbles.replay(file, build(order=order)).differences[0]
    assert difference.plugin == "second"
    assert "'second', 'first' moved" in str(difference)


def test_a_change_to_an_agent_is_no_plugins_fault(file):
    difference = marbles.replay(file, build({"budget": None}, instruction="Hinder.")).differences[0]
    assert (difference.path, difference.plugin) == (INSTRUCTION, None)


def test_the_report_shows_the_value_and_the_cause(file):
    with pytest.raises(AssertionError) as caught:
        marbles.replay(file, build({"second": appends("second", "Be \x1b[2Jrude.")})).expect_same()
    report = str(caught.value).splitlines()
    assert report[0].startswith(f"Run 1 differs from its recording ({file}, line ")
    assert report[1] == f"In a call to model 'stand_in' by agent 'clerk', {INSTRUCTION} differs:"
    assert report[2].endswith('Be kind."') and report[3].endswith('Be \\u001b[2Jrude."')
    assert report[4:6] == [
        "Caused by plugin 'second', in before_model:",
        f'  then it put "\\n\\nBe kind." in llm_{INSTRUCTION}',
    ]


def test_a_call_with_no_recorded_answer_is_reported_and_fails_a_diagram_too(file):
    result = marbles.replay(file, build({"guardrail": None}))
    for check in (result.expect_same, lambda: result.expect(result.diagram("events"))):
        with pytest.raises(AssertionError, match="cannot answer a call to tool 'refund' by agent 'clerk'"):
            check()
