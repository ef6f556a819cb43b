"""Agno, with no hooks and its telemetry off. It stores no session, and copies nothing for isolation."""

import os
from dataclasses import dataclass

from agno.agent import Agent
from agno.models.base import Model
from agno.models.response import ModelResponse

from benchmarks.work import ANSWER, INSTRUCTION, QUESTION, look_up_order, repeated, tally

os.environ["AGNO_TELEMETRY"] = "false"  # It overrides the agent's own setting.

CALL = {"id": "1", "type": "function", "function": {"name": "look_up_order", "arguments": '{"order": 7}'}}


@dataclass
class Scripted(Model):
    id: str = "scripted"

    async def ainvoke(self, messages, **_):
        tally["model calls"] += 1
        tally["messages sent"] += len(messages) - 1  # The first is the instruction.
        if messages[-1].role == "tool":
            return ModelResponse(role="assistant", content=ANSWER)
        return ModelResponse(role="assistant", tool_calls=[CALL])

    # Agno's base class requires these, and a turn calls none of them.
    invoke = invoke_stream = ainvoke_stream = _parse_provider_response = _parse_provider_response_delta = None


def new_agent():
    return Agent(model=Scripted(), instructions=INSTRUCTION, tools=[look_up_order], telemetry=False)


async def ask(agent):
    result = await agent.arun(QUESTION)
    tally["events"] += len(result.messages) - 2
    tally["answers"] += result.content == ANSWER


class Side:
    async def bare_turn(self, times=500):
        agent = new_agent()
        return await repeated(lambda: ask(agent), times)

    async def built_turn(self, times=500):
        return await repeated(lambda: ask(new_agent()), times)
