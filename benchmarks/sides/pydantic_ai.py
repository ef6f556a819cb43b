"""Pydantic AI, with capabilities that implement only the hooks that match ours. It stores no session."""

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.work import ANSWER, INSTRUCTION, PLUGINS, QUESTION, look_up_order, repeated, tally


class Passing(AbstractCapability):
    async def before_run(self, ctx):
        return None

    async def after_run(self, ctx, *, result):
        return result

    async def before_model_request(self, ctx, request_context):
        return request_context

    async def wrap_model_request(self, ctx, *, request_context, handler):
        return await handler(request_context)

    async def after_model_request(self, ctx, *, request_context, response):
        return response

    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return args

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return await handler(args)

    async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
        return result


async def model(messages, info):
    tally["model calls"] += 1
    tally["messages sent"] += len(messages)
    return ModelResponse(
        parts=[TextPart(ANSWER) if len(messages) > 1 else ToolCallPart("look_up_order", {"order": 7})]
    )


class Side:
    async def turn(self, times=500):
        capabilities = [Passing() for _ in range(PLUGINS)]
        agent = Agent(
            FunctionModel(model), instructions=INSTRUCTION, tools=[look_up_order], capabilities=capabilities
        )

        async def ask():
            result = await agent.run(QUESTION)
            tally["events"] += len(result.new_messages()) - 1
            tally["answers"] += result.output == ANSWER

        return await repeated(ask, times)
