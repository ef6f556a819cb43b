import asyncio

import pytest
from google.genai import types

from rxadk import AgentTool, LlmAgent, ParallelAgent
from rxadk.plugins import MultimodalToolResultsPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.checks import Runtime, call, file, on_both, plain

IMAGE = file("chart.png", b"\x89PNG....", "image/png")


def notes(tag: str):
    """Get notes."""
    return [types.Part(text=f"{tag}1"), types.Part(text=f"{tag}2")]


def chart():
    """Draw."""
    return IMAGE


def count() -> dict:
    """Count."""
    return {"result": [1]}


def attached(requests):
    """For each request, what follows the results in its last message."""
    return [[part for part in each[-1]["parts"] if "function_response" not in part] for each in requests]


def images(model):
    return [
        sum(part == IMAGE for each in request.contents for part in each.parts) for request in model.requests
    ]


def test_it_hides_no_later_plugin():
    plugins = [MultimodalToolResultsPlugin("parts"), marbles.plugin("audit", after_tool="|")]
    marbles.run(plugins=plugins, model=marbles.model("C|", "a|"), tools=[chart]).expect("""
        parts.before_model  ^|    ^|
        parts.after_tool      ^|
        audit.after_tool        ^|
    """)


@pytest.mark.parametrize("retention", ["next_model_call", "session"])
async def test_text_parts_reach_the_same_requests_as_in_adk_python(retention):
    turns = [
        [call("notes", tag="a"), call("notes", tag="b")],
        call("count"),
        "x",
        call("notes", tag="c"),
        "y",
        "z",
    ]
    ours, theirs = await on_both(
        lambda on: on.play(
            [on.MultimodalToolResultsPlugin(retention=retention)], turns, "123", tools=[notes, count]
        )
    )
    assert ours == theirs
    assert attached(ours.requests)[1] == [{"text": text} for text in ("a1", "a2", "b1", "b2")]
    assert bool(attached(ours.requests)[2]) == (retention == "session")


async def test_media_is_sent_once_and_not_stored_where_adk_python_keeps_it_in_the_result():
    turns = [call("chart"), call("count"), "x"]
    ours, theirs = await on_both(
        lambda on: on.play([on.MultimodalToolResultsPlugin()], turns, tools=[chart, count])
    )
    data = plain(IMAGE)["inline_data"]["data"]
    assert attached(ours.requests)[1] == [plain(IMAGE)]
    assert [str(each).count(data) for each in (*ours.requests, ours.stored)] == [0, 1, 0, 0]
    assert [str(each).count(data) for each in (*theirs.requests, theirs.stored)] == [0, 1, 1, 1]
    assert ours.stored[2]["parts"][0]["function_response"]["response"] == {
        "result": {"attached": "chart.png", "bytes": 8}
    }


async def test_parts_keep_the_order_of_the_calls():
    async def slow(tag: str, turns: int):
        """Wait."""
        for _ in range(turns):
            await asyncio.sleep(0)
        return types.Part(text=tag)

    turns = [[call("slow", tag="a", turns=9), call("slow", tag="b", turns=0)], "x"]
    played = await Runtime(False).play([MultimodalToolResultsPlugin()], turns, tools=[slow])
    assert attached(played.requests)[1] == [{"text": "a"}, {"text": "b"}]


def test_parts_go_to_neither_a_parallel_branch_nor_an_agent_tool():
    async def wait():
        """Wait."""
        await asyncio.sleep(1)

    calls = ScriptedLlm.call
    inner, other = ScriptedLlm([calls("wait"), "i"]), ScriptedLlm([calls("wait"), "o"])
    owner = ScriptedLlm([[calls("chart"), calls("inner", {"request": "go"})], "done"])
    helper = AgentTool(LlmAgent("inner", model=inner, tools=[wait]))
    branches = [
        LlmAgent("owner", model=owner, tools=[chart, helper]),
        LlmAgent("other", model=other, tools=[wait]),
    ]
    marbles.run(ParallelAgent("team", sub_agents=branches), plugins=[MultimodalToolResultsPlugin()])
    assert (images(owner), images(inner), images(other)) == ([0, 1], [0, 0], [0, 0])


def test_parts_follow_a_transfer():
    calls, clerk = ScriptedLlm.call, ScriptedLlm("ok")
    first = ScriptedLlm([[calls("chart"), calls("transfer_to_agent", {"agent_name": "clerk"})]])
    root = LlmAgent("root", model=first, tools=[chart], sub_agents=[LlmAgent("clerk", model=clerk)])
    marbles.run(root, plugins=[MultimodalToolResultsPlugin()])
    assert images(clerk) == [1]


def test_a_bad_option_is_refused():
    with pytest.raises(ValueError, match="retention"):
        MultimodalToolResultsPlugin(retention="forever")
