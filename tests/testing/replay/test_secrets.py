"""A recording lacks the secrets that decided how its run went, and the run goes that way all the same."""

import re

import pytest

from rxadk import App, FunctionTool, LlmAgent, plugins
from rxadk.agents import _sent
from rxadk.examples.production import CARD_NUMBER
from rxadk.testing import ScriptedLlm, marbles
from rxadk.testing.harness import RANDOM_ID
from tests.testing.replay.support import record_virtually

CARD = "4111 1111 1111 1111"


def guards():
    return [plugins.GuardrailPlugin(deny_input="hack it"), plugins.RedactionPlugin(CARD_NUMBER)]


@pytest.mark.parametrize(
    "reports",
    [
        [f"{CARD} refund", f"{CARD} late"],
        ["hack it 4111", "fine", "done"],
        ["fine", "do hack", " it now", "done"],
    ],
)
def test_reports_are_cut_and_withheld_as_they_were(tmp_path, reports):
    async def slow():
        """Report progress."""
        for each in reports:
            yield each

    def build(stack):
        model = ScriptedLlm([ScriptedLlm.call("slow"), "Done."])
        clerk = LlmAgent("clerk", model=model, tools=[FunctionTool(slow, streaming=True)])
        return App(name="shop", root_agent=clerk, plugins=stack)

    file = record_virtually(build(guards()), tmp_path)
    # An id or a time may hold those digits by chance.
    assert "4111" not in RANDOM_ID.sub("", re.sub(r"\d+\.\d+", "", file.read_text()))
    marbles.replay(file, build(guards())).expect_same()
    assert bool(marbles.replay(file, build(guards()[1:])).differences) == ("hack it" in "".join(reports))


@pytest.mark.parametrize("is_another_process", [False, True])
@pytest.mark.parametrize("second", ["hack it", "hack it again"])
def test_a_refused_message_is_a_resend_if_it_was_one(tmp_path, monkeypatch, second, is_another_process):
    def build():
        return App(name="shop", root_agent=LlmAgent("clerk", model=ScriptedLlm(["Hello."])), plugins=guards())

    file = record_virtually(build(), tmp_path, "hack it", second, "hi")
    if is_another_process:
        monkeypatch.setattr(_sent, "_KEY_NAME", "another")
    marbles.replay(file, build()).expect_same()
