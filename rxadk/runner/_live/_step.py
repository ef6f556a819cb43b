"""A model step whose model is the open socket. While its tools run, the model may go on, or cancel them."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from functools import partial

from google.genai.types import FunctionCall

from rxadk.agents.internal import ModelStep, ProgressChannel, ToolCall, uninterruptible_calls
from rxadk.context.internal import AgentScope, Step, model_source
from rxadk.data import Event, LlmRequest, LlmResponse
from rxadk.data.internal import clone
from rxadk.models import BaseLlm
from rxadk.runner._live._line import NO_WORDS, Line
from rxadk.runner._live._socket import Kind
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import interleaved

_CANCELLED = {"error": "This call was cancelled, because the user interrupted."}


Replies = AsyncIterable[LlmResponse] | Iterable[LlmResponse]


class _Model(BaseLlm):
    reports_all_usage = True  # What one reply lacks comes with a later one.

    def __init__(self, name: str, call: Callable[[LlmRequest], Replies]) -> None:
        super().__init__(name)
        self._call = call

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Replies:
        return self._call(llm_request)


async def count_at_the_gate(scope: AgentScope, request: LlmRequest, unread: LlmResponse) -> None:
    """Budgets count what passes the gate, so what no call has read passes it now. It goes no further."""
    step = Step(scope)
    step.is_counted = True  # It is the rest of a call that `max_llm_calls` has counted.
    try:
        await model_source(step, _Model(request.model or "", lambda _: [unread]), request).ignore_elements()
    finally:
        step.finish("the model call")


class LiveStep(ModelStep):
    def __init__(self, line: Line, scope: AgentScope, model: BaseLlm, request: LlmRequest) -> None:
        if not (line.turn.has_words or line.turn.has_reached_model):
            request.contents.append(clone(NO_WORDS))
        super().__init__(scope, _Model(model.model, partial(line.call, model, scope.agent.name)), request)
        self._line = line

    def _tool_call(self, call: FunctionCall) -> ToolCall:
        checked = super()._tool_call(call).call
        return _CancellableCall(self._line, self._scope, self._request, checked)

    def _run_tools(self, calls: list[ToolCall]) -> Flowable[Event]:
        return Flowable(partial(self._beside_the_model, calls))

    async def _beside_the_model(self, calls: list[ToolCall]) -> AsyncGenerator[Event, None]:
        line, socket, tools = self._line, self._line.socket, super()._run_tools(calls)
        are_running = True

        def has_chunk() -> bool:
            """Words and sound that a guard must judge wait for the rest of their reply."""
            if not socket.items or socket is not line.socket:
                return False
            if (kind := socket.items[0].kind) in (Kind.PART, Kind.SPOKEN):
                return not (line.guards.read_output or (line.guards.read_input and line.inbox.is_speaking))
            return not line.inbox.is_for_a_call(kind)

        async def results() -> AsyncGenerator[Event, None]:
            nonlocal are_running
            async with tools.open() as events:
                async for event in events:
                    yield event
            are_running = False
            line.changed.notify()

        async def chunks() -> AsyncGenerator[Event, None]:
            while True:
                await line.changed.wait(lambda: has_chunk() or not are_running)
                if not are_running:
                    return
                chunk = line.inbox.note(socket.take())
                if chunk and (event := self._event(await self._after_model(chunk))):
                    yield event

        async with Flowable(lambda: interleaved([Flowable(results), Flowable(chunks)])).open() as events:
            async for _, event in events:
                yield event
        self._is_in_mid_reply = False  # The next model call gives the whole of those chunks.
        if all(call.call.id in socket.cancelled_calls for call in calls):
            self._scope.end_invocation = True


class _CancellableCall(ToolCall):
    def __init__(self, line: Line, scope: AgentScope, request: LlmRequest, call: FunctionCall) -> None:
        super().__init__(scope, request.tools_dict, call)
        self._changed, self._cancelled = line.changed, line.socket.cancelled_calls

    async def run(self, channel: ProgressChannel) -> bool:
        if self.call.id not in self._cancelled:
            await Single(partial(super().run, channel)).amb(Single(self._cancellation))
        if self.result is None:
            self.result = dict(_CANCELLED)
        return True

    async def _cancellation(self) -> bool:
        await self._changed.wait(lambda: self.call.id in self._cancelled)
        await uninterruptible_calls(self._scope.run, self.step.place)
        return True
