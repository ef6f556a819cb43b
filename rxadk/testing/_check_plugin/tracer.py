"""Following the plugin's code as it runs: the lines that it reaches, what it fails to find, and what it drops."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from reactivex import Observable

from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.watchdog import START

_OF_STATE = ("__getitem__", "__setitem__", "__contains__")
_OF_TIME = ("sleep", "timeout", "timer", "wait_for")
_ATTACHED = (
    "cache_creation_input_tokens"  # No field, but google-adk's LiteLlm and Claude set it on the usage.
)

# It is told of each "line" and "return" of the plugin's, and of each "call" to a method that a state has.
Watch = Callable[[FrameType, str], None]


class Tracer:
    """Tracing slows all code, so it can be paused while none of the plugin's can run."""

    def __init__(self, code: PluginCode, on_thread: Callable[[threading.Thread], None]) -> None:
        # Each name that was not found, with the type that lacks it.
        self.missing: dict[tuple[Line, str], Any] = {}
        self.durations: set[float] = set()  # The numbers that it has given to a wait or a time limit.
        self.dropped: dict[Line, str] = {}  # Cold sources and coroutines that were never started.
        self._given: weakref.ref[Any] | None = None  # A source that a call has just given to the plugin.
        self.code, self._on_thread = code, on_thread
        self.is_off = self._has_seen_it = self._starts_threads = False
        self._trace: Any = None
        self._others: dict[int, CodeType] = {}  # Code that is of no interest, by address.

    @contextmanager
    def tracing(self, watch: Watch | None = None) -> Iterator[None]:
        """Without `watch`, it costs nothing once all lines have been reached."""
        before, outer, others = sys.gettrace(), self._trace, self._others
        # By address, since hashing a code object reads all of it.
        unreached = {id(code): lines for code, lines in self.code.unreached.items() if lines}
        depth = 0  # How many of the plugin's frames that are followed are on the stack.

        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal depth
            if not depth and id(frame.f_code) in others:  # As nearly all calls are, so it comes first.
                return None
            self._given = None
            is_own = self._is_own(frame, watch)
            if id(frame.f_code) in unreached or (watch and is_own):
                depth += 1
                return on_line
            return self._on_callee if frame.f_back and id(frame.f_back.f_code) in unreached else None

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal depth
            if self._given and self._given() is None:  # It is gone, and nothing has been called since.
                self.dropped[self._line] = "a cold source is never subscribed to"
            if event == "line":
                unreached.get(id(frame.f_code), set()).discard(frame.f_lineno)
            elif event == "return" and depth:
                depth -= 1
            if watch and self._trace is on_call:
                watch(frame, event)
            return on_line

        is_needed = watch or self._starts_threads or (unreached and not self._has_seen_it)
        self._trace = on_call if is_needed and not self.is_off else None
        self.resume()
        try:
            yield
        finally:
            self._trace = outer
            sys.settrace(before)

    @contextmanager
    def resting(self) -> Iterator[None]:
        """For a case that has been played before, and so reaches no new line."""
        before, self._has_seen_it = self._has_seen_it, True
        try:
            yield
        finally:
            self._has_seen_it = before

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

    def _is_own(self, frame: FrameType, watch: Watch | None) -> bool:
        """Of the calls that are not the plugin's, those that start a thread or use a state are passed on."""
        if (code := frame.f_code) is START:
            self._starts_threads = True
            self._on_thread(frame.f_locals["self"])
        elif code.co_name in _OF_STATE:
            if watch:
                watch(frame, "call")
        elif self.code.runs_in(frame):
            return True
        elif code.co_name in _OF_TIME and frame.f_back and self.code.runs_in(frame.f_back):
            self.durations.update(each for each in frame.f_locals.values() if type(each) in (int, float))
        else:
            self._others[id(code)] = code
        return False

    def _on_callee(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_back is None:
            return None
        if event == "return" and isinstance(argument, Observable):
            self._given, self._line = weakref.ref(argument), Line.of(frame.f_back)
        elif event == "exception" and frame.f_code.co_name == "__getattr__":
            owner, name = (frame.f_locals.get(each) for each in frame.f_code.co_varnames[:2])
            is_the_runtimes = type(owner).__module__.startswith(("rxadk.", "google."))
            if is_the_runtimes and name != _ATTACHED and not hasattr(owner, str(name)):
                self.missing.setdefault((Line.of(frame.f_back), str(name)), type(owner))
        return self._on_callee
