"""Asking a person to approve a tool call, and reading the answer from a later message."""

import time
from typing import Any, NamedTuple

from google.genai.types import Content, FunctionCall, FunctionResponse, Part
from pydantic import ValidationError

from rxadk.agents._events import new_event
from rxadk.context import InvocationContext
from rxadk.data import Event, ToolConfirmation
from rxadk.data.internal import OWN_CALL_ID_PREFIX, clone, content, json_safe, new_id, parts_of, peek
from rxadk.rx.internal import as_one_shot

CONFIRMATION = "adk_request_confirmation"

# In the `custom_metadata` of a message with answers. In format 1, which has no such key, the message itself
# used them up. In format 2 an answer lasts until its tool starts or its call gets a result.
_FORMAT_KEY, _FORMAT = "rxadk_approvals", 2
_USED = "-used"  # After a question's id, this makes the id of the event which says that its tool started.


class Question(NamedTuple):
    """A call that waits for a confirmation."""

    call: FunctionCall
    confirmation: ToolConfirmation
    from_hook: bool  # The tool itself did not ask, so it would not know to honour a rejection.


class Answer(NamedTuple):
    """What a person said to the question with this id."""

    id: str
    agent_name: str
    call: FunctionCall
    confirmation: ToolConfirmation
    from_hook: bool


class _Asked(NamedTuple):
    event: Event
    args: dict[str, Any]


def asking_event(invocation: InvocationContext, questions: list[Question]) -> Event:
    calls = [
        FunctionCall(
            id=OWN_CALL_ID_PREFIX + new_id(),
            name=CONFIRMATION,
            args={
                "originalFunctionCall": call.model_dump(mode="json", by_alias=True, exclude_none=True),
                "toolConfirmation": json_safe(confirmation),
                **({"askedByHook": True} if from_hook else {}),
            },
        )
        for call, confirmation, from_hook in questions
    ]
    invocation._run.awaiting.add(invocation.agent.name)
    return new_event(
        invocation,
        content=content("model", [Part(function_call=call) for call in calls]),
        long_running_tool_ids={call.id for call in calls},
    )


def read_confirmations(invocation: InvocationContext, message: Content) -> dict[str, Any] | None:
    """Note on the run what `message` answers and what is still open, and give the metadata to store it with.

    Raises ValueError for an answer to a question that is not open, or an approval that comes too late.
    """
    run, ledger = invocation._run, _Ledger()
    for event in peek(invocation.session.events):
        ledger.read(event)
    responses = _answers_in(message)
    for response in responses:
        if (asked := ledger.open.pop(response.id or "", None)) is None:
            raise ValueError(
                f"No confirmation with id {response.id!r} is open in this session: it is unknown, or was already "
                f"answered. Reply with the id of the {CONFIRMATION} call, not of the tool's own call."
            )
        call = FunctionCall.model_validate(clone(asked.args["originalFunctionCall"]))
        answer = Answer(
            response.id or "", asked.event.author, call, _parsed(response), "askedByHook" in asked.args
        )
        _check_age(answer, time.time() - asked.event.timestamp, run.app.max_approval_age if run.app else None)
        run.approvals[answer.id] = answer
        run.answered.append(answer.agent_name)
    if run.answered:
        run.awaiting.update(asked.event.author for id, asked in ledger.open.items() if id in ledger.recent)
    return {_FORMAT_KEY: _FORMAT} if responses else None


async def use_up(answer: Answer, invocation: InvocationContext) -> None:
    """Store that the tool is about to run, so that no failure or crash after this lets it run twice.

    This goes straight to the store, since a hook that changed or delayed the event would reopen the question.
    """
    run = invocation._run
    if invocation.session_service is not None and answer.id in run.approvals:
        mark = new_event(invocation, id=answer.id + _USED)
        await as_one_shot(invocation.session_service.append_event(run.session, mark))
    run.approvals.pop(answer.id, None)


class _Ledger:
    """The questions that are still open, as a session's events tell it."""

    def __init__(self) -> None:
        self.open: dict[str, _Asked] = {}
        self.recent: set[str] = set()  # Those asked since the user last spoke of something else.
        self._answered: dict[tuple[str, str | None], set[str]] = {}  # By the agent and the id of its call.

    def read(self, event: Event) -> None:
        if event.author == "user":
            self._read_message(event)
        elif event.long_running_tool_ids:  # Only we set these, so a model cannot forge a question.
            for call in event.get_function_calls():
                if call.name == CONFIRMATION and call.id in event.long_running_tool_ids:
                    self.open[call.id] = _Asked(event, call.args or {})
                    self.recent.add(call.id)
        elif event.id.endswith(_USED):
            self.open.pop(event.id.removesuffix(_USED), None)
        elif self._answered:
            for result in event.get_function_responses():
                for id in self._answered.pop((event.author, result.id), ()):
                    self.open.pop(id, None)

    def _read_message(self, event: Event) -> None:
        if event.content and not event.get_function_responses():
            self.recent.clear()
        for id in [response.id or "" for response in _answers_in(event.content)]:
            if _FORMAT_KEY not in (event.custom_metadata or {}):
                self.open.pop(id, None)
            elif asked := self.open.get(id):
                call_id = asked.args["originalFunctionCall"].get("id")
                self._answered.setdefault((asked.event.author, call_id), set()).add(id)


def _answers_in(message: Content | None) -> list[FunctionResponse]:
    results = (part.function_response for part in parts_of(message))
    return [result for result in results if result and result.name == CONFIRMATION]


def _check_age(answer: Answer, age: float, limit: float | None) -> None:
    if limit is not None and answer.confirmation.confirmed and age > limit:
        raise ValueError(
            f"The approval of {answer.call.name!r} comes {age:,.0f} s after its question, and this app's "
            f'max_approval_age is {limit:g} s. Answer {{"confirmed": false}}, or send a new message, and have '
            "the agent ask again."
        )


def _parsed(answer: FunctionResponse) -> ToolConfirmation:
    response = answer.response or {}
    try:
        if list(response) == ["response"]:  # ADK's web client sends the answer as JSON text.
            return ToolConfirmation.model_validate_json(response["response"])
        return ToolConfirmation.model_validate(response)
    except ValidationError as error:
        raise ValueError(
            f'The answer to confirmation {answer.id!r} must be {{"confirmed": true or false}}, with an '
            f'optional "payload": {error.errors()[0]["msg"]}.'
        ) from None
