"""Which agent takes a message, and whether a tree can run at all."""

from itertools import islice

from rxadk.agents._base import BaseAgent
from rxadk.agents._llm import LlmAgent
from rxadk.agents._workflows import LoopAgent, ParallelAgent, SequentialAgent
from rxadk.context import InvocationContext
from rxadk.data import Event
from rxadk.data.internal import peek_back
from rxadk.tools import AgentTool

_WORKFLOWS = (SequentialAgent, LoopAgent, ParallelAgent)


def agent_for_message(root: BaseAgent, invocation: InvocationContext) -> BaseAgent:
    """The one whose call the last event answers; else the one that last held the conversation; else the root."""
    if not root.sub_agents:
        return root
    agents = {agent.name: agent for agent in root._tree()}
    if askers := [agents[name] for name in invocation._run.answered if name in agents]:
        entries = [_resume_from(asker, root, invocation._run.resuming) for asker in askers]
        return entries[0]
    events: list[Event] = invocation.session.events
    answered = {
        result.id for last in islice(peek_back(events), 1) for result in last.get_function_responses()
    }
    for event in peek_back(events) if answered else ():
        if event.author in agents and any(call.id in answered for call in event.get_function_calls()):
            return agents[event.author]
    for event in peek_back(events):
        if (agent := agents.get(event.author)) and (agent is root or _can_hand_back(agent)):
            return agent
    return root


def _resume_from(asker: BaseAgent, root: BaseAgent, resuming: set[str]) -> BaseAgent:
    """The outermost workflow around `asker`, so that the steps after it still run."""
    entry = agent = asker
    path = [asker.name]
    while agent is not root and isinstance(parent := agent.parent_agent, (LlmAgent, *_WORKFLOWS)):
        agent = parent
        path.append(agent.name)
        if isinstance(agent, _WORKFLOWS):
            entry = agent
            resuming.update(path)
    return entry


def _can_hand_back(agent: BaseAgent | None) -> bool:
    while isinstance(agent, LlmAgent) and not agent.disallow_transfer_to_parent:
        agent = agent.parent_agent
    return agent is None


def check_tree(agent: BaseAgent, path: tuple[BaseAgent, ...] = ()) -> None:
    """Refuse an agent that is, through sub-agents and AgentTools, its own tool."""
    if not isinstance(agent, BaseAgent):
        raise TypeError(f"Expected an agent, such as LlmAgent(...), not {agent!r}.")
    if agent in path:
        cycle = " -> ".join(each.name for each in (*path[path.index(agent) :], agent))
        raise ValueError(f"These agents form a cycle: {cycle}. Remove one of the AgentTools.")
    as_tools = [tool.agent for tool in getattr(agent, "tools", ()) if isinstance(tool, AgentTool)]
    for child in (*agent.sub_agents, *as_tools):
        check_tree(child, (*path, agent))
