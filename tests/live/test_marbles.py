"""Live diagrams, and the timing that they pin."""

import pytest
from google.genai import types

from rxadk import BasePlugin, LiveRequest, LongRunningFunctionTool, RunOutcome
from rxadk.plugins import GuardrailPlugin, TimeoutPlugin
from rxadk.testing import marbles


def test_barge_in_cancels_a_tool():
    run = marbles.live(user="A----A--------|", server="-UC---(IK)UbE", tools=[marbles.tool("look", "1s r|")])
    run.expect(
        """
        tool           ^--- -!
        sent    ^A         A             -----!
        events    -UU-C       IRE-UU-b-TE      |
        """
    )


def test_a_typed_message_interrupts_and_the_rest_of_the_old_reply_is_dropped():
    run = marbles.live(user="p---q------|", server="-AaA-(AIE)-bE")
    run.expect(
        """
        sent    ^p         q       ---!
        events    -A-a-A-IE ---b-TE    |
        """
    )


def test_a_typed_message_cancels_a_tool():
    run = marbles.live(user="p---q------|", server="-C---(KIE)-bE", tools=[marbles.tool("look", "1s r|")])
    run.expect(
        """
        tool        ^---!
        sent    ^p         q        ---!
        events    -C     RE -I--b-TE    |
        """
    )


def test_a_lost_connection_resumes_with_only_the_new_sound():
    run = marbles.live(user="A----A------|", server="-UaEH--#-UbE")
    run.expect(
        """
        sent    ^A        --A--!HA         -!
        events    -UU-a-TE        --UU-b-TE  |
        """
    )


def test_hanging_up_ends_a_reply_and_stores_what_was_said():
    run = marbles.live(user="q---|", server="-ab 1h cE")
    run.expect(
        """
        sent    ^q        !
        events    -a-b--IE |
        """
    )
    assert (run.session.events[1].text, run.outcome) == ("ab", RunOutcome.COMPLETED)


def test_a_reply_that_never_comes_is_an_error_event():
    run = marbles.live(user="q|", server="")
    assert run.events[0].error_code == "INCOMPLETE_RESPONSE"


def test_a_late_transcript_is_stored_before_the_reply():
    run = marbles.live(user="A-----|", server="-aUbE")
    assert [event.text for event in run.session.events if event.text] == ["Hello.", "ab"]


def test_a_transcript_that_comes_after_its_reply_asks_for_no_other():
    run = marbles.live(user="A 9s |", server="-aE-U", plugins=[TimeoutPlugin(5)])
    assert (run.error, [event.text for event in run.session.events if event.text]) == (None, ["a", "Hello."])


def test_speech_that_no_guard_has_read_starts_no_tool():
    guard, tool = GuardrailPlugin(deny_input="Hello", message="No."), marbles.tool("pay", "r|")
    run = marbles.live(user="q------|", server="-aUC", plugins=[guard], tools=[tool])
    run.expect("tool")
    assert [event.text for event in run.events if event.text][-1] == "No."


@pytest.mark.parametrize("server", ["-C--U", "-AaE--U"])
def test_a_reply_waits_for_a_transcript_that_comes_behind_it(server):
    guard, tool = GuardrailPlugin(deny_input="Hello", message="No."), marbles.tool("pay", "r|")
    run = marbles.live(user="A-------|", server=server, plugins=[guard], tools=[tool])
    run.expect("tool")
    assert [event.text for event in run.events if event.author == "agent" and event.content] == ["No."]


@pytest.mark.parametrize("user", ["q---|", "q---r"])
def test_held_sound_of_a_reply_that_is_cut_is_dropped(user):
    run = marbles.live(user=user, server="-aA 1s |", plugins=[GuardrailPlugin(deny_output="x")])
    assert "A" not in run.diagram("events")


def test_a_first_message_does_not_overtake_the_frame_before_it():
    marbles.live(user="(Aq)---|", server="-aE").expect("sent  ^Aq!", times=False)


def test_an_unknown_capital_is_a_mistake():
    with pytest.raises(marbles.DiagramError, match="'Z' means nothing"):
        marbles.live(user="q", server="Z")


@pytest.mark.parametrize(
    ("user", "outcome"), [("q---r---|", RunOutcome.COMPLETED), ("q---|", RunOutcome.WAITING)]
)
def test_a_long_running_call_stays_open_for_its_result(user, outcome):
    def ask_manager():
        """The result comes later."""

    class Ends(BasePlugin):
        def on_run_end_callback(self, invocation_context, outcome):
            ends.append(outcome)

    ends = []
    result = types.FunctionResponse(id="call-1", name="ask_manager", response={"ok": True})
    run = marbles.live(
        user=user,
        server="-C---aE",
        values={"r": LiveRequest(content=types.UserContent(types.Part(function_response=result)))},
        tools=[LongRunningFunctionTool(ask_manager)],
        plugins=[Ends("ends")],
    )
    run.expect("sent  ^qR!" if "r" in user else "sent  ^q!", times=False)
    assert ends == [outcome]
