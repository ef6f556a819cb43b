"""Attachments: their text, and what stands for one that a model cannot read."""

from collections.abc import Callable
from email.message import Message

from google.genai import types
from google.genai.types import Content, Part

from rxadk.data.internal import parts_of, replace, text_part
from rxadk.models._conversation import edit_parts

InlineFile = types.Blob | types.FunctionResponseBlob
File = InlineFile | types.FileData | types.FunctionResponseFileData


def media_type(mime_type: str | None) -> str:
    """In lower case, and without parameters such as the charset."""
    return (mime_type or "").partition(";")[0].strip().lower()


def is_text(file: File) -> bool:
    kind = media_type(file.mime_type)
    return kind.startswith("text/") or kind in ("application/json", "image/svg+xml")


def declared_charset(file: File) -> str | None:
    header = Message()
    header["Content-Type"] = file.mime_type or ""
    return header.get_content_charset()


def text_in(file: InlineFile) -> str:
    """By its declared charset, or else as UTF-8. The byte order mark is not text."""
    charset = declared_charset(file) or "utf-8"
    try:
        return (file.data or b"").decode(charset).removeprefix("\ufeff")
    except (LookupError, ValueError):
        name = f"The file {file.display_name!r}" if file.display_name else "A file"
        raise ValueError(
            f"{name} of type {file.mime_type!r} is not {charset} text. Save it as UTF-8, or declare its "
            'charset, as in "text/plain; charset=windows-1252".'
        ) from None  # A decoding error holds the file's bytes.


def left_out(file: File) -> Part:
    return text_part(f"[A file of type {file.mime_type} is left out: this model cannot read it.]")


def without_unreadable_files(conversation: list[Content], can_read: Callable[[File], bool]) -> list[Content]:
    """A note stands for each file that the model cannot read, or that file would fail every later request.

    One in the user's new message stays, so that its sender is told.
    """

    def is_unreadable(part: Part | types.FunctionResponsePart) -> bool:
        return (file := part.inline_data or part.file_data) is not None and not can_read(file)

    def noted(part: Part) -> Part:
        if (result := part.function_response) and result.parts and any(map(is_unreadable, result.parts)):
            response = {**(result.response or {}), "files_left_out": "This model cannot read their type."}
            kept = [each for each in result.parts if not is_unreadable(each)]
            return replace(part, function_response=replace(result, response=response, parts=kept or None))
        if (file := part.inline_data or part.file_data) and not can_read(file):
            return left_out(file)
        return part

    if not any(_has_file(part) for message in conversation for part in message.parts or ()):
        return conversation
    *earlier, last = conversation
    is_from_tools = any(part.function_response for part in parts_of(last))
    return [
        *(edit_parts(each, noted) for each in earlier),
        edit_parts(last, noted) if is_from_tools else last,
    ]


def _has_file(part: Part) -> object:
    return part.inline_data or part.file_data or (part.function_response and part.function_response.parts)
