import asyncio
from itertools import pairwise

import pytest
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from rxadk import (
    AgentTool,
    BaseAgent,
    BasePlugin,
    Event,
    LlmAgent,
    LlmResponse,
    Maybe,
    SequentialAgent,
    Single,
)
from rxadk.plugins import GuardrailPlugin
from rxadk.testing import ScriptedLlm
from rxadk.tools import google_search
from tests.support.guards import Chat, chunks, dump, results

call = ScriptedLlm.call
BAD, WITHHELD = "bluebird", {"error": "[Withheld by policy.]"}


def guard(**rules):
    return GuardrailPlugin(message="no", **rules)


def everything(chat, events):
    return dump(*events, chat.session(), *chat.model.requests)


def first(hook, answer):
    return type("First", (BasePlugin,), {hook: lambda *_: Maybe.just(answer)})("first")


@pytest.fixture
def refund():
    def refund(amount: int = 0, note: str = "") -> str:
        refund.paid.append(amount)
        return "paid"

    refund.paid = []
    return refund


async def is_small(args):
    await asyncio.sleep(1)
    return args["amount"] <= 50


@pytest.mark.parametrize(
    ("rules", "runs"),
    [
        ({"allow_tools": "refund"}, True),
        ({"allow_tools": ["look"]}, False),
        ({"allow_tools": []}, False),
        ({"deny_tools": ["look"]}, True),
        ({"deny_tools": ["ref*"]}, False),
        ({"allow_tools": ["*"], "deny_tools": ["refund"]}, False),
        ({"allow_tools": {"refund": lambda args: args["amount"] <= 80}}, True),
        ({"allow_tools": {"refund": is_small}}, False),
        ({"allow_tools": {"refund": lambda args: None}}, False),
        ({"deny_tools": {"refund": lambda args: Single.just(args["amount"] > 50)}}, False),
        ({"deny_tools": {"refund": is_small, "look": True}}, True),
    ],
)
def test_tool_rules(refund, rules, runs):
    events = Chat([call("refund", {"amount": 80}), "done"], guard(**rules), tools=[refund]).events()
    assert refund.paid == [80] * runs
    assert results(events) == [
        {"result": "paid"} if runs else {"error": "This call to refund is not allowed by policy."}
    ]


def test_arguments_edited_by_a_later_hook_are_judged_too(refund):
    plugin = guard(allow_tools={"refund": is_small})
    raise_it = lambda tool, args, context: args.update(amount=900)  # noqa: E731
    Chat(
        [call("refund", {"amount": 5}), "done"], plugin, tools=[refund], before_tool_callback=raise_it
    ).events()
    assert refund.paid == []


@pytest.mark.parametrize("rule", ["allow_tools", "deny_tools", "deny_input", "deny_output"])
def test_a_rule_that_raises_fails_closed(refund, rule):
    broken = lambda _: 1 / 0  # noqa: E731
    plugin = guard(**{rule: {"*": broken} if "tools" in rule else broken})
    Chat([call("refund", {"amount": 1}), "done"], plugin, tools=[refund]).run().assert_error(
        ZeroDivisionError
    )
    assert refund.paid == []


@pytest.mark.parametrize(
    "message",
    [
        BAD,
        types.UserContent(["blue", "bird"]),
        types.Part.from_bytes(data=BAD.encode(), mime_type="text/csv"),
    ],
)
def test_a_denied_message_reaches_the_model_neither_now_nor_later(message):
    chat = Chat(["hello"], guard(deny_input=BAD))
    assert (chat.say(message), chat.model.requests) == ("no", [])
    assert chat.say("hi") == "hello"
    history = [content.parts[0].text for content in chat.model.requests[0].contents]
    assert history == ["[Withheld by policy.]", "no", "hi"]


def test_a_message_that_an_earlier_plugin_wrote_is_judged():
    chat = Chat([], first("on_user_message_callback", types.UserContent(BAD)), guard(deny_input=BAD))
    assert chat.say() == "no"
    assert BAD not in dump(chat.session())


def test_a_message_is_withheld_when_an_earlier_plugin_answers_the_run():
    chat = Chat([], first("before_run_callback", types.ModelContent("closed")), guard(deny_input=BAD))
    assert chat.say(BAD) == "closed"
    assert BAD not in dump(chat.session())


@settings(max_examples=60)
@given(
    words=st.lists(st.sampled_from([BAD, "blue", "bird", " ", "\n", "sky"]), min_size=1, max_size=8),
    cuts=st.sets(st.integers(1, 60)),
)
def test_a_reply_split_anywhere_is_judged_whole(words, cuts):
    text = "".join(words) + "."  # Blank text would be no output.
    pieces = [text[start:stop] for start, stop in pairwise([0, *sorted(cuts), None])]
    chat = Chat([list(filter(None, pieces))], guard(deny_output=BAD), output_key="said")
    right = "no" if BAD in text else text
    assert [event.text for event in chat.events(stream=True)] == [right]
    assert chat.session().state == ({} if BAD in text else {"said": text})


def test_without_output_rules_replies_stream():
    assert chunks(Chat([["a", "b"]], guard(deny_input=BAD)).events(stream=True)) == "ab"


def test_a_refusal_still_reports_the_tokens_spent():
    [event] = Chat([ScriptedLlm.say(BAD, tokens=7)], guard(deny_output=BAD)).events()
    assert (event.text, event.usage_metadata.total_token_count) == ("no", 7)


@pytest.mark.parametrize(
    "reply", [call("refund", {"note": f"a\n{BAD}"}), [types.Part(text=BAD, thought=True), call("refund")]]
)
def test_thoughts_and_tool_arguments_are_output(refund, reply):
    chat = Chat([reply], guard(deny_output=rf"\b{BAD}"), tools=[refund])
    assert [event.text for event in chat.events()] == ["no"]
    assert refund.paid == []


@pytest.mark.parametrize("rule", ["deny_input", "deny_output"])
def test_a_tool_result_is_both_input_and_output(rule):
    def read() -> dict:
        return {"pages": [{"text": BAD}]}

    chat = Chat([call("read"), "done"], guard(**{rule: BAD}), tools=[read])
    assert results(events := chat.events()) == [WITHHELD]
    assert BAD not in everything(chat, events)


def test_state_is_judged():
    def note(tool_context) -> None:
        tool_context.state.update(bad=[BAD], good=1)

    chat = Chat(
        [call("note"), "done"], guard(deny_input="owl", deny_output=BAD), tools=[note], instruction="{given?}"
    )
    seen = everything(chat, chat.events(state={"given": "owl"}))
    assert BAD not in seen and "owl" not in seen
    assert chat.session().state["good"] == 1


ANSWERS = {
    "before_agent_callback": types.ModelContent(BAD),
    "before_model_callback": LlmResponse.from_text(BAD),
    "after_model_callback": LlmResponse.from_text(BAD),
    "before_tool_callback": {"text": BAD},
    "after_tool_callback": {"text": BAD},
    "after_agent_callback": types.ModelContent(BAD),
}


@pytest.mark.parametrize("hook", ANSWERS)
def test_it_holds_when_an_earlier_plugin_answers(refund, hook):
    plugins = first(hook, ANSWERS[hook]), guard(deny_output=BAD)
    chat = Chat([call("refund"), "done"], *plugins, tools=[refund], output_key="said")
    events = chat.events(stream=True)
    assert BAD not in everything(chat, events)
    assert events[-1].text == "no" or results(events) == [WITHHELD]


def test_a_denied_call_that_a_hook_wrote_is_not_run(refund):
    written = [None, call("refund", {"note": BAD})]
    chat = Chat(
        ["done"], guard(deny_output=BAD), tools=[refund], before_model_callback=lambda *_: written.pop()
    )
    assert BAD not in everything(chat, chat.events())
    assert refund.paid == []


def test_a_denied_hint_is_withheld_and_the_call_still_resumes():
    def pay(tool_context) -> str | None:
        return "paid" if tool_context.tool_confirmation else tool_context.request_confirmation(hint=BAD)

    chat = Chat([call("pay"), "done"], guard(deny_output=[BAD, "[0-9a-f]{32}"]), tools=[pay])
    events = chat.events()
    assert BAD not in everything(chat, events)
    question = events[-1].get_function_calls()[0]
    yes = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    assert results(chat.events(types.Part(function_response=yes))) == [{"result": "paid"}]


def test_a_custom_agents_chunks_carry_no_text():
    class Typist(BaseAgent):
        async def run_async_impl(self, ctx):
            for text, partial in (("blue", True), ("bird", True), (BAD, None)):
                yield Event.from_text(text, author=self.name, partial=partial)

    assert [event.text for event in Chat(Typist("typist"), guard(deny_output=BAD)).events()] == ["no"]


@pytest.mark.parametrize("nesting", ["sub_agent", "agent_tool"])
def test_it_holds_inside_other_agents(refund, nesting):
    def read() -> str:
        return BAD

    inner = ScriptedLlm([call("refund"), call("read"), call("cached"), ["blue", "bird"]])
    child = LlmAgent(
        name="child",
        model=inner,
        tools=[refund, read],
        before_tool_callback=lambda tool, args, context: {"cached": BAD} if tool.name == "cached" else None,
    )
    plugin = guard(deny_tools="refund", deny_output=BAD)
    if nesting == "sub_agent":
        chat = Chat([call("transfer_to_agent", {"agent_name": "child"})], plugin, sub_agents=[child])
    else:
        chat = Chat([call("child", {"request": "go"}), "done"], plugin, tools=[AgentTool(child)])
    assert BAD not in everything(chat, chat.events(stream=True)) + dump(*inner.requests)
    assert (refund.paid, len(inner.requests)) == ([], 4)


def test_what_an_earlier_agent_said_is_not_input():
    steps = [LlmAgent("a", model=ScriptedLlm([BAD])), LlmAgent("b", model=(model := ScriptedLlm(["ok"])))]
    Chat(SequentialAgent("both", sub_agents=steps), guard(deny_input=BAD)).events()
    assert BAD in dump(*model.requests)


def test_the_request_of_an_agent_tool_is_input():
    child = LlmAgent(name="child", model=ScriptedLlm([]))
    chat = Chat([call("child", {"request": BAD}), "done"], guard(deny_input=BAD), tools=[AgentTool(child)])
    assert results(chat.events()) == [{"error": "no"}]


def test_a_run_asks_about_each_text_once():
    asked = []

    async def moderate(text):
        asked.append(text)

    assert (
        Chat(["hello"], guard(deny_input=moderate, deny_output=moderate), output_key="said").say() == "hello"
    )
    assert asked == ["hi", "hello", "said"]


def test_a_denial_is_logged_without_the_text(caplog):
    Chat([], guard(deny_input=BAD)).say(BAD)
    assert "[guardrail] Refused some user text in run" in caplog.text and BAD not in caplog.text


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({}, "needs a rule"),
        ({"deny_input": "("}, "not a regular expression"),
        ({"deny_output": [3]}, "takes regular expressions"),
        ({"deny_tools": [print]}, "names of tools"),
        ({"allow_tools": {"refund": False}}, "to True or to functions"),
    ],
)
def test_bad_rules_are_refused(rules, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GuardrailPlugin(**rules)


@pytest.mark.parametrize("rule", [r"^DROP\b", r"\ADROP it\Z", lambda text: text.startswith("DROP")])
def test_a_rule_judges_each_argument_result_and_part_by_itself(refund, rule):
    chat = Chat([call("refund", {"note": "DROP it", "amount": 1})], guard(deny_output=rule), tools=[refund])
    assert (chat.say(), refund.paid) == ("no", [])

    def read():
        return {"text": "DROP it", "page": 1}

    assert results(Chat([call("read"), "ok"], guard(deny_input=rule), tools=[read]).events()) == [WITHHELD]
    assert Chat([], guard(deny_input=rule)).say(types.UserContent(["Now", "DROP it"])) == "no"


def test_an_async_rule_gets_a_message_of_two_parts_once():
    asked = []

    async def moderate(text):
        asked.append(text)

    Chat(["ok"], guard(deny_input=moderate)).say(types.UserContent(["one, ", "two"]))
    assert asked == ["one, two"]


def test_a_tool_rule_gets_the_value_of_a_secret_str():
    def use(token: SecretStr):
        return "used"

    rule = guard(deny_tools={"use": lambda args: args["token"].startswith("live")})
    script = [call("use", {"token": "live"}), call("use", {"token": "test"}), "ok"]
    assert [list(each) for each in results(Chat(script, rule, tools=[use]).events())] == [
        ["error"],
        ["result"],
    ]


@pytest.mark.parametrize("rules", [{"allow_tools": ["refund"]}, {"deny_tools": ["set_*"]}])
def test_the_tool_that_carries_a_final_answer_needs_no_rule(refund, rules):
    class Answer(BaseModel):
        n: int

    class Older(ScriptedLlm):
        supports_schema_with_tools = False

    model = Older([call("set_model_response", {"n": 1})])
    chat = Chat(
        LlmAgent("a", model=model, tools=[refund], output_schema=Answer, output_key="o"), guard(**rules)
    )
    chat.events()
    assert chat.session().state == {"o": {"n": 1}}


def test_a_denied_built_in_tool_is_left_out_inside_an_agent_tool_with_no_plugins():
    child = LlmAgent("child", model=(model := ScriptedLlm(["found"])), tools=[google_search])
    script, tool = [call("child", {"request": "x"}), "ok"], AgentTool(child, include_plugins=False)
    events = Chat(script, guard(deny_tools=["google_search"]), tools=[tool]).events()
    assert results(events) == [{"result": "found"}] and not model.requests[0].config.tools


def test_an_async_rule_finds_a_word_that_touches_the_part_before():
    async def moderate(text):
        return "DROP" in text.split()

    assert Chat(["ok"], guard(deny_input=moderate)).say(types.UserContent(["Run this", "DROP it"])) == "no"
