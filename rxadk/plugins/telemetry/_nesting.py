"""Which run, agent or call a context belongs to, and what that is inside of."""

from collections.abc import Hashable

from rxadk.context import Context, InvocationContext

AnyContext = Context | InvocationContext


def step_key(context: AnyContext) -> Hashable:
    """The same for all of one step's contexts: a `ParallelAgent` copies its own for each branch."""
    if isinstance(context, Context):
        return context
    return (context.parent, context.agent_name) if context.parent else None


def enclosing(context: AnyContext) -> AnyContext | None:
    """A call's agent. For an agent, the agent, `AgentTool` call or run that started it."""
    if isinstance(context, Context):
        return context.invocation_context
    parent = context.parent
    # Between an AgentTool's call and its agent stands a context that is only the child's conversation.
    if isinstance(parent, InvocationContext) and isinstance(parent.parent, Context):
        return parent.parent
    return parent
