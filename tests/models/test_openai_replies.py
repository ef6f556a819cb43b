"""The many ways in which servers send calls, reasoning and usage."""

import pytest
from google.genai.types import ModelContent, Part, UserContent

from tests.support.models import ask, calling, request, result, runner_for, turn
from tests.support.openai_server import OpenAIServer, completion, delta, tool_call

pytest.importorskip("openai")
A, B = '{"n": 1}', '{"n": 2}'


@pytest.fixture
def server():
    with OpenAIServer([completion("ok")], repeat=True) as server:
        yield server


def lookup() -> dict:
    return {}


ONE_INDEX = {
    "two whole calls": ([("f", A, None), ("f", B, None)], ["f1", "f2"]),
    "the same call twice": ([("f", A, None), ("f", A, None)], ["f1", "f1"]),
    "two with no arguments": ([("f", "", None), ("g", "", None)], ["f", "g"]),
    "two in fragments": ([("f", "", None), (None, A, None), ("f", "", None), (None, B, None)], ["f1", "f2"]),
    "two with one id": ([("f", A, "x"), ("f", B, "x")], ["f1", "f2"]),
    "the name on each fragment": ([("f", '{"n":', None), ("f", " 1}", None), ("f", "", None)], ["f1"]),
    "a new id on each fragment": ([("f", '{"n":', "x"), (None, " 1}", "y")], ["f1"]),
    "a last copy of the call": ([("f", '{"n":', "x"), (None, " 1}", None), ("f", A, "x")], ["f1"]),
    "a placeholder": ([("f", "{}", "x"), (None, A, None)], ["f1"]),
}


@pytest.mark.parametrize("case", ONE_INDEX)
async def test_streamed_calls_at_one_index_each_come_out_once(server, case):
    pieces, expected = ONE_INDEX[case]
    events = [delta(tool_calls=[tool_call(name, text, id=id, index=0)]) for name, text, id in pieces]
    whole = (await ask(server.script([[*events, delta(finish="tool_calls")]]).model(), stream=True))[-1]
    assert [f"{call.name}{call.args.get('n', '')}" for call in whole.get_function_calls()] == expected


@pytest.mark.parametrize(
    ("said", "thought", "answer"),
    [
        ("\n<think>a <b </thin</think>\n\nYes <think>", "a <b </thin", "Yes <think>"),
        ("<think>never ends </", "never ends </", ""),
        ("Write <think>a</think>", "", "Write <think>a</think>"),
        (" <thi", "", " <thi"),
    ],
)
async def test_an_opening_think_block_is_a_thought_however_the_stream_is_cut(server, said, thought, answer):
    model = server.script([completion(said), [*map(delta, said), delta(finish="stop")]]).model()
    [unstreamed] = await model.generate_content(request()).to_list()
    *chunks, streamed = await ask(model, stream=True)
    for responses in ([unstreamed], chunks, [streamed]):
        parts = [part for each in responses for part in each.content.parts]
        assert "".join(part.text for part in parts if part.thought) == thought
        assert "".join(each.text for each in responses) == answer


async def test_a_think_block_goes_back_with_its_call(server):
    server.script([completion("<think>hm</think>So.", tool_calls=[tool_call("lookup")]), completion("ok")])
    await turn(runner_for(server.model(), tools=[lookup])).to_list()
    assert server.bodies[1]["messages"][2]["content"] == "<think>hm</think>So."


async def test_streamed_reasoning_details_go_back_whole_and_to_their_own_model_alone(server):
    block = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "c2VhbGVk"}
    pieces = [
        block | {"text": "Let", "signature": ""},
        block | {"text": " me."},
        block | {"signature": "c2ln"},
    ]
    events = [delta(reasoning_details=[each]) for each in (*pieces, sealed)]
    calls = [tool_call("lookup", "{}", id=f"c{index}", index=index) for index in range(2)]
    last = delta(tool_calls=calls, finish="tool_calls")
    server.script([[*events, last], [delta("ok", finish="stop")], completion("ok")])
    runner = runner_for(server.model("router/thinker"), tools=[lookup])
    first = next(each for each in await turn(runner, stream=True).to_list() if not each.partial)
    assert (first.content.parts[0].text, first.content.parts[0].thought) == ("Let me.", True)
    signed = block | {"text": "Let me.", "signature": "c2ln"}
    assert server.bodies[1]["messages"][2]["reasoning_details"] == [signed, sealed]
    runner.agent.model = server.model("mistral-small")
    assert (await turn(runner).to_list())[-1].text == "ok"


async def test_deepseek_gets_the_reasoning_of_its_answers_back_once_there_are_calls(server):
    answer = ModelContent([Part(text="hm", thought=True), Part(text="So.")])
    calls = [ModelContent([calling("f")]), UserContent([result("f")])]
    for middle in ([], calls):
        history = [UserContent("hi"), *middle, answer, UserContent("more")]
        await ask(server.model("deepseek-flash"), request(history))
    assert [body["messages"][-2].get("reasoning_content") for body in server.bodies] == [None, "hm"]


@pytest.mark.parametrize(
    ("completion_tokens", "reasoning", "total"),
    [(15, 6, 115), (9, 6, 115), (9, None, 115), (15, 6, None)],
    ids=["inside", "beside", "only in the total", "no total"],
)
async def test_reasoning_is_counted_once(server, completion_tokens, reasoning, total):
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": total,
    }
    [whole] = await ask(server.script([completion("ok", usage=usage)]).model())
    counts = whole.usage_metadata
    assert (counts.candidates_token_count, counts.thoughts_token_count, counts.total_token_count) == (
        9,
        6,
        115,
    )
