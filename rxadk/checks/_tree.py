"""The agents of an app."""

from collections.abc import Callable

from rxadk.agents import BaseAgent
from rxadk.tools import AgentTool


def agents_under(root: BaseAgent, through: Callable[[AgentTool], bool] = lambda _: True) -> list[BaseAgent]:
    """`root`, its sub-agents and the agents of its tools, each once."""
    agents = [root]
    for agent in agents:
        tools = [
            tool for tool in getattr(agent, "tools", ()) if isinstance(tool, AgentTool) and through(tool)
        ]
        reached = [*agent.sub_agents, *(tool.agent for tool in tools)]
        agents += [each for each in dict.fromkeys(reached) if each not in agents]
    return agents
