"""Calling hooks while someone listens to the dispatch record."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rxadk.hooks._hook import Hook
from rxadk.records import HookRecord, Outcome
from rxadk.records.internal import Recorder, Span
from rxadk.rx import Maybe


def recording_caller(
    recorder: Recorder, hooks: Sequence[Hook], args: tuple[Any, ...], stops: bool
) -> Callable[[Hook], Maybe[Any]]:
    """With `stops`, a hook that does not pass hides those after it, and its failure is logged."""

    async def ask(hook: Hook) -> Any:
        span = begin_hook(recorder, hook, args)
        try:
            with span as fields:
                if (answer := await hook.source(hook.call(*args))) is None:
                    return None
                fields.update(answer=hook.vet(answer), outcome=Outcome.ANSWERED)
        except BaseException as ending:
            if stops:
                _record_hidden(
                    recorder, hooks, hook, span, hook.name if isinstance(ending, Exception) else None
                )
                if isinstance(ending, Exception):
                    hook.report(ending)
            raise
        _record_hidden(recorder, hooks, hook, span, hook.name)
        return answer

    return lambda hook: Maybe(lambda: ask(hook))


def begin_hook(recorder: Recorder, hook: Hook, args: Iterable[Any]) -> Span:
    arguments = dict(zip(hook.point.parameters, args, strict=False))
    context = next((value for name, value in arguments.items() if name.endswith("_context")), None)
    return recorder.begin(
        HookRecord, hook.name, context, hook=hook.point.name, is_plugin=hook.is_plugin, arguments=arguments
    )


def _record_hidden(
    recorder: Recorder, hooks: Sequence[Hook], last: Hook, span: Span, hidden_by: str | None
) -> None:
    context, arguments = span.fields["context"], span.fields["arguments"]
    hidden = list(hooks[next(index for index, hook in enumerate(hooks) if hook is last) + 1 :])
    if hasattr(context, "_answered_by"):
        context._answered_by = hidden_by
        if last.is_plugin and (callbacks := context.agent._callbacks.get(last.point.name)):
            hidden += callbacks.hooks
    for hook in hidden:
        begin_hook(recorder, hook, [arguments[name] for name in hook.point.parameters]).never_asked(hidden_by)
