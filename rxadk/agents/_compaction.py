"""When an agent's history is summarized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rxadk.agents._coverage import coverable, size, starts_turn, turn_starts
from rxadk.agents._histories import history_of
from rxadk.agents._history import History
from rxadk.agents._summarizer import LlmEventSummarizer, summarize
from rxadk.context.internal import AgentScope
from rxadk.data import Event, EventActions, EventCompaction, LlmResponse
from rxadk.data.internal import (
    SUMMARY_MARK,
    content,
    new_id,
    text_part,
)
from rxadk.text.internal import log_error

if TYPE_CHECKING:
    from rxadk.agents._llm import LlmAgent

_AUTHOR = "rxadk.compaction"  # No agent can have this name, so routing passes over it.
_CHARACTERS_PER_TOKEN = 4
_OWN_MODEL = LlmEventSummarizer()
_TURN_IT_ON = (
    "The request is too long for the model. To have old messages summarized, write "
    "App(..., events_compaction_config=EventsCompactionConfig(token_threshold=..., event_retention_size=...))."
)
_IT_DID_NOT_HELP = (
    "The request is too long for the model, and events_compaction_config could not shorten it enough. "
    "A summary never covers the instruction, the tools, the latest message or a call that still waits."
)


class EventsCompactionConfig(BaseModel):
    """When old events are summarized. Set the first pair of numbers, the second, or both.

    Once a prompt reaches `token_threshold`, all but the last `event_retention_size` events are summarized.
    After `compaction_interval` turns, those are, and the summarizer rereads the `overlap_size` before them.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    token_threshold: int | None = Field(default=None, gt=0)
    event_retention_size: int | None = Field(default=None, ge=0)
    compaction_interval: int | None = Field(default=None, gt=0)
    overlap_size: int | None = Field(default=None, ge=0)
    summarizer: LlmEventSummarizer | None = None

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        pairs = {
            (self.token_threshold is None, self.event_retention_size is None),
            (self.compaction_interval is None, self.overlap_size is None),
        }
        if (False, False) not in pairs or any(first != second for first, second in pairs):
            raise ValueError(
                "Give token_threshold with event_retention_size, or compaction_interval with overlap_size, "
                "or all four."
            )
        return self


class Compactor:
    """Serves one agent's turn."""

    def __init__(self, agent: LlmAgent, scope: AgentScope) -> None:
        self._agent, self._scope = agent, scope
        self._config = scope.run.app.events_compaction_config if scope.run.app else None
        self._is_whole = agent.include_contents == "default"
        self._must_go: list[Event] = []  # Set when the provider has refused a request.
        self._is_second_try = False
        self._failures = 0
        self._steps_to_skip = 0  # So that a summarizer which is down does not double a long turn's calls.

    async def before_request(self) -> None:
        if (config := self._config) is None or self._scope.end_invocation:
            return
        old, self._must_go = self._must_go, []
        self._is_second_try = bool(old)
        if old:
            await self._compact(config, old)
        elif self._steps_to_skip:
            self._steps_to_skip -= 1
        elif old := self._past_threshold(config):
            await self._compact(config, old)
        elif old := self._past_interval(config):
            await self._compact(config, old, self._overlap(config.overlap_size or 0))

    def takes_up(self, refusal: Exception | LlmResponse) -> bool:
        """Whether a request that was too long gets a summary and one more try. If not, `refusal` names the fix."""
        if self._config is not None and not self._is_second_try:
            self._must_go = self._all_that_can_go(self._config)
        if not self._must_go:
            _advise(refusal, _TURN_IT_ON if self._config is None else _IT_DID_NOT_HELP)
        return bool(self._must_go)

    @property
    def _history(self) -> History:
        return history_of(self._scope, self._is_whole)

    def _uncovered(self) -> list[Event]:
        return self._history.uncovered(self._scope.conversation.session.events)

    def _past_threshold(self, config: EventsCompactionConfig) -> list[Event]:
        if not config.token_threshold or self._tokens(events := self._uncovered()) < config.token_threshold:
            return []
        # The model has not yet seen the last event, so that one always stays.
        old = self._coverable(events, len(events) - (config.event_retention_size or 1))
        # What stays may be over the threshold by itself. Each call must not then pay for a summary.
        return old if size(old) >= len(self._history.summary_text) else []

    def _past_interval(self, config: EventsCompactionConfig) -> list[Event]:
        if not config.compaction_interval:
            return []
        starts = turn_starts(events := self._uncovered())
        return self._coverable(events, starts[-1]) if len(starts) > config.compaction_interval else []

    def _overlap(self, turns: int) -> list[Event]:
        reread = []
        for event in self._history.covered_last_first(self._scope.conversation.session.events):
            if turns == 0:
                break
            reread.append(event)
            turns -= starts_turn(event)
        return reread[::-1]

    def _tokens(self, events: list[Event]) -> int:
        """The provider's count for this agent's latest prompt since the last summary, and an estimate of the rest."""
        history = self._history
        for index in reversed(range(len(history.retained), len(events))):
            usage = events[index].usage_metadata if events[index].author == self._agent.name else None
            if usage and (counted := usage.prompt_token_count or usage.total_token_count):
                return counted + size(events[index:]) // _CHARACTERS_PER_TOKEN
        return (len(history.summary_text) + size(events)) // _CHARACTERS_PER_TOKEN

    def _all_that_can_go(self, config: EventsCompactionConfig) -> list[Event]:
        """There is one more try, so recent events stay only while they are under a quarter of what can go."""
        events = self._uncovered()
        everything = self._coverable(events, len(events))
        end, room = len(events), size(everything) // 4
        sizes = {event.id: size([event]) for event in everything}
        while end > len(events) - (config.event_retention_size or 1) and end > 0:
            if (room := room - sizes.get(events[end - 1].id, 0)) < 0:
                break
            end -= 1
        old = self._coverable(events, end)
        return old if 4 * size(old) >= 3 * size(everything) else everything

    def _coverable(self, events: list[Event], end: int) -> list[Event]:
        """The message that is being answered stays."""
        opening = turn_starts(events)[-1:] if self._is_whole else [0]
        return coverable(events, {*opening, *range(max(0, end), len(events))}, self._scope.run.id)

    async def _compact(
        self, config: EventsCompactionConfig, old: list[Event], reread: Sequence[Event] = ()
    ) -> None:
        scope, history = self._scope, self._history
        earlier = history.summary
        if (write := scope.conversation.write_mark) is None:
            return
        summarizer = config.summarizer or _OWN_MODEL
        try:
            text = await summarize(summarizer, scope, history.summary_text, [*reread, *old])
            text = await scope.exit.screen(text, "agent")  # A hook may have changed it since the reply was.
        except Exception as error:
            scope.run.raise_if_fatal()
            self._steps_to_skip = 2**self._failures
            self._failures += 1
            log_error(
                scope.exit, f"Agent {self._agent.name!r} got no summary, and goes on without it.", error
            )
            return
        first = earlier and earlier.actions.compaction
        compaction = EventCompaction(
            start_timestamp=first.start_timestamp if first else old[0].timestamp,
            end_timestamp=old[-1].timestamp,
            compacted_content=content("model", [text_part(text)]),
            event_ids=[event.id for event in old],
            builds_on=earlier.id if earlier else None,
            only_for=None if self._is_whole else self._agent.name,
        )
        await write(scope.new_event(_AUTHOR, new_id() + SUMMARY_MARK, EventActions(compaction=compaction)))


def _advise(refusal: Exception | LlmResponse, advice: str) -> None:
    """In place, so that the provider's error keeps its type."""
    if isinstance(refusal, LlmResponse):
        if advice not in (refusal.error_message or ""):
            refusal.error_message = f"{refusal.error_message or ''} {advice}".lstrip()
    elif advice not in str(refusal):
        refusal.args = (f"{refusal.args[0]} {advice}", *refusal.args[1:]) if refusal.args else (advice,)
