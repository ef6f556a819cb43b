"""The events of one of ADK's runs, on their way to its store and its caller."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import Event
from rxadk.data.internal import copy_event, replace
from rxadk.hooks.internal import registry_of
from rxadk.interop import _adk as adk
from rxadk.interop._hosted import HostedScope
from rxadk.interop._values import our_event, our_result, their_event, whole_event
from rxadk.records import EventRecord
from rxadk.records.internal import record_moment, recorded
from rxadk.rx.internal import as_one_shot
from rxadk.text.internal import Delivery, screen_event, screened_result


class Events:
    """Our runner's order: `before_persist`, the exit, the write, and then `on_event`."""

    def __init__(self, scope: HostedScope) -> None:
        self._scope, self._chains = scope, registry_of(scope.plugins).chains
        self._delivery = Delivery(scope.exit)
        self._is_vetted = scope.exit.is_guarded or bool(self._chains["before_persist"].hooks)
        self._is_shaped = scope.exit.is_guarded or bool(self._chains["on_event"].hooks)
        self.may_change = self._is_vetted or self._is_shaped

    async def store(self, append: Callable[..., Any], event: adk.Event) -> adk.Event:
        """Gives the event as it was stored."""
        scope, ours = self._scope, copy_event(our_event(event))
        if scope.attach_unsaved(ours) or self._is_vetted:
            event = await self._vetted(ours, event)
        ours = whole_event(event) if scope.recorder.detailed else our_event(event)
        store: Any = SimpleNamespace(
            append_event=lambda *_: append(session=scope.theirs.session, event=event)
        )
        with recorded(EventRecord, ours.author, scope, event=ours):
            await as_one_shot(scope.run.outside.append_event(store, scope.run.session, ours, None))
        return event

    async def _vetted(self, ours: Event, theirs: adk.Event) -> adk.Event:
        scope = self._scope
        ours = await scope.plugins.before_persist_callback(scope.view(), ours) or ours
        if scope.exit.is_guarded:
            await screen_event(scope.exit, ours)
        vetted = their_event(ours, theirs)
        if theirs.output is not None:
            vetted.output = await self._vetted_output(ours.author, theirs.output)
        return vetted

    async def _vetted_output(self, author: str, output: object) -> object:
        """Our events have no field for a workflow node's output, so hooks see it as a tool's result."""
        scope, shown = self._scope, Part.from_function_response(name=author, response=our_result([output]))
        event = scope.new_event(author=author, content=Content(role="user", parts=[shown]))
        event = await scope.plugins.before_persist_callback(scope.view(), event) or event
        result = next((each.response for each in event.get_function_responses()), None) or {}
        result = await screened_result(scope.exit, result)
        return output if result == our_result([output]) else next(iter(result.get("result") or ()), None)

    async def deliver(self, event: adk.Event) -> adk.Event:
        """What the caller gets in place of `event`."""
        scope, ours = self._scope, our_event(event)
        if self._is_shaped:
            ours = copy_event(ours)
            ours = await scope.plugins.on_event_callback(scope.view(), ours) or ours
            ours = replace(ours, partial=event.partial if ours.partial is None else ours.partial)
            # ADK takes one event for one, so a chunk that is held back goes out empty.
            if scope.exit.is_guarded:
                ours = (await self._delivery.push(ours) or [scope.new_event(ours.author, partial=True)])[-1]
            event = their_event(ours, event)
        record_moment("delivery", scope, ours)
        return event
