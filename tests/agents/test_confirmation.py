import pytest

from rxadk import AgentTool, FunctionTool, LoopAgent, ParallelAgent, SequentialAgent
from tests.support.core import Chat, agent, call, outline, plugin, reply, results, texts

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
