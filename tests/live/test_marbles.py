"""Live diagrams, and the timing that they pin."""

import pytest
from google.genai import types

from rxadk import BasePlugin, LiveRequest, LongRunningFunctionTool, RunConfig, RunOutcome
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


def guarded(user, server):
    """`U` is refused. `V` starts a transcript, `W` is a whole one and `X` a blank. After `P`, more may come."""
    guard, tool = GuardrailPlugin(deny_input="Hello", message="No."), marbles.tool("pay", "9ms r|")
    contents = {
        "V": {"input_transcription": {"text": "Well, "}},
        "W": {"input_transcription": {"text": "Fine.", "finished": True}},
        "X": {"input_transcription": {"text": " ", "finished": True}},
        "P": {"turn_complete": True, "interaction_status": "IN_PROGRESS"},
    }
    values = {letter: types.LiveServerMessage(server_content=each) for letter, each in contents.items()}
    values["F"] = LiveRequest(blob=types.Blob(data=b"jpeg", mime_type="image/jpeg"))
    return marbles.live(user=user, server=server, values=values, plugins=[guard], tools=[tool])


def replies(run):
    """Whole texts, error codes, and a mark for each piece of sound."""
    own = [event for event in run.events if event.author == "agent"]
    told = ["A" if event.partial and event.content else event.error_code or event.text for event in own]
    return list(filter(None, told))


@pytest.mark.parametrize(
    ("user", "server"),
    [
        ("A", "-C--U"),
        ("A", "-AaE--U"),
        ("A", "-AC 4s U"),
        ("A", "-VC 500ms U"),
        ("A", "-AaI-U"),
        ("(qA)", "-VAC-U"),  # The reply may be to either.
        ("(qA)", "-IEAC-U"),
    ],
)
def test_a_reply_waits_for_a_transcript_that_comes_behind_it(user, server):
    run = guarded(f"{user} 9s |", server)
    run.expect("tool")
    assert replies(run) == ["No."]


@pytest.mark.parametrize("server", ["-AaE", "-AaC", "-XAaE", "-Aa 3s HA 3s H", "-AaE|"])
def test_a_reply_to_speech_that_no_guard_can_read_is_dropped(server):
    run = guarded("A 9s |", server)
    run.expect("tool")
    assert replies(run) == ["NO_TRANSCRIPT"]
    assert "NO_TRANSCRIPT" in [event.error_code for event in run.session.events]


def test_the_conversation_goes_on_after_a_dropped_reply_and_the_model_forgets_it():
    run = guarded("A 6s A 1s |", "-AaE 6s WAbE")
    assert replies(run) == ["NO_TRANSCRIPT", "A", "b"]
    run.expect("sent  ^A!^A!", times=False)


@pytest.mark.parametrize(
    ("server", "told"), [("-aE-W-bE", ["NO_TRANSCRIPT", "b"]), ("-aIE-W-bE", ["b"]), ("-aC#-W-bE", ["b"])]
)
def test_the_next_turns_words_release_no_earlier_reply(server, told):
    assert replies(guarded("A 9s |", server)) == told


def test_no_reply_to_speech_slips_out_while_a_tool_runs():
    assert replies(guarded("q-A 9s |", "-C-UAaE")) == ["No."]


def test_refused_speech_that_comes_inside_another_reply_is_forgotten():
    guarded("q---r 9s |", "-aUE-bE").expect("sent  ^q!^qUar!", times=False)  # U is the note in its place.


def test_pieces_of_a_written_reply_are_joined_but_not_with_its_thoughts():
    parts = [{"text": "Hm", "thought": True}, {"text": "Go"}, {"text": "od."}]
    values = {"W": types.LiveServerMessage(server_content={"model_turn": {"parts": parts}})}
    reply = marbles.live(user="q---|", server="-WE", values=values).session.events[1]
    assert [part.text for part in reply.content.parts] == ["Hm", "Good."]


def test_a_callers_handle_stands_for_the_history():
    config = RunConfig(session_resumption={"handle": "earlier"})
    marbles.live(user="q---|", server="-aE", run_config=config).expect("sent  Hq!", times=False)


def test_each_reply_to_a_recording_needs_a_transcript_of_its_own():
    assert replies(guarded("(AA) 9s |", "-WaE-AbE")) == ["a", "NO_TRANSCRIPT"]


@pytest.mark.parametrize(
    ("user", "server"),
    [
        ("F", "-aE-bE"),
        ("A", "-WaP-bE"),
        ("A", "-a 4s WE-VbE"),
        ("A", "-aE-W 2s WbE"),
        ("(Aq)", "-WaIE-bE"),  # The message has crossed the reply to the speech.
        ("(Aq)---r", "-aC--(KIE)bE"),
    ],
)
def test_a_guard_lets_through_what_answers_no_unread_speech(user, server):
    assert replies(guarded(f"{user} 9s |", server)) == ["a", "b"]


@pytest.mark.parametrize("user", ["q---|", "q---r"])
def test_held_sound_of_a_reply_that_is_cut_is_dropped(user):
    run = marbles.live(user=user, server="-aA 1s |", plugins=[GuardrailPlugin(deny_output="x")])
    assert "A" not in run.diagram("events")


@pytest.mark.parametrize(("rest", "is_heard"), [("", True), ("b", True), ("x", False), ("-b 900ms x", False)])
def test_held_sound_waits_for_the_transcript_that_comes_behind_a_call(rest, is_heard):
    guard, tool = GuardrailPlugin(deny_output="x"), marbles.tool("look", "r|")
    run = marbles.live(user="q 3s |", server=f"-aAC{rest}", plugins=[guard], tools=[tool])
    assert ("A" in run.diagram("events")) == is_heard


@pytest.mark.parametrize("said", ["", "a"])
@pytest.mark.parametrize(("reason", "error"), [("RESPONSE_REJECTED",) * 2, ("NEED_MORE_INPUT", None)])
def test_a_reply_that_the_server_blocks_has_an_error_code(said, reason, error):
    end = types.LiveServerMessage(server_content={"turn_complete": True, "turn_complete_reason": reason})
    run = marbles.live(user="q 1s |", server=f"-{said}X", values={"X": end})
    assert next(event for event in run.events if not event.partial).error_code == error
    assert run.events[-1].turn_complete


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
