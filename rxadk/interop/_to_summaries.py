"""ADK's compaction of a history. It asks no hook, so the bridge makes its summarizer one more model call."""

from collections.abc import AsyncGenerator
from typing import Any

from rxadk.context.internal import model_source
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import REFUSED_BY, clone
from rxadk.interop import _adk as adk
from rxadk.interop._hosted import HostedStep
from rxadk.interop._seal import is_providers, sealed
from rxadk.interop._to_run import Run
from rxadk.models import BaseLlm
from rxadk.text.internal import screened_reply


def watch_summaries(run: Run) -> None:
    theirs = run.scope.theirs
    if (config := theirs.events_compaction_config) is None:
        return
    agent: Any = theirs.agent
    if config.summarizer or hasattr(agent, "canonical_model"):
        summarizer = _Summarizer(run, config.summarizer or adk.LlmEventSummarizer(llm=agent.canonical_model))
        theirs.events_compaction_config = config.model_copy(update={"summarizer": summarizer})


class _Summarizer(adk.BaseEventsSummarizer):
    def __init__(self, run: Run, theirs: adk.BaseEventsSummarizer) -> None:
        self._run, self._theirs = run, theirs

    async def maybe_summarize_events(self, *, events: list[adk.Event]) -> adk.Event | None:
        scope, model = self._run.scope, _AsAModel(self._theirs, events)
        request = LlmRequest(
            model=model.model, contents=[clone(each.content) for each in events if each.content]
        )
        if not self._run.is_over:
            step = HostedStep(scope, None)
            step.is_counted = True  # ADK does not count it towards max_llm_calls.
            source: Any = model_source(step, model, request)
        elif sealed.get() is None:
            source = model.generate_content(request)
        else:  # No stand-in answers once its run is over, and the real model must not.
            return None
        replies = [await screened_reply(scope.exit, each) async for each in source if not each.partial]
        if not replies or replies[-1].content is None or REFUSED_BY in (replies[-1].custom_metadata or ()):
            return None
        return model.event_with(replies[-1])


class _AsAModel(BaseLlm):
    def __init__(self, theirs: adk.BaseEventsSummarizer, events: list[adk.Event]) -> None:
        super().__init__("summarizer")
        self._theirs, self._events = theirs, events
        self._made: adk.Event | None = None

    async def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[Any, None]:
        if sealed.get() and is_providers(getattr(self._theirs, "_llm", None)):
            yield LlmResponse.from_text("a")
            return
        self._made = await self._theirs.maybe_summarize_events(events=self._events)
        made: Any = self._made
        summary = made and made.actions.compaction and made.actions.compaction.compacted_content
        yield LlmResponse(content=summary, usage_metadata=made and made.usage_metadata)

    def event_with(self, reply: Any) -> adk.Event:
        span = {"start_timestamp": self._events[0].timestamp, "end_timestamp": self._events[-1].timestamp}
        event: Any = self._made or adk.Event(
            author="user",
            invocation_id=adk.Event.new_id(),
            actions=adk.EventActions(compaction=adk.EventCompaction(**span, compacted_content=reply.content)),
            usage_metadata=reply.usage_metadata,
        )
        event.actions.compaction.compacted_content = reply.content
        return event  # type: ignore[no-any-return]
