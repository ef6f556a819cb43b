"""Following the plugin's code as it runs: the lines that it reaches, and the attributes that it does not find."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from rxadk.testing._check_plugin.plugin_code import Line, PluginCode

_START = threading.Thread.start.__code__
_OF_STATE = ("__getitem__", "__setitem__", "__contains__")

# It is told of each "line" and "return" of the plugin's, and of each "call" to a method that a state has.
Watch = Callable[[FrameType, str], None]


class Tracer:
    """Tracing slows all code, so it can be paused while none of the plugin's can run."""

    def __init__(self, code: PluginCode, on_thread: Callable[[threading.Thread], None]) -> None:
        self.missing: dict[Line, str] = {}  # With the name, as `Event.kind`.
        self._code, self._on_thread = code, on_thread
        self._starts_threads = False
        self._trace: Any = None

    @contextmanager
    def tracing(self, watch: Watch | None = None) -> Iterator[None]:
        """Without `watch`, it costs nothing once all lines have been reached."""
        before, outer, others = sys.gettrace(), self._trace, set[str]()
        # By address, since hashing a code object reads all of it.
        unreached = {id(code): lines for code, lines in self._code.unreached.items() if lines}

        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            code = frame.f_code
            if code is _START:
                self._starts_threads = True
                self._on_thread(frame.f_locals["self"])
            elif code.co_name == "__getattr__" and frame.f_back and id(frame.f_back.f_code) in unreached:
                return self._on_lookup
            elif watch and code.co_name in _OF_STATE:
                watch(frame, event)
            elif watch and code.co_filename not in others:
                if self._code.runs_in(frame):
                    return on_line
                others.update({code.co_filename} - {"<string>"})
            return on_line if id(code) in unreached else None

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line":
                unreached.get(id(frame.f_code), set()).discard(frame.f_lineno)
            if watch and self._trace is on_call:
                watch(frame, event)
            return on_line

        self._trace = on_call if watch or unreached or self._starts_threads else None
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

    def _on_lookup(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception" and frame.f_back:
            owner, name = (frame.f_locals.get(each) for each in frame.f_code.co_varnames[:2])
            if type(owner).__module__.startswith(("rxadk.", "google.")) and not hasattr(owner, str(name)):
                self.missing[Line.of(frame.f_back)] = f"{type(owner).__name__}.{name}"
        return self._on_lookup
