"""Making a span current inside a stream or generator, and nowhere else. Needs the `otel` extra."""

from typing import Self

from opentelemetry import context, trace


class CurrentSpan:
    """Entered while the work runs and left at each item, as often as it takes.

    A generator shares its reader's context variables, so a plain `with` around it would make the span
    current in the reader too. Contexts are swapped, since a generator may end in another task,
    where a token could not be reset.
    """

    def __init__(self, span: trace.Span) -> None:
        self._inside = trace.set_span_in_context(span)
        self._outside: context.Context | None = None

    def __enter__(self) -> Self:
        self._outside = context.get_current()
        context.attach(self._inside)
        return self

    def __exit__(self, *_: object) -> None:
        if self._outside is not None:
            self._inside = context.get_current()
            context.attach(self._outside)
            self._outside = None
