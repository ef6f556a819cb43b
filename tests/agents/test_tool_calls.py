import asyncio

import pytest

from tests.support.core import Chat, agent, call, plugin, results, texts


def stored_after(*calls):
    """Each call waits, and then appends its name to the bag, or replaces or removes the bag."""

    async def pack(name: str, wait: int, how: str, tool_context):
        state = tool_context.state
        early = state.get("bag", []) if how == "stale" else []
        await asyncio.sleep(wait)
        if how == "remove":
            del state["bag"]
        else:
            view = state.to_dict() if how == "copy" else state
            state["bag"] = [*(view.get("bag", []) if how in ("append", "copy") else early), name]

    made = [call("pack", {"name": name, "wait": wait, "how": how}) for name, wait, how in calls]
    chat = Chat(agent(made, "done", tools=[pack]))
    chat.ask()
    return "".join(chat.session.state.get("bag", "-"))


@pytest.mark.parametrize(
    ("calls", "stored"),
    [
        ([("a", 3, "append"), ("b", 1, "append"), ("c", 2, "append")], "bca"),
        ([("a", 2, "copy"), ("b", 1, "set")], "ba"),
        ([("a", 3, "append"), ("b", 2, "set"), ("c", 1, "set")], "ba"),
        ([("a", 2, "remove"), ("b", 1, "set")], "-"),
        ([("a", 2, "set"), ("b", 1, "set")], "b"),
        ([("a", 2, "append"), ("b", 1, "set"), ("c", 3, "set")], "c"),
    ],
)
def test_a_write_that_follows_a_read_of_a_siblings_wins_and_otherwise_the_later_call(calls, stored):
    assert stored_after(*calls) == stored


def desk():
    turns = [call("transfer_to_agent", {"agent_name": "invoices"}), "I will do it."]
    return agent(*turns, sub_agents=[agent(name="billing")])


def test_an_invented_transfer_target_goes_to_the_error_hooks():
    events = Chat(desk(), plugin(on_tool_error=lambda *step: {"error": str(step[-1])})).ask()
    assert "There are: a, billing." in results(events)[0]["error"]
    assert (texts(events)[-1], events[1].actions.transfer_to_agent) == ("I will do it.", None)


def test_unanswered_it_fails_the_run_after_its_result():
    observer = Chat(desk()).finish()
    assert (results(observer.values), type(observer.error)) == ([{}], ValueError)
    assert "Agent not found: 'invoices'" in str(observer.error)


@pytest.mark.parametrize("answer", ["cached", False, 0, [1]])
def test_an_agents_own_callback_may_answer_with_any_result(answer):
    def work():
        raise AssertionError("must not run")

    root = agent(call("work"), "done", tools=[work], before_tool_callback=lambda *_: answer)
    assert results(Chat(root).ask()) == [{"result": answer}]


def test_the_end_invocation_action_ends_this_agents_turn_whatever_a_sibling_says():
    def stop(really: bool, tool_context):
        tool_context.actions.end_invocation = really

    both = [call("stop", {"really": True}), call("stop", {"really": False})]
    chat = Chat(agent(both, "never", tools=[stop]))
    last = chat.ask()[-1]
    assert (last.actions.end_invocation, last.is_final_response(), len(chat.requests)) == (True, False, 1)
