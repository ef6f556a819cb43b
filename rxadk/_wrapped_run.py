"""A run inside `wrap_run` hooks, whose operators may subscribe to it twice or leave it running."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from rxadk.context import InvocationContext
from rxadk.data import Event
from rxadk.hooks.internal import within_call_limit
from rxadk.rx import Flowable, Limiter

Store = Callable[[InvocationContext, Event], Awaitable[Event]]


async def stored_events(invocation: InvocationContext, store: Store) -> AsyncGenerator[Event, None]:
    """The agent's events. Each whole one is stored before the next is asked for."""
    async with invocation.agent.run_async(invocation).open() as events:
        async for event in events:
            yield event if event.partial else await store(invocation, event)


async def wrapped_run(invocation: InvocationContext, store: Store) -> AsyncGenerator[Event, None]:
    """What the hooks make of `stored_events`. Once that has ended, nothing more is stored."""
    one_write, is_over = Limiter(1), False

    async def store_in_turn(invocation: InvocationContext, event: Event) -> Event:
        async with one_write:
            if is_over:
                raise RuntimeError(
                    "This run has ended, but a wrap_run hook is still subscribed to its source."
                )
            return await store(invocation, event)

    work = Flowable(lambda: stored_events(invocation, store_in_turn))
    wrapped = within_call_limit(work, lambda source: invocation.plugin_manager.wrap_run(invocation, source))
    try:
        async with wrapped.open() as events:
            async for event in events:
                yield invocation.agent._own(event, invocation)
    finally:
        is_over = True
        async with one_write:  # A write that an operator walked away from must end before the run does.
            pass
