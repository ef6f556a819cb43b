"""ADK's model and tool calls, sent through our wrap hooks, the gate and `Outside`, and into the dispatch record."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

from google.genai.types import ModelContent

from rxadk.agents.internal import AWAITING
from rxadk.context.internal import model_source
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import clone
from rxadk.hooks.internal import Gate, refused_result, registry_of
from rxadk.interop import _adk as adk
from rxadk.interop._hosted import AttemptContext, HostedContext
from rxadk.interop._mirrors import our_request, our_tool, their_request
from rxadk.interop._seal import is_providers, sealed
from rxadk.interop._tap import Release, tap
from rxadk.interop._values import our_response, our_result, their_response, update_actions
from rxadk.models import BaseLlm
from rxadk.records import ModelRecord, Outcome, ToolRecord
from rxadk.records.internal import note_origin, record_moment, record_never_asked, recorded
from rxadk.rx import Flowable, Single
from rxadk.text import Exit, Refusal
from rxadk.text.internal import screened_error, screened_replies, screened_result
from rxadk.tools.internal import REJECTED, tool_result

Json = dict[str, Any]

calling_tool: ContextVar[HostedContext | None] = ContextVar("rxadk_calling_tool", default=None)


class ModelCall:
    def __init__(self, context: HostedContext, request: adk.LlmRequest) -> None:
        self._context, self._request, self._name = context, request, request.model or ""
        self._untap: Release = lambda: None
        self._settled = self._is_shut_out = False
        self.was_made = False

    async def expect(self) -> None:
        """Tap the model that the agent has now, since a hook may have given it another."""
        context = self._context
        model = await context.agent.canonical_model_async(context._adk)  # type: ignore[attr-defined]
        self._untap()
        self._name, self._is_shut_out = model.model, bool(sealed.get()) and is_providers(model)
        self._untap = tap(model, "generate_content_async", self._request, self._responses)

    def settle(self) -> None:
        """The call has been made or answered."""
        self._untap()
        reached_model = self.was_made and not self._context._step.is_counted
        if not (self._settled or reached_model):
            record_never_asked(
                ModelRecord, self._name, self._context._step, request=our_request(self._request)
            )
        self._settled = True

    async def _responses(
        self, generate: Callable[..., Any], llm_request: adk.LlmRequest, stream: bool = False
    ) -> AsyncGenerator[adk.LlmResponse, None]:
        self._untap()
        context, scope, request = self._context, self._context._scope, our_request(llm_request)
        generate = _stand_in_reply if self._is_shut_out else generate
        model = _OneModel(self._name, partial(generate, stream=stream), llm_request)
        self.was_made = context._step.is_counted = True
        source = scope.plugins.wrap_model(context, request, model_source(context._step, model, request))
        if scope.exit.is_guarded:
            source = Flowable(partial(screened_replies, scope.exit, source, context.agent_name))
        watches_chunks = scope.exit.is_guarded or registry_of(scope.plugins).chains["on_event"].hooks
        try:
            async with aclosing(_finishing_before_tools(source)) as responses:
                async for response in responses:
                    scope.run.raise_if_fatal()
                    yield their_response(response, model.last)
                    if response.partial and watches_chunks:
                        await self._chunk_delivered()
        except Exception as error:
            await _raise_screened(scope.exit, error)
        scope.run.raise_if_fatal()

    async def _chunk_delivered(self) -> None:
        """ADK lets chunks queue up, where our plugins see each in on_event before the next is read."""
        if (queue := self._context._adk._invocation_context._event_queue) is not None:
            await queue.put((None, delivered := asyncio.Event()))  # ADK's own way to wait for its queue.
            await delivered.wait()


class _OneModel(BaseLlm):
    """ADK's model for one call, keeping what only ADK's request and response have."""

    def __init__(self, name: str, generate: Callable[..., Any], request: adk.LlmRequest) -> None:
        super().__init__(name)
        self._generate, self._request = generate, request
        self.last: adk.LlmResponse | None = None

    async def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        async with aclosing(self._generate(their_request(llm_request, self._request))) as responses:
            async for response in responses:
                self.last = response
                yield clone(our_response(response))


async def _stand_in_reply(request: adk.LlmRequest, stream: bool) -> AsyncGenerator[adk.LlmResponse, None]:
    """What the model of `marbles.run` says by default."""
    yield adk.LlmResponse(content=ModelContent("a"))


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
    def __init__(self, context: HostedContext, tool: adk.BaseTool, args: Json) -> None:
        self._context, self.tool, self._args = context, our_tool(tool), args
        self._untap = tap(tool, "run_async", context._adk, self._result)
        self._returned: list[object] = []  # By each attempt, as ADK would have got it.
        self._settled = False

    def settle(self) -> None:
        self._untap()
        if not self._settled:
            record_never_asked(ToolRecord, self.tool.name, self._context._step, args=self._args)
        self._settled = True

    async def _result(self, _: object, *, args: Json, tool_context: object) -> Any:
        self._untap()
        if held_back := self._held_back():
            return held_back
        scope = self._context._scope
        _refuse_way_round(self.tool, scope.run.gate)
        try:
            result = await scope.plugins.wrap_tool(self.tool, args, self._context, self._source(args))
        except Exception as error:
            await _raise_screened(scope.exit, error)
        result = await screened_result(scope.exit, result)
        # ADK treats media and plain values in its own way, so it gets them back if no hook changed them.
        return next((value for value in self._returned if our_result(value) == result), result)

    def _source(self, args: Json) -> Single[Json]:
        source: Single[Json] = Single.from_async(lambda: self._gated(args))
        source._with_input = self._source
        return source

    async def _gated(self, args: Json) -> Json:
        gate, call = self._context._scope.run.gate, Single[Json].from_async(lambda: self._attempt(args))
        if gate.tool_hooks and (judged := self.tool.validated_args(args, self._context)) is not None:
            call = gate.tool(self.tool, judged, self._context, call)
        try:
            return await call
        except Refusal as refusal:  # Of a file that the tool saves.
            return refused_result(refusal)

    async def _attempt(self, args: Json) -> Json:
        self._settled, tool, context = True, self.tool, AttemptContext(self._context)
        is_inside = getattr(tool, "runs_agent", False) and tool.name not in getattr(
            sealed.get(), "allowed", ()
        )
        call = tool.start_call if is_inside else partial(context._scope.run.outside.call_tool, tool)
        token = calling_tool.set(context)
        try:
            with recorded(ToolRecord, tool.name, context._step, args=args) as record:
                record_moment("tool_call", context._step, (tool, args), record)
                self._returned.append(value := await tool_result(call(clone(args), context)))
                result = our_result(value)
                # ADK has this on the run's context, where a tool sets it. A recording has it among the actions.
                if context.actions.end_invocation or context.invocation_context.end_invocation:
                    context.actions.end_invocation = context._adk._invocation_context.end_invocation = True
                record.update(result=result, is_bare=not isinstance(value, dict), outcome=Outcome.ANSWERED)
        except Exception as error:
            note_origin(error, f"tool {tool.name!r} of agent {context.agent_name!r}")
            raise
        finally:
            calling_tool.reset(token)
            update_actions(context._adk.actions, context.actions)
        return result

    def _held_back(self) -> Json | None:
        """A hook that asks for confirmation need not also answer, nor check for a rejection."""
        context = self._context
        key = f"rxadk:asked:{context.function_call_id}"  # The answer comes in a later run.
        if context.asked_for_confirmation:
            context.state[key] = context.actions.skip_summarization = True
            return dict(AWAITING)
        answer = context.tool_confirmation
        return dict(REJECTED) if answer and not answer.confirmed and context.state.get(key) else None


async def _raise_screened(exit: Exit, error: Exception) -> None:
    """Here, since ADK logs and traces an error before any hook hears of it."""
    clean = await screened_error(exit, error)
    try:
        raise clean
    finally:
        if clean is not error:
            clean.__context__ = None


def _guards_at(gate: Gate) -> list[str]:
    rules = [each for each in (*gate.model_hooks, *gate.tool_hooks) if each.is_guard]
    return [each.name for each in gate.screens.all] + [each.name for each in rules]


def _refuse_way_round(tool: Any, gate: Gate) -> None:
    if not getattr(tool, "include_plugins", True) and (guards := _guards_at(gate)):
        raise NotImplementedError(
            f"ADK would run AgentTool {tool.name!r} out of the sight of guard {guards[0]!r}. "
            "Leave out include_plugins=False, or use rxadk's runner."
        )
