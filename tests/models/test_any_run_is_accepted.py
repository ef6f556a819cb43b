"""Random agents, plugins and failures never produce a request that a strict stand-in refuses."""

import json
import os
import random

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    BasePlugin,
    FunctionTool,
    InMemoryRunner,
    LlmAgent,
    LlmResponse,
    LoopAgent,
    ParallelAgent,
    RunConfig,
    SequentialAgent,
    StreamingMode,
)
from rxadk.plugins import ContextFilterPlugin, FallbackPlugin, GlobalInstructionPlugin, RetryPlugin
from tests.support.gemini_server import CUT, GeminiServer, Status, reply
from tests.support.models import calling, result
from tests.support.openai_server import DONE, OpenAIServer, completion, delta, tool_call

pytest.importorskip("openai")
SEEDS = int(os.environ.get("RXADK_MODEL_SEEDS", 40))
BUGS = AssertionError | AttributeError | IndexError | TypeError


def describe() -> dict:
    return {"pet": {"$ref": "#/$defs/Pet"}}


def fail(pair: tuple[int, str] | None = None) -> dict:
    raise KeyError("scripted")


class Meddler(BasePlugin):
    """Trims and adds to requests, and answers with calls of its own."""

    def __init__(self, dice):
        super().__init__("meddler")
        self.dice = dice

    def before_model_callback(self, callback_context, llm_request):
        contents, dice = llm_request.contents, self.dice
        place = dice.randrange(len(contents) + 1)
        match dice.choice([0, 1, 2, 3, 4, 4, 4, 5, 5, 5]):
            case 0:
                del contents[:place]
            case 1:
                del contents[place : place + 1]
            case 2:
                contents.insert(place, odd_message(dice))
            case 3:
                return LlmResponse(content=odd_message(dice))
            case 4 if "describe" in llm_request.tools_dict:
                return LlmResponse(content=types.ModelContent([calling("describe")]))
        return None

    def on_tool_error_callback(self, tool, tool_args, tool_context, error):
        return {"error": "Try again."} if self.dice.random() < 0.7 else None


def odd_message(dice):
    parts = [types.Part(text="note"), types.Part(text=""), types.Part(text="hm", thought=True)]
    parts += [calling("describe"), calling("no such tool", "1"), result("describe", "1"), result("lost")]
    role = dice.choice(["user", "model", "model", "tool", None])
    return types.Content(role=role, parts=dice.choices(parts, k=dice.randrange(3)))


def random_agent(dice, models, name="a", depth=0):
    if depth < 2 and dice.random() < 0.35:
        children = [random_agent(dice, models, name + letter, depth + 1) for letter in "xy"]
        kind = dice.choice([SequentialAgent, ParallelAgent, LoopAgent, LlmAgent])
        options = {LoopAgent: {"max_iterations": 2}, LlmAgent: {"model": dice.choice(models)}}.get(kind, {})
        return kind(name, sub_agents=children, **options)
    helper = AgentTool(LlmAgent(name + "helper", model=dice.choice(models)))
    tools = [describe, fail, FunctionTool(describe, name="orders.find"), helper]
    config = [
        {"tools": [{"google_search": {}}]},
        {"cached_content": "cachedContents/x"},
        {"max_output_tokens": 9},
    ]
    return LlmAgent(
        name,
        model=dice.choice(models),
        tools=dice.sample(tools, dice.randrange(5)),
        output_schema=dice.choice([None, None, None, list[str]]),
        include_contents=dice.choice(["default", "default", "none"]),
        generate_content_config=dice.choice([*config, None, None, None]),
    )


def random_plugins(dice, models):
    plugins = [Meddler(dice), RetryPlugin(1, delay=0.001), FallbackPlugin(dice.choice(models))]
    plugins += [ContextFilterPlugin(num_invocations_to_keep=1), GlobalInstructionPlugin("Be kind.")]
    return dice.sample(plugins, dice.randint(1, 5))


def random_calls(dice, declared):
    """Names and arguments, from pairs of a name and a schema."""
    chosen = dice.choices(declared, k=dice.randrange(3)) if declared else []
    return [
        (name, {key: each.get("enum", ["x"])[0] for key, each in properties.items() if key != "pair"})
        for name, schema in chosen
        for properties in [schema.get("properties", {})]
    ]


def gemini_reply(dice, body):
    declared = [each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())]
    calls = random_calls(dice, [(each["name"], each.get("parameters_json_schema", {})) for each in declared])
    parts = [{"functionCall": {"name": name, "args": args}} for name, args in calls] or [{"text": '["ok"]'}]
    parts[0]["thoughtSignature"] = "c2ln"
    return reply({"text": "hm", "thought": True}, *parts, finish=dice.choice(["STOP"] * 9 + ["MAX_TOKENS"]))


def openai_reply(dice, body):
    declared = [(each["function"]["name"], each["function"]["parameters"]) for each in body.get("tools", ())]
    extra = {"extra_content": {"google": {"thought_signature": "c2ln"}}} if "gemini" in body["model"] else {}
    calls = [
        tool_call(name, json.dumps(args), id=dice.choice([None, "call_0"]), index=index, **extra)
        for index, (name, args) in enumerate(random_calls(dice, declared))
    ]
    fields = {"tool_calls": calls} if calls else {"content": '["ok"]'}
    fields |= {"reasoning_content": "hm"} if "deepseek" in body["model"] else {}
    return [delta(**fields), delta(finish="stop"), DONE] if body.get("stream") else completion(**fields)


def sometimes_failing(dice, answer):
    return lambda body: dice.choice([Status(503), CUT]) if dice.random() < 0.15 else answer(dice, body)


async def converse(dice, agent, plugins):
    """Gives the errors that ended its turns."""
    errors, archive = [], types.UserContent([types.Part.from_bytes(data=b"x", mime_type="video/mp4")])
    async with InMemoryRunner(agent, plugins=plugins, auto_create_session=True) as runner:
        for message in dice.choices(["hi", "hi", "hi", archive], k=3):
            config = RunConfig(
                streaming_mode=dice.choice([StreamingMode.NONE, StreamingMode.SSE]), max_llm_calls=5
            )
            try:
                await runner.run_async(
                    user_id="u", session_id="s", new_message=message, run_config=config
                ).to_list()
            except Exception as error:
                errors.append(error)
    return errors


@pytest.mark.slow
async def test_no_request_is_refused():
    with GeminiServer() as google, OpenAIServer() as other:
        models = [
            google.model(name) for name in ("gemini-3.5-flash", "gemini-flash-latest", "gemini-2.5-flash")
        ]
        models += [
            other.model(name) for name in ("gpt-5", "mistral-small", "deepseek-chat", "gemini-3.5-flash")
        ]
        for seed in range(SEEDS):
            dice = random.Random(seed)
            google.script([sometimes_failing(random.Random(seed), gemini_reply)], repeat=True)
            other.script([sometimes_failing(random.Random(seed), openai_reply)], repeat=True)
            errors = await converse(dice, random_agent(dice, models), random_plugins(dice, models))
            crashes = [each for each in errors if isinstance(each, BUGS)]
            assert google.refused + other.refused + crashes == [], f"seed {seed}"
        for model in models:
            await model.close()
    assert min(len(google.requests), len(other.requests)) > SEEDS
