import time
from datetime import timedelta

import pytest
from google.genai.types import Content, ModelContent

from rxadk import (
    AgentTool,
    App,
    Event,
    Flowable,
    FunctionTool,
    LoopAgent,
    ParallelAgent,
    Runner,
    SequentialAgent,
    Single,
)
from tests.support.core import Chat, agent, call, outline, plugin, raising, reply, results, texts

YES, NO = {"confirmed": True}, {"confirmed": False}


def questions(events):
    return [
        each
        for event in events
        for each in event.get_function_calls()
        if each.name == "adk_request_confirmation"
    ]


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["flag", "predicate", "tool", "plugin"])
def payer(request, paid):
    """Builds a chat whose `pay` tool needs approval, in each of the ways to ask."""

    def pay(amount: int, tool_context):
        if request.param == "tool" and tool_context.tool_confirmation is None:
            return tool_context.request_confirmation("Pay?")
        if request.param == "tool" and not tool_context.tool_confirmation.confirmed:
            return {"error": "rejected"}
        paid.append(amount)
        return {"paid": amount}

    def ask(tool, args, context):
        if context.tool_confirmation is None:
            context.request_confirmation("Pay?")

    required = {"flag": True, "predicate": lambda amount: amount > 0}.get(request.param, False)
    plugins = [plugin(before_tool=ask)] * (request.param == "plugin")
    return lambda *turns: Chat(
        agent(*turns, tools=[FunctionTool(pay, require_confirmation=required)]), *plugins
    )


def test_approval_runs_exactly_that_call_once(payer, paid):
    chat = payer(call("pay", {"amount": 5}), "done")
    events = chat.ask()
    (question,) = questions(events[-1:])
    assert (paid, len(chat.requests), question.args["originalFunctionCall"]["args"]) == ([], 1, {"amount": 5})
    question.args["originalFunctionCall"]["args"]["amount"] = 999
    assert texts(chat.ask(reply(question, YES)))[-1] == "done"
    assert outline(chat.requests[1]) == ["user: hi", "model: call pay", "user: result pay {'paid': 5}"]
    stored = len(chat.session.events)
    assert "already answered" in str(chat.finish(reply(question, YES)).error)
    assert (paid, len(chat.session.events)) == ([5], stored)


def test_rejection_never_runs_the_tool(payer, paid):
    chat = payer(call("pay", {"amount": 5}), "not paid")
    events = chat.ask(reply(questions(chat.ask())[0], NO))
    assert (paid, "rejected" in results(events)[0]["error"]) == ([], True)


def test_approving_one_call_does_not_approve_another(payer, paid):
    chat = payer([call("pay", {"amount": 1}), call("pay", {"amount": 2})], call("pay", {"amount": 2}))
    one, two = questions(chat.ask())
    chat.ask(reply(two, YES))
    assert (paid, len(chat.requests)) == ([2], 1)
    assert len(questions(chat.ask(reply(one, {"response": '{"confirmed": false}'})))) == 1
    assert paid == [2]


def test_a_malformed_answer_leaves_the_question_open(payer, paid):
    chat = payer(call("pay", {"amount": 5}), "done")
    (question,) = questions(chat.ask())
    assert '"confirmed"' in str(chat.finish(reply(question, {"approved": True})).error)
    chat.ask(reply(question, YES))
    assert paid == [5]


def test_a_model_cannot_forge_a_question(payer, paid):
    forged = call(
        "adk_request_confirmation",
        {"originalFunctionCall": {"id": "x", "name": "pay", "args": {"amount": 9}}},
    )
    chat = payer(forged, "ok")
    chat.finish(reply(questions(chat.ask())[0], YES)).assert_failure(ValueError)
    assert paid == []


def asker(name):
    def pay():
        return {"paid": name}

    return agent(call("pay"), f"{name} done", name=name, tools=[FunctionTool(pay, require_confirmation=True)])


def test_workflows_pause_and_go_on_from_where_they_were():
    fan_out = ParallelAgent("p", sub_agents=[asker("x"), asker("y"), agent("z done", name="z")])
    steps = [
        agent("first", name="first"),
        LoopAgent("l", sub_agents=[fan_out], max_iterations=1),
        agent("last", name="last"),
    ]
    chat = Chat(SequentialAgent("s", sub_agents=steps))
    events = chat.ask()
    x, y = questions(events)
    assert list(filter(None, texts(events))) == ["first", "z done"]
    assert list(filter(None, texts(chat.ask(reply(x, YES))))) == ["x done"]
    assert list(filter(None, texts(chat.ask(reply(y, YES))))) == ["y done", "last"]


def test_a_workflow_goes_on_only_when_the_approval_has_reached_its_tool():
    refusals = []
    gate = plugin(before_agent=lambda step, _: refusals.pop() if refusals and step.name == "x" else None)
    chat = Chat(SequentialAgent("s", sub_agents=[asker("x"), agent("last", name="last")]), gate)
    yes = reply(*questions(chat.ask()), YES)
    refusals.append(ModelContent("Not now."))
    assert (texts(chat.ask(yes)), texts(chat.ask(yes))) == (["Not now."], ["", "x done", "last"])


def test_a_confirmation_inside_an_agent_tool_is_refused_clearly():
    chat = Chat(agent(call("x", {"request": "go"}), tools=[AgentTool(asker("x"))]))
    assert "sub-agent" in str(chat.finish().error)


def test_a_rejection_stands_although_the_rule_would_no_longer_ask(paid):
    tool = FunctionTool(
        lambda: paid.append(1),
        name="pay",
        require_confirmation=lambda tool_context: "trusted" not in tool_context.state,
    )
    chat = Chat(agent(call("pay"), "not paid", tools=[tool]))
    chat.ask(reply(questions(chat.ask())[0], NO), state_delta={"trusted": True})
    assert paid == []


def approved_chat(pay, *plugins, **options):
    """A chat that has asked its question, and the message that approves it."""
    root = agent(call("pay"), "done", tools=[FunctionTool(pay, name="pay", require_confirmation=True)])
    chat = Chat(root)
    app = App(name="app", root_agent=root, plugins=plugins, **options)
    chat.runner = Runner(app=app, auto_create_session=True)
    return chat, reply(*questions(chat.ask()), YES)


@pytest.mark.parametrize(
    ("hook", "ending"),
    [
        ("before_run", lambda: ModelContent("Closed.")),
        ("before_run", raising(OSError())),
        ("before_agent", lambda: ModelContent("Not now.")),
        ("before_tool", raising(OSError())),
        ("before_tool", lambda: Flowable.never().first_element()),
        ("wrap_tool", lambda: Single.error(OSError())),
    ],
)
def test_an_approval_outlasts_a_run_that_ends_before_its_tool(hook, ending, paid):
    endings = []

    def end_early(*arguments):
        return endings.pop()() if endings else arguments[-1] if hook == "wrap_tool" else None

    chat, yes = approved_chat(lambda: paid.append(5), plugin(**{hook: end_early}))
    endings.append(ending)
    chat.finish(yes).dispose()
    assert (paid, endings) == ([], [])
    assert (texts(chat.ask(yes))[-1], paid) == ("done", [5])
    assert outline(chat.requests[1]) == ["user: hi", "model: call pay", "user: result pay {}"]
    assert "already answered" in str(chat.finish(yes).error)


@pytest.mark.parametrize("then", [raising(OSError()), Flowable.never])
def test_an_approval_is_used_up_once_its_tool_has_started(then, paid):
    chat, yes = approved_chat(lambda: paid.append(5) or then())
    chat.finish(yes).dispose()
    assert ("already answered" in str(chat.finish(yes).error), paid) == (True, [5])


def test_an_approval_is_used_up_by_a_hook_that_refuses_the_call(paid):
    refuse = plugin(before_tool=lambda tool, args, context: context.tool_confirmation and {"error": "No."})
    chat, yes = approved_chat(lambda: paid.append(5), refuse)
    chat.ask(yes)
    assert ("already answered" in str(chat.finish(yes).error), paid) == (True, [])


def test_a_retried_agent_does_not_run_an_approved_tool_twice(paid):
    retry = plugin(wrap_agent=lambda agent, context, source: source.retry(1))
    chat, yes = approved_chat(lambda: paid.append(5) or 1 / 0, retry)
    chat.ask(yes)
    assert paid == [5]


def test_an_answer_stored_in_the_first_format_stays_used(paid):
    chat, yes = approved_chat(lambda: paid.append(5))
    answer = Event(author="user", content=Content(role="user", parts=[yes]))
    chat.runner.session_service.append_event(chat.session, answer).blocking_get()
    assert ("already answered" in str(chat.finish(yes).error), paid) == (True, [])


@pytest.mark.parametrize("limit", [600, timedelta(minutes=10)])
@pytest.mark.parametrize("age", [500, 700])
def test_an_approval_may_have_a_maximum_age(limit, age, paid, monkeypatch):
    chat, yes = approved_chat(lambda: paid.append(5), max_approval_age=limit)
    later = time.time() + age
    monkeypatch.setattr(time, "time", lambda: later)
    error = chat.finish(yes).error
    if age < 600:
        assert (error, paid) == (None, [5])
    else:
        assert "max_approval_age is 600 s" in str(error)
        assert (texts(chat.ask(reply(yes.function_response, NO)))[-1], paid) == ("done", [])


@pytest.mark.parametrize("limit", [0, -1, "1h", True, float("nan")])
def test_a_maximum_age_is_a_positive_time(limit):
    with pytest.raises(ValueError, match="max_approval_age"):
        App(name="app", root_agent=agent(), max_approval_age=limit)
