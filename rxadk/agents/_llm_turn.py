"""An `LlmAgent`'s turn: model calls, tool calls and transfers, until it ends or must wait."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from pydantic import ValidationError

from rxadk.agents._compaction import Compactor
from rxadk.agents._confirmation import asking_event, unasked_questions
from rxadk.agents._custom import is_stored
from rxadk.agents._model_step import ModelStep
from rxadk.agents._output import conclude, conclude_with_child
from rxadk.agents._request import build_request, tools_of
from rxadk.agents._tool_call import ToolCall
from rxadk.agents._tool_step import run_tools
from rxadk.context.internal import AgentScope
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import content, ends_turn, text_part
from rxadk.models.internal import EMPTY_RESPONSE
from rxadk.rx.internal import Opened, take_turns
from rxadk.tools.internal import faults_in, unknown_agent

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent
    from rxadk.agents._llm import LlmAgent

MAX_NESTING = 100
MAX_SCHEMA_TRIES = 3


class LlmTurn:
    def __init__(self, agent: LlmAgent, scope: AgentScope) -> None:
        self._agent, self._scope = agent, scope
        journal = scope.conversation.journal
        self._transfers = _transfers_so_far(scope) if scope.address in journal.transfers else deque()
        # A step that waits still answers the user, as long as it does not come to wait for something new.
        self._spoken_over = (
            set(journal.holding(scope.address)) if scope.run.listener == scope.address else set()
        )
        self._misfits: list[tuple[str, ValidationError]] = []
        self._compactor = Compactor(agent, scope)

    async def events(self) -> AsyncGenerator[Event, None]:
        scope, is_over = self._scope, False
        step = await self._answered_calls() if scope.run.approvals else None
        if step is None and scope.conversation.journal.unasked and (questions := unasked_questions(scope)):
            conclude(asking := asking_event(scope, questions), scope)
            yield asking
        for count in itertools.count():
            delegate = model_step = None
            if step is None:
                if self._must_wait() or scope.run.is_left or (is_over and not self._transfers):
                    return
                if self._transfers:
                    delegate = self._transfer_target(self._transfers.popleft())
                    step = delegate.run_async(scope.context).open()
                elif model_step := await self._model_step():
                    step = Opened(model_step.events())
                else:
                    return
            is_over = delegate is None or self._has_had_last_word(delegate)
            async with step as events:
                async for event in events:
                    # Decided first, since hooks and the caller may edit the event.
                    is_over = bool(event.partial or event.actions.end_invocation or ends_turn(event))
                    self._take_note(event, is_delegated=delegate is not None, is_over=is_over)
                    yield event
                    if not is_over and delegate is None and event.content and event.content.role == "user":
                        self._require_stored(event)
            if delegate is not None and scope.outcome is not StepOutcome.DONE:
                return
            if model_step and not model_step.has_replied:
                is_over = not (model_step.was_too_long or self._asks_again(model_step))
                if is_over and self._owes_output():
                    yield self._no_output()
            step = None
            await take_turns(count)

    def _require_stored(self, results: Event) -> None:
        """A model that is not shown its results makes the same calls for ever."""
        custom = self._scope.parent
        while isinstance(custom, AgentScope) and not custom.is_custom:
            custom = custom.parent
        if isinstance(custom, AgentScope) and not is_stored(results, self._scope):
            raise RuntimeError(
                f"Agent {custom.agent.name!r} did not yield the tool results of {self._agent.name!r}, whose model "
                f"needs them stored. Yield each event as it comes, or run it as AgentTool({self._agent.name})."
            )

    def _take_note(self, event: Event, is_delegated: bool, is_over: bool) -> None:
        if is_delegated:
            conclude_with_child(event, self._scope, is_last_child=is_over and not self._transfers)
        elif not event.partial and (target := event.actions.transfer_to_agent):
            self._transfers = deque([target])

    async def _answered_calls(self) -> Opened[Event] | None:
        """The first step, if the message answers questions of this step that are still open."""
        scope, waits = self._scope, self._scope.conversation.journal.waits
        answers = [each for each in scope.run.approvals.get(scope.address, ()) if waits[each.id].is_open]
        if not answers:
            return None
        tools = await tools_of(self._agent, scope)
        return run_tools(scope, [ToolCall(scope, tools, each.call, each) for each in answers]).open()

    async def _model_step(self) -> ModelStep | None:
        await self._compactor.before_request()
        model = self._agent.canonical_model
        request = await build_request(self._agent, model, self._scope)
        for text, error in self._misfits:
            correction = (
                f"That reply does not fit the required JSON schema: {faults_in(error)}. Give only the JSON."
            )
            request.contents += [content("model", [text_part(text)])] if text else []
            request.contents.append(content("user", [text_part(correction)]))
        if self._scope.end_invocation:
            return None
        if live_step := self._scope.conversation.model_step:
            return live_step(self._scope, model, request)  # type: ignore[no-any-return]
        return ModelStep(self._scope, model, request, self._compactor)

    def _owes_output(self) -> bool:
        has_output = self._agent.output_key or self._agent.canonical_output_schema
        return bool(has_output) and not self._scope.conversation.journal.holding(self._scope.address)

    def _no_output(self) -> Event:
        message = f"The model of agent {self._agent.name!r} gave no reply, so there is no output."
        conclude(
            event := self._scope.new_event(error_code=EMPTY_RESPONSE, error_message=message), self._scope
        )
        return event

    def _asks_again(self, model_step: ModelStep) -> bool:
        agent = self._agent
        if model_step.misfit is None:
            return False
        self._misfits.append(model_step.misfit)
        if len(self._misfits) < MAX_SCHEMA_TRIES:
            return True
        raise ValueError(
            f"The model of agent {agent.name!r} broke its output_schema {MAX_SCHEMA_TRIES} times, last with: "
            f"{faults_in(model_step.misfit[1])}. Say in the instruction what the reply must hold, or loosen the schema."
        )

    def _has_had_last_word(self, delegate: BaseAgent) -> bool:
        """Whether it has worked before, and so may have no more to say, and the message is not one for this agent."""
        scope, journal = self._scope, self._scope.conversation.journal
        has_waited = any(wait.address == scope.address for wait in journal.waits.values())
        is_addressed = has_waited and scope.address in scope.run.addressed
        address = scope.address_of(delegate.name, ahead=1)
        return not is_addressed and (address in journal.event_counts or address in journal.outcomes)

    def _must_wait(self) -> bool:
        """A question stops the model. So does a long-running call, where nothing should be said until its result."""
        scope = self._scope
        for id, wait in scope.conversation.journal.holding(scope.address).items():
            is_own = wait.address == scope.address and id not in self._spoken_over
            if is_own and (wait.question or scope.run.is_resumable):
                return True
        return False

    def _transfer_target(self, name: str) -> BaseAgent:
        if (target := self._agent.root_agent.find_agent(name)) is None:
            raise unknown_agent(name, self._agent)
        if len(self._scope.path) > MAX_NESTING:
            raise RuntimeError(
                f"Agents have handed this run on {MAX_NESTING} times, last {self._agent.name!r} to {name!r}. Give "
                "them clearer descriptions, or set disallow_transfer_to_parent or disallow_transfer_to_peers."
            )
        return target


def _transfers_so_far(scope: AgentScope) -> deque[str]:
    """Those that are done or wait are passed over first. One that was held back stays so while the user only talks."""
    journal, counts, later = scope.conversation.journal, Counter[str](), []
    for target, is_aside in journal.transfers[scope.address]:
        outcome = journal.outcome(scope.address_of(target, ahead=counts[target] + 1))
        if outcome in (StepOutcome.DONE, StepOutcome.WAITING):
            counts[target] += 1
        elif not (is_aside or (scope.run.listener == scope.address and journal.holding(scope.address))):
            later.append(target)
    taken = sorted(
        counts.elements(), key=lambda name: bool(journal.holding(scope.address_of(name, counts[name])))
    )
    return deque([*taken, *later])
