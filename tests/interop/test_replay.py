"""An ADK app that is recorded by one line, and replayed with no model or tool."""

import asyncio
import datetime
import uuid
from contextlib import suppress

import pytest
from fastapi.openapi.models import HTTPBearer
from google.adk.agents import LlmAgent, ParallelAgent, RunConfig, SequentialAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.auth import AuthConfig
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool, load_artifacts, load_memory, preload_memory
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow
from google.genai import types
from google.genai.errors import ClientError
from pydantic import BaseModel

from rxadk.interop import to_adk
from rxadk.plugins import RecordingPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.adk import AdkScripted, OnAdk, said

CALL = ScriptedLlm.call("refund", {"order": "7"})


class Verdict(BaseModel):
    is_fine: bool
    note: str | None = None


class Shop:
    """Builds an app. Its model and tools work only while it is recorded."""

    def __init__(self, turns=None):
        self.is_live, self.script = turns is not None, ScriptedLlm(turns or ())

        def refund(order: str, tool_context) -> str:
            """Refund an order."""
            assert self.is_live
            tool_context.state["refunded"] = order
            return "refunded"

        self.refund = refund

    def agent(self, name="desk", **options):
        options = {"instruction": "Help.", "tools": [self.refund], **options}
        return LlmAgent(name=name, model=AdkScripted(script=self.script), **options)

    def app(self, *plugins, root=None, **options):
        return App(name="shop", root_agent=root or self.agent(**options), plugins=list(plugins))


class Stamp(BasePlugin):
    async def on_user_message_callback(self, *, invocation_context, user_message):
        return types.UserContent(f"{user_message.parts[0].text} ({invocation_context.user_id})")

    async def after_tool_callback(self, *, tool, tool_args, tool_context, result):
        tool_context.state["stamp"] = (
            f"{datetime.datetime.now():%H.%M.%S} {uuid.uuid4()} {type(result).__name__}"
        )


def record(folder, app, *messages, **options):
    """The recording's file. The line that records comes first, as the manual has it."""

    async def serve():
        app.plugins.insert(0, to_adk(RecordingPlugin(folder)))
        host = OnAdk([])
        host.runner = InMemoryRunner(app=app)
        host.runner.auto_create_session, events = True, []
        for message in messages or ["Refund 7"]:
            with suppress(ConnectionError):
                events = await host.ask(message(events) if callable(message) else message, **options)
        await host.runner.close()

    asyncio.run(serve())
    [file] = folder.rglob("*.jsonl")
    return file


def differences(file, app):
    return "\n".join(map(str, marbles.replay(file, app).differences))


def approval(events):
    [call] = [each for event in events for each in event.get_function_calls() if "confirm" in each.name]
    answer = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
    return [types.Part(function_response=answer)]


def compacting(shop):
    app = shop.app()
    app.events_compaction_config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    return app


def compacting_by_size(shop):
    app = shop.app()
    app.events_compaction_config = EventsCompactionConfig(token_threshold=5, event_retention_size=1)
    return app


def judge() -> Verdict:
    """Return an object."""
    return Verdict(is_fine=True)


def judge_undeclared():
    """Return an object, and do not say so."""
    return Verdict(is_fine=True)


async def report(tool_context):
    """Save a file."""
    await tool_context.save_artifact("report", types.Part(text="All is well."))


def hang_up(tool_context):
    """End the run."""
    tool_context._invocation_context.end_invocation = True


def sign_in(tool_context):
    """Ask for a credential."""
    tool_context.request_credential(AuthConfig(auth_scheme=HTTPBearer()))


def note_verdict(tool, args, tool_context, tool_response):
    tool_context.state["is_fine"] = tool_response.is_fine


def apologise(callback_context, llm_request, error):
    return LlmResponse(content=types.ModelContent(f"{error.status}: {error.message}"))


def calling(*tools, **options):
    """An app whose model calls the first of these."""
    turns = [ScriptedLlm.call(tools[0].__name__), "Done."]
    return lambda shop: shop.app(tools=list(tools), **options), turns, ["Go"]


APPS = {
    "an object as a result": calling(judge, after_tool_callback=note_verdict),
    "an undeclared object": calling(judge_undeclared),
    "a tool that ends the run": calling(hang_up),
    "a sign-in": calling(sign_in),
    "a loaded artifact": (
        lambda shop: shop.app(tools=[report, load_artifacts]),
        [
            ScriptedLlm.call("report"),
            ScriptedLlm.call("load_artifacts", {"artifact_names": ["report"]}),
            "Ok.",
        ],
        ["Go"],
    ),
    "an error's fields": (
        lambda shop: shop.app(on_model_error_callback=apologise),
        [ClientError(429, {"error": {"message": "Slow down.", "status": "RESOURCE_EXHAUSTED"}})],
        ["Go"],
    ),
    "plugin": (lambda shop: shop.app(Stamp("stamp")), [CALL, ["Do", "ne."], "Bye."], ["Refund 7", "Thanks"]),
    "failure": (lambda shop: shop.app(), [CALL, ConnectionError("down"), "Back."], ["Refund 7", "Well?"]),
    "agent tool": (
        lambda shop: shop.app(Stamp("stamp"), tools=[AgentTool(shop.agent("expert"))]),
        [ScriptedLlm.call("expert", {"request": "Help"}), CALL, "Paid.", "Done."],
        ["Refund 7"],
    ),
    "transfer": (
        lambda shop: shop.app(sub_agents=[shop.agent("clerk")]),
        [ScriptedLlm.call("transfer_to_agent", {"agent_name": "clerk"}), CALL, "Done.", "Bye."],
        ["Refund 7", "Thanks"],
    ),
    "workflow agents": (
        lambda shop: shop.app(
            root=SequentialAgent(
                name="steps",
                sub_agents=[
                    ParallelAgent(name="both", sub_agents=[shop.agent("a", output_key="a"), shop.agent("b")]),
                    shop.agent("judge", instruction="Judge {a}.", output_schema=Verdict, tools=[]),
                ],
            )
        ),
        [CALL, "B.", "A.", '{"is_fine": true}'],
        ["Go"],
    ),
    "graph": (
        lambda shop: shop.app(
            root=Workflow(name="flow", edges=[("START", shop.agent("a"), shop.agent("b"))])
        ),
        [CALL, "A.", "B.", "A again.", "B again."],
        ["Go", "Again"],
    ),
    "approval": (
        lambda shop: shop.app(tools=[FunctionTool(shop.refund, require_confirmation=True)]),
        [CALL, "Done."],
        ["Refund 7", approval],
    ),
    "compaction": (compacting, ["One.", "Summary.", "Two.", "Summary 2."], ["1", "2"]),
    "compaction by size": (
        compacting_by_size,
        [ScriptedLlm.call("refund", {"order": "7" * 80}), *["Some words. " * 9] * 9],
        ["1" * 80, "2"],
    ),
}


@pytest.mark.parametrize("name", APPS)
def test_an_unchanged_app_is_the_same(name, tmp_path):
    build, turns, messages = APPS[name]
    file = record(
        tmp_path, build(Shop(turns)), *messages, stream=name == "plugin", state_delta={"plan": "gold"}
    )
    result = marbles.replay(file, build(idle := Shop()))
    assert "\n".join(map(str, result.differences)) == ""
    assert (result.run_count, idle.script.requests) == (len(messages), [])


def test_what_memory_and_the_run_config_put_in_a_request_is_there_again(tmp_path):
    async def serve(app):
        config = RunConfig(labels={"team": "a"}, model_input_context=[types.UserContent("It is raining.")])
        async with InMemoryRunner(app=app) as runner:
            await runner.run_debug("My cat is Tom", user_id="u", session_id="old", quiet=True)
            old = await runner.session_service.get_session(app_name="shop", user_id="u", session_id="old")
            await runner.memory_service.add_session_to_memory(old)
            await runner.run_debug("My cat?", user_id="u", session_id="new", run_config=config, quiet=True)

    def build(shop):
        return shop.app(to_adk(RecordingPlugin(tmp_path)), tools=[preload_memory, load_memory])

    asyncio.run(
        serve(build(shop := Shop(["Hi.", ScriptedLlm.call("load_memory", {"query": "cat"}), "Tom."])))
    )
    assert "Tom" in str(shop.script.requests[1].contents)
    assert differences(next(tmp_path.glob("new-*")), build(Shop())) == ""


class Closed(BasePlugin):
    async def before_model_callback(self, *, callback_context, llm_request):
        return LlmResponse(content=types.ModelContent("Closed."))


def shout(callback_context, llm_response):
    if llm_response.content.parts[0].text:
        llm_response.content.parts[0].text += "!"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return record(tmp_path_factory.mktemp("plain"), Shop([CALL, "Done."]).app())


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda shop: shop.app(Closed("closed")), ["'closed'", "before_model"]),
        (lambda shop: shop.app(Stamp("stamp")), ["'stamp'", "on_user_message"]),
        (lambda shop: shop.app(after_model_callback=shout), ["'desk'", "after_model", "Done.!"]),
        (lambda shop: shop.app(instruction="Be brief."), ["instruction", "Be brief."]),
        (lambda shop: shop.app(tools=[shop.refund, shout]), ["shout"]),
    ],
)
def test_a_change_is_caught_and_blamed(plain, change, told):
    report = differences(plain, change(Shop()))
    assert [each for each in told if each not in report] == [], report


def test_a_change_under_an_agent_tool_is_caught(tmp_path):
    build, turns, _ = APPS["agent tool"]
    file = record(tmp_path, build(Shop(turns)))
    (changed := build(Shop())).root_agent.tools[0].agent.instruction = "Refuse."
    assert "Refuse." in differences(file, changed)
    (changed := build(Shop())).root_agent.tools[0].agent.after_tool_callback = lambda **_: {"result": "no"}
    assert "Caused by the callback of 'expert', in after_tool" in differences(file, changed)


def test_a_toolset_that_asks_a_server_is_not_asked_again(tmp_path):
    class Served(BaseToolset):
        in_replay = "recorded"

        def __init__(self, shop):
            super().__init__()
            self.shop = shop

        async def get_tools(self, readonly_context=None):
            assert self.shop.is_live
            return [FunctionTool(self.shop.refund)]

    live, idle = Shop([CALL, "Done."]), Shop()
    file = record(tmp_path, live.app(tools=[Served(live)]))
    assert differences(file, idle.app(tools=[Served(idle)])) == ""


@pytest.mark.parametrize("name", ["plugin", "agent tool", "transfer"])
async def test_recording_changes_nothing_that_adk_does(name, tmp_path):
    async def conversation(*first):
        build, turns, messages = APPS[name]
        app, host = build(shop := Shop(turns)), OnAdk([])
        host.runner = InMemoryRunner(
            app=app.model_copy(update={"name": "app", "plugins": [*first, *app.plugins]})
        )
        host.runner.auto_create_session = True
        delivered = [said(await host.ask(each, stream=True)) for each in messages]
        await host.runner.close()
        return delivered, await host.stored(), [said(each.contents) for each in shop.script.requests]

    assert await conversation(to_adk(RecordingPlugin(tmp_path))) == await conversation()
