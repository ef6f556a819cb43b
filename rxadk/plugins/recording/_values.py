"""A run's values as JSON, through the exit and the masker."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from google.genai.errors import APIError
from google.genai.types import Content, Part
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rxadk import Event, LlmRequest, LlmResponse
from rxadk.data import State
from rxadk.models import is_transient, retry_after
from rxadk.plugins.recording._format import Json
from rxadk.plugins.recording._messages import Messages
from rxadk.plugins.telemetry._masking import REDACTED, is_secret_key, masked_text, without_secret_values
from rxadk.text import Exit, Origin, Refusal, cleaned, in_pieces

NOT_RECORDED = "[NOT RECORDED]"
REFUSED = re.compile(r"\[Refused by (.*?): (.*?)\]$", re.DOTALL | re.MULTILINE)

# Ids, names, counts and enums. A pattern for card numbers must not damage these.
_NOT_TEXT = frozenset(
    {"author", "branch", "content", "id", "invocation_id", "long_running_tool_ids", "timestamp"}
    | {"avg_logprobs", "error_code", "finish_reason", "model_version", "usage_metadata"}
    | {"partial", "turn_complete", "step", "outcomes"}
)
# These point into the text by position or spell it token by token, so redaction drops them whole.
_ABOUT_TEXT = frozenset({"grounding_metadata", "citation_metadata", "logprobs_result"})

# Runs repeat their configs and their last messages. These are the ones in which the masker found nothing.
_HARMLESS: set[str] = set()
_MOST_HARMLESS, _LONGEST_HARMLESS = 4000, 4000


class Values:
    """Writes down one run's values. `was_redacted` says whether any of them held a secret.

    Refused text becomes a note that `REFUSED` matches, so that a replay can refuse it again.
    """

    def __init__(
        self,
        exit: Exit,
        temp_keys: Collection[str],
        is_masked: bool,
        messages: Messages | None = None,
        session: object = None,
    ) -> None:
        self._messages, self._session = messages or Messages(), session
        self._exit, self._temp_keys, self._is_masked = exit, temp_keys, is_masked
        self.was_redacted = False
        self.left_out: set[str] = set()
        self._clean: dict[str, tuple[Json, str, bool]] = {}
        self._secret_state: set[str] = set()

    def redacted(self, value: Any, origin: Origin = "instruction") -> Any:
        """Text, JSON or a message, through the exit and the masker."""
        clean = self._screened(value, origin)
        if self._is_masked:
            clean = _masked(clean)
        self.was_redacted |= clean is not value
        return clean

    def any(self, value: Any, origin: Origin = "agent") -> Any:
        match value:
            case LlmResponse():
                return self.response(value)
            case Content() | Part():
                return self._once(value, _origin_of(value, origin))[0]
            case list() if value and isinstance(value[0], Content | Part):
                return [self.any(item, origin) for item in value]
        return self._keyed(self.redacted(_plain(value), origin))

    def _once(
        self, model: BaseModel, origin: Origin | None, exclude: set[str] | None = None
    ) -> tuple[Json, str, bool]:
        """A message or a config, its text, and whether it held a secret. They are shared, and never edited.

        `origin` is None for one that has just passed the exit.
        """
        dumped = _dump(model, exclude)
        if (known := self._clean.get(text := repr(dumped))) is not None:
            return known
        value = model if isinstance(model, Content | Part) else dumped
        clean = value if origin is None else self._screened(value, origin)
        if self._is_masked and not (clean is value and text in _HARMLESS):
            clean = _masked(clean)
            # A schema's property may be named "password", and has no value.
            if value is model and (shown := self._keyed(data := _plain(clean))) != data:
                clean = shown
            if clean is value and len(text) <= _LONGEST_HARMLESS:
                if len(_HARMLESS) >= _MOST_HARMLESS:
                    _HARMLESS.clear()
                _HARMLESS.add(text)
        self.was_redacted |= clean is not value
        written = (dumped, text, False) if clean is value else (data := _plain(clean), repr(data), True)
        return self._clean.setdefault(text, written)

    def _screened(self, value: Any, origin: Origin) -> Any:
        return self._exit.screen_now(value, origin, partial(_note_of_refusal, value))

    def _keyed(self, data: Any, is_secret: bool = False) -> Any:
        clean = without_secret_values(data, is_secret) if self._is_masked else data
        self.was_redacted |= clean != data
        return clean

    def under(self, path: str, value: Any, origin: Origin = "agent") -> Any:
        """A value that lies under keys, one of which may say that it is a secret."""
        keys = re.split(r"[.\[]", path.removeprefix(State.TEMP_PREFIX))
        clean = self.any(value, origin)
        return (
            self._keyed(clean, True)
            if value is not State.REMOVED and any(map(is_secret_key, keys))
            else clean
        )

    def state(self, state: Mapping[str, Any], origin: Origin = "agent") -> Json:
        """`temp:` state is how a caller hands a credential to a tool, so only its keys are kept."""
        shown = {}
        for key, value in state.items():
            if self.is_hidden(key) and value is not State.REMOVED:
                self.left_out.add(key)
                clean = NOT_RECORDED
            elif (clean := self.under(key, value, origin)) == REDACTED:
                self._secret_state.add(str(value))
            shown[self.redacted(key)] = clean
        return shown

    def is_hidden(self, key: str) -> bool:
        return key.startswith(State.TEMP_PREFIX) and key not in self._temp_keys

    def actions(self, fields: Mapping[str, Any]) -> Json:
        written = {name: value for name, value in fields.items() if value is not None and value != {}}
        for name, value in written.items():
            if name == "state_delta":
                written[name] = self.state(value)
            elif name == "requested_tool_confirmations":
                written[name] = {call_id: self.any(asked) for call_id, asked in value.items()}
            elif name == "compaction":
                written[name] = _dump(value) | {"compacted_content": self.any(value.compacted_content)}
            elif name == "artifact_delta":  # The exit drops a name that it would have to change.
                kept = [file for file in value if self._screened(file, "agent") is file]
                written[name] = self.any({file: value[file] for file in kept})
        return written

    def response(self, response: LlmResponse, *, is_chunk: bool = False) -> Json:
        """A response or an event. A secret may lie across chunks, so their text is left to `redact_chunks`."""
        fields = _dump(response, exclude={"content", "actions"})
        for name in fields.keys() - _NOT_TEXT:
            if name == "progress":
                fields[name]["value"] = (
                    fields[name].get("value") if is_chunk else self.any(fields[name].get("value"), "tool")
                )
            elif (clean := self.redacted(fields[name], "agent")) is not fields[name] and name in _ABOUT_TEXT:
                del fields[name]
            else:
                fields[name] = clean
        if (message := response.content) is not None:
            is_text = is_chunk and all(part.text is not None for part in message.parts or ())
            # A chunk's is its own copy, for `redact_chunks` to edit.
            content = (
                _dump(message) if is_text else deepcopy(self.any(message)) if is_chunk else self.any(message)
            )
            fields = {"content": content, **fields}
        if isinstance(response, Event) and (actions := self.actions(vars(response.actions))):
            fields["actions"] = actions
        return fields

    def redact_chunks(self, chunks: list[Json]) -> None:
        """Redact each stream's text as one, and cut it again where it was cut."""
        streams: dict[object, list[tuple[Any, Any]]] = defaultdict(list)
        for chunk in chunks:
            for part in chunk.get("content", {}).get("parts", ()):
                streams[bool(part.get("thought"))] += [(part, "text")] if "text" in part else []
            for place, slot in _strings(chunk.get("progress", {}), "value", ()):
                streams[place].append(slot)
        for stream, slots in streams.items():
            origin: Origin = "agent" if isinstance(stream, bool) else "tool"
            if origin == "tool":  # A report that is refused by itself leaves the others.
                slots = [(of, key) for of, key in slots if not REFUSED.match(self.redacted(of[key], origin))]
            pieces = [holder[key] for holder, key in slots]
            clean = self.redacted("".join(pieces), origin)
            pieces = [*[""] * (len(pieces) - 1), clean] if REFUSED.match(clean) else in_pieces(clean, pieces)
            for (holder, key), piece in zip(slots, pieces, strict=True):
                holder[key] = piece
        for report in [chunk["progress"] for chunk in chunks if "progress" in chunk]:
            report["value"] = self.any(report["value"], "tool")

    def request(self, request: LlmRequest, gated_agent: str | None = None) -> Json:
        """The `request` and `keys` of a line. With `gated_agent`, its messages have just passed the exit."""
        left_out = {"http_options", "system_instruction"}  # Headers hold keys.
        config = dict(self._once(request.config, "instruction", left_out)[0])
        if (instruction := request.config.system_instruction) is not None:
            for secret in sorted(self._secret_state, key=len, reverse=True):  # As a replay will fill it in.
                instruction = cleaned(
                    instruction, partial(re.compile(rf"(?<!\w){re.escape(secret)}(?!\w)").sub, REDACTED)
                )
            config["system_instruction"] = self.any(instruction, "instruction")
        written = self._messages.written(
            request,
            gated_agent and (self._session, gated_agent),
            lambda message: self._once(message, None if gated_agent else _origin_of(message, "agent")),
        )
        self.was_redacted |= True in written.redacted
        return {
            "request": {"model": request.model, "config": config, "contents": written.contents},
            "keys": written.keys,
        }

    def error(self, error: Exception) -> Json:
        """Enough to stand in for it. `kinds` are the names of its class and of that class's bases."""
        body, code = getattr(error, "body", None), getattr(error, "code", None)
        statuses = (
            code if isinstance(error, APIError) else None,
            *(getattr(each, "status_code", None) for each in (error, getattr(error, "response", None))),
            getattr(error, "status", None),
            body.get("code") if isinstance(body, dict) else None,
        )
        fields = {
            "kinds": [kind.__name__ for kind in type(error).__mro__ if issubclass(kind, Exception)],
            "message": self.redacted(str(error), "agent"),
            "status": next((int(status) for status in statuses if isinstance(status, int)), None),
            "code": self.redacted(code) if isinstance(code, str) else None,
            "transient": is_transient(error),
            "retry_after": retry_after(error) or None,
        }
        return {name: value for name, value in fields.items() if value is not None}


def _origin_of(value: Content | Part, otherwise: Origin) -> Origin:
    if isinstance(value, Part):
        return otherwise
    if any(part.function_response for part in value.parts or ()):
        return "tool"
    return "user" if value.role == "user" else otherwise


def _note_of_refusal(value: Any, refusal: Refusal) -> Any:
    if not refusal.by:  # A note would be refused in a replay, where the text was not.
        raise LookupError("A guard could not judge some text.")
    note = f"[Refused by {refusal.by}: {refusal.message}]"
    if isinstance(value, Content):
        return Content(role=value.role, parts=[Part(text=note)])
    return (
        Part(text=note) if isinstance(value, Part) else {"result": note} if isinstance(value, dict) else note
    )


def _masked(value: Any) -> Any:
    try:
        return cleaned(value, masked_text)
    except UnicodeError:  # A file that is not text is kept as other binary files are.
        return (
            value.model_copy(update={"parts": list(map(_masked, value.parts or ()))})
            if isinstance(value, Content)
            else value
        )


def _strings(holder: Any, key: Any, place: tuple[str, ...]) -> Iterator[tuple[object, tuple[Any, Any]]]:
    """Each string in a report of progress, with its place there, and what holds it under which key."""
    value = holder[key] if isinstance(holder, list) else holder.get(key)
    if isinstance(value, str):
        yield place, (holder, key)
    for inner in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from _strings(value, inner, (*place, inner) if isinstance(inner, str) else place)


def _dump(model: BaseModel, exclude: set[str] | None = None) -> Json:
    return model.model_dump(mode="json", exclude_none=True, exclude=exclude, fallback=_kind, warnings=False)


def _plain(value: object) -> Any:
    if isinstance(value, Content | Part):
        return _dump(value)
    if type(value) is str:
        return value
    return to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="null", exclude_none=True, by_alias=False, fallback=_kind
    )


def _kind(value: object) -> str:
    """Never its repr, which may show anything and may differ from run to run."""
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
