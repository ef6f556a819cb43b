"""From an `LlmRequest` to the body of a chat completion request."""

import re

from google.genai import types

from rxadk.data import LlmRequest
from rxadk.models._conversation import instruction_parts
from rxadk.models._openai_messages import chat_messages
from rxadk.models._openai_settings import chat_settings
from rxadk.models._openai_tools import ChatTools
from rxadk.models._schemas import Json, answer_schema, asking_for_json, needs_wrapping, with_object_root

_OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com|.+\.openai\.azure\.com")
_REFUSES_MAX_TOKENS = re.compile(r"gpt-([5-9]|[1-2]\d)|o\d")
# DeepSeek, Z.ai and Moonshot have only a JSON mode. These are their hosts, and the names that they serve.
_HOST_WITHOUT_SCHEMAS = re.compile(r"api\.(deepseek\.com|z\.ai|moonshot\.(ai|cn))|open\.bigmodel\.cn")
_MODEL_WITHOUT_SCHEMAS = re.compile(
    r"((deepseek|zai|moonshot)/)?(deepseek-(chat|reasoner|flash|v\d)|glm-\d|kimi-|moonshot-)[^:]*"
)


class ChatRequest:
    """One request to `model`, and what its reply needs to undo the mapping."""

    def __init__(self, request: LlmRequest, model: str) -> None:
        self.model = model
        self.tools = ChatTools(request.config)
        self.options = types.HttpOptions.model_validate(request.config.http_options or {})
        self._request = request
        self._schema = answer_schema(request.config)
        self.answer_is_wrapped = bool(self._schema and needs_wrapping(self._schema))

    def body(self, host: str) -> Json:
        """Everything but the model's name and the choice to stream."""
        settings = chat_settings(self._request.config, self.model)
        # Many other servers know only the old name.
        if "max_tokens" in settings and (
            _OPENAI_HOST.fullmatch(host) or _REFUSES_MAX_TOKENS.match(self.model)
        ):
            settings["max_completion_tokens"] = settings.pop("max_tokens")
        extras = dict(self.options.extra_body or {})
        answer_format = extras.pop("response_format", self._response_format(host))
        if answer_format:
            settings["response_format"] = answer_format
        return {"messages": self._messages(answer_format or {}), **settings, **self.tools.fields(), **extras}

    def _response_format(self, host: str) -> Json | None:
        refuses_schemas = _HOST_WITHOUT_SCHEMAS.fullmatch(host) or _MODEL_WITHOUT_SCHEMAS.fullmatch(
            self.model
        )
        if self._schema and not refuses_schemas:
            schema = {"name": "answer", "schema": with_object_root(self._schema)}
            return {"type": "json_schema", "json_schema": schema}
        return {"type": "json_object"} if self._wants_json() else None

    def _wants_json(self) -> bool:
        return bool(self._schema) or self._request.config.response_mime_type == "application/json"

    def _messages(self, answer_format: Json) -> list[Json]:
        parts = instruction_parts(self._request)
        if any(part.text is None for part in parts):
            raise ValueError("An OpenAI-compatible model's instruction is text. Put files in a message.")
        texts = [part.text for part in parts if part.text]
        # OpenAI's JSON mode also insists on finding the word "JSON" here.
        if self._wants_json() and "json_schema" not in answer_format:
            texts.append(asking_for_json(self._schema and with_object_root(self._schema)))
        system = [{"role": "system", "content": "\n\n".join(texts)}] if texts else []
        return system + chat_messages(self._request.peek_contents(), self.model, self.tools)
