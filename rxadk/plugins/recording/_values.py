"""A run's values as JSON, through the exit and the masker."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from functools import partial
from itertools import groupby, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from google.genai.errors import APIError
from google.genai.types import Content, Part
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rxadk import Context, Event, LlmRequest, LlmResponse
from rxadk.data import State
from rxadk.models import is_transient, retry_after
from rxadk.plugins.recording._format import Json
from rxadk.plugins.recording._messages import LastRequests, Written
from rxadk.plugins.telemetry._masking import REDACTED, is_secret_key, masked_text, without_secret_values
from rxadk.text import WITHHELD, Exit, Origin, Refusal, cleaned, in_pieces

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
_HASH = "rxadk_sent"  # Of a user's message. A short secret could be guessed from it.
_LONGEST_WORD = 15
_NOT_IN_A_CONFIG = {"http_options", "system_instruction"}  # Headers hold keys.

# Runs repeat their instructions, configs and last messages. These are values in which the masker found nothing.
_HARMLESS: set[str] = set()
_MOST_HARMLESS, _LONGEST_HARMLESS = 1000, 30_000


class _Piece(NamedTuple):
    """Where one string of a stream is, and what the caller got for it if it is in a report."""

    holder: Any
    key: Any
    sent: str | None = None

    @property
    def text(self) -> str:
        return str(self.holder[self.key])


class Values:
    """Writes down one run's values. `was_redacted` says whether any of them held a secret.

    Refused text becomes a note that `REFUSED` matches, so that a replay can refuse it again.
    """

    def __init__(
        self, exit: Exit, temp_keys: Collection[str], is_masked: bool, last_requests: LastRequests
    ) -> None:
        self._last_requests = last_requests
        self._exit, self.temp_keys, self.is_masked = exit, temp_keys, is_masked
        self.was_redacted = False
        self.left_out: set[str] = set()
        self._written: dict[str, Written] = {}
        self._secret_state: set[str] = set()
        self.given_state: Json = {}  # What the caller and the tools wrote. A replay has only its recorded form.

    def any(self, value: Any, origin: Origin = "agent") -> Any:
        """Text, data, a message or a response."""
        if type(value) not in (str, dict):
            if isinstance(value, LlmResponse):
                return self.response(value)
            if isinstance(value, Content | Part):
                return self._once(_dump(value), _origin_of(value, origin), value).data
            if isinstance(value, list) and value and isinstance(value[0], Content | Part):
                return [self.any(item, origin) for item in value]
        return self._once(_plain(value), origin).data

    def _once(
        self, data: Any, origin: Origin | None, message: Content | Part | None = None, is_schema: bool = False
    ) -> Written:
        """A run shows a value several times, so the results are shared, and never edited.

        `origin` is None for one that has just passed the exit. `data` may be the JSON of a `message`.
        """
        text = f"{type(message).__name__} {is_schema} {data!r}"
        if (known := self._written.get(text)) and origin in (None, known.origin):
            return known
        value = data if message is None else message
        clean = self._exit.screen_now(value, origin, partial(_as_note, value)) if origin and data else value
        if self.is_masked and not (clean is value and text in _HARMLESS):
            clean = _masked(clean)
            shown = data if clean is value else _plain(clean)
            # A schema's property may be named "password", and has no value.
            if not is_schema and (keyed := without_secret_values(shown)) != shown:
                clean = keyed
            if clean is value and len(text) <= _LONGEST_HARMLESS:
                if len(_HARMLESS) >= _MOST_HARMLESS:
                    _HARMLESS.clear()
                _HARMLESS.add(text)
        if clean is value:
            known = self._written[text] = Written(data, text, False, origin)
        else:
            known = self._written[text] = Written(data := _plain(clean), repr(data), True, origin)
            self.was_redacted = True
        return known

    def under(self, path: str, value: Any, origin: Origin = "agent") -> Any:
        """A value that lies under keys, one of which may say that it is a secret."""
        keys, clean = re.split(r"[.\[]", path.removeprefix(State.TEMP_PREFIX)), self.any(value, origin)
        if not self.is_masked or value is State.REMOVED or not any(map(is_secret_key, keys)):
            return clean
        self.was_redacted |= (hidden := without_secret_values(clean, True)) != clean
        return hidden

    def state(self, state: Mapping[str, Any], origin: Origin = "agent") -> Json:
        """`temp:` state is how a caller hands a credential to a tool, so only its keys are kept."""
        shown = {}
        for key, value in state.items():
            if self.is_hidden(key) and value is not State.REMOVED:
                self.left_out.add(key)
                clean = NOT_RECORDED
            elif (clean := self.under(key, value, origin)) == REDACTED:
                self._secret_state.add(str(value))
            shown[self.any(key, "instruction")] = clean
        return shown

    def is_hidden(self, key: str) -> bool:
        return key.startswith(State.TEMP_PREFIX) and key not in self.temp_keys

    def actions(self, fields: Mapping[str, Any]) -> Json:
        written = {name: value for name, value in fields.items() if value is not None and value != {}}
        for name, value in written.items():
            if name == "state_delta":
                written[name] = self.state(value)
            elif name == "requested_tool_confirmations":
                written[name] = {call_id: self.any(asked) for call_id, asked in value.items()}
            elif name == "compaction":
                written[name] = _dump(value) | {"compacted_content": self.any(value.compacted_content)}
            elif name == "artifact_delta":
                written[name] = self.any(value)
        return written

    def response(self, response: LlmResponse, *, is_chunk: bool = False) -> Json:
        """A response or an event. A secret may lie across chunks, so their text is left to `redact_chunks`."""
        fields = _dump(response, exclude={"actions"})
        for name in fields.keys() - _NOT_TEXT:
            if name == "progress":
                if not is_chunk:
                    fields[name]["value"] = self.any(fields[name].get("value"), "tool")
            elif name not in _ABOUT_TEXT:
                fields[name] = self.any(fields[name])
            elif self._once(fields[name], "agent", is_schema=True).was_redacted:
                del fields[name]
        message = response.content
        if message and not (is_chunk and all(part.text is not None for part in message.parts or ())):
            content = self._once(fields["content"], _origin_of(message, "agent"), message)
            fields["content"] = deepcopy(content.data) if is_chunk else content.data  # Chunks are edited.
            if content.was_redacted and _HASH in fields.get("custom_metadata", ()):
                fields["custom_metadata"] = fields["custom_metadata"] | {_HASH: REDACTED}
        if isinstance(response, Event) and (actions := self.actions(vars(response.actions))):
            fields["actions"] = actions
        return fields

    def redact_chunks(self, chunks: list[Json], sent: Mapping[str, Json]) -> None:
        """Redact each stream's text as one, and cut it again. `sent` has the reports that the caller got, by id."""
        streams: dict[object, list[_Piece]] = defaultdict(list)
        for chunk in chunks:
            for part in chunk.get("content", {}).get("parts", ()):
                streams[bool(part.get("thought"))] += [_Piece(part, "text")] if "text" in part else []
            got = (of[key] for _, (of, key) in _strings(sent.get(chunk.get("id", ""), {}), "value", ()))
            for place, slot in _strings(chunk.get("progress", {}), "value", ()):
                streams[place].append(_Piece(*slot, next(got, None)))
        for stream, pieces in streams.items():
            if isinstance(stream, bool):
                self._redact(pieces, "agent")
            else:
                self._redact(self._unrefused(pieces), "tool")
        for report in [chunk["progress"] for chunk in chunks if "progress" in chunk]:
            report["value"] = self.any(report.get("value"), "tool")

    def _unrefused(self, pieces: list[_Piece]) -> list[_Piece]:
        """The others become notes. A refusal also takes the reports that were held back with the refused one."""
        for is_withheld, group in groupby(pieces, lambda piece: piece.sent == WITHHELD):
            held = list(group)
            if is_withheld and REFUSED.match(note := self.any("".join(each.text for each in held), "tool")):
                for each in held:
                    each.holder[each.key] = note
        return [each for each in pieces if not REFUSED.match(self.any(each.text, "tool"))]

    def _redact(self, pieces: list[_Piece], origin: Origin) -> None:
        texts = [each.text for each in pieces]
        sent = [str(each.sent) for each in takewhile(lambda each: each.sent is not None, pieces)]
        if REFUSED.match(clean := self.any("".join(texts), origin)):
            texts = [*[""] * (len(texts) - 1), clean]
        elif clean != "".join(texts):
            start, rest = "".join(sent), texts[len(sent) :]
            is_as_sent = clean.startswith(start) if rest else clean == start  # Else a hook edited them.
            texts = sent + in_pieces(clean[len(start) :], rest) if is_as_sent else in_pieces(clean, texts)
        for piece, text in zip(pieces, texts, strict=True):
            piece.holder[piece.key] = text

    def schema(self, model: BaseModel, **options: Any) -> Json:
        return dict(self._once(_dump(model, **options), "instruction", is_schema=True).data)

    def request(self, request: LlmRequest, gated: Context | None = None) -> Json:
        """The `request` and `keys` of a line. `gated` is its step, if its messages have just passed the exit."""
        config = self.schema(request.config, exclude=_NOT_IN_A_CONFIG)
        if (instruction := request.config.system_instruction) is not None:
            notes = self._unwritten_state(str(getattr(gated.agent, "instruction", "")) if gated else "")
            for secret in sorted(notes, key=len, reverse=True):  # As a replay will fill it in.
                found = re.compile(rf"(?<!\w){re.escape(secret)}(?!\w)")
                instruction = cleaned(instruction, partial(found.sub, notes[secret]))
            config["system_instruction"] = self.any(instruction, "instruction")

        def write(message: Content) -> Written:
            return self._once(_dump(message), None if gated else _origin_of(message, "agent"), message)

        place = gated and (gated.user_id, gated.invocation_context.session_id, gated.agent_name)
        written, keys = self._last_requests.messages(request, place, write)
        self.was_redacted |= True in map(attrgetter("was_redacted"), written)
        contents = list(map(attrgetter("data"), written))
        return {"request": {"model": request.model, "config": config, "contents": contents}, "keys": keys}

    def _unwritten_state(self, template: str) -> dict[str, str]:
        """Values that an instruction may hold, and their notes. A short one may just be one of its own words."""
        hidden = {key: str(value) for key, value in self.given_state.items() if self.is_hidden(key)}
        used = [
            text for key, text in hidden.items() if text and (key in template or len(text) > _LONGEST_WORD)
        ]
        return dict.fromkeys(used, NOT_RECORDED) | dict.fromkeys(self._secret_state, REDACTED)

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
            "message": self.any(str(error)),
            "status": next((int(status) for status in statuses if isinstance(status, int)), None),
            "code": self.any(code, "instruction") if isinstance(code, str) else None,
            "details": self.any(error.details) if isinstance(error, APIError) else None,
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


def _as_note(value: Any, refusal: Refusal) -> Any:
    if not refusal.by:  # A note would be refused in a replay, where the text was not.
        raise LookupError("A guard could not judge some text.")
    note = f"[Refused by {refusal.by}: {refusal.message}]"
    if isinstance(value, Content):
        return Content(role=value.role, parts=[Part(text=note)])
    if isinstance(value, Part):
        return Part(text=note)
    return {"result": note} if isinstance(value, dict) else note


def _masked(value: Any) -> Any:
    try:
        return cleaned(value, masked_text)
    except UnicodeError:  # A file that is not text is kept as other binary files are.
        if not isinstance(value, Content):
            return value
        return value.model_copy(update={"parts": list(map(_masked, value.parts or ()))})


def _strings(holder: Any, key: Any, place: tuple[str, ...]) -> Iterator[tuple[object, tuple[Any, Any]]]:
    """Each string in a report of progress, with its place there, and what holds it under which key."""
    value = holder[key] if isinstance(holder, list) else holder.get(key)
    if isinstance(value, str):
        yield place, (holder, key)
    for inner in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from _strings(value, inner, (*place, inner) if isinstance(inner, str) else place)


def _dump(model: BaseModel, **options: Any) -> Json:
    return model.model_dump(mode="json", exclude_none=True, fallback=_kind, warnings=False, **options)


def _plain(value: object) -> Any:
    if type(value) is str:
        return value
    return to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="null", exclude_none=True, by_alias=False, fallback=_kind
    )


def _kind(value: object) -> str:
    """Never its repr, which may show anything and may differ from run to run."""
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
