"""ADK's model and tool calls, sent through our wrap hooks and into the dispatch record."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from google.adk.models.llm_request import LlmRequest as AdkRequest
from google.adk.models.llm_response import LlmResponse as AdkResponse
from google.adk.tools.base_tool import BaseTool as AdkTool
from google.genai.types import Part

from rxadk.agents.internal import AWAITING
from rxadk.context.internal import model_source
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import clone, json_safe
from rxadk.hooks.internal import Gate, refused_result
from rxadk.interop._hosted import HostedContext
from rxadk.interop._mirrors import our_request, our_tool, their_request
from rxadk.interop._tap import tap
from rxadk.interop._values import our_response, their_response
from rxadk.models import BaseLlm
from rxadk.records import ModelRecord, Outcome, ToolRecord
from rxadk.records.internal import note_origin, record_never_asked, recorded
from rxadk.rx import Flowable, Single
from rxadk.text import Refusal
from rxadk.text.internal import screened_replies, screened_result
from rxadk.tools.internal import REJECTED

calling_tool: ContextVar[HostedContext | None] = ContextVar("rxadk_calling_tool", default=None)


class ModelCall:
    def __init__(self, context: HostedContext, model: Any, request: AdkRequest) -> None:
        self._context, self._name, self._request = context, model.model, request
        self._untap = tap(model, "generate_content_async", request, self._responses)
        self._settled = False
        self.was_wrapped = False

    def settle(self) -> None:
        """The call has been made or answered."""
        self._untap()
        reached_model = self.was_wrapped and not self._context._step.is_counted
        if not (self._settled or reached_model):
            record_never_asked(
                ModelRecord, self._name, self._context._step, request=our_request(self._request)
            )
        self._settled = True

    async def _responses(
        self, generate: Callable[..., Any], llm_request: AdkRequest, stream: bool = False
    ) -> AsyncGenerator[AdkResponse, None]:
        self._untap()
        context, request = self._context, our_request(llm_request)
        model = _OneModel(self._name, generate, llm_request)
        self.was_wrapped = context._step.is_counted = True
        source = model_source(context._step, model, request)
        wrapped = context.invocation_context.plugin_manager.wrap_model(context, request, source)
        if (exit := context._scope.exit).is_guarded:
            wrapped = Flowable(partial(screened_replies, exit, wrapped, context.agent_name))
        async with aclosing(_finishing_before_tools(wrapped)) as responses:
            async for response in responses:
                context._scope.run.raise_if_fatal()
                yield their_response(response, None if response.partial else model.last)
                if response.partial:
                    await self._chunk_delivered()
        context._scope.run.raise_if_fatal()

    async def _chunk_delivered(self) -> None:
        """ADK lets chunks queue up, where our plugins see each in on_event before the next is read."""
        if (queue := self._context._adk._invocation_context._event_queue) is not None:
            await queue.put((None, delivered := asyncio.Event()))  # ADK's own way to wait for its queue.
            await delivered.wait()


class _OneModel(BaseLlm):
    """ADK's model for one call, keeping what only ADK's request and response have."""

    def __init__(self, name: str, generate: Callable[..., Any], request: AdkRequest) -> None:
        super().__init__(name)
        self._generate, self._request = generate, request
        self.last: AdkResponse | None = None

    async def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        request = their_request(llm_request, self._request)
        async with aclosing(self._generate(request, stream=stream)) as responses:
            async for response in responses:
                self.last = response
                yield clone(our_response(response))


async def _finishing_before_tools(source: Flowable[LlmResponse]) -> AsyncGenerator[LlmResponse, None]:
    """ADK runs tools while the model's stream is open, where the call would keep its place under a cap."""
    held: list[LlmResponse] = []
    failure = None
    try:
        async with source.open() as responses:
            async for response in responses:
                if held or (not response.partial and response.get_function_calls()):
                    held.append(response)
                else:
                    yield response
    except Exception as error:
        failure = error
    for response in held:
        yield response
    if failure:
        raise failure


class ToolCall:
    def __init__(self, context: HostedContext, tool: AdkTool, args: dict[str, Any]) -> None:
        self._context, self.tool, self._args = context, our_tool(tool), args
        self._untap = tap(tool, "run_async", context._adk, self._result)
        self._settled = False

    def settle(self) -> None:
        self._untap()
        if not self._settled:
            record_never_asked(ToolRecord, self.tool.name, self._context._step, args=self._args)
        self._settled = True

    async def _result(self, run: Callable[..., Any], *, args: dict[str, Any], tool_context: Any) -> Any:
        self._untap()
        if held_back := self._held_back():
            return held_back
        context, values = self._context, []
        _refuse_way_round(self.tool, context._scope.run.gate)

        async def attempt(args: dict[str, Any]) -> dict[str, Any]:
            self._settled, token = True, calling_tool.set(context)
            try:
                with recorded(ToolRecord, self.tool.name, context._step, args=args) as record:
                    values.append(value := await run(args=clone(args), tool_context=tool_context))
                    record.update(result=(result := our_result(value)), outcome=Outcome.ANSWERED)
            except Exception as error:
                note_origin(error, f"tool {self.tool.name!r} of agent {context.agent_name!r}")
                raise
            finally:
                calling_tool.reset(token)
            return result

        async def gated(args: dict[str, Any]) -> dict[str, Any]:
            call: Single[dict[str, Any]] = Single.from_async(lambda: attempt(args))
            gate = context._scope.run.gate
            if gate.tool_hooks and (judged := self.tool.validated_args(args, context)) is not None:
                call = gate.tool(self.tool, judged, context, call)
            try:
                return await call
            except Refusal as refusal:
                return refused_result(refusal)

        def source(args: dict[str, Any]) -> Single[dict[str, Any]]:
            call: Single[dict[str, Any]] = Single.from_async(lambda: gated(args))
            call._with_input = source
            return call

        plugins = context.invocation_context.plugin_manager
        result = await plugins.wrap_tool(self.tool, args, context, source(args))
        result = await screened_result(context._scope.exit, result)
        # ADK treats media and plain values in its own way, so it gets them back if no hook changed them.
        return next((value for value in values if our_result(value) == result), result)

    def _held_back(self) -> dict[str, Any] | None:
        """A hook that asks for confirmation need not also answer, nor check for a rejection."""
        context = self._context
        key = f"rxadk:asked:{context.function_call_id}"  # The answer comes in a later run.
        if context.asked_for_confirmation:
            context.state[key] = context.actions.skip_summarization = True
            return dict(AWAITING)
        answer = context.tool_confirmation
        return dict(REJECTED) if answer and not answer.confirmed and context.state.get(key) else None


def _refuse_way_round(tool: Any, gate: Gate) -> None:
    guards = [each.name for each in gate.screens.all]
    guards += [each.name for each in (*gate.model_hooks, *gate.tool_hooks) if each.is_guard]
    if guards and getattr(getattr(tool, "original", None), "include_plugins", True) is False:
        raise NotImplementedError(
            f"ADK would run AgentTool {tool.name!r} out of the sight of guard {guards[0]!r}. "
            "Leave out include_plugins=False, or use rxadk's runner."
        )


def our_result(value: object) -> dict[str, Any]:
    """A copy of what a tool returned, as our hooks expect it: a dict of JSON values and parts."""
    if isinstance(value, dict | None):
        return _plain(value or {})  # type: ignore[no-any-return]
    return {"result": _plain(value)}


def _plain(value: object) -> Any:
    match value:
        case Part():
            return clone(value)
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    with suppress(ValueError, TypeError):  # What ADK makes of such a value is ADK's business.
        return json_safe(value)
    return value
