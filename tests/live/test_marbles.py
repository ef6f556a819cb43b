"""Live diagrams, and the timing that they pin."""

import pytest

from rxadk import RunOutcome
from rxadk.plugins import GuardrailPlugin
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
    run = marbles.live(user="A--A------|", server="-H--#-UaE")
    run.expect(
        """
        sent    ^A---A-!HA         --!
        events            --UU-a-TE   |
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


def test_speech_that_no_guard_has_read_starts_no_tool():
    guard, tool = GuardrailPlugin(deny_input="Hello", message="No."), marbles.tool("pay", "r|")
    run = marbles.live(user="q------|", server="-aUC", plugins=[guard], tools=[tool])
    run.expect("tool")
    assert [event.text for event in run.events if event.text][-1] == "No."


def test_an_unknown_capital_is_a_mistake():
    with pytest.raises(marbles.DiagramError, match="'Z' means nothing"):
        marbles.live(user="q", server="Z")
