"""What a caller writes outside a run passes the same guards as what a run stores."""

from typing import Any

from rxadk.context.internal import AgentScope
from rxadk.data import Event
from rxadk.data.internal import replace
from rxadk.runner._writer import Writer
from rxadk.text.internal import screen_event, screened_error


async def screened_write(scope: AgentScope, writer: Writer, value: Any) -> Any:
    exit = scope.exit
    try:
        if not isinstance(value, Event):
            return await exit.screen(value, "user")
        # Whoever it names as its author, the caller wrote it.
        said, delta = await exit.screen([value.content, value.actions.state_delta], "user")
        delta = dict(zip(value.actions.state_delta, delta.values(), strict=True))  # No key is renamed.
        actions = replace(value.actions, state_delta=delta)
        event = await writer.vet(replace(value, content=said, actions=actions))
        scope.conversation.attach_unsaved(event)  # What the hooks wrote has no later event.
        await screen_event(exit, event)
        return event
    except Exception as error:
        raise await screened_error(exit, error) from None
    finally:
        scope.run.is_over = True
        writer.close()
        await exit.close(may_wait=True)
        scope.drop_view()
