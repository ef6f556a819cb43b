"""What OpenAI, or a server that copies its API, refuses. It is from other clients' sources and public reports.

The rules that contradict each other go by the model's name: `deepseek...`, `gemini-3...`, `mistral...`, `gpt-5...`.
"""

import itertools
import json
import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def refusals(body):
    """Each reason for which the service would answer 400."""
    model, messages = body["model"], body["messages"]
    messages = messages[1:] if messages and messages[0]["role"] == "system" else messages
    if not messages or messages[0]["role"] != "user" or messages[-1]["role"] == "assistant":
        yield "The conversation must start with the user, and must not end with the assistant."
    yield from about_order(model, messages)
    for message in messages:
        yield from about_calls(model, message)
    for tool in body.get("tools", ()):
        if not NAME.fullmatch(tool["function"]["name"]):
            yield "Invalid tools[].function.name."
        yield from about_schema(tool["function"]["parameters"])
    answer = body.get("response_format", {})
    if "json_schema" in answer and model.startswith("deepseek"):
        yield "This response_format type is unavailable now."
    elif "json_schema" in answer:
        yield from about_schema(answer["json_schema"]["schema"])
    elif answer and "json" not in json.dumps(body["messages"]).lower():
        yield "messages must contain the word 'json' to use json_object."
    if "max_tokens" in body and re.match(r"gpt-5|o\d", model):
        yield "Unsupported parameter: max_tokens. Use max_completion_tokens."


def about_order(model, messages):
    for before, role in itertools.pairwise(message["role"] for message in messages):
        if before == role != "tool" or role not in ("user", "assistant", "tool"):
            yield "Conversation roles must alternate user/assistant/user/assistant/..."
        if (before, role) == ("tool", "user") and model.startswith("mistral"):
            yield "Unexpected role 'user' after role 'tool'."
    waiting = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif message["role"] == "tool" or waiting:
            yield "Each tool call must be followed by one tool message with its id."
        else:
            waiting = [call["id"] for call in message.get("tool_calls", ())]


def about_calls(model, message):
    calls = message.get("tool_calls", ())
    if not (calls or message["content"]):
        yield "A message must have content or tool_calls."
    id_form = r"[A-Za-z0-9]{9}" if model.startswith("mistral") else r".{1,40}"
    if len({call["id"] for call in calls if re.fullmatch(id_form, call["id"])}) < len(calls):
        yield "A tool call's id is repeated or has the wrong form."
    if not all(NAME.fullmatch(call["function"]["name"]) for call in calls):
        yield "Invalid tool_calls[].function.name."
    if calls and model.startswith("deepseek") and "reasoning_content" not in message:
        yield "The reasoning_content in thinking mode must be passed back."
    if calls and model.startswith("gemini-3") and "extra_content" not in calls[0]:
        yield "Function call is missing a thought_signature."
    extras = {key for each in (message, *calls) for key in each} & {
        "reasoning",
        "reasoning_content",
        "reasoning_details",
        "extra_content",
    }
    if extras and model.startswith("mistral"):
        yield "Extra inputs are not permitted."


def about_schema(schema):
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        yield "A schema must have type 'object' and no anyOf, oneOf, allOf, enum or not at the top level."
    elif "properties" not in schema:
        yield "Object schema missing properties."
    if any(each.get("type") == "array" and "items" not in each for each in objects_in(schema)):
        yield "Array schema missing items."


def objects_in(value):
    if isinstance(value, dict):
        return [value, *objects_in(list(value.values()))]
    return [each for item in value for each in objects_in(item)] if isinstance(value, list) else []
