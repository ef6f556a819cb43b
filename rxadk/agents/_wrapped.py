"""An agent's work inside `wrap_agent` hooks, whose operators may hold its events back, drop them or repeat it."""

from collections.abc import AsyncGenerator

from rxadk.agents._output import save_reply
from rxadk.context import Context, InvocationContext
from rxadk.data import Event, Session
from rxadk.data.internal import apply_delta, clone, new_id, replace
from rxadk.hooks.internal import within_call_limit
from rxadk.rx import Flowable
from rxadk.rx.internal import opened


def wrapped_work(invocation: InvocationContext) -> Flowable[Event]:
    """What comes out of the hooks, ready to be stored."""
    work = _WrappedWork(invocation)
    return within_call_limit(
        Flowable(work.attempt), lambda source: Flowable(lambda: work.through_hooks(source))
    )


class _WrappedWork:
    def __init__(self, invocation: InvocationContext) -> None:
        self._invocation, self._agent = invocation, invocation.agent
        self._context = Context(invocation)
        self._let_out: set[str] = set()
        self._resuming, self._awaiting = (
            self._in_tree(invocation._run.resuming),
            self._in_tree(invocation._run.awaiting),
        )

    async def through_hooks(self, source: Flowable[Event]) -> AsyncGenerator[Event, None]:
        invocation, agent = self._invocation, self._agent
        async with invocation.plugin_manager.wrap_agent(agent, self._context, source).open() as events:
            async for event in events:
                if event.partial:
                    yield event
                    continue
                if event.id in self._let_out:  # An operator repeated it, and ids are unique in a session.
                    event = replace(clone(event), id=new_id())
                if event.author == agent.name:
                    save_reply(event, invocation)  # Again, since the hook may have changed the text.
                self._keep_the_hooks_writes()
                yield event
                self._let_out.add(event.id)
        self._keep_the_hooks_writes()

    async def attempt(self) -> AsyncGenerator[Event, None]:
        """One subscription.

        The agent is asked for its next event only after the last was stored, unless an operator has held that
        one back or dropped it. Waiting for it could then last for ever. So from there on, the agent works on
        its own copy of the session, which shows its events as if they had been stored.
        """
        session, run = self._invocation.session, self._invocation._run
        # Each attempt starts where the first did, not at the top of a workflow that this run resumes.
        run.resuming |= self._resuming
        run.awaiting -= self._in_tree(run.awaiting) - self._awaiting
        view, is_apart = replace(session), False
        async with opened(
            self._agent.run_async_impl(self._invocation._copy(session=view, _histories={}))
        ) as events:
            async for event in events:
                event = self._agent._own(event, self._invocation)
                if event.partial:
                    yield event
                    continue
                stored_before, as_made = len(self._let_out), _snapshot(event)
                yield event
                if is_apart or len(self._let_out) == stored_before:
                    _add(view, as_made, is_apart)
                    is_apart = True
                else:
                    view.events, view.state = session.events, session.state

    def _in_tree(self, agent_names: set[str]) -> set[str]:
        return {name for name in agent_names if self._agent.find_agent(name)}

    def _keep_the_hooks_writes(self) -> None:
        if (actions := self._context._actions) is not None:
            self._context._actions = None
            self._invocation.actions.merge(actions)


def _snapshot(event: Event) -> Event:
    return replace(event, content=clone(event.content), actions=event.actions._snapshot())


def _add(view: Session, event: Event, is_apart: bool) -> None:
    if not is_apart:
        view.events, view.state = clone(view.events), dict(view.state)
    view.events.append(event)
    apply_delta(view.state, event.actions.state_delta)
