"""Telling the code of the plugin under test from rxadk's, Python's and other libraries'."""

import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rxadk.hooks import PluginManager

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
        return f'  File "{self.file}", line {self.number}, in {self.function}' + f"\n    {source}" * bool(
            source
        )


class PluginCode:
    """The plugin's own packages, and whatever else is neither installed nor part of Python."""

    def __init__(self) -> None:
        self.classes: dict[type, None] = {}
        self._packages: tuple[str, ...] = ()
        self._answers: dict[str, bool] = {}

    def add(self, plugin: object) -> None:
        kinds = [kind for member in members(plugin) for kind in type(member).__mro__]
        for kind in kinds:
            package = kind.__module__.partition(".")[0]
            is_base = kind.__module__ in _BASES or (
                package == "rxadk" and not kind.__module__.startswith(_SHIPPED)
            )
            if not is_base and kind not in self.classes and package != "pydantic":
                self.classes[kind] = None
                # `google` and `rxadk` also hold the runtimes, which are not the plugin's.
                self._packages += (kind.__module__ if package in ("google", "rxadk") else package,)
                self._answers.clear()

    def owns(self, module: str) -> bool:
        if (answer := self._answers.get(module)) is None:
            package = module.partition(".")[0]
            is_others = package == "rxadk" or package in sys.stdlib_module_names or _is_installed(package)
            is_named = module in self._packages or package in self._packages or module.startswith(_SHIPPED)
            answer = self._answers[module] = is_named or bool(module and not is_others)
        return answer

    def runs_in(self, frame: FrameType) -> bool:
        return self.owns(frame.f_globals.get("__name__") or "")

    def functions(self) -> Iterator[CodeType]:
        """The methods of its classes, and the functions inside them."""
        methods = (each for kind in self.classes for each in vars(kind).values())
        unwrapped = (inspect.unwrap(each) for each in methods if inspect.isroutine(each))
        found = list(dict.fromkeys(each.__code__ for each in unwrapped if inspect.isfunction(each)))
        for code in found:
            found += [each for each in code.co_consts if isinstance(each, CodeType)]
        return (code for code in found if code.co_filename != "<string>" or not code.co_name.startswith("__"))


def members(plugin: Any) -> list[Any]:
    """A plugin, the plugins in it if it is a bundle, and the ADK plugin behind it if it is from `from_adk`."""
    inner = plugin.plugins if isinstance(plugin, PluginManager) else []
    if type(plugin).__module__.startswith("rxadk.interop"):
        inner = [plugin.original]
    return [plugin, *(member for each in inner for member in members(each))]


@functools.cache
def _is_installed(package: str) -> bool:
    module = sys.modules.get(package)
    return "-packages" in str(getattr(module, "__file__", None) or getattr(module, "__path__", ""))
