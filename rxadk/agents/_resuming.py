"""Which paused agents a message resumes, and which go on waiting.

It is all read from the session's events, so a pause outlasts the process.
"""

from dataclasses import dataclass
from typing import Any

from google.genai.types import Content, FunctionResponse

from rxadk.agents._confirmation import CONFIRMATION, read_confirmations
from rxadk.context import InvocationContext
from rxadk.data import Event
from rxadk.data.internal import parts_of, peek


def read_answers(invocation: InvocationContext, message: Content) -> dict[str, Any] | None:
    """Note on the run what `message` answers, and give the `custom_metadata` to store it with.

    Raises ValueError if it answers a confirmation that cannot be answered.
    """
    responses = [part.function_response for part in parts_of(message) if part.function_response]
    if not responses:
        return None
    run, calls = invocation._run, _LongCalls()
    if run.is_resumable:
        for event in peek(invocation.session.events):
            calls.read(event)
        run.answered += [call.agent_name for call in calls.take_results(responses)]
    metadata = read_confirmations(invocation, message)
    if run.answered:
        for call in calls.by_id.values():
            if call.is_recent and call.has_result:  # It came in a run that ended before its agent's turn.
                run.answered.append(call.agent_name)
            elif call.is_recent and call.is_running:
                run.awaiting.add(call.agent_name)
    return metadata


def is_pending(interim_result: dict[str, Any] | None) -> bool:
    """Whether a long-running call has a result to come. One that failed or was refused has not."""
    return "error" not in (interim_result or {})


@dataclass(slots=True)
class _LongCall:
    agent_name: str
    is_running: bool = True
    has_result: bool = False
    is_recent: bool = True  # Made since the user last spoke of something else.


class _LongCalls:
    """The long-running calls whose agents have not yet gone on from their results."""

    def __init__(self) -> None:
        self.by_id: dict[str | None, _LongCall] = {}

    def read(self, event: Event) -> None:
        responses = event.get_function_responses()
        if event.author == "user":
            self.take_results(responses)
            for call in self.by_id.values() if event.content and not responses else ():
                call.is_recent = False
        elif responses:
            for interim in responses:
                if (known := self.by_id.get(interim.id)) and not known.has_result:
                    known.is_running = is_pending(interim.response)
        elif event.content:
            self._went_on(event.author)
            for made in event.get_function_calls():
                if made.name != CONFIRMATION and made.id in (event.long_running_tool_ids or ()):
                    self.by_id[made.id] = _LongCall(event.author)

    def take_results(self, responses: list[FunctionResponse]) -> list[_LongCall]:
        """The calls that these responses are for."""
        found = [(call, each) for each in responses if (call := self.by_id.get(each.id))]
        for call, response in found:
            call.is_running = call.is_recent = True
            call.has_result = not response.will_continue
        return [call for call, _ in found]

    def _went_on(self, agent_name: str) -> None:
        """A result that is sent again after this must not run the later steps a second time."""
        self.by_id = {
            id: call
            for id, call in self.by_id.items()
            if call.agent_name != agent_name or not call.has_result
        }
