"""LangChain, with middleware that implements all six of its hooks. It has no checkpointer, so stores nothing."""

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.work import ANSWER, INSTRUCTION, PLUGINS, QUESTION, look_up_order, repeated, tally


class Passing(AgentMiddleware):
    async def abefore_agent(self, state, runtime):
        return None

    async def aafter_agent(self, state, runtime):
        return None

    async def abefore_model(self, state, runtime):
        return None

    async def aafter_model(self, state, runtime):
        return None

    async def awrap_model_call(self, request, handler):
        return await handler(request)

    async def awrap_tool_call(self, request, handler):
        return await handler(request)


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        tally["model calls"] += 1
        tally["messages sent"] += len(messages) - 1  # The first is the instruction.
        call = {"name": "look_up_order", "args": {"order": 7}, "id": "call-1"}
        reply = AIMessage(ANSWER) if messages[-1].type == "tool" else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, *_, **__):
        return self._generate(messages)


class Side:
    async def turn(self, times=150):
        middleware = [type(f"Passing{index}", (Passing,), {})() for index in range(PLUGINS)]
        agent = create_agent(Model(), tools=[look_up_order], system_prompt=INSTRUCTION, middleware=middleware)

        async def ask():
            result = await agent.ainvoke({"messages": [("user", QUESTION)]}, {"recursion_limit": 1000})
            tally["events"] += len(result["messages"]) - 1
            tally["answers"] += result["messages"][-1].content == ANSWER

        return await repeated(ask, times)
