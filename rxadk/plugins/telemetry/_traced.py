"""Wrapping a function of any of the four kinds in a span. Needs the `otel` extra."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from contextvars import ContextVar
from typing import Any, Self

from opentelemetry.trace import INVALID_SPAN, StatusCode, Tracer, get_current_span

from rxadk.plugins.telemetry._current_span import CurrentSpan
from rxadk.plugins.telemetry._masking import is_secret_key, masked
from rxadk.text import Exit

Function = Callable[..., Any]

_showing = ContextVar("rxadk_showing", default=False)  # Reading a value may call traced methods.


class Tracing:
    def __init__(self, tracer: Tracer, max_repr_len: int, max_yields: int) -> None:
        self.tracer, self.max_repr_len, self.max_yields = tracer, max_repr_len, max_yields
        self.is_on = True
        self.exits: dict[object, Exit] = {}  # Each runner's latest, since a call names no run.

    @staticmethod
    def is_wrapper(function: Function) -> bool:
        tracing = getattr(function, "_rxadk_tracing", None)
        return tracing is not None and tracing.is_on

    def wrap(self, function: Function) -> Function:
        name = ".".join(function.__qualname__.split(".")[-2:])
        code = getattr(inspect.unwrap(function), "__code__", function.__code__)
        parameters = code.co_varnames[: code.co_argcount]

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
            names = (*parameters, *(f"arg{index}" for index in range(len(parameters), len(args))))
            return _Call(self, name, dict(zip(names, args, strict=False)) | kwargs)

        if inspect.isasyncgenfunction(function):
            wrapper = _async_generator(function, begin)
        elif inspect.iscoroutinefunction(function):
            wrapper = _coroutine(function, begin)
        elif inspect.isgeneratorfunction(function):
            wrapper = _generator(function, begin)
        else:
            wrapper = _plain(function, begin)
        vars(functools.update_wrapper(wrapper, function))["_rxadk_tracing"] = self
        return wrapper

    def show(self, value: object) -> str:
        token = _showing.set(True)
        try:
            data = masked(value)
            for exit in list(self.exits.values()):
                data = exit.screen_now(data, "agent")
            text = repr(data)
        except ValueError:  # An int with more digits than Python will print.
            text = f"<{type(value).__name__}>"
        finally:
            _showing.reset(token)
        return self.capped(text)

    def capped(self, text: str) -> str:
        extra = len(text) - self.max_repr_len
        return text if extra <= 0 else f"{text[: self.max_repr_len]}...[{extra} more chars]"


class _Call:
    """One call's span, which ends with the `with` block. The attributes have ADK's names."""

    def __init__(self, tracing: Tracing, name: str, arguments: dict[str, Any]) -> None:
        is_on = tracing.is_on and not _showing.get()
        self._tracing = tracing
        self._span = tracing.tracer.start_span(name) if is_on else INVALID_SPAN
        self.current = CurrentSpan(self._span if is_on else get_current_span())
        self._sample: list[str] = []
        self._yields = 0
        for key, value in arguments.items() if self._span.is_recording() else ():
            if key not in ("self", "cls") and not is_secret_key(key):
                self._span.set_attribute(f"adk.fn.arg.{key}", tracing.show(value))

    def returned(self, value: Any) -> Any:
        if self._span.is_recording():
            self._span.set_attribute("adk.fn.return", self._tracing.show(value))
        return value

    def yielded(self, item: Any) -> Any:
        self._yields += 1
        if self._yields <= self._tracing.max_yields and self._span.is_recording():
            self._sample.append(self._tracing.show(item))
        return item

    def exhausted(self) -> None:
        more = self._yields - len(self._sample)
        sample = f"; first {len(self._sample)}: [{', '.join(self._sample)}]" if self._yields else ""
        rest = f" ... + {more} more" if more else ""
        summary = f"<generator: {self._yields} items yielded{sample}{rest}>"
        self._span.set_attribute("adk.fn.return", self._tracing.capped(summary))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GeneratorExit):
            self.exhausted()
        elif error is not None and self._span.is_recording():
            # Not record_exception, which would export the message unmasked.
            self._span.set_attribute("adk.fn.exc_type", type(error).__qualname__)
            self._span.set_attribute("adk.fn.exc_repr", self._tracing.show(error))
            if isinstance(error, Exception):
                self._span.set_status(StatusCode.ERROR)
        self._span.end()


Begin = Callable[[tuple[Any, ...], dict[str, Any]], _Call]


def _plain(function: Function, begin: Begin) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Any:
        with begin(args, kwargs) as call, call.current:
            return call.returned(function(*args, **kwargs))

    return traced


def _coroutine(function: Function, begin: Begin) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        with begin(args, kwargs) as call, call.current:
            return call.returned(await function(*args, **kwargs))

    return traced


def _generator(function: Function, begin: Begin) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with begin(args, kwargs) as call, closing(function(*args, **kwargs)) as items:
            resume, sent = items.send, None
            while True:
                try:
                    with call.current:
                        item = resume(sent)
                except StopIteration as stop:
                    call.exhausted()
                    return stop.value
                try:
                    resume, sent = items.send, (yield call.yielded(item))
                except BaseException as thrown:
                    resume, sent = items.throw, thrown

    return traced


def _async_generator(function: Function, begin: Begin) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with begin(args, kwargs) as call:
            async with aclosing(function(*args, **kwargs)) as items:
                resume, sent = items.asend, None
                while True:
                    try:
                        with call.current:
                            item = await resume(sent)
                    except StopAsyncIteration:
                        call.exhausted()
                        return
                    try:
                        resume, sent = items.asend, (yield call.yielded(item))
                    except GeneratorExit:  # The loop may have closed `items` already.
                        raise
                    except BaseException as thrown:
                        resume, sent = items.athrow, thrown

    return traced
