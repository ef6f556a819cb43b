"""What ADK's runner does for its plugins and ours does not, done for those that run here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context as otel

from rxadk.context import InvocationContext
from rxadk.data import Event
from rxadk.data.internal import new_id, peek, replace
from rxadk.interop._hosted import HostedInvocation
from rxadk.text.internal import screen_event

_SPANS = f"{__name__}:spans"
_MADE_WHOLE = f"{__name__}:made_whole"


@contextmanager
def as_on_adk(invocation: InvocationContext) -> Iterator[None]:
    """For the time of one hook."""
    before = otel.get_current()
    try:
        with _before_the_callers_delta(invocation):
            yield
    finally:
        if (after := otel.get_current()) is not before:
            spans = invocation.callback_context_data.setdefault(_SPANS, {"found": before})
            spans["left"] = after


def drop_spans_left(invocation: InvocationContext) -> None:
    """On ADK, a span that a plugin makes current does not outlive the run."""
    spans: Any = invocation.callback_context_data.get(_SPANS)
    if spans and otel.get_current() is spans["left"]:
        otel.attach(spans["found"])


@contextmanager
def _before_the_callers_delta(invocation: InvocationContext) -> Iterator[None]:
    """ADK applies it only as it stores the message."""
    state, last = invocation._scope.run.state, peek(invocation._scope.run.session.events, -1)
    is_stored = last and last[0].invocation_id == invocation.invocation_id
    keys = () if is_stored or isinstance(invocation, HostedInvocation) else invocation.actions.state_delta
    written = {key: state.values.pop(key) for key in keys if key in state.values}
    state.values.update({key: state._stored[key] for key in written if key in state._stored})
    try:
        yield
    finally:
        state.values.update(written)


async def stored_as_whole(invocation: InvocationContext, event: Event) -> Event:
    """ADK stores a chunk that `on_event_callback` has made whole."""
    scope, event = invocation._scope, replace(event, id=new_id())
    if (write := scope.run.write_mark) is None:
        return event
    invocation.callback_context_data[_MADE_WHOLE] = event.id
    event = await scope.plugins.before_persist_callback(invocation, event) or event
    if scope.exit.is_guarded:
        await screen_event(scope.exit, event)
    await write(event)
    return event


def was_made_whole(invocation: InvocationContext, event: Event) -> bool:
    """Then ADK's plugins have had their turn at it."""
    return invocation.callback_context_data.get(_MADE_WHOLE) == event.id
