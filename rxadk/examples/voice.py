"""Speak to an agent: `python -m rxadk.examples.voice question.wav answer.wav`. It needs GOOGLE_API_KEY."""

import asyncio
import sys
import wave
from collections.abc import AsyncGenerator

from google.genai.types import Blob

from rxadk import InMemoryRunner, LiveRequest, LlmAgent


def opening_hours() -> dict[str, str]:
    """When the shop is open."""
    return {"weekdays": "9 to 5", "weekends": "closed"}


agent = LlmAgent("clerk", model="gemini-live-2.5-flash-native-audio", tools=[opening_hours])


async def microphone(recording: wave.Wave_read) -> AsyncGenerator[LiveRequest, None]:
    """The recording in tenths of a second. The run reads them as fast as the model does."""
    rate = recording.getframerate()
    while sound := recording.readframes(rate // 10):
        yield LiveRequest(blob=Blob(data=sound, mime_type=f"audio/pcm;rate={rate}"))
    yield LiveRequest(audio_stream_end=True)


async def main(question: str, answer: str) -> None:
    """Play one file in, write the reply to the other, and print both transcripts."""
    reply = bytearray()
    with wave.open(question) as recording:
        if (recording.getnchannels(), recording.getsampwidth()) != (1, 2):
            sys.exit(f"{question} must be mono, with 16-bit samples.")
        async with InMemoryRunner(agent, auto_create_session=True) as runner:
            run = runner.run_live(user_id="me", session_id="call", live_request_queue=microphone(recording))
            async for event in run:
                for part in (event.content and event.content.parts) or ():
                    reply += (part.inline_data and part.inline_data.data) or b""
                if event.text and not event.partial:
                    print(f"{event.author}: {event.text}")
    with wave.open(answer, "wb") as speaker:
        speaker.setparams((1, 2, 24_000, 0, "NONE", ""))
        speaker.writeframes(reply)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        asyncio.run(main(*sys.argv[1:]))
    except (wave.Error, EOFError, FileNotFoundError) as error:
        sys.exit(f"Give a PCM WAV file to play, and a place for the answer: {error}")
