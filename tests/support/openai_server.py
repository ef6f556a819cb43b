"""A scripted chat completions server on loopback. Its script is that of `gemini_server`."""

from rxadk.models import OpenAICompatible
from tests.support import openai_rules
from tests.support.gemini_server import LoopbackServer

DONE = b"[DONE]"


def completion(content=None, *, finish="stop", usage=None, **message):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    return {"model": "served", "choices": [choice], "usage": usage}


def delta(content=None, *, finish=None, **fields):
    return {"choices": [{"index": 0, "finish_reason": finish, "delta": {"content": content, **fields}}]}


def tool_call(name=None, arguments="", **fields):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **fields}


class OpenAIServer(LoopbackServer):
    def model(self, name="local", **options):
        return OpenAICompatible(name, base_url=f"{self.url}/v1", **options)

    def refusals(self, request):
        return openai_rules.refusals(request.body)

    def too_long_error(self, tokens):
        message = (
            f"This model's maximum context length is {self.window} tokens. However, your messages resulted in "
            f"{tokens} tokens. Please reduce the length of the messages."
        )
        return {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}

    def is_streaming(self, request):
        return request.body.get("stream", False)
