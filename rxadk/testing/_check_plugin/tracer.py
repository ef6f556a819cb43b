"""Following the plugin's code as it runs: the lines that it reaches, what it fails to find, and what it drops."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from reactivex import Observable

from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.watchdog import START

_OF_STATE = ("__getitem__", "__setitem__", "__contains__")

# It is told of each "line" and "return" of the plugin's, and of each "call" to a method that a state has.
Watch = Callable[[FrameType, str], None]


class Tracer:
    """Tracing slows all code, so it can be paused while none of the plugin's can run."""

    def __init__(self, code: PluginCode, on_thread: Callable[[threading.Thread], None]) -> None:
        self.missing: dict[Line, str] = {}  # With the name, as `Event.kind`.
        self.dropped: dict[Line, str] = {}  # Cold sources and coroutines that were never started.
        self._given: weakref.ref[Any] | None = None  # A source that a call has just given to the plugin.
        self.code, self._on_thread = code, on_thread
        self.is_off = self._starts_threads = False
        self._trace: Any = None

    @contextmanager
    def tracing(self, watch: Watch | None = None) -> Iterator[None]:
        """Without `watch`, it costs nothing once all lines have been reached."""
        before, outer, others = sys.gettrace(), self._trace, set[str]()
        # By address, since hashing a code object reads all of it.
        unreached = {id(code): lines for code, lines in self.code.unreached.items() if lines}

        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            code, self._given = frame.f_code, None
            if code is START:
                self._starts_threads = True
                self._on_thread(frame.f_locals["self"])
            elif watch and code.co_name in _OF_STATE:
                watch(frame, event)
            elif watch and code.co_filename not in others:
                if self.code.runs_in(frame):
                    return on_line
                others.update({code.co_filename} - {"<string>"})
            if id(code) not in unreached and frame.f_back and id(frame.f_back.f_code) in unreached:
                return self._on_callee
            return on_line if id(code) in unreached else None

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if self._given and self._given() is None:  # It is gone, and nothing has been called since.
                self.dropped[self._line] = "a cold source is never subscribed to"
            if event == "line":
                unreached.get(id(frame.f_code), set()).discard(frame.f_lineno)
            if watch and self._trace is on_call:
                watch(frame, event)
            return on_line

        self._trace = on_call if (watch or unreached or self._starts_threads) and not self.is_off else None
        self.resume()
        try:
            yield
        finally:
            self._trace = outer
            sys.settrace(before)

    def pause(self) -> None:
        if self._trace:
            sys.settrace(None)

    def resume(self) -> None:
        if self._trace:
            sys.settrace(self._trace)

    @contextmanager
    def hearing_of_coroutines(self) -> Iterator[None]:
        """Python warns of one that is dropped."""

        def show(message: Any, category: Any, file: str, number: int, *rest: Any, **named: Any) -> None:
            functions = (each for each in self.code.unreached if each.co_filename == file)
            name = next((each.co_name for each in functions if number in self.code.reached(each)), None)
            if name and "never awaited" in str(message):
                self.dropped[Line(file, number, name)] = str(message)
            else:
                before(message, category, file, number, *rest, **named)

        with warnings.catch_warnings():
            before, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
            warnings.filterwarnings("always", "coroutine .* was never awaited")
            yield

    def _on_callee(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_back is None:
            return None
        if event == "return" and isinstance(argument, Observable):
            self._given, self._line = weakref.ref(argument), Line.of(frame.f_back)
        elif event == "exception" and frame.f_code.co_name == "__getattr__":
            owner, name = (frame.f_locals.get(each) for each in frame.f_code.co_varnames[:2])
            if type(owner).__module__.startswith(("rxadk.", "google.")) and not hasattr(owner, str(name)):
                self.missing[Line.of(frame.f_back)] = f"{type(owner).__name__}.{name}"
        return self._on_callee
