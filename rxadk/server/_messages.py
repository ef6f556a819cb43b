"""What a client may say. It speaks as the user, and gives results only for the calls that wait for one."""

from fastapi import HTTPException
from google.genai.types import Content, FunctionCall

from rxadk.data import Session
from rxadk.runner import Runner

CONFIRMATION = "adk_request_confirmation"

_SAID = {"text", "inline_data", "file_data", "function_response"}
_ABOUT_IT = {"video_metadata", "media_resolution", "part_metadata"}


def check_message(field: str, message: Content) -> None:
    if message.role not in (None, "user"):
        raise HTTPException(422, f'{field}.role must be "user".')
    for index, part in enumerate(message.parts or ()):
        given = {name for name, value in part if value not in (None, False)}
        if foreign := given - _SAID - _ABOUT_IT:
            name = type(part).model_fields[min(foreign)].alias
            raise HTTPException(422, f"{field}.parts[{index}].{name} is for the model to write.")
        if not given & _SAID:
            raise HTTPException(422, f"{field}.parts[{index}] is empty.")
    if all(part.text == "" for part in message.parts or ()):
        raise HTTPException(422, f"{field} is empty. Give it some text, a file or a functionResponse.")


def has_answers(message: Content) -> bool:
    return any(part.function_response for part in message.parts or ())


def check_answers(field: str, message: Content, session: Session | None, runner: Runner) -> None:
    calls = long_running_calls(session)
    for index, part in enumerate(message.parts or ()):
        answer = part.function_response
        if answer and not (answer.id in calls and calls[answer.id].name == answer.name):
            raise HTTPException(
                422,
                f"{field}.parts[{index}].functionResponse must have the id and the name of a call "
                "in one of this session's longRunningToolIds.",
            )
    if session is not None and has_answers(message):
        try:
            runner.check_answers(session, message)
        except ValueError as error:  # No hook has run, so the text is rxadk's own.
            raise HTTPException(422, f"{field}: {error}") from None


def long_running_calls(session: Session | None) -> dict[str | None, FunctionCall]:
    """By id. A question for approval is one too."""
    return {
        call.id: call
        for event in (session.events if session else ())
        if event.long_running_tool_ids
        for call in event.get_function_calls()
        if call.id in event.long_running_tool_ids
    }
