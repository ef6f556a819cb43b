import pytest
from google.genai import types
from pydantic import BaseModel

from rxadk import Flowable, LlmAgent, LlmResponse, Maybe, RunConfig, SequentialAgent
from rxadk.context import LlmCallsLimitExceededError
from rxadk.testing import ScriptedLlm
from tests.support.core import SSE, Chat, agent, call, outline, plugin, results, say, spy, texts


class Verdict(BaseModel):
    ok: bool


def work(amount: int = 0):
    """Do some work."""
    return {"amount": amount}


def test_n_tool_rounds_give_one_more_pair_of_model_hooks():
    log = []
    Chat(
        agent(*[call("work")] * 3, "done", tools=[work]), spy(log, only=["before_model", "after_model"])
    ).ask()
    assert log == ["before_model", "after_model"] * 4


def test_one_calls_hooks_share_a_context_and_its_event_id():
    seen = []

    def note(*args):
        seen.append(next(arg for arg in args if hasattr(arg, "event_id")))

    def wrap(*args):
        note(*args)
        return args[-1]

    hooks = dict.fromkeys(["before_model", "after_model", "before_tool", "after_tool"], note)
    events = Chat(
        agent(call("work"), "done", tools=[work]), plugin(**hooks, wrap_model=wrap, wrap_tool=wrap)
    ).ask()
    steps = [seen[index : index + 3] for index in (0, 3, 6)]
    assert all(step[0] is step[1] is step[2] for step in steps)
    assert [step[0].event_id for step in steps] == [event.id for event in events]


def test_callbacks_may_be_lists_of_any_style_with_any_names():
    async def second(a, b):
        return None

    def third(*, callback_context, llm_request):
        return Maybe.just(say("third"))

    def repair(*, tool, args, tool_context, tool_response):
        return {"repaired": tool_response}

    assert texts(
        Chat(
            agent(before_model_callback=[lambda c, r: None, second, third, lambda c, r: say("fourth")])
        ).ask()
    ) == ["third"]
    assert results(Chat(agent(call("work"), "", tools=[work], after_tool_callback=repair)).ask()) == [
        {"repaired": {"amount": 0}}
    ]


def test_edits_in_place_go_downstream_and_never_into_the_session_or_agent():
    def edit_request(_, request):
        request.contents[0].parts[0].text += "!"
        request.config.stop_sequences.append("STOP")
        request.config.tools[0].function_declarations[0].parameters_json_schema["properties"].clear()
        request.append_instructions(["Extra."])

    def edit_event(_, event):
        for function_call in event.get_function_calls():
            function_call.args["amount"] = -1

    editing = plugin(
        before_model=edit_request,
        before_tool=lambda _, args, __: args.update(amount=args["amount"] + 1),
        on_event=edit_event,
    )
    chat = Chat(
        agent(
            call("work", {"amount": 1}),
            "done",
            tools=[work],
            generate_content_config={"stop_sequences": ["END"]},
        ),
        editing,
    )
    assert results(chat.ask()) == [{"amount": 2}]
    for request in chat.requests:
        assert (request.contents[0].parts[0].text, request.config.stop_sequences) == ("hi!", ["END", "STOP"])
        assert request.instruction_text.count("Extra.") == 1
    assert chat.session.events[0].text == "hi"
    assert chat.session.events[1].get_function_calls()[0].args == {"amount": 1}
    assert "amount" in chat.agent.tools[0].declaration().parameters_json_schema["properties"]


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("Hi {name}, of {user:team}{missing?}.", "Hi {name}, of red."),
        ('Reply as {"a": 1} or {not a name}.', 'Reply as {"a": 1} or {not a name}.'),
        ("{" * 50_000, "{" * 50_000),
        (lambda ctx: f"{{raw}} {ctx.state['user:team']}", "{raw} red"),
        (lambda _: Maybe.just("Late.").delay(1), "Late."),
    ],
    ids=range(5),
)
def test_instructions(instruction, expected):
    chat = Chat(agent("ok", instruction=instruction))
    chat.ask(state_delta={"name": "{name}", "user:team": "red"})
    assert chat.requests[0].instruction_text == f'{expected}\n\nYou are an agent. Your internal name is "a".'


def test_a_missing_instruction_key_shows_the_fix():
    assert "{topic?}" in str(Chat(agent(instruction="On {topic}.")).finish().error)


def test_output_key_takes_the_final_text_also_from_a_before_agent_answer():
    first = agent(
        name="first", output_key="draft", before_agent_callback=lambda _: types.ModelContent("cached")
    )
    second = agent(
        [types.Part(text="hmm", thought=True), "fi", "nal"],
        name="second",
        instruction="Edit {draft}.",
        output_key="out",
    )
    chat = Chat(SequentialAgent("both", sub_agents=[first, second]))
    chat.ask(run_config=SSE)
    assert chat.session.state == {"draft": "cached", "out": "final"}


@pytest.mark.parametrize("text", ['{"ok": true}', '```json\n{"ok": true}\n```\n', '```{"ok": true}```'])
def test_output_schema(text):
    chat = Chat(agent(text, output_schema=Verdict, output_key="verdict"))
    chat.ask()
    assert chat.session.state["verdict"] == {"ok": True}
    assert chat.requests[0].config.response_json_schema["required"] == ["ok"]


def test_a_schema_becomes_a_tool_for_a_model_that_cannot_have_both():
    class Older(ScriptedLlm):
        supports_schema_with_tools = False

    model = Older([call("set_model_response", {"ok": "maybe"}), call("set_model_response", {"ok": True})])
    chat = Chat(LlmAgent("a", model=model, tools=[work], output_schema=Verdict, output_key="verdict"))
    assert chat.ask()[-1].is_final_response()
    assert (chat.session.state["verdict"], model.requests[0].config.response_json_schema) == (
        {"ok": True},
        None,
    )


def test_include_contents_none_keeps_only_the_current_turn():
    chat = Chat(agent("one", call("work"), "two", tools=[work], include_contents="none"))
    chat.ask("1"), chat.ask("2")
    assert outline(chat.requests[-1]) == ["user: 2", "model: call work", "user: result work {'amount': 0}"]


def test_max_llm_calls():
    chat = Chat(LlmAgent("a", model=ScriptedLlm([call("work")], repeat=True), tools=[work]))
    chat.finish(run_config=RunConfig(max_llm_calls=3)).assert_error(LlmCallsLimitExceededError)
    assert len(chat.requests) == 3


def test_five_thousand_synchronous_steps():
    roles = []

    def read_last(_, request):
        roles.append(request.contents[-1].role)
        chat.requests.clear()  # The scripted model would keep every one.

    chat = Chat(agent(*[call("work")] * 5000, "done", tools=[work]), plugin(before_model=read_last))
    assert chat.run(run_config=RunConfig(max_llm_calls=0)).blocking_last().text == "done"
    assert (roles, len(chat.requests[0].contents)) == (["user"] * 5001, 10_001)


@pytest.mark.parametrize("hook", ["after_model", "on_event"])
def test_chunks_are_never_stored_even_when_replaced(hook):
    def shout(_, original):
        fields = {"author": "a"} if hook == "on_event" else {}
        return type(original).from_text(original.text.upper(), **fields)

    chat = Chat(agent(["a", "b"]), plugin(**{hook: shout}))
    assert [(event.text, event.partial) for event in chat.ask(run_config=SSE)] == [
        ("A", True),
        ("B", True),
        ("AB", None),
    ]
    assert len(chat.session.events) == 2


def test_a_closing_chunk_with_only_usage_adds_no_message_and_loses_no_write():
    def count(ctx, response):
        if response.usage_metadata:
            ctx.state["tokens"] = response.usage_metadata.total_token_count

    closing = LlmResponse(usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=43))
    chat = Chat(agent(Flowable.just(say("a"), closing), after_model_callback=count))
    assert texts(chat.ask(run_config=SSE)) == ["a"]
    assert chat.session.state == {"tokens": 43}


def test_a_stream_of_only_chunks_is_not_asked_for_again():
    chat = Chat(agent(Flowable.just(LlmResponse.from_text("a", partial=True))))
    assert [(e.text, e.error_code) for e in chat.ask(run_config=SSE)] == [
        ("a", None),
        ("", "INCOMPLETE_RESPONSE"),
    ]


def test_an_error_code_is_a_final_response():
    (event,) = Chat(agent(LlmResponse(error_code="SAFETY", error_message="Blocked."))).ask()
    assert (event.error_code, event.is_final_response()) == ("SAFETY", True)


def test_end_invocation_stops_the_agent_before_its_next_model_call():
    def stop(tool_context):
        tool_context.invocation_context.end_invocation = True

    assert len(Chat(agent(call("stop"), tools=[stop])).ask()) == 2


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"name": "user"}, "cannot name"),
        ({"name": "two words"}, "cannot name"),
        ({"include_contents": "all"}, "'default' or 'none'"),
        ({"instruction": ["a"]}, "str"),
        ({"tools": [work, work]}, "two tools"),
        ({"tools": ["work"]}, "must be a function"),
        ({"tools": [agent(name="b")]}, r"AgentTool\(b\)"),
        ({"generate_content_config": {"system_instruction": "x"}}, "instruction="),
    ],
)
def test_mistakes_are_caught_when_the_agent_is_built(options, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        agent(**options)


def test_a_model_is_inherited_and_its_absence_is_explained():
    child = LlmAgent("child")
    assert "has no model" in str(Chat(child).finish().error)
    assert agent(sub_agents=[child]).canonical_model is child.canonical_model


def test_a_tools_write_outlasts_an_earlier_one_by_a_model_hook():
    def overwrite(tool_context):
        tool_context.state["key"] = "tool"

    def write_once(ctx, _):
        ctx.state.setdefault("key", [float("nan")])

    chat = Chat(agent(call("overwrite"), "done", tools=[overwrite], before_model_callback=write_once))
    chat.ask()
    assert chat.session.state == {"key": "tool"}


def test_declarations_are_the_requests_own_however_they_are_reached():
    def rebuild(_, request):
        types.Tool(function_declarations=request.config.tools[0].function_declarations).function_declarations[
            0
        ].description = "Edited."

    chat = Chat(agent("done", tools=[work], before_model_callback=rebuild))
    chat.ask()
    assert chat.agent.tools[0].declaration().description == "Do some work."
