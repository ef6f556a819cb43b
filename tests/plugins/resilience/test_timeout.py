import asyncio

import pytest

from rxadk import Flowable, LlmResponse
from rxadk.plugins import TimeoutPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, chunks


def trickle(*gaps):
    chunk = Flowable.just(LlmResponse.from_text("a", partial=True))
    return Flowable.from_iterable(gaps).concat_map(chunk.delay_subscription)


def test_a_silent_model_is_cancelled_and_named():
    cancelled = []
    chat = Chat([Flowable.never().do_on_dispose(lambda: cancelled.append(1))], TimeoutPlugin(5))
    run = chat.run(seconds=4.9).assert_no_errors()
    chat.clock.advance_by(0.2)
    assert str(run.assert_error(TimeoutError).error) == "Model 'scripted' was silent for 5 s."
    assert cancelled == [1]


def test_the_limit_is_on_each_silence_and_not_on_the_whole_stream():
    run = Chat([trickle(4, 4, 4, 6)], TimeoutPlugin(5)).run(stream=True)
    assert chunks(run.assert_error(TimeoutError).values) == "aaa"


def test_none_leaves_models_alone():
    assert chunks(Chat([trickle(90)], TimeoutPlugin(None, tools=1)).events(stream=True)) == "a"


@pytest.mark.parametrize(
    ("tools", "reply"),
    [(None, "slept"), (11, "slept"), ({"other": 1}, "slept"), (2, "in 2 s"), ({"nap": 3}, "in 3 s")],
)
def test_tools_have_limits_of_their_own(tools, reply):
    async def nap() -> str:
        return await asyncio.sleep(10, "slept")

    chat = Chat(
        [ScriptedLlm.call("nap"), "ok"],
        TimeoutPlugin(1, tools=tools),
        tools=[nap],
        on_tool_error_callback=lambda tool, args, context, error: {"result": str(error)},
    )
    assert reply in chat.events()[1].get_function_responses()[0].response["result"]


@pytest.mark.parametrize(
    "options",
    [{"seconds": 0}, {"seconds": float("nan")}, {"tools": ["a"]}, {"tools": {"a": -1}}, {"tools": {len: 1}}],
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"TimeoutPlugin's {next(iter(options))}"):
        TimeoutPlugin(**options)
