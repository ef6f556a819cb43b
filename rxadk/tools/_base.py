"""`BaseTool` and `BaseToolset`."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine
from functools import cached_property
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Literal

from google.genai.types import FunctionDeclaration
from reactivex import Observable

from rxadk.context import Context, ReadonlyContext
from rxadk.data import LlmRequest
from rxadk.hooks.internal import HookPoint, positional
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx.internal import OneShot, settled
from rxadk.tools._context_use import ContextUse, context_use

_RUN = HookPoint("run_async", ("args", "tool_context"), None)
_EDIT = HookPoint("process_llm_request", ("tool_context", "llm_request"), None)


class BaseTool(ABC):
    """A tool. Its methods may be plain, `async`, or return an Rx type."""

    def __init__(self, name: str, description: str = "", *, is_long_running: bool = False) -> None:
        self.name = name
        self.description = description
        self.is_long_running = is_long_running

    def declaration(self) -> FunctionDeclaration | None:
        """What the model is told. None hides the tool, for one that only edits requests."""
        return FunctionDeclaration(name=self.name, description=self.description)

    @abstractmethod
    def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        """Do the work. A result that is not a dict reaches the model as `{"result": ...}`."""

    def process_llm_request(self, tool_context: Context, llm_request: LlmRequest) -> Any:
        """Edit each request of an agent that has this tool, before any hook sees it."""
        return None

    def close(self) -> Any:
        """Called when the runner closes."""
        return Completable.complete()

    def _may_report(self) -> bool:
        """Whether a call may report progress, and so must run beside the agent that passes it on."""
        return self._context_use is not ContextUse.READS

    @cached_property
    def _context_use(self) -> ContextUse:
        names = list(inspect.signature(self.run_async).parameters)
        return context_use(
            self.run_async, names[1] if len(names) == 2 and "tool_context" not in names else "tool_context"
        )

    @cached_property
    def _run_tool(self) -> Callable[..., Any]:
        return positional(self.run_async, _RUN, f"Tool {self.name!r}", is_method=True)

    @cached_property
    def _edit_request(self) -> Callable[..., Any] | None:
        if type(self).process_llm_request is BaseTool.process_llm_request:
            return None
        return positional(self.process_llm_request, _EDIT, f"Tool {self.name!r}", is_method=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"


class BaseToolset(ABC):
    """Tools that are found anew for each model call. `tool_filter` is names, or a function of tool and context."""

    tool_filter: Collection[str] | Callable[[BaseTool, ReadonlyContext], bool] | None = None

    in_replay: Literal["run", "recorded"] = "run"
    """Set it to "recorded" if `get_tools` asks a server. A replay then lists the recorded tools instead."""

    def __init__(
        self, *, tool_filter: Collection[str] | Callable[[BaseTool, ReadonlyContext], bool] | None = None
    ) -> None:
        self.tool_filter = [tool_filter] if isinstance(tool_filter, str) else tool_filter

    @abstractmethod
    def get_tools(self, readonly_context: ReadonlyContext) -> Any:
        """Tools or functions: as a list, from an `async def`, or as an observable of them."""

    def close(self) -> Any:
        """Called when the runner closes."""
        return Completable.complete()

    def _offers(self, tool: BaseTool, context: ReadonlyContext) -> bool:
        if callable(self.tool_filter):
            return self.tool_filter(tool, context)
        return self.tool_filter is None or tool.name in self.tool_filter


def tool_result(returned: object) -> Coroutine[Any, Any, Any]:
    """The value behind what a tool returned. An async generator gives a list, as a plain one does."""
    if type(returned) is AsyncGeneratorType:
        returned = Flowable.from_async_iterable(returned).to_list()
    elif (
        type(returned) is not CoroutineType
        and OneShot not in type(returned).__mro__
        and isinstance(returned, Observable)
    ):
        returned = Flowable.from_observable(returned).take(2).to_list().flat_map_maybe(_at_most_one)
    return settled(returned)


def _at_most_one(items: list[Any]) -> Maybe[Any]:
    if len(items) > 1:
        raise ValueError("A tool has one result, and this one's stream had several. End it with .to_list().")
    return Maybe.from_optional(items[0] if items else None)
