"""A conversation, through the real client."""

import asyncio
import threading
import wave

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    EventsCompactionConfig,
    Flowable,
    FunctionTool,
    Gemini,
    InMemoryRunner,
    InMemorySessionService,
    LiveRequest,
    LlmAgent,
    LlmEventSummarizer,
    RunConfig,
    RunOutcome,
    StepOutcome,
    step_outcomes,
)
from rxadk.examples import voice
from rxadk.testing import ScriptedLlm
from tests.support.live_server import END, INTERRUPTED, calls, cancels, hears, says, sound


def typed(text, **more):
    return LiveRequest(content=types.UserContent(text), **more)


async def test_typed_and_spoken_turns_store_transcripts_and_no_sound(server, call):
    run = call(instruction="Be brief.")
    run.queue.send_content("Hello")
    line = await server.accept()
    await line.answer(sound(b"a"), says("Good "), says("day."), END)
    await run.until()
    run.speak(b"mic")
    await line.answer(hears("Your ", False), hears("hours?", False), sound(b"b"), says("Nine."), END)
    await run.until()
    await run.end()

    said = [("user", "Hello"), ("clerk", "Good day."), ("user", "Your hours?"), ("clerk", "Nine.")]
    assert await run.stored() == said
    session = await run.session()
    assert "inline_data" not in session.model_dump_json(exclude_none=True)
    assert [e.input_transcription.text for e in run.events if e.input_transcription] == [
        *("Your ", "hours?", "Your hours?")
    ]
    assert [e.output_transcription.text for e in session.events if e.output_transcription] == [
        *("Good day.", "Nine.")
    ]
    assert list(step_outcomes(session).values()) == [StepOutcome.DONE] * 2
    assert (run.sound, line.sounds, line.texts) == (b"ab", [b"mic"], ["Hello"])
    assert line.setup.system_instruction.parts[0].text.startswith("Be brief.")
    assert server.connections == [line]
    assert run.outcomes == [RunOutcome.COMPLETED]
    await line.closed.wait()


async def test_a_session_goes_from_text_to_live_and_back(server, call):
    store, model = InMemorySessionService(), ScriptedLlm(["One.", "Three."])
    text = InMemoryRunner(
        LlmAgent("clerk", model=model), app_name="shop", session_service=store, auto_create_session=True
    )
    await text.run_async(user_id="u", session_id="s", new_message="First").to_list()
    run = call(store=store)
    line = await server.accept()  # It opens although nothing has been sent.
    assert not (await line.next()).client_content.turn_complete
    run.speak()
    await line.answer(hears("Second"), says("Two."), END)
    await run.until()
    await run.end()
    await text.run_async(user_id="u", session_id="s", new_message="Third").to_list()

    assert line.texts == ["First", "One."]
    history = [each.parts[0].text for each in model.requests[-1].contents]
    assert history == ["First", "One.", "Second", "Two.", "Third"]


async def test_a_flowable_of_messages_gets_each_reply_and_ends(server, call):
    requests = [typed("I am Ann.", partial=True), LiveRequest(state_delta={"k": 1}), typed("a"), typed("b")]
    run = call(requests=Flowable.from_iterable(requests))
    line = await server.accept()
    assert not (await line.next()).client_content.turn_complete
    await line.answer(says("A"), END)
    await line.answer(says("B"), END)
    await run.task

    assert [text for _, text in await run.stored()] == ["I am Ann.", "a", "A", "b", "B"]
    assert (await run.session()).state == {"k": 1}
    assert line.texts == ["I am Ann.", "a", "b"]


async def test_frames_signals_and_settings_reach_the_server(server, call):
    by_hand = {"automatic_activity_detection": {"disabled": True}}
    run = call(config=RunConfig(speech_config={"language_code": "de-DE"}, realtime_input_config=by_hand))
    run.queue.send_activity_start()
    run.queue.send_realtime(types.Blob(data=b"jpeg", mime_type="image/jpeg"))
    run.queue.send_activity_end()
    run.queue.send_audio_stream_end()
    line = await server.accept()
    inputs = [(await line.next()).realtime_input.model_fields_set for _ in range(4)]
    assert inputs == [{"activity_start"}, {"video"}, {"activity_end"}, {"audio_stream_end"}]
    assert line.setup.generation_config.speech_config.language_code == "de-DE"


async def test_gemini_3_gets_typed_text_as_realtime_input(server, call):
    run = call(model=Gemini("gemini-3.1-flash-live", api_key="dummy", base_url=server.url))
    run.queue.send_content("Hello")
    assert (await (await server.accept()).next()).realtime_input.text == "Hello"


async def test_gemini_3_is_told_where_its_history_ends(server, call):
    run = call(model=Gemini("gemini-3.1-flash-live", api_key="dummy", base_url=server.url))
    run.queue.send_content("One")
    first = await server.accept()
    await first.answer(says("A"), END)
    await first.socket.close(1011)
    second = await server.accept()
    assert second.setup.history_config.initial_history_in_client_content
    assert (await second.next()).client_content.turn_complete


async def test_a_summary_takes_the_place_of_old_turns(server, call):
    summarizer = LlmEventSummarizer(llm=ScriptedLlm(["They said one."]))
    run = call(
        compaction=EventsCompactionConfig(compaction_interval=1, overlap_size=0, summarizer=summarizer)
    )
    run.speak()
    first = await server.accept()
    await first.answer(hears("One"), says("A"), END)
    await run.until()
    run.speak()
    await first.answer(hears("Two"), says("Dropped."), END)
    second = await server.accept()
    await second.answer(says("B"), END)
    await run.until()

    assert [second.texts[0].endswith("They said one."), *second.texts[1:]] == [True, "Two"]
    assert [text for _, text in await run.stored()] == ["One", "A", "Two", "B"]


async def test_summaries_need_a_model_that_is_not_live(call):
    with pytest.raises(ValueError, match="summarizer=LlmEventSummarizer"):
        await call(compaction=EventsCompactionConfig(compaction_interval=1, overlap_size=0)).task


async def test_sound_flows_both_ways_while_a_tool_runs(server, call):
    go_on = asyncio.Event()

    async def look_up(order: int):
        await go_on.wait()
        return {"total": order}

    run = call(tools=[look_up])
    run.queue.send_content("Order 7?")
    line = await server.accept()
    await line.answer(calls("look_up", order=7), sound(b"hm"), says("One moment. "))
    await run.until(lambda event: event.output_transcription)
    run.speak(b"mic")
    await line.next()
    assert (run.sound, line.sounds) == (b"hm", [b"mic"])
    go_on.set()
    result = (await line.answer(says("Seven."), END)).tool_response.function_responses[0]
    await run.until()

    assert (result.id, result.response) == ("c1", {"total": 7})
    assert (await run.stored())[-1] == ("clerk", "One moment. Seven.")
    assert not any(event.error_code for event in run.events)


async def test_the_server_cancels_one_call_of_two(server, call):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def slow(tool_context):
        tool_context.state["half"] = "done"
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def quick():
        await cancelled.wait()
        return "ok"

    run = call(tools=[slow, quick])
    run.queue.send_content("Go")
    line = await server.accept()
    both = [{"id": name, "name": name} for name in ("slow", "quick")]
    await line.answer({"toolCall": {"functionCalls": both}})
    await started.wait()
    await line.send(cancels("slow"))
    results = (await line.answer(says("Done."), END)).tool_response.function_responses
    await run.until()

    assert [each.id for each in results] == ["quick"]
    assert (await run.session()).state == {}


async def test_a_call_that_cannot_be_cancelled_is_stored_and_told(server, call):
    started, go_on = threading.Event(), threading.Event()

    def pay():
        started.set()
        go_on.wait(30)
        return {"paid": 5}

    run = call(tools=[pay])
    run.queue.send_content("Pay")
    line = await server.accept()
    await line.answer(calls("pay"))
    await asyncio.to_thread(started.wait)
    await line.send(cancels("c1"), INTERRUPTED)
    await run.until(lambda event: event.interrupted)
    go_on.set()
    await run.until()
    run.queue.send_content("Did you?")
    history = (await (await server.accept()).next()).client_content.turns
    assert history[2].parts[0].function_response.response == {"paid": 5}


@pytest.mark.parametrize("is_approved", [True, False])
async def test_an_approval_answers_the_open_call(server, call, is_approved):
    refunds = []

    def refund(amount: int):
        refunds.append(amount)
        return {"refunded": amount}

    run = call(tools=[FunctionTool(refund, require_confirmation=True)])
    run.queue.send_content("Refund 5")
    line = await server.accept()
    await line.answer(calls("refund", amount=5))
    [question] = (await run.until(lambda event: event.long_running_tool_ids)).get_function_calls()
    assert not refunds
    answer = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": is_approved})
    run.queue.send_content(types.UserContent(types.Part(function_response=answer)))
    [result] = (await line.answer(says("So be it."), END)).tool_response.function_responses
    await run.until()
    await run.end()

    assert refunds == [5] * is_approved
    assert ("refunded" in result.response) == is_approved
    assert run.outcomes == [RunOutcome.COMPLETED]


async def test_a_transfer_gives_the_other_agent_the_conversation(server, call, monkeypatch):
    monkeypatch.setattr("rxadk.runner._live._link._LISTENING", 0)
    run = call(sub_agents=[LlmAgent("billing", instruction="You bill.")])
    run.speak(b"first")
    first = await server.accept()
    await first.answer(hears("My bill?"), calls("transfer_to_agent", agent_name="billing"))
    second = await server.accept()
    assert (await second.answer(says("Ten."), END)).client_content.turn_complete
    await run.until()
    run.speak(b"second")
    await second.answer(hears("Thanks"), says("Bye."), END)
    await run.until()

    assert second.setup.system_instruction.parts[0].text.startswith("You bill.")
    assert (second.texts[0], second.sounds) == ("My bill?", [b"second"])
    assert (await run.stored())[-3:] == [("billing", "Ten."), ("user", "Thanks"), ("billing", "Bye.")]
    await first.closed.wait()
    assert not any(event.error_code for event in run.events)


async def test_an_agent_tool_asks_its_own_model_in_text(server, call):
    run = call(tools=[AgentTool(LlmAgent("expert", model=ScriptedLlm(["42"])))])
    run.queue.send_content("Ask")
    line = await server.accept()
    await line.answer(calls("expert", request="?"))
    assert (await line.next()).tool_response.function_responses[0].response == {"result": "42"}


async def test_sound_is_saved_if_asked_for(server, call):
    run = call(config=RunConfig(save_live_blob=True))
    run.speak(b"in")
    await (await server.accept()).answer(hears("Hi"), sound(b"ou"), sound(b"t"), says("Yes"), END)
    await run.until()
    names = [name for event in (await run.session()).events for name in event.actions.artifact_delta]
    load = run.runner.artifact_service.load_artifact
    saved = [await load(app_name="shop", user_id="u", session_id="s", filename=name) for name in names]
    assert [each.inline_data.data for each in saved] == [b"in", b"out"]


async def test_the_example_plays_one_file_and_writes_another(server, gemini, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(voice.agent, "model", gemini)
    question, answer = str(tmp_path / "in.wav"), str(tmp_path / "out.wav")
    with wave.open(question, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(6400))
    playing = asyncio.create_task(voice.main(question, answer))
    line = await server.accept()
    while not (await line.next()).realtime_input.audio_stream_end:
        pass
    monkeypatch.setattr("rxadk.runner._live._invocation.AFTER_HANGING_UP", 0)  # No second turn will come.
    await line.send(hears("Open?"), sound(b"\1\2\3\4"), says("Till five."), END)
    await playing

    assert b"".join(line.sounds) == bytes(6400)
    with wave.open(answer) as file:
        assert file.readframes(9) == b"\1\2\3\4"
    assert capsys.readouterr().out == "user: Open?\nclerk: Till five.\n"
