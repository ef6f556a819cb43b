"""Asking a person to approve a tool call, and reading the answer from a later message."""

from typing import Any, NamedTuple

from google.genai.types import Content, FunctionCall, FunctionResponse, Part
from pydantic import ValidationError

from rxadk.agents._events import new_event
from rxadk.context import InvocationContext
from rxadk.data import Event, ToolConfirmation
from rxadk.data.internal import OWN_CALL_ID_PREFIX, clone, content, json_safe, new_id, parts_of, peek

CONFIRMATION = "adk_request_confirmation"


class Question(NamedTuple):
    """A call and its confirmation: as asked, and later as answered."""

    call: FunctionCall
    confirmation: ToolConfirmation
    from_hook: bool  # The tool itself did not ask, so it would not know to honour a rejection.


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


def read_answers(invocation: InvocationContext, message: Content) -> None:
    """Note on the run which calls `message` answers. Raises ValueError if one is not open."""
    answers = _answers_in(message)
    if not answers:
        return
    still_open, recent = _open_questions(peek(invocation.session.events))
    run = invocation._run
    for answer in answers:
        if answer.id not in still_open:
            raise ValueError(
                f"No confirmation with id {answer.id!r} is open in this session: it is unknown, or was already "
                f"answered. Reply with the id of the {CONFIRMATION} call, not of the tool's own call."
            )
        author, asked = still_open.pop(answer.id)
        call = FunctionCall.model_validate(clone(asked["originalFunctionCall"]))
        run.approvals.setdefault(author, []).append(Question(call, _parsed(answer), "askedByHook" in asked))
    run.awaiting.update(author for question, (author, _) in still_open.items() if question in recent)


def _answers_in(message: Content | None) -> list[FunctionResponse]:
    results = (part.function_response for part in parts_of(message))
    return [result for result in results if result and result.name == CONFIRMATION]


def _open_questions(
    events: list[Event],
) -> tuple[dict[str | None, tuple[str, dict[str, Any]]], set[str | None]]:
    """Unanswered questions by id, and the ids of those asked since the user last spoke of something else."""
    still_open: dict[str | None, tuple[str, dict[str, Any]]] = {}
    recent: set[str | None] = set()
    for event in events:
        if event.author == "user":
            answers = _answers_in(event.content)
            for answer in answers:
                still_open.pop(answer.id, None)
            if event.content and not answers:
                recent.clear()
        elif event.long_running_tool_ids:  # Only we set these, so a model cannot forge a question.
            for call in event.get_function_calls():
                if call.name == CONFIRMATION and call.id in event.long_running_tool_ids:
                    still_open[call.id] = (event.author, call.args or {})
                    recent.add(call.id)
    return still_open, recent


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
