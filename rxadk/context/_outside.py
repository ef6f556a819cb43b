"""The one seam between a run and the world."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rxadk.data import Event, LlmRequest, Session
from rxadk.models import BaseLlm
from rxadk.services import BaseSessionService

if TYPE_CHECKING:
    from rxadk.context._context import Context, ReadonlyContext
    from rxadk.tools import BaseTool, BaseToolset


class Outside:
    """The real world. An instrument overrides what it stands in for. Each method may answer in any style."""

    def call_model(self, model: BaseLlm, request: LlmRequest, stream: bool, context: Context) -> Any:
        return model.generate_content(request, stream=stream)

    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Any:
        return tool.start_call(args, context)

    def list_tools(self, toolset: BaseToolset, context: ReadonlyContext) -> Any:
        return toolset.get_tools(context)

    def append_event(
        self, store: BaseSessionService, session: Session, event: Event, expected: Mapping[str, Any] | None
    ) -> Any:
        """`expected` is None unless the event writes `user:` or `app:` keys."""
        if expected is None:
            return store.append_event(session, event)
        return store.append_event_if(session, event, expected)


_REAL_WORLD = Outside()

# A run reads this as it starts. It is a variable so that it also reaches a runner that a hook builds for itself.
outside: ContextVar[Outside] = ContextVar("rxadk_outside", default=_REAL_WORLD)
