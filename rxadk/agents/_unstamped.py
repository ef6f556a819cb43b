"""Reading waits that were stored before events named their steps (approval marks 1 and 2)."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from rxadk.agents._base import BaseAgent
from rxadk.agents._confirmation import FORMAT_KEY, answers_in
from rxadk.agents._llm import LlmAgent
from rxadk.context.internal import CONFIRMATION, Journal, Transfer, addresses_of
from rxadk.data import Event, EventActions, StepOutcome
from rxadk.data.internal import USED_MARK, replace


def read_all(events: Iterable[Event], root: BaseAgent, is_resumable: bool) -> Journal:
    """A journal of `events`, in which those with no step get the one that the agent tree implies."""
    journal, turn = Journal(), "earlier"
    for event in events:
        if event.step is not None:
            journal.read(event)
            continue
        if event.author == "user" and event.content and not event.get_function_responses():
            turn = event.invocation_id or event.id
            for wait in journal.waits.values():  # Such a message started its workflow again.
                wait.is_holding = wait.is_holding and wait.event.custom_metadata is not _UNSTAMPED
        elif journal.waits or event.long_running_tool_ids:
            for stamped in _stamped(event, turn, root, is_resumable, journal):
                journal.read(stamped)
    return journal


_UNSTAMPED = {"unstamped": True}


def _stamped(
    event: Event, turn: str, root: BaseAgent, is_resumable: bool, journal: Journal
) -> Iterator[Event]:
    if event.author == "user":
        yield replace(event, step=turn)
        # In format 1 the message itself used its answers up.
        if FORMAT_KEY not in (event.custom_metadata or {}):
            for answer in answers_in(event.content):
                yield Event(author="", id=f"{answer.id}{USED_MARK}", step=turn)
        return
    path = _path_to(event.author, root)
    if event.long_running_tool_ids:
        is_question = any(call.name == CONFIRMATION for call in event.get_function_calls())
        path = path if is_question or is_resumable else path[-1:]  # Else its workflow went on without it.
        yield from _way_down(path, turn, journal)
    address = "/".join([turn, *(agent.name for agent in path)])
    yield replace(event, step=address, custom_metadata=_UNSTAMPED, actions=EventActions())
    if event.content and event.content.role == "model" and not event.long_running_tool_ids:
        # Its agent has gone on, so a result that is sent again must not run the later steps.
        for wait in journal.waits.values():
            if wait.event.author == event.author and not wait.is_open:
                journal.outcomes.update(dict.fromkeys(addresses_of(wait.address), StepOutcome.DONE))


def _path_to(name: str, root: BaseAgent) -> list[BaseAgent]:
    path: list[BaseAgent] = []
    agent = root.find_agent(name)
    while agent is not None:
        path.insert(0, agent)
        agent = None if agent is root else agent.parent_agent
    return path


def _way_down(path: list[BaseAgent], turn: str, journal: Journal) -> Iterator[Event]:
    """What must have happened for the last agent of `path` to be running."""
    address = turn
    for agent, child in pairwise(path):
        address = f"{address}/{agent.name}"
        if isinstance(agent, LlmAgent):
            journal.transfers[address] = (Transfer(child.name),)
            continue
        others = (
            agent.sub_agents
            if agent.keeps_branches_apart
            else agent.sub_agents[: agent.sub_agents.index(child)]
        )
        done = [step for each in others if not journal.holding(step := f"{address}/{each.name}")]
        yield Event(author="", step=address, outcomes=dict.fromkeys(done, StepOutcome.DONE))
