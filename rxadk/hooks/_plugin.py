"""The contract. A `Maybe` hook that finishes empty says "carry on"; a value is an answer."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from google.genai.types import Content
from reactivex import Observable

from rxadk.data import Event, LlmRequest, LlmResponse, RunOutcome
from rxadk.rx import Completable, Flowable, Maybe, Single
from rxadk.text import Origin

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent
    from rxadk.context import Context, InvocationContext
    from rxadk.records import Record
    from rxadk.tools import BaseTool

T = TypeVar("T")

# What an override may return: every style that the contract allows. `super()` gives the Rx type.
Answer: TypeAlias = Observable[T] | T | Coroutine[Any, Any, Observable[T] | T | None] | None
Done: TypeAlias = Observable[Any] | Awaitable[object] | None
Wrapped: TypeAlias = (
    Observable[T] | AsyncIterable[T] | Iterator[T] | Coroutine[Any, Any, Observable[T] | T | None]
)


def _any_style(hook: Callable[..., T]) -> Callable[..., T]:
    """Has a type checker check only what an override returns.

    No one signature admits both renamed and keyword-only parameters. Registration checks those.
    """
    return hook


class Plugin:
    """Hooks that apply to every agent, model call and tool call of an app.

    Plugins are asked in registration order. The first answer wins, and hides later plugins and the
    agent's own callbacks. One instance serves every concurrent run. A hook may also be an `async def`
    that returns a value or None.
    """

    name: str

    answers_in: Collection[str] | None = None
    """The hooks that this plugin may answer in, such as `{"before_model"}`; `()` for an observer.
    Once declared, an answer anywhere else is an error."""

    is_guard: bool = False
    """Whether it enforces a rule, so that nothing should be able to answer ahead of it."""

    in_replay: Literal["run", "recorded", "skipped"] = "run"
    """What a replay does with it. "recorded" is for a plugin whose answers depend on other sessions or on the
    wall clock: its recorded answers are given in its place. "skipped" is for one that only exports."""

    screens_history_once: bool = False
    """Whether a text that `screen_text` has passed will always pass, so that old history need not be shown again."""

    screens_origins: Collection[str] = ("user", "agent", "tool", "instruction")
    """The origins whose text `screen_text` may change or refuse. A live run holds sound back only for those."""

    not_live_because: str | None = None
    """Why it cannot apply in a live run, which then fails at its start."""

    close_timeout: float = 0.0
    """Seconds that `close` may take, if that is more than the runner allows."""

    def get_name(self) -> str:
        """The name that errors, records and diagrams use. It is unique within a manager."""
        return self.name

    @_any_style
    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Answer[Content]:
        """An answer replaces the message, in the session too."""
        return Maybe.empty()

    @_any_style
    def before_run_callback(self, invocation_context: InvocationContext) -> Answer[Content]:
        """An answer becomes the only event, and no agent runs."""
        return Maybe.empty()

    @_any_style
    def wrap_run(self, invocation_context: InvocationContext, source: Flowable[Event]) -> Wrapped[Event]:
        """`source` is the cold run of the root agent. It stores its events, so changes reach the caller only."""
        return source

    @_any_style
    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Answer[Event]:
        """An answer is what the store and the caller get."""
        return Maybe.empty()

    @_any_style
    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Answer[Event]:
        """An answer reaches the caller only: the event is already stored."""
        return Maybe.empty()

    @_any_style
    def after_run_callback(self, invocation_context: InvocationContext) -> Done:
        """The run completed. The first failure stops later plugins and fails the run."""
        return Completable.complete()

    @_any_style
    def on_run_error_callback(self, invocation_context: InvocationContext, error: Exception) -> Done:
        """The run failed. The first failure stops later plugins; the caller still gets `error`."""
        return Completable.complete()

    @_any_style
    def on_run_end_callback(self, invocation_context: InvocationContext, outcome: RunOutcome) -> Done:
        """Last, and exactly once however the run ended. Release the run's state here."""
        return Completable.complete()

    @_any_style
    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Answer[Content]:
        """An answer skips the agent and its after-agent hooks."""
        return Maybe.empty()

    @_any_style
    def wrap_agent(
        self, agent: BaseAgent, callback_context: Context, source: Flowable[Event]
    ) -> Wrapped[Event]:
        """`source` is the cold work of one agent: subscribing again runs it again. What comes out is stored."""
        return source

    @_any_style
    def after_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Answer[Content]:
        """An answer is emitted as one more event."""
        return Maybe.empty()

    @_any_style
    def on_agent_error_callback(self, agent: BaseAgent, callback_context: Context, error: Exception) -> Done:
        """The agent failed. Every plugin is told, and a failure here is only logged."""
        return Completable.complete()

    @_any_style
    def before_model_callback(
        self, callback_context: Context, llm_request: LlmRequest
    ) -> Answer[LlmResponse]:
        """An answer skips the model and the after-model hooks. To change the request, edit it and pass."""
        return Maybe.empty()

    @_any_style
    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Wrapped[LlmResponse]:
        """`source` is the cold model call: subscribing again calls again. The first plugin is outermost."""
        return source

    @_any_style
    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Wrapped[LlmResponse]:
        """Like `wrap_model`, but innermost, round each real call. The request is final. It may raise `Refusal`."""
        return source

    @_any_style
    def after_model_callback(
        self, callback_context: Context, llm_response: LlmResponse
    ) -> Answer[LlmResponse]:
        """An answer replaces the response. Called for each streamed chunk too."""
        return Maybe.empty()

    @_any_style
    def on_model_error_callback(
        self, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> Answer[LlmResponse]:
        """An answer replaces the error, and the after-model hooks then run."""
        return Maybe.empty()

    @_any_style
    def before_tool_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> Answer[dict[str, Any]]:
        """An answer, even `{}`, skips the tool. The after-tool hooks still run."""
        return Maybe.empty()

    @_any_style
    def wrap_tool(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, source: Single[dict[str, Any]]
    ) -> Wrapped[dict[str, Any]]:
        """`source` is the cold tool call: subscribing again calls again. The first plugin is outermost."""
        return source

    @_any_style
    def gate_tool(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, source: Single[dict[str, Any]]
    ) -> Wrapped[dict[str, Any]]:
        """The same as `gate_model` for a tool, with its arguments as it will get them."""
        return source

    @_any_style
    def after_tool_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: dict[str, Any]
    ) -> Answer[dict[str, Any]]:
        """An answer replaces the result."""
        return Maybe.empty()

    @_any_style
    def on_tool_error_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, error: Exception
    ) -> Answer[dict[str, Any]]:
        """An answer replaces the error, and the after-tool hooks then run."""
        return Maybe.empty()

    @_any_style
    def screen_text(self, invocation_context: InvocationContext, text: str, origin: Origin) -> Answer[str]:
        """Every plugin is shown each text that leaves the run. Give it back cleaned, pass, or raise `Refusal`."""
        return None

    def hold_back(self, text: str, origin: Origin) -> int | None:
        """How much of a stream's end could be the start of what `screen_text` looks for. None waits for it all."""
        return None

    def observe_dispatch(self, records: Observable[Record]) -> None:
        """Called once by each runner. Subscribe to see every call, even those that an answer hides."""

    def close(self) -> Done:
        """The runner is closing. Every plugin closes, once, whatever the others do."""
        return Completable.complete()


class BasePlugin(Plugin):
    """A plugin that takes its name as an argument."""

    def __init__(self, name: str = "") -> None:
        if name:  # Else the class may have one.
            self.name = name
