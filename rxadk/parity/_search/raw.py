"""Gives a scenario contents, requests and responses that no usual conversation has, but that the types allow."""

import base64
from collections.abc import Callable, Collection
from enum import Enum
from types import UnionType
from typing import Any, Union, get_args, get_origin

from google.genai.types import GenerateContentConfig, Part
from pydantic import BaseModel

from rxadk.parity._scenarios.scenario import Message
from rxadk.parity._scenarios.turn import JavaResponse, Turn
from rxadk.parity._search.values import Json, Values, places

_KINDS_OF_PART = {"text": 4, "function_call": 2, "function_response": 3, "inline_data": 1.5, "file_data": 1}
_KINDS_OF_PART |= {"executable_code": 0.3, "code_execution_result": 0.3}
# A part mostly has these, whether or not the plugin reads them.
_USUAL = {"name", "args", "response", "id", "mime_type", "data", "file_uri", "code", "output", "key"}
# The runtime fills these, and the two languages give them other forms.
_NOT_SET = {"content", "tools", "system_instruction", "http_options", "response_schema"}
_DEEPEST = 4


class RawWriter:
    def __init__(self, values: Values, hooks: Collection[str]) -> None:
        self._values, self._random, self._chance = values, values.random, values.chance
        self._message_chance = 0.5 if "on_user_message" in hooks else 0.15
        self._request_chance = 0.7 * any("model" in hook and hook != "after_model" for hook in hooks)
        self._reply_chance = 0.5 if {"after_model", "on_event"} & {*hooks} else 0.1

    def roughen(self, scenario: Json) -> None:
        if "tool_confirmation" in self._values.vocabulary.members and self._chance(0.7):
            payload = self._values.mapping() if self._chance(0.5) else None
            scenario["confirmation"] = {"confirmed": self._chance(0.5), "payload": payload}
        for message in scenario.setdefault("messages", [{"text": "hi"}]):
            if self._chance(self._message_chance):
                said = Message.model_validate(message).content
                message.update(raw=self._content(said), text=None, parts=[])
            if self._chance(self._request_chance):
                message["request"] = self._request()
        agents = [holder for holder, key, is_data in places(scenario) if key == "turns" and not is_data]
        for turn in (turn for agent in agents for turn in agent["turns"]):
            for chunk in turn.get("chunks", ()):
                if self._chance(self._reply_chance):
                    chunk["raw"] = self._response({"role": "model", "parts": [{"text": chunk["text"]}]})
            if "error" not in turn and self._chance(self._reply_chance):
                whole = [{}, *Turn.model_validate(turn).responses][-1]
                turn["raw"] = self._response(whole.get("content") or self._said("model"))

    def _said(self, role: str) -> Json:
        return {"role": role, "parts": [{"text": self._values.text()}]}

    def _request(self) -> Json:
        history = []
        for _ in range(self._values.whole_number(12) + self._chance(0.7)):
            history.append(self._said("user"))
            while self._chance(0.3):
                history.append({"role": "model", "parts": self._parts("function_call")})
                history.append({"role": "user", "parts": self._parts("function_response")})
            history.append(self._said("model"))
        history = history[:-1] if self._chance(0.8) else history
        share = self._random.choice([0.1, 0.4, 0.9])
        config = self._fields(GenerateContentConfig) if self._chance(0.5) else {}
        if "http_options" in self._values.vocabulary.members and self._chance(0.7):
            config["httpOptions"] = self._http_options()
        return {
            "contents": [self._content(each) if self._chance(share) else each for each in history],
            "model": self._values.near_word() if self._chance(0.5) else None,
            "config": config | ({"systemInstruction": None} if self._chance(0.2) else {}),
        }

    def _http_options(self) -> Json:
        """Of the fields that both languages have. The scripted model sends nothing anywhere."""
        values = self._values
        headers = {values.key(): values.word() for _ in range(self._random.randint(0, 3))}
        fields = {"headers": headers, "timeout": values.tokens()}
        options = fields | {"baseUrl": values.word(), "apiVersion": values.word()}
        return {name: value for name, value in options.items() if self._chance(0.6)}

    def _response(self, content: Json) -> Json:
        fields = self._fields(JavaResponse) if self._chance(0.7) else {}
        return fields | {"content": None if self._chance(0.1) else self._content(content)}

    def _content(self, usual: Json) -> Json:
        """`usual` with another role or none, and with other parts among its own or none."""
        role, parts = usual.get("role"), list(usual.get("parts") or ()) if self._chance(0.75) else []
        if self._chance(0.35):
            role = self._random.choice([None, None, None, "user", "model", "USER", self._values.near_word()])
        for _ in range(self._values.weighted({0: 3 if parts else 9, 1: 5, 2: 2})):
            parts.insert(
                self._random.randint(0, len(parts)), self._part(self._values.weighted(_KINDS_OF_PART))
            )
        content = {"role": role, "parts": parts if parts or self._chance(0.5) else None}
        return {name: value for name, value in content.items() if value is not None}

    def _parts(self, kind: str) -> list[Json]:
        return [self._part(kind) for _ in range(1 + self._chance(0.3))]

    def _part(self, kind: str) -> Json:
        if self._chance(0.08):  # None of the kinds, or several.
            return self._fields(Part) if self._chance(0.5) else {}
        field = Part.model_fields[kind]
        part = {field.alias or kind: self._value(field.annotation, kind, 1)}
        if kind == "text" and self._chance(0.35):
            part["thought"] = self._chance(0.7)
        return part | ({"thoughtSignature": "AQID"} if self._chance(0.1) else {})

    def _fields(self, model: type[BaseModel], depth: int = 0) -> Json:
        """Mostly those that the plugin or its port names. The others show whether a copy is whole."""
        named, share = self._values.vocabulary.members | _USUAL, self._random.choice([0.4, 0.8, 0.95])
        fields = {}
        for name, field in model.model_fields.items():
            is_simple = depth == 0 and field.annotation in (str | None, int | None, bool | None)
            # Python would fill in a default where Java has nothing.
            chance = 1 if field.default is not None else share if name in named else 0.2 * is_simple
            if name not in _NOT_SET and self._chance(chance):
                fields[field.alias or name] = self._value(field.annotation, name, depth + 1)
        return {name: value for name, value in fields.items() if value is not None}

    def _value(self, kind: Any, name: str, depth: int) -> Any:
        values = self._values
        if get_origin(kind) in (Union, UnionType):
            return self._value(get_args(kind)[0], name, depth)
        if get_origin(kind) is list:
            items = (self._value(get_args(kind)[0], name, depth) for _ in range(values.whole_number(4)))
            return [item for item in items if item is not None]
        if get_origin(kind) is dict:
            return values.mapping() if get_args(kind)[1] is Any else {values.key(): values.word()}
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return self._fields(kind, depth) if depth < _DEEPEST else None
        if isinstance(kind, type) and issubclass(kind, Enum):
            named = values.vocabulary.members | {word.lower() for word in values.vocabulary.words}
            return values.weighted({each.value: 10 if each.name.lower() in named else 1 for each in kind})
        if kind is str and self._chance(0.1):
            return ""
        if kind is str:
            return (
                values.mime_type()
                if name == "mime_type"
                else values.text()
                if name == "text"
                else values.near_word()
            )
        if kind is bytes:
            return base64.b64encode(b"\xfb" * values.whole_number(20_000)).decode()
        simple: dict[type, Callable[[], object]] = {
            bool: lambda: self._chance(0.6),
            int: values.tokens,
            float: lambda: values.whole_number(8) / 4,
        }
        return simple[kind]() if kind in simple else None
