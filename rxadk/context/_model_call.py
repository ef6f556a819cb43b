"""One attempt at a model call: counted and recorded."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any

from rxadk.data import LlmRequest, LlmResponse, StreamingMode
from rxadk.models import BaseLlm
from rxadk.records import ChunkRecord, ModelRecord, Outcome
from rxadk.records.internal import note_origin, record_moment, recorded, replaying
from rxadk.rx import Flowable, now
from rxadk.rx.internal import opened, stop_if_disposed

if TYPE_CHECKING:
    from rxadk.context._context import Context

OnLimit = Callable[[Exception], object]


def model_source(
    context: Context, model: BaseLlm, request: LlmRequest, on_limit: OnLimit | None = None
) -> Flowable[LlmResponse]:
    """Past `max_llm_calls` it tells `on_limit` and ends empty, since an endless retry would spin on an error."""
    source = Flowable(lambda: _attempt(context, model, request, on_limit))
    source._with_input = lambda copy: model_source(context, model, copy, on_limit)
    return source


async def _attempt(
    context: Context, model: BaseLlm, request: LlmRequest, on_limit: OnLimit | None
) -> AsyncGenerator[LlmResponse, None]:
    stop_if_disposed()
    if not _is_within_limit(context, on_limit):
        return
    stream = context.invocation_context.run_config.streaming_mode is StreamingMode.SSE
    with recorded(ModelRecord, request.model or model.model, context, request=request, llm=model) as record:
        asked = 0.0  # The time that hooks and the caller spend on a response is not the model's.
        if record:
            record_moment("request", context, request, record)
            asked = now()
        try:
            replay = replaying.get()
            source = (
                replay.call_model(context, request)
                if replay
                else model.generate_content(request, stream=stream)
            )
            async with opened(source) as responses:
                async for response in responses:
                    if not isinstance(response, LlmResponse):
                        raise TypeError(
                            f"{model!r} gave a {type(response).__name__}. Write LlmResponse.from_text(...)."
                        )
                    if record:
                        _record_chunk(context, record, response, now() - asked)
                    yield response
                    asked = now() if record else 0.0
        except Exception as error:
            if record:
                record["waited"] = now() - asked
            note_origin(error, f"model {model.model!r} of agent {context.agent_name!r}")
            raise


def _is_within_limit(context: Context, on_limit: OnLimit | None) -> bool:
    if context._call_is_counted:  # A step's first call is counted before its hooks run, as in Java.
        context._call_is_counted = False
        return True
    try:
        context.invocation_context._count_llm_call()
    except Exception as error:
        if on_limit is None:
            raise
        on_limit(error)
        return False
    return True


def _record_chunk(context: Context, attempt: dict[str, Any], response: LlmResponse, waited: float) -> None:
    attempt.update(response=response, outcome=Outcome.ANSWERED)
    with recorded(ChunkRecord, attempt["name"], context, attempt_order=attempt["start_order"]) as chunk:
        chunk.update(response=response, waited=waited, outcome=Outcome.ANSWERED)
