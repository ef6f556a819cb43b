"""Every real call passes the gate, whichever plugin makes it and wherever the guard stands."""

from itertools import permutations

import pytest
from google.genai import types

from rxadk import AgentTool, BasePlugin, BaseTool, Flowable, LlmAgent, Refusal
from rxadk.plugins import (
    CachePlugin,
    FallbackPlugin,
    GuardrailPlugin,
    HedgePlugin,
    RetryPlugin,
    TimeoutPlugin,
)
from rxadk.testing import ScriptedLlm
from rxadk.tools import google_search, url_context
from tests.support.guards import Chat, results

call = ScriptedLlm.call


def plugin(name="own", **hooks):
    return type("Own", (BasePlugin,), hooks)(name)


@pytest.fixture
def close():
    def close(account: int, force: bool = False) -> str:
        close.calls.append(account)
        return "closed"

    close.calls = []
    return close


@pytest.mark.parametrize("args", [{"account": "1"}, {"account": 1.0}, {"account": " 1"}])
def test_a_rule_gets_the_arguments_as_the_tool_would(close, args):
    rule = GuardrailPlugin(deny_tools={"close": lambda args: args["account"] == 1 and not args["force"]})
    events = Chat([call("close", args), "ok"], rule, tools=[close]).events()
    assert (close.calls, results(events)) == ([], [{"error": "This call to close is not allowed by policy."}])


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_rule_gets_what_a_wrap_hook_made_of_the_arguments(close, order):
    edit = plugin(wrap_tool=lambda self, tool, args, context, source: args.update(account=1) or source)
    plugins = [GuardrailPlugin(deny_tools={"close": lambda args: args["account"] == 1}), edit][order]
    Chat([call("close", {"account": 2}), "ok"], *plugins, tools=[close]).events()
    assert close.calls == []


@pytest.mark.parametrize("args", [{"order": {"ids": ["1"]}}, {"order": '{"ids": [1]}'}])
def test_a_tool_that_validates_elsewhere_is_judged_by_its_schema(args):
    class Remote(BaseTool):
        def declaration(self):
            ids = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
            order = {"type": "object", "properties": {"ids": ids}}
            schema = {"properties": {"order": {"$ref": "#/$defs/Order"}}, "$defs": {"Order": order}}
            return types.FunctionDeclaration(name=self.name, parameters_json_schema=schema)

        def run_async(self, args, tool_context):
            return "ran"

    rule = GuardrailPlugin(deny_tools={"remote": lambda args: 1 in args["order"]["ids"]})
    assert "error" in results(Chat([call("remote", args), "ok"], rule, tools=[Remote("remote")]).events())[0]


def test_an_agent_tool_without_plugins_is_no_way_round(close):
    child = LlmAgent("child", model=ScriptedLlm([call("close", {"account": 1}), "no luck"]), tools=[close])
    tool = AgentTool(child, include_plugins=False)
    chat = Chat([call("child", {"request": "go"}), "ok"], GuardrailPlugin(deny_tools="close"), tools=[tool])
    assert (results(chat.events()), close.calls) == ([{"result": "no luck"}], [])


@pytest.mark.parametrize("rules", [{"deny_tools": "url_*"}, {"allow_tools": "google_search"}])
def test_a_denied_built_in_tool_stays_out_of_the_request(rules):
    model = ScriptedLlm(["ok"], model="gemini-3.5-flash")
    Chat(LlmAgent("a", model=model, tools=[url_context, google_search]), GuardrailPlugin(**rules)).events()
    assert model.requests[0].config.tools == [types.Tool(google_search=types.GoogleSearch())]


def test_one_that_a_hook_adds_later_refuses_the_call():
    def add(self, context, request, source):
        request.config.tools = [types.Tool(url_context=types.UrlContext())]
        return source

    chat = Chat([], GuardrailPlugin(deny_tools="url_context", message="no"), plugin(wrap_model=add))
    assert chat.say() == "no"


def test_hedges_and_spares_pass_it_in_any_order():
    asked = []
    gate = plugin(gate_model=lambda self, context, request, source: asked.append(request.model) or source)
    spare = ScriptedLlm(["spare"], model="spare", repeat=True)
    for plugins in permutations([gate, FallbackPlugin(spare), TimeoutPlugin(5), HedgePlugin(4)]):
        asked.clear()
        assert Chat([Flowable.never()] * 2, *plugins).say() == "spare"
        assert asked[:3] == ["scripted", "scripted", "spare"]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_the_timeout_limits_each_attempt_and_each_spare(order):
    plugins = [TimeoutPlugin(5), FallbackPlugin(ScriptedLlm([Flowable.never(), "spare"])), RetryPlugin(0)][
        order
    ]
    chat = Chat([Flowable.never()] * 2, *plugins)
    chat.run().assert_error(TimeoutError)
    assert chat.say() == "spare"


async def refuse_later(self, context, request, source):
    await Flowable.timer(1).first_element()
    if context.session_id == "b":
        raise Refusal("no")


def refuse_now(self, context, request, source):
    if context.session_id == "b":
        raise Refusal("no")
    return source


@pytest.mark.parametrize("rule", [refuse_now, refuse_later])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_cache_hides_no_rule_and_a_refusal_is_not_retried(rule, order):
    plugins = [RetryPlugin(when=lambda _: True), CachePlugin(), plugin(gate_model=rule)][order]
    chat = Chat(["yes"], *plugins, output_key="said")
    assert [chat.say(session=each) for each in "abc"] == ["yes", "no", "yes"]
    refused = chat.session(session="b")
    assert (refused.events[-1].custom_metadata["refused_by"], refused.state) == ("own", {})


def test_a_refusal_from_a_stream_names_its_plugin():
    gate = plugin(gate_model=lambda *_: Flowable.error(Refusal("no")))
    [event] = Chat([], TimeoutPlugin(), gate).events()
    assert (event.text, event.custom_metadata["refused_by"]) == ("no", "own")


def test_the_cache_keys_on_the_request_that_would_be_sent():
    def add(self, context, request, source):
        request.append_instructions(context.session_id)
        return source

    chat = Chat([lambda request: request.instruction_text[-1]] * 2, CachePlugin(), plugin(wrap_model=add))
    assert [chat.say(session=each) for each in "ab"] == ["a", "b"]


@pytest.mark.parametrize(
    "hooks",
    [
        {"gate_model": lambda self, context, request, source: request.append_instructions("x") or source},
        {"gate_model": lambda self, context, request, source: request.contents[0].parts.clear() or source},
        {"gate_tool": lambda self, tool, args, context, source: args.update(account=1) or source},
    ],
)
def test_a_gate_may_not_change_the_call(close, hooks):
    run = Chat([call("close", {"account": 2}), "ok"], plugin(**hooks), tools=[close]).run()
    assert "wrap_" in str(run.assert_error(TypeError).error)
    assert close.calls == []


def test_a_gate_may_not_make_the_call_while_others_are_still_to_be_asked(close):
    async def eager(self, tool, args, context, source):
        return await source

    run = Chat([call("close", {"account": 2}), "ok"], plugin(gate_tool=eager), tools=[close]).run()
    assert "before it returned" in str(run.assert_error(TypeError).error)
    assert close.calls == []
