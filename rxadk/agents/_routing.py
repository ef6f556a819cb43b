"""Where a message goes: to a new turn, or to the steps of an earlier one that are not done."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import filterfalse, takewhile
from typing import Any

from google.genai.types import Content, FunctionResponse

from rxadk.agents._base import BaseAgent
from rxadk.agents._confirmation import FORMAT, FORMAT_KEY, Answer, answer_to, is_same_answer, not_open
from rxadk.agents._llm import LlmAgent
from rxadk.agents._resends import (
    AT_REST,
    ENTRIES,
    RESENT,
    entries_of,
    events_since,
    first_copies,
    is_resent,
    is_unfinished,
    led_to_nothing,
    owing_a_reply,
)
from rxadk.agents._sent import Sent
from rxadk.agents._unstamped import read_all
from rxadk.context.internal import (
    CONFIRMATION,
    Journal,
    Wait,
    addresses_of,
    agent_name_in,
    is_inside,
)
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import parts_of, peek, peek_back, same_value


@dataclass
class Route:
    journal: Journal
    entries: list[str] = field(default_factory=list)  # The addresses of the agents that the runner starts.
    approvals: dict[str, list[Answer]] = field(default_factory=dict)
    addressed: set[str] = field(default_factory=set)
    listener: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # To store the message with.
    earlier: Event | None = None  # The same message, if this one is sent again.

    @property
    def is_resend(self) -> bool:
        return RESENT in self.metadata


@dataclass
class Router:
    root: BaseAgent
    events: list[Event]
    run_id: str
    is_resumable: bool
    max_approval_age: float | None

    @property
    def has_workflow(self) -> bool:
        return any(map(_is_workflow, self.root.walk()))

    def has_had_effects(self, step: str) -> bool:
        """Whether that turn may have done more than talk."""
        turn = step.partition("/")[0]
        events = takewhile(
            lambda event: event.step is None or is_inside(event.step, turn), peek_back(self.events)
        )
        return self.has_workflow or any(
            event.get_function_responses() or event.long_running_tool_ids for event in events
        )

    def last_speaker(self) -> BaseAgent:
        """The agent that last held the conversation, if it can hand it back. Else the root."""
        if self.root.sub_agents:
            agents = {agent.name: agent for agent in self.root.walk()}
            for event in peek_back(self.events):
                if (agent := agents.get(event.author)) and (agent is self.root or _can_hand_back(agent)):
                    return agent
        return self.root

    def whole_journal(self) -> Journal:
        journal = read_all(filterfalse(is_resent, peek(self.events)), self.root, self.is_resumable)
        journal.position = len(self.events)
        return journal

    def route_answers(self, message: Content) -> Route | None:
        """None for a message of text. Raises ValueError if it answers something that cannot be answered."""
        responses = [part.function_response for part in parts_of(message) if part.function_response]
        if not responses:
            return None
        resend = self._resend(lambda first: parts_of(first.content) == parts_of(message))
        route, spent = resend or Route(self.whole_journal()), []
        for response in responses:
            wait = route.journal.waits.get(response.id or "")
            if response.name == CONFIRMATION:
                spent += [] if self._takes_answer(route, response, wait) else [response]
            elif not resend:
                self._check_result(route.journal, response, wait)
                if wait and wait.question is None:
                    self._take_result(route, response, wait)
        if len(spent) == len(responses) or (spent and not route.entries):
            raise not_open(spent[0])
        entries = list(dict.fromkeys(route.entries))
        route.entries = entries or [self._new_turn(self._caller_of(responses) or self.last_speaker())]
        route.metadata |= {ENTRIES: entries} if len(entries) > 1 else {}
        messages = (event for event in peek_back(self.events) if event.author == "user")
        for same in takewhile(lambda message: message.get_function_responses() == responses, messages):
            route.earlier = same
        return route

    def route_text(self, message: Event, sent: Sent | None = None) -> Route:
        if self.events and (self.has_workflow or not _ends_turn_well(next(peek_back(self.events)))):
            if sent and (resend := self._resend(lambda first: sent.repeats(first, message))):
                return resend
            last = next(filter(_is_an_agents, peek_back(self.events)), None)
            # A crash kept its question back.
            if last and last.step and last.actions.requested_tool_confirmations:
                return Route(self.whole_journal(), [self._workflow_round(last.step) or last.step])
            turn = takewhile(lambda event: not _starts_turn(event), peek_back(self.events))
            if self.has_workflow and any(event.long_running_tool_ids for event in turn):
                journal = self.whole_journal()
                if step := self._listener(journal.waits.values()):
                    return Route(
                        journal, [self._workflow_round(step) or step], addressed={step}, listener=step
                    )
        return Route(Journal(len(self.events)), [self._new_turn(self.last_speaker())])

    def _listener(self, waits: Iterable[Wait]) -> str | None:
        """A workflow that waits would start again on a new turn, so the agent that it waits for answers."""
        holding = [wait.address for wait in waits if (wait.is_open or wait.is_unread) and wait.is_holding]
        return next(filter(self._workflow_round, reversed(holding)), None)

    def _resend(self, is_same: Callable[[Event], bool]) -> Route | None:
        """If this repeats the last message, or the one that began the last turn, and that was left unfinished."""
        last = next(first_copies(self.events), None)
        opening = next(filter(_starts_turn, first_copies(self.events)), None)
        first = next((each for each in (last, opening) if each and is_same(each)), None)
        if not (
            first and last and all(self.root.find_agent(agent_name_in(each)) for each in entries_of(first))
        ):
            return None
        if first.id != last.id and led_to_nothing(first, self.events):  # The conversation has moved on.
            return None
        journal = self.whole_journal()
        if not is_unfinished(first, last, self._listener_of(last, journal), self.events, journal):
            return None
        route = Route(journal, entries_of(first), metadata={RESENT: True}, earlier=first)
        route.listener = self._listener_of(first, journal)
        route.addressed = owing_a_reply(first, route.listener, self.events, journal)
        return route

    def _listener_of(self, message: Event, journal: Journal) -> str | None:
        """The step that a stored text went to, if it came during a wait."""
        if _starts_turn(message) or message.get_function_responses():
            return None
        later = {event.id for event in events_since(message, self.events)}
        return self._listener(wait for wait in journal.waits.values() if wait.event.id not in later)

    def _takes_answer(self, route: Route, response: FunctionResponse, wait: Wait | None) -> bool:
        """False for one that is used up and has left nothing to do."""
        if wait is None or wait.question is None or wait.is_abandoned:
            raise not_open(response)
        route.metadata[FORMAT_KEY] = FORMAT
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
            return True
        if wait.answer is not None and not is_same_answer(wait.answer, response):
            raise not_open(response)
        if has_work_left := self._has_work_left(wait, route):
            self._go_on(route, wait, is_news=False)
        return has_work_left

    def _has_work_left(self, used: Wait, route: Route) -> bool:
        """Whether a run failed after this answer was used, and left a result to reply to or later steps to take."""
        around = [each for each in addresses_of(used.address) if is_inside(each, self._entry(used))]
        has_ended = all(route.journal.outcome(each) in AT_REST for each in around)
        if (has_ended and not route.is_resend) or not self._is_latest(used):
            return False
        return used.result is not None or self._workflow_round(used.address) is not None

    def _check_result(self, journal: Journal, result: FunctionResponse, wait: Wait | None) -> None:
        """A result that no one waits for would start a waiting workflow again, or pass for an approved call's."""
        waiting = {id: each for id, each in journal.waits.items() if each.is_open}
        for id, each in waiting.items():
            if each.question and each.call.id == result.id:
                raise ValueError(
                    f"Call {result.id!r} to {each.call.name!r} waits for a confirmation, and not for a result. "
                    f'Answer with id={id!r}, name={CONFIRMATION!r} and response={{"confirmed": true}}.'
                )
        if (wait is None or wait.question) and self._listener(journal.waits.values()):
            known = ", ".join(f"{id!r} ({each.call.name})" for id, each in waiting.items()) or "none"
            raise ValueError(
                f"No call with id {result.id!r} waits for a result of {result.name!r}. Those that wait are: {known}."
            )

    def _take_result(self, route: Route, response: FunctionResponse, wait: Wait) -> None:
        if wait.is_abandoned:
            raise ValueError(
                f"The wait for call {response.id!r} to {wait.call.name!r} was abandoned, so its result is refused. "
                "Send a message of text to start again."
            )
        if response.will_continue and not wait.is_open:
            raise ValueError(
                f"Call {response.id!r} to {wait.call.name!r} has had its result, so a response with will_continue "
                "comes too late, and is not stored."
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


def _ends_turn_well(event: Event) -> bool:
    outermost = "/".join((event.step or "").split("/")[:2])
    return (event.outcomes or {}).get(outermost) is StepOutcome.DONE


def _is_an_agents(event: Event) -> bool:
    return event.author != "user" and bool(event.step)


def _starts_turn(event: Event) -> bool:
    is_own_turn = event.author == "user" and is_inside(event.step, event.invocation_id)
    return is_own_turn and not event.get_function_responses()


def _can_hand_back(agent: BaseAgent | None) -> bool:
    while isinstance(agent, LlmAgent) and not agent.disallow_transfer_to_parent:
        agent = agent.parent_agent
    return agent is None
