"""Where a replay takes the place of the outside world."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from rxadk.context import Context, ReadonlyContext
    from rxadk.data import LlmRequest
    from rxadk.tools import BaseTool, BaseToolset


class Outside(Protocol):
    """What answers a run's calls while a recording is replayed."""

    def call_model(self, context: Context, request: LlmRequest) -> Any: ...
    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Any: ...
    def list_tools(self, toolset: BaseToolset, context: ReadonlyContext) -> Any: ...


# A variable, so that it also reaches a runner that a hook or a custom agent builds for itself.
replaying: ContextVar[Outside | None] = ContextVar("rxadk_replaying", default=None)
