import pytest

from rxadk import (
    AgentTool,
    App,
    DatabaseSessionService,
    FunctionTool,
    LongRunningFunctionTool,
    ParallelAgent,
    ResumabilityConfig,
    Runner,
    SequentialAgent,
)
from rxadk.plugins import MaintenancePlugin
from tests.support.core import Chat, agent, call, outline, plugin, reply, texts

RESUMABLE = ResumabilityConfig(is_resumable=True)
DONE = {"approved": True}


def chat_of(root, *plugins, config=RESUMABLE):
    chat = Chat(root)
    app = App(name="app", root_agent=root, plugins=plugins, resumability_config=config)
    chat.runner = Runner(app=app, auto_create_session=True)
    return chat


def asker(name="x", interim=None, first=None):
    tool = LongRunningFunctionTool(lambda: interim, name="ask")
    return agent(first or call("ask"), f"{name} done", "again", name=name, tools=[tool])


def pipeline(step):
    return SequentialAgent("s", sub_agents=[agent("first", name="first"), step, agent("last", name="last")])


def said(events):
    return list(filter(None, texts(events)))


def waiting(events):
    return [each for event in events if event.long_running_tool_ids for each in event.get_function_calls()]


@pytest.mark.parametrize("interim", [None, {"status": "pending"}])
def test_a_workflow_waits_for_the_result_and_goes_on_once(interim):
    chat = chat_of(pipeline(step := asker(interim=interim)))
    events = chat.ask()
    result = reply(*waiting(events), DONE)
    assert (said(events), said(chat.ask(result))) == (["first"], ["x done", "last"])
    assert outline(step.model.requests[1])[-1] == "user: result ask {'approved': True}"
    assert chat.ask(result) == []
    assert said(chat.ask(reply(*waiting(events), {"approved": False}))) == ["again"]


@pytest.mark.parametrize("config", [None, ResumabilityConfig()])
def test_it_waits_by_default_too(config):
    assert said(chat_of(pipeline(asker()), config=config).ask()) == ["first"]


def test_the_wait_outlasts_a_restart(tmp_path):
    def run(step, message):
        sessions = DatabaseSessionService(f"sqlite:///{tmp_path}/sessions.db")
        app = App(name="app", root_agent=pipeline(step), resumability_config=RESUMABLE)
        with Runner(app=app, session_service=sessions, auto_create_session=True) as runner:
            events = list(runner.run(user_id="u", session_id="s", new_message=message))
        sessions.close().blocking_await()
        return events

    (made,) = waiting(run(asker(), "hi"))
    assert said(run(asker(first="x done"), reply(made, DONE))) == ["x done", "last"]


def test_a_call_that_failed_is_not_waited_for():
    assert said(chat_of(pipeline(asker(interim={"error": "down"}))).ask()) == ["first", "x done", "last"]


def test_every_call_is_waited_for():
    branches = [asker("x", first=[call("ask"), call("ask")]), asker("y")]
    chat = chat_of(pipeline(ParallelAgent("p", sub_agents=branches)))
    calls = waiting(chat.ask())
    assert [said(chat.ask(reply(each, DONE))) for each in calls] == [[], ["x done"], ["y done", "last"]]


def test_a_result_that_says_more_will_come_keeps_the_wait():
    chat = chat_of(pipeline(asker()))
    (made,) = waiting(chat.ask())
    halfway = reply(made, {"done": 0.5})
    halfway.function_response.will_continue = True
    assert (said(chat.ask(halfway)), said(chat.ask(reply(made, DONE)))) == ([], ["x done", "last"])


def test_a_result_that_was_turned_away_can_be_sent_again():
    chat = chat_of(pipeline(asker()), closed := MaintenancePlugin())
    result = reply(*waiting(chat.ask()), DONE)
    closed.active = True
    chat.ask(result)
    closed.active = False
    assert said(chat.ask(result)) == ["x done", "last"]


def test_an_agent_that_transferred_waits_too():
    step = agent(
        call("transfer_to_agent", {"agent_name": "x"}), name="desk", sub_agents=[asker(interim={"n": 1})]
    )
    chat = chat_of(pipeline(step))
    events = chat.ask()
    assert (said(events), said(chat.ask(reply(*waiting(events), DONE)))) == (["first"], ["x done", "last"])


def test_a_confirmation_does_not_overtake_a_result():
    payer = agent(
        call("pay"), "paid", name="y", tools=[FunctionTool(lambda: 1, name="pay", require_confirmation=True)]
    )
    chat = chat_of(pipeline(ParallelAgent("p", sub_agents=[asker(), payer])))
    question, made = sorted(waiting(chat.ask()), key=lambda each: each.name)
    assert said(chat.ask(reply(question, {"confirmed": True}))) == ["paid"]
    assert said(chat.ask(reply(made, DONE))) == ["x done", "last"]


def test_a_retried_workflow_starts_again_at_the_step_that_it_resumed():
    step = agent(call("ask"), OSError(), "x done", name="x", tools=asker().tools)
    retry = plugin(wrap_agent=lambda wrapped, _, source: source.retry(1) if wrapped.name == "s" else source)
    chat = chat_of(pipeline(step), retry)
    assert said(chat.ask(reply(*waiting(chat.ask()), DONE))) == ["x done", "last"]


def test_a_wait_inside_an_agent_tool_is_refused():
    root = agent(call("x", {"request": "go"}), tools=[AgentTool(asker(interim={"n": 1}))])
    assert "cannot resume" in str(chat_of(root).finish().error)
