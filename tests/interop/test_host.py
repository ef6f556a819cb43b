"""Marbles and `explore` on ADK's own runner, with apps and plugins that are not converted."""

import asyncio
import copy
import sys

import pytest
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow
from google.genai import types

import rxadk
from rxadk.interop import _adk_names, to_adk
from rxadk.plugins import RetryPlugin
from rxadk.records import HookRecord
from rxadk.testing import ScriptedLlm, marbles
from tests.support.adk import AdkScripted, said

GEMINI = "gemini-3.5-flash"  # With no key, a call that reached it would fail.


class Closed(BasePlugin):
    async def before_model_callback(self, *, callback_context, llm_request):
        await asyncio.sleep(0.03)
        return LlmResponse(content=types.ModelContent("We are closed."))


class Cool(BasePlugin):
    async def before_model_callback(self, *, callback_context, llm_request):
        llm_request.config.temperature = 0.1


def refund(order: str = "") -> str:
    """Refund an order."""
    raise AssertionError("The real tool ran.")


def count(callback_context, llm_request):
    callback_context.state["calls"] = callback_context.state.get("calls", 0) + 1


def shop(*plugins, **options):
    agent = LlmAgent(name="desk", **{"model": GEMINI, "tools": [refund], **options})
    return App(name="shop", root_agent=agent, plugins=list(plugins))


def test_an_answer_hides_later_plugins_the_agents_callback_and_the_model():
    marbles.run(shop(Closed("closed"), Cool("cool"), before_model_callback=count)).expect("""
        closed.before_model  ^ 30ms T
        cool.before_model            x
        desk.before_model             x
        model                          x
        events                          T|
    """)


def test_a_plugin_alone_runs_on_adks_runner():
    class Where(BasePlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            self.tenant = invocation_context.session.state.get("tenant")

        async def before_model_callback(self, *, callback_context, llm_request):
            raise KeyError("tenant")

    result = marbles.run(plugins=[where := Where("where")], state_delta={"tenant": "acme"})
    assert where.tenant is None  # ADK applies the delta when it stores the message.
    assert isinstance(result.error, RuntimeError) and isinstance(result.error.__cause__, KeyError)


def test_stand_ins_take_the_calls_of_the_apps_models_and_tools():
    result = marbles.run(shop(), model=["--C|", "-a|"], tools=[marbles.tool("refund", "---r|")])
    result.expect("""
        model        ^--C|        ^-a|
        tool.refund        ^---r
    """)
    assert said(result.events) == [("refund", {}), {"refund": {"result": "r"}}, "a"]


def test_stand_ins_serve_our_own_apps_too():
    agent = rxadk.LlmAgent("desk", model=ScriptedLlm(), tools=[refund])
    result = marbles.run(agent, model=["C|", "a|"], tools=[marbles.tool("refund", "r|")])
    assert said(result.events) == [("refund", {}), {"refund": {"result": "r"}}, "a"]


def test_a_misspelt_stand_in_does_not_let_the_real_tool_run():
    with pytest.raises(ValueError, match=r"no tool 'refnud'.*refund"):
        marbles.run(shop(), model="C|", tools=[marbles.tool("refnud", "r|")])


def test_a_model_that_a_callback_chooses_is_stood_in_for():
    def choose(callback_context, llm_request):
        callback_context._invocation_context.agent.model = "gemini-other"

    assert said(marbles.run(shop(before_model_callback=choose), model="a|").events) == ["a"]


def test_edits_are_blamed_on_the_plugin_or_callback_that_made_them():
    result = marbles.run(shop(Cool("cool"), before_model_callback=[count]), model="a|", edits=True)
    hooks = [each for each in result.records if isinstance(each, HookRecord)]
    assert [(each.name, edit.path, edit.after) for each in hooks for edit in each.edits] == [
        ("cool", "llm_request.config.temperature", 0.1),
        ("desk", "state.calls", 1),
    ]


def test_the_hooks_under_an_agent_tool_and_in_a_workflow_have_lanes():
    def greet(callback_context):
        return None

    expert = LlmAgent(name="expert", model=GEMINI, before_agent_callback=greet)
    desk = LlmAgent(name="desk", model=GEMINI, tools=[AgentTool(expert)], before_agent_callback=greet)
    app = App(name="flow", root_agent=Workflow(name="flow", edges=[("START", desk)]), plugins=[Cool("cool")])
    marbles.run(app, model=["C|", "a|", "b|"]).expect("""
        desk.before_agent         ^|
        tool.expert                 ^    a
        expert.before_agent          ^|
        cool.before_model@expert       ^|
    """)


@pytest.mark.parametrize("cancel", [None, "-!"])
def test_the_users_objects_are_left_as_they_were(cancel):
    app = shop(Cool("cool"), model=AdkScripted(script=ScriptedLlm()), before_model_callback=count)
    runner = InMemoryRunner(app=app)
    agent = app.root_agent
    owners = [app, runner, runner.plugin_manager, runner.session_service, agent, agent.model, *app.plugins]
    before = [copy.copy(vars(each)) for each in owners]
    marbles.run(runner, model="--a|", cancel=cancel)
    assert [vars(each) for each in owners] == before
    assert runner.plugin_manager.plugins == app.plugins


def test_a_runner_keeps_its_sessions_from_test_to_test():
    runner, config = InMemoryRunner(app=shop()), RunConfig(streaming_mode=StreamingMode.SSE)
    marbles.run(runner, model="a|", message="one")
    result = marbles.run(runner, model="bc|", message="two", run_config=config)
    assert said(result.events) == ["b", "c"]
    assert said(result.session.events) == ["one", "a", "two", "c"]


def test_converted_plugins_and_our_store_take_part():
    model = marbles.model("#", "a|", error=ConnectionError("down"))
    result = marbles.run(shop(to_adk(RetryPlugin())), model=model, store=marbles.store("5ms |"))
    assert said(result.session.events) == ["hi", "a"]
    assert "retry.wrap_model" in result.diagram()


def test_an_agent_that_cannot_cross_is_refused():
    class Custom(rxadk.BaseAgent):
        pass

    with pytest.raises(TypeError, match=r"from_adk\(plugin\)"):
        marbles.run(Custom("custom"), plugins=[Cool("cool")])


def test_explore_finds_a_race_in_an_adk_plugin_and_passes_its_sound_twin():
    class Tenant(BasePlugin):
        async def before_run_callback(self, *, invocation_context):
            self.user = invocation_context.user_id

        async def after_model_callback(self, *, callback_context, llm_response):
            llm_response.content.parts[0].text = (
                self.user if self.name == "racy" else callback_context.user_id
            )

    def each_has_their_own(result):
        assert said(result["a"].events) == ["ann"]

    def explore(name):
        model = AdkScripted(script=marbles.model("-a|"))
        options = {"schedules": 4, "failures": False, "cancellations": False}
        return marbles.explore(lambda: shop(Tenant(name), model=model), each_has_their_own, **options)

    assert explore("sound").outcomes == {"completed": 8}
    with pytest.raises(AssertionError, match="bo"):
        explore("racy")


def test_a_google_adk_that_lacks_a_private_name_is_refused_at_once(monkeypatch):
    monkeypatch.delattr("google.adk.tools.base_toolset.BaseToolset._is_tool_selected")
    with pytest.raises(ImportError, match=r"cannot work with google-adk .*_is_tool_selected.*tested with"):
        _adk_names.require_adk.__wrapped__("to_adk")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_two_agent_folders_of_one_name_are_not_mixed_up(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for name in ("one", "two"):
        (folder := tmp_path / name / "twin_bot").mkdir(parents=True)
        source = f"from google.adk import Agent\nroot_agent = Agent(name={name!r}, model={GEMINI!r})"
        (folder / "agent.py").write_text(source)
        result = marbles.run(folder)
        assert (result.events[0].author, result.session.app_name) == (name, "twin_bot")
