"""Asking a person to approve a tool call, and reading the answer from a later message."""

import time
from typing import NamedTuple

from google.genai.types import Content, FunctionCall, FunctionResponse, Part
from pydantic import ValidationError

from rxadk.context.internal import CONFIRMATION, AgentScope, Wait
from rxadk.data import Event, ToolConfirmation
from rxadk.data.internal import (
    USED_MARK,
    clone,
    content,
    json_safe,
    new_call_id,
    parts_of,
    peek,
)

# In the `custom_metadata` of a message with answers. In format 1, which has no such key, the message itself
# used them up. In format 2 an answer lasts until its tool starts or its call gets a result.
FORMAT_KEY, FORMAT = "rxadk_approvals", 2


class Question(NamedTuple):
    """A call that waits for a confirmation."""

    call: FunctionCall
    confirmation: ToolConfirmation
    from_hook: bool  # The tool itself did not ask, so it would not know to honour a rejection.


class Answer(NamedTuple):
    """What a person said to the question with this id."""

    id: str
    call: FunctionCall
    confirmation: ToolConfirmation
    from_hook: bool


def asking_event(scope: AgentScope, questions: list[Question]) -> Event:
    calls = [
        FunctionCall(
            id=new_call_id(),
            name=CONFIRMATION,
            args={
                "originalFunctionCall": call.model_dump(mode="json", by_alias=True, exclude_none=True),
                "toolConfirmation": json_safe(confirmation),
                **({"askedByHook": True} if from_hook else {}),
            },
        )
        for call, confirmation, from_hook in questions
    ]
    return scope.new_event(
        content=content("model", [Part(function_call=call) for call in calls]),
        long_running_tool_ids={call.id for call in calls},
    )


def unasked_questions(scope: AgentScope) -> list[Question]:
    """Those of this step that a crash kept from being stored after their calls' results."""
    unasked = {
        id: event for id, event in scope.conversation.journal.unasked.items() if event.step == scope.address
    }
    events = peek(scope.conversation.session.events) if unasked else ()
    calls = {call.id: call for event in events for call in event.get_function_calls()}
    return [
        Question(calls[id], results.actions.requested_tool_confirmations[id], from_hook=True)
        for id, results in unasked.items()
        if id in calls
    ]


def answer_to(id: str, wait: Wait, response: FunctionResponse, max_age: float | None) -> Answer:
    """Raises ValueError for an answer that is ill-formed, or an approval that comes too late."""
    answer = Answer(id, clone(wait.call), _parsed(response), "askedByHook" in (wait.question or {}))
    _check_age(answer, time.time() - wait.event.timestamp, max_age)
    return answer


def is_same_answer(first: FunctionResponse, second: FunctionResponse) -> bool:
    return _parsed(first).confirmed == _parsed(second).confirmed


def not_open(response: FunctionResponse) -> ValueError:
    return ValueError(
        f"No confirmation with id {response.id!r} is open in this session: it is unknown, abandoned or already "
        f"answered. Reply with the id of the {CONFIRMATION} call, not of the tool's own call."
    )


async def use_up(answer: Answer, scope: AgentScope) -> None:
    """Store that the tool is about to run, so that no failure or crash after this lets it run twice.

    This goes straight to the store, since a hook that changed or delayed the event would reopen the question.
    """
    if (write := scope.run.write_mark) is None:
        return
    await write(mark := scope.new_event(id=answer.id + USED_MARK))
    around: object = scope
    while isinstance(
        around, AgentScope
    ):  # Under a hook that holds events back, agents read a copy of the session.
        if mark.id not in around.conversation.journal.event_ids:
            around.conversation.session.events.append(mark)
        around = around.parent


def answers_in(message: Content | None) -> list[FunctionResponse]:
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
