"""`BaseTool` and `BaseToolset`."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Coroutine, Iterator, Mapping
from functools import partial
from itertools import islice
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Literal, TypeVar

from google.genai.types import FunctionDeclaration, Schema
from reactivex import Observable

from rxadk.context import Context, ReadonlyContext
from rxadk.context.internal import ToolStep, step_of
from rxadk.data import LlmRequest
from rxadk.data.internal import MAX_ITEMS
from rxadk.hooks.internal import HookPoint, positional
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx.internal import OneShot, off_loop, settled
from rxadk.tools._judged import as_declared

F = TypeVar("F", bound=Callable[..., Any])

_RUN = HookPoint("run_async", ("args", "tool_context"), None)
_EDIT = HookPoint("process_llm_request", ("tool_context", "llm_request"), None)


class BaseTool(ABC):
    """A tool. Its methods may be plain, `async`, or return an Rx type. A plain `run_async` gets a thread."""

    uses_context = True
    """Whether its code gets the context, and so may report progress while it works."""

    is_final_answer = False
    """Whether it only carries the agent's reply, for a model that takes no schema beside tools."""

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

    def validated_args(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any] | None:
        """`args` as the tool will understand them, for the gate. None if it will refuse them and do nothing."""
        declared = self.declaration()
        schema = declared and (declared.parameters_json_schema or declared.parameters)
        typed: dict[str, Any] = as_declared(
            args,
            schema.model_dump(mode="json", by_alias=True, exclude_none=True)
            if isinstance(schema, Schema)
            else schema,
        )
        return typed

    def process_llm_request(self, tool_context: Context, llm_request: LlmRequest) -> Any:
        """Edit each request of an agent that has this tool, before any hook sees it."""
        return None

    def close(self) -> Any:
        """Called when the runner closes."""
        return Completable.complete()

    def start_call(self, args: dict[str, Any], tool_context: Context) -> Any:
        """Call `run_async` as the runner does: by position or keyword, and off the event loop if it may block."""
        if hasattr(self.run_async, "is_cold"):
            return self.run_async(args, tool_context)
        run = positional(self.run_async, _RUN, f"Tool {self.name!r}", is_method=True)
        if inspect.iscoroutinefunction(self.run_async):
            return run(args, tool_context)
        return Maybe(lambda: _result_of_blocking(partial(run, args, tool_context), tool_context))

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


def cold(run_async: F) -> F:
    """Marks a plain `run_async` of ours that never blocks, and so needs no thread."""
    vars(run_async)["is_cold"] = True
    return run_async


def offers(toolset: BaseToolset, tool: BaseTool, context: ReadonlyContext) -> bool:
    if callable(toolset.tool_filter):
        return toolset.tool_filter(tool, context)
    return toolset.tool_filter is None or tool.name in toolset.tool_filter


def request_editor(tool: BaseTool) -> Callable[..., Any] | None:
    if type(tool).process_llm_request is BaseTool.process_llm_request:
        return None
    return positional(tool.process_llm_request, _EDIT, f"Tool {tool.name!r}", is_method=True)


def sent_by_model(context: Context | None) -> Mapping[str, Any]:
    """The arguments as they came from the model, before any hook."""
    step = context and step_of(context)
    return step.call.sent_args if isinstance(step, ToolStep) else {}


async def call_blocking(call: Callable[[], Any], context: Context, *, streams: bool = False) -> Any:
    """Call a tool's plain function, on a thread if it would hold anything up."""
    attempt = step_of(context)
    if not isinstance(attempt, ToolStep):
        return await off_loop(call)

    def call_then_publish() -> Any:
        returned = call()
        if isinstance(returned, Iterator) and not streams:  # A generator's work is done as it is read.
            returned = list(islice(returned, MAX_ITEMS + 1))
        if not isinstance(returned, Observable | Awaitable | AsyncIterable | Iterator):
            attempt.publish()  # Here, or a sibling's thread could read the old state while this one is heard.
        return returned

    call_then_publish.__qualname__ = getattr(getattr(call, "func", call), "__qualname__", attempt.tool_name)
    attempt.call.is_blocking = True
    try:
        return await off_loop(call_then_publish)
    finally:
        attempt.call.is_blocking = False


async def _result_of_blocking(call: Callable[[], Any], context: Context) -> Any:
    return await tool_result(await call_blocking(call, context))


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
