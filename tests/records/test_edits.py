import os
import threading

import pytest

from rxadk import BasePlugin, Flowable, InMemoryRunner, LlmAgent, LlmResponse
from rxadk.hooks.internal import registry_of
from rxadk.records import Edit, HookRecord, MomentRecord, detailed
from rxadk.testing import ScriptedLlm, marbles


def plugin(name, **methods):
    made = BasePlugin(name)
    vars(made).update(methods)
    return made


def look_up(key: str, tool_context):
    """Find a value."""
    tool_context.state["by_tool"] = 1
    return {"value": 1}


def edits_by(*plugins, edits=True):
    model = ScriptedLlm([ScriptedLlm.call("look_up", {"key": "a"}), "b"])
    records = marbles.run(
        plugins=plugins, model=model, tools=[look_up], state_delta={"n": 1}, edits=edits
    ).records
    found = {each.name: [] for each in plugins}
    for record in records:
        if isinstance(record, HookRecord):
            found[record.name] += [edit for edit in record.edits if edit not in found[record.name]]
    return found


def set_text(message, text):
    if message and message.parts[0].text:
        message.parts[0].text = text


TEXT = "content.parts[0].text"


@pytest.mark.parametrize(
    ("hook", "method", "edit"),
    [
        (
            "on_user_message",
            lambda _, message: set_text(message, "x"),
            Edit("user_message.parts[0].text", "hi", "x"),
        ),
        ("before_run", lambda context: context.state.update(n=2), Edit("state.n", 1, 2)),
        ("before_agent", lambda _, context: context.state.__delitem__("n"), Edit("state.n", 1, None)),
        (
            "before_model",
            lambda _, request: setattr(request.config, "seed", 7),
            Edit("llm_request.config.seed", None, 7),
        ),
        (
            "before_model",
            lambda _, request: set_text(request.contents[0], "x"),
            Edit("llm_request.contents[0].parts[0].text", "hi", "x"),
        ),
        (
            "after_model",
            lambda _, response: set_text(response.content, "x"),
            Edit(f"llm_response.{TEXT}", "b", "x"),
        ),
        ("before_tool", lambda _, args, context: args.update(key="x"), Edit("tool_args.key", "a", "x")),
        ("after_tool", lambda _, args, context, result: result.clear(), Edit("result.value", 1, None)),
        ("on_event", lambda _, event: set_text(event.content, "x"), Edit(f"event.{TEXT}", "b", "x")),
    ],
)
def test_an_edit_is_on_the_record_of_the_hook_that_made_it(hook, method, edit):
    idle = [plugin(name, **{f"{hook}_callback": lambda *_: None}) for name in ("before", "after")]
    found = edits_by(idle[0], plugin("editor", **{f"{hook}_callback": method}), idle[1])
    assert found == {"before": [], "editor": [edit], "after": []}


def test_a_wrap_hook_has_its_own_edits_and_not_those_made_inside_or_after_it():
    def wrap_tool(tool, args, context, source):
        args["key"] = "x"
        return source.map(lambda result: context.state.update(seen=1) or result | {"value": 2})

    def only_wraps(*arguments):
        return Flowable.defer(lambda: arguments[-1])

    found = edits_by(
        plugin("outer", wrap_tool=only_wraps, wrap_model=only_wraps, wrap_agent=only_wraps),
        plugin("editor", wrap_tool=wrap_tool),
        plugin("inner", wrap_tool=only_wraps),
        plugin("late", after_model_callback=lambda context, _: context.state.update(late=1)),
    )
    assert found["outer"] == found["inner"] == []
    assert found["editor"] == [
        Edit("tool_args.key", "a", "x"),
        Edit("state.seen", None, 1),
        Edit("result.value", 1, 2),
    ]


def test_reading_is_no_edit_and_an_answer_is_none_either():
    reader = plugin("reader", before_model_callback=lambda _, request: [*request.contents] and None)
    answerer = plugin("answerer", wrap_model=lambda *_: Flowable.just(LlmResponse.from_text("x")))
    assert edits_by(reader, answerer) == {"reader": [], "answerer": []}


def test_nothing_is_copied_unless_someone_asks(monkeypatch):
    monkeypatch.setattr("rxadk.hooks._dispatch.EditWatch", None)
    editor = plugin("editor", before_run_callback=lambda context: context.state.update(n=2))
    assert edits_by(editor, edits=False) == {"editor": []}


def test_only_detailed_subscribers_get_moments_and_only_for_their_runs():
    runner = InMemoryRunner(LlmAgent("a", model=ScriptedLlm(["x"], repeat=True)))
    plain, close = [], []
    runner.dispatch_records.subscribe(plain.append)
    detailed(runner.dispatch_records, lambda run: run.user_id == "ann").subscribe(close.append)
    for user in ("ann", "bo"):
        marbles.run(runner, user_id=user)
    assert [each.name for each in close if isinstance(each, MomentRecord)] == [
        "message",
        "request",
        "delivery",
    ]
    assert not any(isinstance(each, MomentRecord) for each in plain)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_a_subscriber_runs_leaves_the_child_able_to_publish():
    recorder = registry_of(InMemoryRunner(LlmAgent("a", model=ScriptedLlm())).plugin_manager).recorder
    inside, forked = threading.Event(), threading.Event()
    recorder.records.subscribe(lambda _: (inside.set(), forked.wait(60)))
    (publisher := threading.Thread(target=recorder.publish, args=[None])).start()
    assert inside.wait(60)
    if (child := os.fork()) == 0:
        os._exit(0 if recorder.lock.acquire(blocking=False) else 1)
    forked.set()
    publisher.join()
    assert os.waitpid(child, 0)[1] == 0
