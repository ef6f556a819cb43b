"""Steps that pay or wait, and the answers to them, for tests of the laws."""

from google.genai import types

from rxadk import (
    BaseAgent,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    LongRunningFunctionTool,
    SequentialAgent,
)
from rxadk.testing import ScriptedLlm
from tests.support.core import Chat, call, reply

BLOCKED = LlmResponse(error_code="SAFETY")


class DatabaseChat(Chat):
    """On the real clock, since a database works on threads of its own."""

    def finish(self, message="hi", **options):
        return self.run(message, **options).test().await_done(30)


def down():
    return ConnectionError("down")


def step(name, *turns, **options):
    """Its script starts again when it runs out, so a step that is repeated also repeats its effects."""
    return LlmAgent(name, model=ScriptedLlm(turns, repeat=True), **options)


def flow(*steps, **options):
    return SequentialAgent("flow", sub_agents=list(steps), **options)


def paying(ledger, name="pay", confirm=False):
    return FunctionTool(lambda: ledger.append(name) or "ok", name=name, require_confirmation=confirm)


def payer(ledger, confirm=False, **options):
    return step("billing", call("pay"), "Paid.", tools=[paying(ledger, confirm=confirm)], **options)


def job(function=lambda: None):
    return LongRunningFunctionTool(function, name="job")


def call_with_id(name, id):
    return LlmResponse(content=types.ModelContent([types.Part(function_call={"id": id, "name": name})]))


def fail(chat, message="hi", **options):
    chat.finish(message, **options).assert_error(ConnectionError)


def said(events):
    return [event.text for event in events if event.text]


def answers(events, **response):
    """A reply to each question or long-running call in `events`. By default, approvals."""
    return [
        reply(each, response or {"confirmed": True})
        for event in events
        for each in event.get_function_calls()
        if each.id in (event.long_running_tool_ids or ())
    ]


def answer(events, **response):
    return answers(events, **response)[-1]


def results_in(request):
    parts = [part for content in request.contents for part in content.parts]
    return [part.function_response.response for part in parts if part.function_response]


CUT = LlmResponse.from_text("half", finish_reason="MAX_TOKENS")


def custom(code, *steps):
    return type("Custom", (BaseAgent,), {"run_async_impl": code})("custom", sub_agents=list(steps))


def after(seconds, text):
    return Flowable.just(LlmResponse.from_text(text)).delay(seconds)


def instruction_in(request):
    return request.instruction_text.split("\n")[0]


def told(agent):
    return [instruction_in(request) for request in agent.model.requests]
