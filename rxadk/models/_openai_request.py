"""From an `LlmRequest` to the body of a chat completion request."""

import logging
import re

from rxadk.data import LlmRequest
from rxadk.models._openai_messages import chat_messages
from rxadk.models._openai_tools import ChatTools
from rxadk.models._schemas import Json, answer_schema, needs_wrapping, with_object_root

logger = logging.getLogger("rxadk")

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
_UNDERSTOOD = {
    *_SETTINGS,
    *("system_instruction", "tools", "tool_config", "http_options"),
    *("response_mime_type", "response_schema", "response_json_schema"),
}
_OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com|.+\.openai\.azure\.com")
_REFUSES_MAX_TOKENS = re.compile(r"gpt-([5-9]|[1-2]\d)|o\d")


class ChatRequest:
    """One request to `model`, and what its reply needs to undo the mapping."""

    def __init__(self, request: LlmRequest, model: str) -> None:
        self.model, self.tools = model, ChatTools(request.config)
        self._request, self._schema = request, answer_schema(request.config)
        self.answer_is_wrapped = bool(self._schema and needs_wrapping(self._schema))

    def body(self, host: str) -> Json:
        """Everything but the model's name and the choice to stream."""
        given = {name: value for name, value in vars(self._request.config).items() if value is not None}
        if ignored := sorted(given.keys() - _UNDERSTOOD):
            logger.warning("An OpenAI-compatible model has no %s, so that is not sent.", " or ".join(ignored))
        settings = {key: given[name] for name, key in _SETTINGS.items() if name in given}
        if "max_tokens" in settings and (
            _OPENAI_HOST.fullmatch(host) or _REFUSES_MAX_TOKENS.match(self.model)
        ):
            settings["max_completion_tokens"] = settings.pop(
                "max_tokens"
            )  # Many others know only the old name.
        return {"messages": self._messages(), **settings, **self.tools.fields(), **self._response_format()}

    def _messages(self) -> list[Json]:
        instruction = self._request.instruction_text
        if self._wants_any_json() and "json" not in instruction.lower():  # OpenAI insists on the word.
            instruction = f"{instruction}\n\nAnswer in JSON.".lstrip()
        system = [{"role": "system", "content": instruction}] if instruction else []
        return system + chat_messages(self._request.peek_contents(), self.model, self.tools)

    def _wants_any_json(self) -> bool:
        return not self._schema and self._request.config.response_mime_type == "application/json"

    def _response_format(self) -> Json:
        if self._schema:
            schema = {"name": "answer", "schema": with_object_root(self._schema)}
            return {"response_format": {"type": "json_schema", "json_schema": schema}}
        return {"response_format": {"type": "json_object"}} if self._wants_any_json() else {}
