"""Telling the code of the plugin under test from rxadk's, Python's and other libraries'."""

import functools
import inspect
import linecache
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple, TypeGuard

_SHIPPED = ("rxadk.plugins", "rxadk.examples")
_BASES = ("builtins", "abc", "typing", "google.adk.plugins.base_plugin")


class Line(NamedTuple):
    """A line of the plugin's source."""

    file: str
    number: int
    function: str

    @staticmethod
    def of(frame: FrameType) -> "Line":
        return Line(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        where = f'  File "{self.file}", line {self.number}, in {self.function}'
        return f"{where}\n    {source}" if source else where


class PluginCode:
    """The plugin's own packages, and whatever else is neither installed nor part of Python."""

    def __init__(self) -> None:
        self.classes: dict[type, None] = {}
        self.unreached: dict[CodeType, set[int]] = {}  # For each function, the lines that have not run.
        self._packages: set[str] = set()
        self._answers: dict[str, bool] = {}

    def add(self, plugins: Collection[object]) -> None:
        for kind in (kind for plugin in plugins for kind in type(plugin).__mro__):
            module = kind.__module__
            package = module.partition(".")[0]
            if module not in _BASES and (package not in ("rxadk", "pydantic") or module.startswith(_SHIPPED)):
                self.classes[kind] = None
                # `google` and `rxadk` also hold the runtimes, which are not the plugin's.
                self._packages.add(module if package in ("google", "rxadk") else package)
        self._answers.clear()
        for code in self._functions(plugins):
            self.unreached[code] = _lines(code)

    def owns(self, module: str) -> bool:
        if (answer := self._answers.get(module)) is None:
            package = module.partition(".")[0]
            is_others = package == "rxadk" or package in sys.stdlib_module_names or _is_installed(package)
            is_named = module in self._packages or package in self._packages or module.startswith(_SHIPPED)
            answer = self._answers[module] = is_named or bool(module and not is_others)
        return answer

    def has_function(self, value: object) -> TypeGuard[FunctionType]:
        return inspect.isfunction(value) and self.owns(value.__module__ or "")

    def runs_in(self, frame: FrameType) -> bool:
        module = frame.f_globals.get("__name__") or ""
        return self._answers[module] if module in self._answers else self.owns(module)

    def has_run_whole(self, methods: Collection[str]) -> bool:
        """Whether each line has run, in `methods` and in all other functions that have been called."""
        missed = {code: lines for code, lines in self.unreached.items() if lines}
        return not any(code.co_name in methods or lines != _lines(code) for code, lines in missed.items())

    def reached(self, code: CodeType) -> set[int]:
        return _lines(code) - self.unreached[code]

    def _functions(self, plugins: Collection[object]) -> Iterator[CodeType]:
        """Its methods, the functions of the same file that they name, and the functions inside those."""
        waiting = [
            each for owner in (*self.classes, *plugins) for each in getattr(owner, "__dict__", {}).values()
        ]
        seen: set[CodeType] = set()
        for each in waiting:
            function = inspect.unwrap(each) if inspect.isroutine(each) else None
            if not self.has_function(function):
                continue
            codes = [] if function.__code__ in seen else [function.__code__]
            for code in codes:
                seen.add(code)
                codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
                named = map(function.__globals__.get, code.co_names)
                waiting += [
                    other for other in named if getattr(other, "__globals__", None) is function.__globals__
                ]
                is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
                if not is_generated and code.co_name != "__init__":  # A copy of a plugin is not built anew.
                    yield code


def stack() -> Iterator[FrameType]:
    """The frames of this thread, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _lines(code: CodeType) -> set[int]:
    """A function's first line only starts it, and is never reported as run."""
    return {line for _, _, line in code.co_lines() if line} - {code.co_firstlineno}


@functools.cache
def _is_installed(package: str) -> bool:
    module = sys.modules.get(package)
    return "-packages" in str(getattr(module, "__file__", None) or getattr(module, "__path__", ""))
