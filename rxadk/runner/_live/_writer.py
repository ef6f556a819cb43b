"""A transcript is stored as the event's text and in its own field. A hook's change to one holds for both."""

from google.genai.types import Transcription

from rxadk.data import Event
from rxadk.data.internal import content, parts_of, text_part
from rxadk.runner._live._line import Line
from rxadk.runner._writer import Writer


class LiveWriter(Writer):
    line: Line
    is_speech = False  # Whether the next message is a transcript.
    message: Event  # The last.

    async def vet(self, event: Event) -> Event:
        event = await super().vet(event)
        if event.author == "user" and event.content:
            self.message = event
            if self.is_speech:
                event.input_transcription = Transcription(text=event.text, finished=True)
        elif (spoken := event.output_transcription) and (said := self.line.said).output_transcription:
            if event.text != said.text:
                event.output_transcription = Transcription(text=event.text, finished=True)
            elif spoken.text != said.output_transcription.text:
                others = [part for part in parts_of(event.content) if not part.text]
                event.content = content("model", [text_part(spoken.text or ""), *others])
        return event
