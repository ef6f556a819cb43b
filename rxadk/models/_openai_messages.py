"""From a history to chat messages, in an order that every chat template accepts."""

import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count

from google.genai import types

from rxadk.data.internal import OWN_CALL_ID_PREFIX, parts_of, to_json
from rxadk.models._conversation import GO_ON, well_formed
from rxadk.models._files import (
    File,
    InlineFile,
    is_text,
    left_out,
    media_type,
    text_in,
    without_unreadable_files,
)
from rxadk.models._gemini_rules import NO_SIGNATURE, OPENAI_METADATA, is_before_gemini_3
from rxadk.models._openai_reasoning import END_OF_THINK, THINK
from rxadk.models._openai_tools import ChatTools
from rxadk.models._schemas import Json

_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_MISTRAL = re.compile(r"(mi[sx]|minis|codes|devs|magis|pix)tral", re.IGNORECASE)
_ALWAYS_REASONS = re.compile(r"deepseek|kimi", re.IGNORECASE)
_ANY_CALL_ID, _MISTRAL_CALL_ID = re.compile(r".{1,40}"), re.compile(r"[A-Za-z0-9]{9}")
_AFTER_RESULTS = {"role": "assistant", "content": "I have the results."}


def chat_messages(history: list[types.Content], model: str, tools: ChatTools) -> list[Json]:
    """They start with the user's, and no role but `tool` speaks twice in a row."""
    conversation = without_unreadable_files(well_formed(history), _can_read)
    writer = _Writer(model, tools, conversation)
    for message in conversation:
        writer.write(message)
    return writer.finished()


class _Writer:
    def __init__(self, model: str, tools: ChatTools, conversation: list[types.Content]) -> None:
        self._model, self._tools = model, tools
        self._messages: list[Json] = []
        self._is_mistral = bool(_MISTRAL.search(model))
        self._new_ids = (f"call{number:05}" for number in count(1))
        self._unanswered_ids: deque[str] = deque()
        # A server that wants reasoning or signatures wants them on every call, also on one that it did not make.
        # Others refuse those fields. So we go by the model's name, and by what it has sent in this conversation.
        sent = [kept for message in conversation for part in parts_of(message) if (kept := self._kept(part))]
        self._has_calls = any(part.function_call for message in conversation for part in parts_of(message))
        self._reasoning_field = next(
            (kept["reasoning_field"] for kept in reversed(sent) if "reasoning_field" in kept),
            "reasoning_content" if _ALWAYS_REASONS.search(model) else None,
        )
        self._wants_signatures = any("google" in kept.get("extra_content", ()) for kept in sent) or (
            "gemini" in model and not is_before_gemini_3(model)
        )

    def write(self, message: types.Content) -> None:
        if message.role == "model":
            self._write_model(message)
        else:
            self._write_user(message)

    def finished(self) -> list[Json]:
        if not self._messages or self._last_role() == "assistant":  # The user's last had only thoughts.
            self._write_user(GO_ON)
        for message in self._messages:  # Some servers take only a string from a model that cannot see.
            if message["role"] == "user" and all(item["type"] == "text" for item in message["content"]):
                message["content"] = "\n".join(item["text"] for item in message["content"])
        return self._messages

    def _last_role(self) -> str | None:
        return self._messages[-1]["role"] if self._messages else None

    def _kept(self, part: types.Part) -> Json:
        """What this model's server sent with a call, and wants back."""
        kept = (part.part_metadata or {}).get(OPENAI_METADATA)
        return kept if isinstance(kept, dict) and kept.get("model") == self._model else {}

    def _write_model(self, message: types.Content) -> None:
        text = "".join(_as_text(part) for part in parts_of(message) if not part.thought)
        calls = [part for part in parts_of(message) if part.function_call]
        if not (text or calls):
            return
        if not self._messages:
            self._write_user(GO_ON)
        if self._last_role() == "assistant":
            text = "\n\n".join(filter(None, [self._messages.pop()["content"], text]))
        written: Json = {"role": "assistant", "content": text or None}
        details = [each for part in calls for each in self._kept(part).get("reasoning_details", ())]
        if details:
            written["reasoning_details"] = details
        if calls:  # The details hold the signature, if there is one.
            written["tool_calls"] = [self._call(part, part is calls[0] and not details) for part in calls]
        self._messages.append(written | self._reasoning(message, text, has_calls=bool(calls)))

    def _reasoning(self, message: types.Content, text: str, has_calls: bool) -> Json:
        """It goes back with calls. DeepSeek and Kimi also want that of the answers in a conversation with calls."""
        thoughts = "".join(part.text or "" for part in parts_of(message) if part.thought)
        is_wanted = has_calls or (thoughts and self._has_calls and _ALWAYS_REASONS.search(self._model))
        if not (self._reasoning_field and is_wanted):
            return {}
        if self._reasoning_field == THINK:
            return {"content": f"{THINK}{thoughts}{END_OF_THINK}{text}"} if thoughts else {}
        return {self._reasoning_field: thoughts or " "}  # Kimi takes an empty one for a missing one.

    def _call(self, part: types.Part, needs_signature: bool) -> Json:
        call = part.function_call
        assert call is not None and call.name
        name, args = self._tools.as_sent(call.name, call.args or {})
        self._unanswered_ids.append(call_id := self._usable_id(call.id))
        written = {
            "id": call_id,
            "type": "function",
            "function": {"name": name, "arguments": to_json(args)},
        }
        if extra := self._kept(part).get("extra_content"):
            written["extra_content"] = extra
        elif self._wants_signatures and needs_signature:
            signature = b64encode(part.thought_signature or NO_SIGNATURE).decode()
            written["extra_content"] = {"google": {"thought_signature": signature}}
        return written

    def _usable_id(self, given: str | None) -> str:
        """This API pairs by id alone, so one that is missing, repeated or of a refused form is replaced."""
        form = _MISTRAL_CALL_ID if self._is_mistral else _ANY_CALL_ID
        is_theirs = given and form.fullmatch(given) and not given.startswith(OWN_CALL_ID_PREFIX)
        if given and is_theirs and given not in self._unanswered_ids:
            return given
        return next(each for each in self._new_ids if each not in self._unanswered_ids)

    def _write_user(self, message: types.Content) -> None:
        """A tool's message can hold only text, so its files follow as the user's."""
        items: list[Json] = []
        follows_results = self._last_role() == "tool"
        for part in parts_of(message):
            if result := part.function_response:
                call_id, text = self._unanswered_ids.popleft(), to_json(result.response or {})
                self._messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
                items += _attachments(result.parts or ())
                follows_results = self._is_mistral
            elif part.inline_data or part.file_data:
                items += [{"type": "text", "text": part.text}] if part.text else []
                items += _attachments([part])
            elif not part.thought and (text := _as_text(part)):
                items.append({"type": "text", "text": text})
        if items and self._last_role() == "user":
            self._messages[-1]["content"] += items
        elif items:  # Mistral's templates refuse a user's message straight after a tool's.
            self._messages += [_AFTER_RESULTS] if follows_results else []
            self._messages.append({"role": "user", "content": items})


def _as_text(part: types.Part) -> str:
    """This API has no place for code that Gemini ran, or for a file in a model's message."""
    if ran := part.executable_code or part.code_execution_result:
        return f"\n{to_json(ran)}\n"
    if not part.text and (file := part.inline_data or part.file_data):
        part = left_out(file)
    return part.text or ""


def _can_read(file: File) -> bool:
    try:
        _attachment(file)
    except ValueError:
        return False
    return True


def _attachments(parts: Iterable[types.Part | types.FunctionResponsePart]) -> Iterator[Json]:
    return (_attachment(file) for part in parts if (file := part.inline_data or part.file_data))


def _attachment(file: File) -> Json:
    if isinstance(file, InlineFile):
        return _inline(file)
    is_image = media_type(file.mime_type or "image/").startswith("image/")
    if not (is_image and (file.file_uri or "").startswith(("http://", "https://", "data:"))):
        raise ValueError(
            f"An OpenAI-compatible model can fetch only web images, and not {file.file_uri!r}. "
            "Send the file with Part.from_bytes(...)."
        )
    return {"type": "image_url", "image_url": {"url": file.file_uri}}


def _inline(file: InlineFile) -> Json:
    if is_text(file):
        return {"type": "text", "text": text_in(file)}
    kind, data = media_type(file.mime_type), file.data or b""
    if kind.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": _data_url(kind, data)}}
    if kind in _AUDIO:
        return {
            "type": "input_audio",
            "input_audio": {"data": b64encode(data).decode(), "format": _AUDIO[kind]},
        }
    if kind == "application/pdf":
        return {
            "type": "file",
            "file": {"filename": file.display_name or "document.pdf", "file_data": _data_url(kind, data)},
        }
    raise ValueError(
        f"An OpenAI-compatible model takes images, text, PDF, WAV and MP3, and not {file.mime_type!r}."
    )


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{b64encode(data).decode()}"
