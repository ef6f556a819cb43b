"""Lost connections, slow readers, fast senders and callers who leave."""

import asyncio

import pytest
from google.genai import types

from rxadk import FunctionTool, InMemoryRunner, LiveRequest, LiveRequestQueue, LlmAgent, RunConfig, RunOutcome
from rxadk.testing import marbles
from tests.support.live_server import END, INTERRUPTED, calls, hears, says, sound, speech_ends

in_both_apis = pytest.mark.parametrize("gemini", ["gemini", "vertex"], indirect=True)


def start(gemini, requests):
    runner = InMemoryRunner(LlmAgent("clerk", model=gemini), auto_create_session=True)
    return runner.run_live(user_id="u", session_id="s", live_request_queue=requests)


@in_both_apis
async def test_go_away_lets_the_reply_finish_and_resumes_with_the_handle(server, call):
    run = call()
    run.queue.send_content("One")
    first = await server.accept()
    await first.answer(says("A"), {"goAway": {"timeLeft": "50s"}}, says("B"), END)
    await first.give_handle("h1")
    second = await server.accept()
    run.queue.send_content("Two")
    await second.answer(says("C"), END)
    await run.until(lambda event: event.text == "C")

    assert second.setup.session_resumption.handle == "h1"
    assert (first.texts, second.texts) == (["One"], ["Two"])
    assert [text for _, text in await run.stored()] == ["One", "AB", "Two", "C"]
    await first.closed.wait()


@in_both_apis
async def test_sound_that_crosses_a_handle_is_neither_lost_nor_repeated(server, call):
    run = call()
    for number in range(5):
        run.speak(bytes([number]))
    first = await server.accept()
    await first.read_until(b"\4")
    await first.give_handle("h1", count=3)
    await first.socket.close(1011)
    run.speak(b"\5")
    second = await server.accept()
    await second.read_until(b"\5")
    assert second.known == [bytes([number]) for number in range(6)]
    assert second.handle == ("h1" if second.is_vertex else None)


@in_both_apis
async def test_an_open_microphone_resumes_from_the_end_of_the_last_reply(server, call):
    run = call()
    run.speak(b"one")
    first = await server.accept()
    await first.answer(hears("One"), says("A"))
    await run.until(lambda event: event.output_transcription)
    run.speak(b"tw")
    await first.send(END)
    await first.give_handle("h1", count=1)
    await first.read_until(b"tw")
    await first.give_handle("h2", count=2)  # It holds the start of a turn, which then gets a transcript.
    run.speak(b"o")
    await first.read_until(b"o")
    await first.send(hears("Two"))
    await run.until(lambda event: event.text == "Two")
    first.drop()
    second = await server.accept()
    await second.answer(says("B"), END)
    await run.until()

    assert (second.handle, second.known) == ("h1", [b"one", "Two"])
    assert [text for _, text in await run.stored()] == ["One", "A", "Two", "B"]


@in_both_apis
async def test_a_message_that_crosses_a_handle_is_sent_again(server, call):
    run = call()
    run.queue.send_content("Note", partial=True)
    first = await server.accept()
    await first.next()
    await first.give_handle("h1", count=0)
    await first.socket.close(1011)
    run.queue.send_content("Well?")
    second = await server.accept()
    await second.read_until("Well?")
    assert second.known == ["Note", "Well?"]


@pytest.mark.parametrize("reply", [[says("A")], [says("A"), END]])
async def test_a_marked_turn_ends_at_its_mark(server, call, reply):
    run = call()
    for data in (b"one", b"two"):
        run.queue.send_activity_start()
        run.speak(data)
        run.queue.send_activity_end()
    run.queue.send_activity_start()
    run.speak(b"three")
    first = await server.accept()
    await first.read_until(b"three")
    await first.send(hears("One"), *reply)
    await run.until(lambda event: event.turn_complete if END in reply else event.output_transcription)
    first.drop()
    second = await server.accept()
    await second.read_until(b"three")
    assert second.known == ["One", b"two", b"three"]
    assert not any(event.error_code for event in run.events)


@in_both_apis
@pytest.mark.parametrize("order", [1, -1])
async def test_the_servers_offset_says_where_a_turn_ended_even_inside_a_blob(server, call, order):
    one, two, three = (bytes([number]) * 3200 for number in (1, 2, 3))  # Each is a tenth of a second.
    run = call()
    run.speak(one + two)
    run.speak(three)
    line = await server.accept()
    await line.read_until(three)
    for words, rest in [("One", [two, three]), ("Two", [three])]:
        await line.send(*[speech_ends("0.100s"), hears(words)][::order], says("Hm"))
        await run.until(lambda event: event.output_transcription and event.partial)
        line.drop()
        line = await server.accept()
        await line.read_until(three)
        assert line.sounds == rest
    assert line.known == ["One", "Two", three]
    assert not any(event.error_code for event in run.events)


def errors(run):
    return [event.error_code for event in run.events if event.error_code]


@pytest.mark.parametrize(
    ("server", "is_told"),
    [
        ("-Ua#-bE", True),
        ("-UaI#", True),
        ("-UC#-bE", True),
        ("-UaE#", False),
        ("-#-UaE", False),
        ("-aE#", True),
        ("-aEU#", False),
        ("-aEH#", False),
    ],
)
def test_a_loss_is_an_error_unless_the_next_socket_is_known_to_get_all_speech(server, is_told):
    run = marbles.live(user="(AA) 1s A 3s |", server=server, tools=[marbles.tool("look", "r|")])
    assert errors(run) == ["SPEECH_MAY_BE_LOST"] * is_told


@pytest.mark.parametrize(
    ("then", "is_told", "lasts"),
    [("", False, "1001ms"), ("E", False, "100ms"), ("I", True, "100ms"), ("#", True, "100ms")],
)
def test_a_socket_that_is_left_on_purpose_is_heard_out(then, is_told, lasts):
    faq = marbles.plugin("faq", before_model=["|", "n|"])
    run = marbles.live(user="(AA) 3s |", server=f"-U 98ms {then}", plugins=[faq])
    assert errors(run) == ["SPEECH_MAY_BE_LOST"] * is_told
    run.expect(f"sent  ^AA {lasts} !")


def test_sound_that_was_too_old_to_keep_is_an_error(monkeypatch):
    monkeypatch.setattr("rxadk.runner._live._media.MAX_QUEUED", 5000)
    assert errors(marbles.live(user="AAAAA 3s |", server="9ms #")) == ["SPEECH_MAY_BE_LOST"]


async def test_without_transcripts_the_handle_holds_the_sound(server, call):
    run = call(config=RunConfig(input_audio_transcription=None))
    run.speak(b"one")
    first = await server.accept()
    await first.answer(says("A"), END)
    await first.give_handle("h1")
    await first.socket.close(1011)
    run.speak(b"two")
    second = await server.accept()
    await second.read_until(b"two")
    assert (second.handle, second.known) == ("h1", [b"one", b"two"])


async def test_a_handle_that_is_refused_gives_way_to_the_history(server, call):
    run = call()
    run.queue.send_content("One")
    first = await server.accept()
    await first.answer(says("A"), END)
    await first.give_handle("h1")
    server.handles.clear()
    await first.socket.close(1011)
    second = await server.accept()
    await second.next()
    assert (second.handle, second.texts) == (None, ["One", "A"])


async def test_an_approval_outlasts_its_socket(server, call):
    def refund():
        return {"refunded": 5}

    run = call(tools=[FunctionTool(refund, require_confirmation=True)])
    run.queue.send_content("Refund")
    first = await server.accept()
    await first.answer(calls("refund"))
    [question] = (await run.until(lambda event: event.long_running_tool_ids)).get_function_calls()
    first.drop()
    run.speak(b"hm")
    line = await server.accept()
    await line.read_until(b"hm")
    answer = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    run.queue.send_content(types.UserContent(types.Part(function_response=answer)))
    history = (await (await server.accept()).answer(says("Done."), END)).client_content
    await run.until(lambda event: event.text == "Done.")
    assert history.turns[-1].parts[0].function_response.response == {"refunded": 5}


async def test_a_handle_that_comes_with_the_set_up_covers_nothing(server, call):
    run = call()
    run.queue.send_content("One")
    first = await server.accept()
    await first.give_handle("h0")
    await first.answer(sound(), says("Hal"))
    await run.until(lambda event: event.output_transcription)
    first.drop()
    second = await server.accept()
    assert (await second.answer(says("Whole."), END)).client_content.turn_complete
    await run.until()

    whole = [(event.text, event.interrupted) for event in run.events if event.text]
    assert (second.handle, second.known, whole) == ("h0", ["One"], [("Hal", True), ("Whole.", None)])


async def test_a_call_is_not_made_again_after_a_loss(server, call):
    started, go_on = asyncio.Event(), asyncio.Event()

    async def pay():
        started.set()
        await go_on.wait()
        return {"paid": 5}

    run = call(tools=[pay])
    run.queue.send_content("Pay")
    first = await server.accept()
    await first.answer(calls("pay"))
    await started.wait()
    first.drop()
    go_on.set()
    history = (await (await server.accept()).answer(says("Paid."), END)).client_content
    await run.until()
    assert history.turn_complete
    assert history.turns[-1].parts[0].function_response.response == {"paid": 5}


def test_a_server_that_keeps_failing_ends_the_run_once():
    run = marbles.live(user="A", server="-H" + "#" * 9)
    assert "lost 7 times running" in str(run.error)
    assert run.outcome is RunOutcome.FAILED


async def test_a_refused_set_up_is_the_runs_error(server, call):
    server.refusal = (1008, "No such model.")
    run = call()
    with pytest.raises(ValueError, match="1008: No such model"):
        await run.task
    assert run.outcomes == [RunOutcome.FAILED]


async def test_an_interruption_drops_the_sound_that_is_queued(server, gemini):
    (queue := LiveRequestQueue()).send_content("Talk")
    async with start(gemini, queue).open() as events:
        first = asyncio.ensure_future(server.accept())
        first.add_done_callback(lambda _: asyncio.ensure_future(first.result().answer(*[sound()] * 20)))
        await anext(events)
        await first.result().send(INTERRUPTED, END)
        await (await first.result().socket.ping())
        rest = [await anext(events), await anext(events)]
    assert [(event.interrupted, event.turn_complete) for event in rest] == [(True, None), (None, True)]


async def test_a_slow_reader_holds_the_server_up_and_can_still_leave(server, gemini, monkeypatch):
    monkeypatch.setattr("rxadk.runner._live._socket.MAX_QUEUED", 100_000)
    sent = 0

    async def flood():
        nonlocal sent
        line = await server.accept()
        while True:
            await line.send(sound(bytes(100_000)))
            sent += 1

    flooding = asyncio.create_task(flood())
    (queue := LiveRequestQueue()).send_content("Talk")
    async with start(gemini, queue).open() as events:
        await anext(events)
        before = -1
        while before != sent and sent < 500:
            before = sent
            await asyncio.sleep(0.2)
        flooding.cancel()
    assert sent < 500
    await asyncio.wait_for(server.connections[0].closed.wait(), 5)


def test_a_full_queue_refuses_more_and_can_be_closed():
    queue, blob = LiveRequestQueue(), types.Blob(data=bytes(1_000_000), mime_type="audio/pcm")
    for _ in range(32):
        queue.send_realtime(blob)
    with pytest.raises(BufferError, match="async generator"):
        queue.send_realtime(blob)
    queue.close()
    with pytest.raises(ValueError, match="closed"):
        queue.send_activity_end()


async def test_a_generator_is_read_no_faster_than_it_is_sent(call):
    read, asked = 0, asyncio.Event()

    async def microphone():
        nonlocal read
        while True:
            read += 1
            yield LiveRequest(blob=types.Blob(data=b"a", mime_type="audio/pcm"))

    async def never_opens(callback_context):
        asked.set()
        await asyncio.Event().wait()

    call(requests=microphone(), before_agent_callback=never_opens)
    await asked.wait()
    assert read < 50


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ("hi", "gave a str"),
        (LiveRequest(blob={"data": b"a"}), "mime_type"),
        (LiveRequest(content={}), "empty"),
    ],
)
async def test_a_bad_request_fails_the_run(call, request_, error):
    async def requests():
        yield request_

    with pytest.raises((TypeError, ValueError), match=error):
        await call(requests=requests()).task


async def test_leaving_closes_the_socket_and_leaves_no_task(server, call):
    before = asyncio.all_tasks()
    run = call()
    run.queue.send_content("Talk")
    line = await server.accept()
    await line.answer(sound())
    await run.until(lambda event: event.content)
    run.task.cancel()
    await asyncio.wait([run.task])
    await line.closed.wait()

    assert run.outcomes == [RunOutcome.CANCELLED]
    assert not [
        task for task in asyncio.all_tasks() - before if "rxadk" in task.get_coro().cr_code.co_filename
    ]


async def test_code_with_no_event_loop_can_hold_a_conversation(server, gemini):
    def converse():
        (queue := LiveRequestQueue()).send_content("Hello")
        for event in start(gemini, queue).blocking_iterable():
            if event.turn_complete:
                queue.close()
            yield event.text

    texts = asyncio.create_task(asyncio.to_thread(lambda: "".join(converse())))
    await (await server.accept()).answer(says("Hi."), END)
    assert await texts == "Hi."
