"""A run's values as JSON, with the app's redaction applied."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from google.genai.errors import APIError
from google.genai.types import Content, Part
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rxadk import Event, LlmRequest, LlmResponse
from rxadk.data import State
from rxadk.models import is_transient, retry_after

Json = dict[str, Any]

NOT_RECORDED = "[NOT RECORDED]"

# Ids, names, counts and enums. A pattern for card numbers must not damage these.
_NOT_TEXT = frozenset(
    {"author", "branch", "content", "id", "invocation_id", "long_running_tool_ids", "timestamp"}
    | {"avg_logprobs", "error_code", "finish_reason", "model_version", "usage_metadata"}
    | {"partial", "turn_complete"}
)
# These point into the text by position or spell it token by token, so redaction drops them whole.
_ABOUT_TEXT = frozenset({"grounding_metadata", "citation_metadata", "logprobs_result"})


class Values:
    """Writes down one run's values. `was_redacted` says whether any of them held a secret."""

    def __init__(self, redactions: Sequence[Callable[[Any], Any]], temp_keys: Collection[str]) -> None:
        self._redactions, self._temp_keys = redactions, temp_keys
        self.was_redacted = False
        self.left_out: set[str] = set()
        self._clean: dict[str, Json] = {}

    def redacted(self, value: Any) -> Any:
        original = value
        for redact in self._redactions:
            value = redact(value)
        self.was_redacted |= value is not original
        return value

    def any(self, value: Any) -> Any:
        match value:
            case LlmResponse():
                return self.response(value)
            case Content() | Part():
                return self._once(_dump(value), value)
            case list() if value and isinstance(value[0], Content | Part):
                return [self.any(item) for item in value]
        return self.redacted(_plain(value))

    def _once(self, dumped: Json, value: Any) -> Json:
        """`value` redacted, as JSON. A run shows each message several times, so the results are shared."""
        if (key := repr(dumped)) not in self._clean:
            if (clean := self.redacted(value)) is not value:
                dumped = _dump(clean) if isinstance(clean, BaseModel) else clean
            self._clean[key] = dumped
        return self._clean[key]

    def state(self, state: Mapping[str, Any]) -> Json:
        """`temp:` state is how a caller hands a credential to a tool, so only its keys are kept."""
        hidden = {key for key, value in state.items() if self.is_hidden(key) and value is not State.REMOVED}
        self.left_out |= hidden
        shown: Json = self.any({key: NOT_RECORDED if key in hidden else state[key] for key in state})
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
            else:
                written[name] = self.any(value) if name == "artifact_delta" else value
        return written

    def response(self, response: LlmResponse, *, is_chunk: bool = False) -> Json:
        """A response or an event. A secret may lie across chunks, so their text is left to `redact_chunks`."""
        fields = _dump(response, exclude={"content", "actions"})
        for name in fields.keys() - _NOT_TEXT:
            if name == "progress":
                fields[name]["value"] = self.redacted(fields[name].get("value"))
            elif (clean := self.redacted(fields[name])) is not fields[name] and name in _ABOUT_TEXT:
                del fields[name]
            else:
                fields[name] = clean
        if (message := response.content) is not None:
            if is_chunk:  # Its own copy, for `redact_chunks` to edit.
                is_text = all(part.text is not None for part in message.parts or ())
                content = _dump(message if is_text else self.redacted(message))
            else:
                content = self.any(message)
            fields = {"content": content, **fields}
        if isinstance(response, Event) and (actions := self.actions(vars(response.actions))):
            fields["actions"] = actions
        return fields

    def redact_chunks(self, chunks: list[Json]) -> None:
        """Redact the chunks' text as one, and cut it again into pieces of the same lengths."""
        parts = [
            part for chunk in chunks for part in chunk.get("content", {}).get("parts", ()) if "text" in part
        ]
        for is_thought in (True, False):
            pieces = [part for part in parts if bool(part.get("thought")) is is_thought]
            whole = "".join(part["text"] for part in pieces)
            if pieces and (rest := self.redacted(whole)) != whole:
                for part in pieces:
                    length = len(rest if part is pieces[-1] else part["text"])
                    part["text"], rest = rest[:length], rest[length:]

    def request(self, request: LlmRequest) -> Json:
        dumped = _dump(request.config, exclude={"http_options", "system_instruction"})  # Headers hold keys.
        config = dict(self._once(dumped, dumped))
        if (instruction := request.config.system_instruction) is not None:
            config["system_instruction"] = self.any(instruction)
        return {
            "model": request.model,
            "config": config,
            "contents": [self.any(each) for each in request.peek_contents()],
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
            "message": self.redacted(str(error)),
            "status": next((int(status) for status in statuses if isinstance(status, int)), None),
            "code": self.redacted(code) if isinstance(code, str) else None,
            "transient": is_transient(error),
            "retry_after": retry_after(error) or None,
        }
        return {name: value for name, value in fields.items() if value is not None}


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items or characters the two have in common at their start."""
    differing = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _dump(model: BaseModel, exclude: set[str] | None = None) -> Json:
    return model.model_dump(mode="json", exclude_none=True, exclude=exclude, fallback=_kind, warnings=False)


def _plain(value: object) -> Any:
    if type(value) is str:
        return value
    return to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="null", exclude_none=True, by_alias=False, fallback=_kind
    )


def _kind(value: object) -> str:
    """Never its repr, which may show anything and may differ from run to run."""
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
