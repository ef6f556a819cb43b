"""A step waits for each call that is really open, and for no other."""

from google.genai import types

from rxadk import FunctionTool, LlmResponse, LongRunningFunctionTool, SequentialAgent
from rxadk.plugins import MaintenancePlugin, ReflectAndRetryToolPlugin
from tests.support.core import Chat, agent, call, reply, texts


def then_ship(*steps):
    return SequentialAgent("order", sub_agents=[*steps, agent("Shipped.", name="ship")])


def said(events):
    return [text for text in texts(events) if text]


def answer(events, **response):
    asking = [event for event in events if event.long_running_tool_ids]
    return reply(asking[-1].get_function_calls()[0], response)


def test_an_interim_result_whose_error_is_none_is_waited_for():
    ask = LongRunningFunctionTool(lambda: {"status": "pending", "error": None}, name="ask")
    chat = Chat(then_ship(agent(call("ask"), "Asked.", "Approved.", tools=[ask])))
    paused = chat.ask()
    assert said(paused) == ["Asked."]
    assert said(chat.ask(answer(paused, ok=True))) == ["Approved.", "Shipped."]


def test_a_long_running_call_that_raised_is_not_waited_for():
    failures = [ConnectionError("down")]

    def start():
        if failures:
            raise failures.pop()
        return {"status": "pending"}

    job = agent(call("start"), call("start"), "Started.", "Finished.", tools=[LongRunningFunctionTool(start)])
    chat = Chat(then_ship(job), ReflectAndRetryToolPlugin())
    assert said(chat.ask(answer(chat.ask(), status="done"))) == ["Finished.", "Shipped."]


def test_a_call_id_that_the_model_uses_again_does_not_close_an_open_question():
    def with_one_id(name):
        return LlmResponse(content=types.ModelContent([types.Part(function_call={"id": "0", "name": name})]))

    paid = []
    tools = [
        FunctionTool(lambda: paid.append(1), name="pay", require_confirmation=True),
        FunctionTool(lambda: "open", name="status"),
    ]
    chat = Chat(then_ship(agent(with_one_id("pay"), with_one_id("status"), "Open.", "Paid.", tools=tools)))
    yes = answer(chat.ask(), confirmed=True)
    assert (said(chat.ask("Any news?")), paid) == (["Open."], [])
    assert (said(chat.ask(yes)), paid) == (["Paid.", "Shipped."], [1])


def test_a_result_that_came_during_maintenance_is_taken_up_by_the_next_message():
    closed = MaintenancePlugin(when=lambda context: bool(context.user_content.parts[0].function_response))
    job = agent(call("job"), "Packed.", tools=[LongRunningFunctionTool(lambda: None, name="job")])
    chat = Chat(then_ship(agent("Charged.", name="bill"), job), closed)
    (refusal,) = chat.ask(answer(chat.ask(), done=True))
    assert refusal.custom_metadata["refused_by"] == "maintenance"
    assert said(chat.ask("Any news?")) == ["Packed.", "Shipped."]
