"""Under the instruments, an ADK app reaches nothing real that the test has not named."""

import sys

import pytest
from google.adk.agents import BaseAgent, Context, LlmAgent, SequentialAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.events import Event, RequestInput
from google.adk.models import Gemini
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool, exit_loop
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow, node
from google.genai import types

import rxadk
from rxadk.testing import ScriptedLlm, marbles
from tests.interop.test_replay import approval, differences, record
from tests.support.adk import AdkScripted, said

reached = []


@pytest.fixture(autouse=True)
def _nothing_reached_yet():
    reached.clear()


class Provider(Gemini):
    async def generate_content_async(self, llm_request, stream=False):
        reached.append("model")
        raise AssertionError
        yield


class Remote(BaseAgent):
    """As ADK's `RemoteA2aAgent` is, which needs an extra."""

    __module__ = "google.adk.agents.remote"

    async def _run_async_impl(self, ctx):
        reached.append("remote")
        for text in ("Far", "away"):
            yield Event(author=self.name, invocation_id=ctx.invocation_id, content=types.ModelContent(text))


class Executor(BaseCodeExecutor):
    def execute_code(self, invocation_context, code_execution_input):
        reached.append("code")
        return CodeExecutionResult(stdout="2")


class Served(BaseToolset):
    in_replay = "recorded"

    async def get_tools(self, readonly_context=None):
        reached.append("server")
        return [FunctionTool(refund)]


def refund(tool_context):
    """Refund an order."""
    reached.append("refund")
    return isinstance(tool_context, Context)


def charge(ctx: Context, node_input: str):
    reached.append("charge")
    ctx.state["charged"] = node_input
    ctx.route = "paid"
    return {"receipt": 7}


def desk(name="desk", **options):
    return LlmAgent(name=name, **{"model": Provider(), **options})


def flow(first, **options):
    return Workflow(name="flow", edges=[("START", first), (first, {"paid": desk(**options)})])


class Forgiving(BasePlugin):
    async def on_tool_error_callback(self, *, tool, tool_args, tool_context, error):
        return {"error": "Try later."}


CODE = ["```python\nprint(1 + 1)\n```", "Two."]
UNNAMED = {
    "refund": lambda: (
        App(name="a", root_agent=desk(tools=[refund]), plugins=[Forgiving("f")]),
        ["C|", "a|"],
    ),
    "charge": lambda: (flow(charge), None),
    "far": lambda: (SequentialAgent(name="steps", sub_agents=[desk(), Remote(name="far")]), None),
    "Executor": lambda: (desk(code_executor=Executor()), ScriptedLlm(CODE)),
}


@pytest.mark.parametrize("name", UNNAMED)
def test_what_has_no_stand_in_fails_the_test_unless_it_is_named(name):
    app, model = UNNAMED[name]()
    with pytest.raises(NotImplementedError, match=rf'no stand-in.*tools=\["{name}"\]'):
        marbles.run(app, model=model)
    assert reached == []
    app, model = UNNAMED[name]()
    assert marbles.run(app, model=model, tools=[name]).error is None
    assert reached


def test_nodes_and_remote_agents_take_stand_ins_and_have_lanes():
    paid = marbles.tool("charge", "--r|", values={"r": Event(output="ok", route="paid")})
    assert said(marbles.run(flow(charge), tools=[paid]).events) == ["a"]
    result = marbles.run(Remote(name="far"), tools=[marbles.tool("far", "--b|")])
    result.expect("tool.far  ^--b")
    assert (said(result.events), reached) == (["b"], [])


def test_a_function_in_tools_gets_adks_context_and_adks_own_steering_needs_no_stand_in():
    result = marbles.run(desk(tools=[refund, exit_loop]), model="C|", tools=[refund])
    assert said(result.events)[2:] == [{"refund": {"result": True}}, {"exit_loop": {"result": None}}]


def test_an_app_with_a_model_of_the_tests_own_runs_as_it_was_built():
    model = AdkScripted(script=marbles.model("C|", "a|"))
    assert said(marbles.run(desk(model=model, tools=[refund])).events)[-1] == "a"
    assert reached == ["refund"]


def test_an_agent_tool_takes_a_stand_in():
    app, stand_in = desk(tools=[AgentTool(desk("expert"))]), marbles.tool("expert", "r|")
    assert said(marbles.run(app, model=["C|", "a|"], tools=[stand_in]).events)[1] == {
        "expert": {"result": "r"}
    }


def test_a_server_is_not_asked_for_its_tools():
    result = marbles.run(desk(tools=[Served()]), model=["C|", "a|"], tools=[marbles.tool("refund", "r|")])
    assert (said(result.events)[1], reached) == ({"refund": {"result": "r"}}, [])


class Judge(BasePlugin):
    async def before_run_callback(self, *, invocation_context):
        self.verdict = said(await InMemoryRunner(desk("judge")).run_debug("Is it safe?", quiet=True))


def test_the_runners_of_hooks_and_agent_tools_and_summaries_get_the_stand_in_model():
    expert = AgentTool(desk("expert"), include_plugins=False)
    app = App(name="shop", root_agent=desk(tools=[expert]), plugins=[judge := Judge("judge")])
    result = marbles.run(app, model=["j|", "C|", "e|", "b|"])
    assert (judge.verdict, said(result.events)[1:]) == (["j"], [{"expert": {"result": "e"}}, "b"])
    app.events_compaction_config = EventsCompactionConfig(
        compaction_interval=1, overlap_size=0, token_threshold=1, event_retention_size=1
    )
    assert marbles.run(app, message=["one " * 50, "two"]).error is None
    assert (judge.verdict, reached) == (["a"], [])


def test_a_runners_database_is_left_alone(tmp_path):
    store = SqliteSessionService(str(tmp_path / "sessions.db"))
    runner = Runner(app_name="shop", agent=desk(), session_service=store)
    assert said(marbles.run(runner).session.events) == ["hi", "a"]
    assert (runner.session_service, list(tmp_path.iterdir())) == (store, [])


def test_explore_takes_stand_ins():
    def build():
        model = marbles.model("C|", "a|", per_run=True)
        return {"target": desk(tools=[refund]), "model": model, "tools": [marbles.tool("refund", "r|")]}

    def check(result):
        assert said(result["b"].events)[1] == {"refund": {"result": "r"}}

    assert marbles.explore(build, check, 3, failures=False, cancellations=False).outcomes == {"completed": 6}


def streaming(ctx: Context):
    reached.append("streaming")
    yield Event(message="Working")
    ctx.state["step"] = 1
    yield Event(message=types.Part.from_bytes(data=b"\xff\xfe?>", mime_type="image/png"))
    raise ConnectionError("down")


async def reporting():
    """Look, and say so."""
    reached.append("reporting")
    yield Event(message="Looking")
    yield {"found": 1}


def asking():
    reached.append("asking")
    return RequestInput(message="Go on?")


def go_on(events):
    [call] = [each for event in events for each in event.get_function_calls()]
    return [types.Part(function_response={"id": call.id, "name": call.name, "response": {"result": "yes"}})]


def steering(model):
    @node(rerun_on_resume=True)
    async def steer(ctx: Context):
        yield Event(message="One moment")
        receipt = await ctx.run_node(charge, "order")
        yield await ctx.run_node(desk(model=model), f"Explain {receipt}")

    return Workflow(name="flow", edges=[("START", steer)])


def chain(*nodes):
    return Workflow(name="flow", edges=[("START", *nodes)])


RECORDED = {
    "function": (lambda model: flow(charge, model=model, instruction="Paid for {charged}."), ["Go", "Again"]),
    "generator": (lambda model: chain(streaming), ["Go"]),
    "question": (lambda model: chain(asking, charge, desk(model=model)), ["Go", go_on]),
    "steering": (steering, ["Go"]),
    "remote": (
        lambda model: SequentialAgent(name="s", sub_agents=[Remote(name="far"), desk(model=model)]),
        ["Go"],
    ),
    "transfer": (lambda model: desk(model=model, sub_agents=[Remote(name="far")]), ["Go"]),
    "generator tool": (lambda model: desk(model=model, tools=[reporting]), ["Go"]),
    "prefix": (lambda model: desk(model=model, tools=[Served(tool_name_prefix="shop")]), ["Go"]),
}


CALLS = {
    "transfer": ScriptedLlm.call("transfer_to_agent", {"agent_name": "far"}),
    "generator tool": ScriptedLlm.call("reporting"),
    "prefix": ScriptedLlm.call("shop_refund"),
}


@pytest.mark.parametrize("name", RECORDED)
def test_a_replay_runs_no_function_node_or_remote_agent(name, tmp_path):
    build, messages = RECORDED[name]
    turns = [*([CALLS[name]] if name in CALLS else []), "Done.", "Done."]
    model = AdkScripted(script=ScriptedLlm(turns))
    file = record(tmp_path, App(name="shop", root_agent=build(model)), *messages)
    assert reached
    reached.clear()
    assert (differences(file, build(Provider(model="scripted"))), reached) == ("", [])


def test_a_replay_catches_a_change_after_a_node(tmp_path):
    model = AdkScripted(script=ScriptedLlm(["Done."]))
    file = record(tmp_path, App(name="shop", root_agent=flow(charge, model=model)))
    assert "Be brief." in differences(file, flow(charge, model=model, instruction="Be brief."))


SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("sums")
server.tool("add", description="Add.")(lambda a, b: "3")
server.prompt("brief")(lambda: "Be brief.")
server.run()
"""


@pytest.mark.slow
def test_an_mcp_server_is_needed_only_to_record(tmp_path):
    from google.adk.agents.mcp_instruction_provider import McpInstructionProvider
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams

    def build(command, model):
        server = StdioConnectionParams(
            server_params={"command": command, "args": ["-c", SERVER]}, timeout=120
        )
        tools = McpToolset(connection_params=server, tool_name_prefix="sums", require_confirmation=True)
        return desk(model=model, tools=[tools], instruction=McpInstructionProvider(server, "brief"))

    turns = [ScriptedLlm.call("sums_add", {"a": "1", "b": "2"}), "Three."]
    live = build(sys.executable, AdkScripted(script=(script := ScriptedLlm(turns))))
    file = record(tmp_path, App(name="shop", root_agent=live), "Add", approval)
    assert said(script.requests[-1].contents)[-1]["sums_add"]["content"][0]["text"] == "3"
    gone = build("no-such-command", Provider(model="scripted"))
    assert differences(file, gone) == ""
    result = marbles.run(
        gone, model="C|", tools=[marbles.tool("sums_add", "r|"), marbles.tool("brief", "b|")]
    )
    assert [each[0] for each in said(result.events)[:2]] == ["sums_add", "adk_request_confirmation"]


@pytest.mark.parametrize("agent", [LlmAgent, rxadk.LlmAgent])
def test_a_runner_keeps_its_stand_ins_until_it_is_given_others(agent):
    model = Provider() if agent is LlmAgent else ScriptedLlm([AssertionError("The app's own model.")])
    app = agent(name="desk", model=model, tools=[refund])
    run = marbles.run(app, model=["a|", "C|", "b|"], tools=iter([marbles.tool("refund", "r", "s")]))
    turns = [
        ({}, "r", "b"),
        ({"model": ["C|", "c|", "C|", "d|"]}, "s", "c"),
        ({"tools": [marbles.tool("refund", "t")]}, "t", "d"),
    ]
    for others, result, reply in turns:
        run = marbles.run(run.runner, **others)
        run.expect(f"tool.refund ^{result}")
        assert run.events[-1].text == reply
    assert reached == []
