"""Where a message goes: to a new turn, or to the steps of an earlier one that are not done."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from google.genai.types import Content, FunctionResponse

from rxadk.agents._base import BaseAgent
from rxadk.agents._confirmation import FORMAT, FORMAT_KEY, Answer, answer_to, not_open
from rxadk.agents._llm import LlmAgent
from rxadk.agents._unstamped import read_all
from rxadk.context.internal import CONFIRMATION, Journal, Wait, addresses_of, agent_name_in, is_inside
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import is_temp, parts_of, peek, peek_back, same_value


@dataclass
class Route:
    journal: Journal
    entries: list[str] = field(default_factory=list)  # The addresses of the agents that the runner starts.
    approvals: dict[str, list[Answer]] = field(default_factory=dict)
    addressed: set[str] = field(default_factory=set)
    listener: str | None = None
    metadata: dict[str, Any] | None = None  # To store the message with.


@dataclass
class Router:
    root: BaseAgent
    events: list[Event]
    run_id: str
    is_resumable: bool
    max_approval_age: float | None

    def last_speaker(self) -> BaseAgent:
        """The agent that last held the conversation, if it can hand it back. Else the root."""
        if self.root.sub_agents:
            agents = {agent.name: agent for agent in self.root.walk()}
            for event in peek_back(self.events):
                if (agent := agents.get(event.author)) and (agent is self.root or _can_hand_back(agent)):
                    return agent
        return self.root

    def whole_journal(self) -> Journal:
        journal = read_all(peek(self.events), self.root, self.is_resumable)
        journal.position = len(self.events)
        return journal

    def route_answers(self, message: Content) -> Route | None:
        """None for a message of text. Raises ValueError if it answers something that cannot be answered."""
        responses = [part.function_response for part in parts_of(message) if part.function_response]
        if not responses:
            return None
        route = Route(self.whole_journal())
        for response in responses:
            wait = route.journal.waits.get(response.id or "")
            if response.name == CONFIRMATION:
                self._take_answer(route, response, wait)
            elif wait and wait.question is None:
                self._take_result(route, response, wait)
        entries = list(dict.fromkeys(route.entries))
        route.entries = entries or [self._new_turn(self._caller_of(responses) or self.last_speaker())]
        return route

    def route_text(self, message: Event, given_keys: Iterable[str]) -> Route:
        """`given_keys` are those of the state that the caller sent with it."""
        last = next((event for event in peek_back(self.events) if event.author != "user"), None)
        # A crash kept its question back.
        if last and last.step and last.actions.requested_tool_confirmations:
            return Route(self.whole_journal(), [self._workflow_round(last.step) or last.step])
        if any(map(_is_workflow, self.root.walk())):
            recent = [*takewhile(lambda event: not _starts_turn(event), peek_back(self.events))][::-1]
            first = peek(self.events, max(0, len(self.events) - len(recent) - 1))[:1]
            is_sent_again = any(_starts_turn(each) and _is_same(each, message, given_keys) for each in first)
            if is_sent_again or any(event.long_running_tool_ids for event in recent):
                journal = self.whole_journal()
                if route := self._to_waiting_step(journal):
                    return route
                if is_sent_again and (entry := self._unfinished(first[0].invocation_id, journal)):
                    return Route(journal, [entry])
        return Route(Journal(len(self.events)), [self._new_turn(self.last_speaker())])

    def _to_waiting_step(self, journal: Journal) -> Route | None:
        """A workflow that waits would start again on a new turn, so the agent that it waits for answers."""
        for wait in reversed(journal.waits.values()):
            if (
                (wait.is_open or wait.is_unread)
                and wait.is_holding
                and (entry := self._workflow_round(wait.address))
            ):
                return Route(journal, [entry], addressed={wait.address}, listener=wait.address)
        return None

    def _unfinished(self, turn: str, journal: Journal) -> str | None:
        if any(wait.is_abandoned and is_inside(wait.address, turn) for wait in journal.waits.values()):
            return None
        steps = [address for address in journal.event_counts if is_inside(address, turn)]
        entry = self._workflow_round(steps[-1]) if steps else None
        # The workflow may be done, and an agent that transferred to it have failed afterwards.
        around = addresses_of(entry or "")
        return next((each for each in around if journal.outcome(each) is not StepOutcome.DONE), None)

    def _take_answer(self, route: Route, response: FunctionResponse, wait: Wait | None) -> None:
        if wait is None or wait.question is None or wait.is_abandoned:
            raise not_open(response)
        route.metadata = {FORMAT_KEY: FORMAT}
        if wait.is_open:
            # If the model has made the same call again, it is the latest that it expects a result for.
            same = [
                id for id, each in route.journal.waits.items() if each.first_asked_as == wait.first_asked_as
            ]
            wait = route.journal.waits[same[-1]]
            answer = answer_to(same[-1], wait, response, self.max_approval_age)
            answers = route.approvals.setdefault(self._go_on(route, wait, is_news=True), [])
            if answer.id in [each.id for each in answers] and answer not in answers:
                raise not_open(response)
            answers += [] if answer in answers else [answer]
        elif self._has_work_left(wait, route.journal):
            self._go_on(route, wait, is_news=False)
        else:
            raise not_open(response)

    def _has_work_left(self, used: Wait, journal: Journal) -> bool:
        """Whether a run failed after this answer was used, and left a result to reply to or later steps to take."""
        has_ended = journal.outcome(self._entry(used)) in (StepOutcome.DONE, StepOutcome.WAITING)
        if has_ended or not self._is_latest(used):
            return False
        return used.result is not None or self._workflow_round(used.address) is not None

    def _take_result(self, route: Route, response: FunctionResponse, wait: Wait) -> None:
        if wait.is_abandoned:
            raise ValueError(
                f"The wait for call {response.id!r} to {wait.call.name!r} was abandoned, so its result is refused. "
                "Send a message of text to start again."
            )
        is_news = wait.is_open or not same_value(wait.result, response.response)
        if not (
            is_news or self._is_latest(wait) or route.journal.outcome(self._entry(wait)) is StepOutcome.DONE
        ):
            raise ValueError(
                f"Call {response.id!r} to {wait.call.name!r} has had this result already, "
                "and a new turn has begun since."
            )
        self._go_on(route, wait, is_news)

    def _is_latest(self, wait: Wait) -> bool:
        """Whether its turn is the one that the session was last at."""
        last = next((event.step for event in peek_back(self.events) if event.step), None)
        return last is None or is_inside(last, wait.address.partition("/")[0])

    def _go_on(self, route: Route, wait: Wait, is_news: bool) -> str:
        """Add the way to the step that made `wait`, and give that step's address."""
        agent = self.root.find_agent(wait.event.author)
        if agent is None and self._workflow_round(wait.address) is None:
            raise ValueError(
                f"The call to {wait.call.name!r} was made by agent {wait.event.author!r}, which this app does not "
                "have. Put that agent back, or give up the wait with runner.abandon(...)."
            )
        address, entry = wait.address, self._entry(wait)
        # Only that agent hears it.
        if agent and is_news and route.journal.outcome(address) is StepOutcome.DONE:
            address = entry = self._new_turn(agent)
        route.entries.append(entry)
        if is_news:
            route.addressed.add(address)
        return address

    def _entry(self, wait: Wait) -> str:
        return self._workflow_round(wait.address) or wait.address

    def _workflow_round(self, address: str) -> str | None:
        """The outermost workflow at or round a step, so that the steps after it still run."""
        agents = {each: self.root.find_agent(agent_name_in(each)) for each in addresses_of(address)}
        workflows = [each for each, agent in agents.items() if agent and _is_workflow(agent)]
        return workflows[-1] if workflows else None

    def _new_turn(self, agent: BaseAgent) -> str:
        return f"{self.run_id}/{agent.name}"

    def _caller_of(self, responses: list[FunctionResponse]) -> BaseAgent | None:
        ids = {response.id for response in responses}
        calls = (
            event for event in peek_back(self.events) if any(c.id in ids for c in event.get_function_calls())
        )
        return next(filter(None, (self.root.find_agent(event.author) for event in calls)), None)


def _is_workflow(agent: BaseAgent) -> bool:
    return not isinstance(agent, LlmAgent)


def _is_same(first: Event, message: Event, given_keys: Iterable[str]) -> bool:
    then, now = first.actions.state_delta, message.actions.state_delta
    keys = [key for key in given_keys if not is_temp(key)]
    return first.content == message.content and all(same_value(then.get(key), now.get(key)) for key in keys)


def _starts_turn(event: Event) -> bool:
    is_own_turn = event.author == "user" and is_inside(event.step, event.invocation_id)
    return is_own_turn and not event.get_function_responses()


def _can_hand_back(agent: BaseAgent | None) -> bool:
    while isinstance(agent, LlmAgent) and not agent.disallow_transfer_to_parent:
        agent = agent.parent_agent
    return agent is None
