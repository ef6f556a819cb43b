import pytest
from google.genai import types

from rxadk import Maybe
from rxadk.plugins import GlobalInstructionPlugin
from rxadk.testing import make_context, make_request, marbles
from tests.support.checks import Runtime, on_both

PART = types.Part(text="own")


async def later(context):
    return "Serve {tier}."


def test_it_passes_so_that_a_later_plugin_sees_its_edit():
    plugins = [GlobalInstructionPlugin("Be kind."), marbles.plugin("cache", before_model="-a|")]
    run = marbles.run(plugins=plugins)
    run.expect("""
        global_instruction.before_model  ^|
        cache.before_model                 ^-a
        model                                 x
    """)
    asked = next(each for each in run.records if each.name == "cache")
    assert asked.arguments["llm_request"].instruction_text.startswith("Be kind.\n\n")


@pytest.mark.parametrize(
    ("given", "start"),
    [
        ("Serve {tier}{none?}.", "Serve gold.\n\nOwn."),
        (lambda context: f"{{tier}} {context.state['tier']}", "{tier} gold\n\nOwn."),
        (later, "Serve {tier}.\n\nOwn."),
        ("", "Own."),
        (lambda context: None, "Own."),
    ],
)
async def test_the_model_gets_what_it_gets_in_adk_python(given, start):
    ours, theirs = await on_both(
        lambda on: on.play(
            [on.GlobalInstructionPlugin(given)], "ab", "xy", instruction="Own.", state={"tier": "gold"}
        )
    )
    assert (ours.instructions, ours.requests, ours.stored) == (
        theirs.instructions,
        theirs.requests,
        theirs.stored,
    )
    assert [each[: len(start)] for each in ours.instructions] == [start, start]


@pytest.mark.parametrize(
    "shape", [None, "own", PART, ["own", PART], types.Content(role="system", parts=[PART])]
)
async def test_each_shape_of_instruction_ends_as_in_adk_python(shape):
    async def edited(on):
        request = make_request("hi")
        request.config.system_instruction = shape
        await on.GlobalInstructionPlugin(lambda _: "first").before_model_callback(
            callback_context=make_context(), llm_request=request
        )
        return request

    ours, theirs = await on_both(edited)
    assert ours.config == theirs.config
    assert ours.instruction_text.split()[:2] == ["first", *["own"] * bool(shape)]


async def test_a_provider_may_return_a_maybe_as_in_java():
    plugin = GlobalInstructionPlugin(lambda _: Maybe.just("First."))
    assert (await Runtime(False).play([plugin], "a")).instructions[0].startswith("First.\n\n")


@pytest.mark.parametrize(("given", "cause"), [("{tier}", "uses {tier}"), (lambda _: 7, "gave a int")])
async def test_the_model_is_not_called_without_its_instruction(given, cause):
    played = await Runtime(False).play([GlobalInstructionPlugin(given)], "a")
    assert cause in str(played.errors[0])
    assert played.requests == []


def test_a_bad_instruction_is_refused():
    with pytest.raises(TypeError, match="takes a str"):
        GlobalInstructionPlugin(["a"])
