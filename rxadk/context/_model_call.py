"""One attempt at a model call: counted and recorded. Every real call of a run is made here."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from rxadk.data import LlmRequest, LlmResponse, StreamingMode
from rxadk.models import BaseLlm
from rxadk.records import ChunkRecord, ModelRecord, Outcome
from rxadk.records.internal import note_origin, record_moment, recorded
from rxadk.rx import Flowable, now
from rxadk.rx.internal import opened, stop_if_disposed
from rxadk.text.internal import screen_request

if TYPE_CHECKING:
    from rxadk.context._step import Step


def model_source(step: Step, model: BaseLlm, request: LlmRequest) -> Flowable[LlmResponse]:
    gate = step.scope.run.gate
    source = call = Flowable(lambda: _attempt(step, model, request))
    if gate.model_hooks or gate.screens.all:
        source = Flowable(lambda: _gated(step, model, request, call))
    source._with_input = lambda copy: model_source(step, model, copy)  # noqa: SLF001 - rx keeps it for wrap hooks.
    return source


async def _gated(
    step: Step, model: BaseLlm, request: LlmRequest, call: Flowable[LlmResponse]
) -> AsyncGenerator[LlmResponse, None]:
    if (exit := step.scope.exit).is_guarded:
        await screen_request(exit, request, is_for_summary=step.on_summary is not None)
    step.gated_model = model
    async with step.scope.run.gate.model(step.context, request, call).open() as responses:
        async for response in responses:
            yield response


async def _attempt(step: Step, model: BaseLlm, request: LlmRequest) -> AsyncGenerator[LlmResponse, None]:
    stop_if_disposed()
    run, agent_name = step.scope.run, step.scope.agent.name
    if run.fatal is not None:
        return
    if step.is_counted:  # A step's first call is counted before its hooks run, as in Java.
        step.is_counted = False
    else:
        run.count_model_call(agent_name)
    stream = run.config.streaming_mode is StreamingMode.SSE
    with recorded(ModelRecord, request.model or model.model, step, request=request, llm=model) as record:
        asked = 0.0  # The time that hooks and the caller spend on a response is not the model's.
        if record:
            record_moment("request", step, request, record)
            asked = now()
        try:
            async with opened(run.outside.call_model(model, request, stream, step.context)) as responses:
                async for response in responses:
                    if not isinstance(response, LlmResponse):
                        raise TypeError(
                            f"{model!r} gave a {type(response).__name__}. Write LlmResponse.from_text(...)."
                        )
                    if record:
                        _record_chunk(step, record, response, now() - asked)
                    if step.on_summary is not None:
                        step.on_summary(request, response)
                    yield response
                    asked = now() if record else 0.0
        except Exception as error:
            if record:
                record["waited"] = now() - asked
            note_origin(error, f"model {model.model!r} of agent {agent_name!r}")
            raise


def _record_chunk(step: Step, attempt: dict[str, Any], response: LlmResponse, waited: float) -> None:
    attempt.update(response=response, outcome=Outcome.ANSWERED)
    with recorded(ChunkRecord, attempt["name"], step, attempt_order=attempt["start_order"]) as chunk:
        chunk.update(response=response, waited=waited, outcome=Outcome.ANSWERED)
