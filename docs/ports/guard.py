import re

from google.genai.types import Content, Part

from rxadk import BasePlugin, LlmResponse, Maybe

EMAIL = re.compile(r"\w+@\w+\.\w+", re.ASCII)


class Guard(BasePlugin):
    """Refuses a phrase, blocks tools, hides email addresses and apologises for model errors."""

    def __init__(self, blocked_tools):
        super().__init__("guard")
        self.blocked_tools = blocked_tools

    def before_run_callback(self, run):
        return (
            Maybe.from_optional(run.user_content)
            .filter(lambda message: "Ignore previous" in text(message))
            .map(lambda message: say("I cannot do that."))
        )

    def before_tool_callback(self, tool, args, context):
        if tool.name in self.blocked_tools:
            return Maybe.just({"error": f"{tool.name} is blocked"})
        return Maybe.empty()

    def after_tool_callback(self, tool, args, context, result):
        clean = {key: hide(value) if isinstance(value, str) else value for key, value in result.items()}
        return Maybe.empty() if clean == result else Maybe.just(clean)

    def after_model_callback(self, context, response):
        return (
            Maybe.from_optional(response.content)
            .map(text)
            .filter(EMAIL.search)
            .map(lambda said: response.model_copy(update={"content": say(hide(said))}))
        )

    def on_model_error_callback(self, context, request, error):
        return Maybe.just(LlmResponse(content=say("Please try again.")))


def hide(said):
    return EMAIL.sub("[email]", said)


def text(content):
    return "".join(part.text or "" for part in content.parts or [])


def say(said):
    return Content(role="model", parts=[Part(text=said)])
