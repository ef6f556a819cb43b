"""What an agent saves under its `output_key`."""

import json
import logging
from typing import Any

from pydantic import ValidationError

from rxadk.context import Context, InvocationContext
from rxadk.data import Event
from rxadk.data.internal import REFUSED_BY, clone, parts_of, refused_by

logger = logging.getLogger("rxadk")


def save_reply(event: Event, invocation: InvocationContext) -> None:
    """Save the text of `event`, if it is the agent's final reply."""
    has_text = any(part.text is not None and not part.thought for part in parts_of(event.content))
    if has_text and event.is_final_response():
        _save(event, invocation, event.text)


def save_result(event: Event, call: Context, result: dict[str, Any]) -> None:
    """Save the result of an `AgentTool` that answers in the agent's place. An error is no answer."""
    if call._refused_by:
        event.custom_metadata = {REFUSED_BY: call._refused_by}
    if call._output_in is not None and list(result) != ["error"]:
        _save(event, call.invocation_context, clone(call._output_in(result)))


def _save(event: Event, invocation: InvocationContext, output: object) -> None:
    agent = invocation.agent
    if not (key := getattr(agent, "output_key", None)):
        return
    if refused_by(event) and key in invocation.session.state:
        return
    if schema := getattr(agent, "_output_schema", None):
        try:
            output = schema.parse(output if isinstance(output, str) else json.dumps(output))
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            logger.error(
                "Agent %r broke its output_schema (%r), so its text is saved as it is.", agent.name, reason
            )
    event.actions.state_delta[key] = output
