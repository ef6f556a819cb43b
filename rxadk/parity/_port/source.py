"""Which Python code is the port's own, and which of its lines a proof must reach."""

import ast
import inspect
import sys
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rxadk.hooks import Plugin, PluginManager
from rxadk.hooks.internal import POINTS
from rxadk.parity._scenarios.script import HOOKS

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class SourceLine(NamedTuple):
    """A line of a plugin. `missed` says what no scenario did there, if anything."""

    file: str
    number: int
    missed: str
    has_dead_code: bool = False  # No scenario can reach it, so it is not missed.


def classes_of(plugin: Plugin) -> list[type]:
    """The classes that hold the hooks of the plugin, and of its members if it is a bundle."""
    members = plugin.plugins if isinstance(plugin, PluginManager) else []
    own = [kind for kind in type(plugin).__mro__ if issubclass(kind, Plugin)]
    own = [kind for kind in own if not kind.__module__.startswith("rxadk.hooks")]
    return [*own, *(kind for member in members for kind in classes_of(member))]


def own_modules(code: Iterable[object]) -> dict[ModuleType, ast.Module]:
    """The modules of these classes or functions, and those that they import from their package or folder."""
    waiting = [inspect.getmodule(each) for each in code]
    found: dict[ModuleType, ast.Module] = {}
    while waiting:
        module = waiting.pop(0)
        if (
            module
            and module not in found
            and (file := file_of(module)).endswith(".py")
            and Path(file).is_file()
        ):
            with tokenize.open(file) as source:
                found[module] = ast.parse(source.read())
            waiting += [other for other in _imported(module) if _is_beside(module, other)]
    return found


def file_of(module: ModuleType) -> str:
    return str(Path(getattr(module, "__file__", None) or "").resolve())


def _imported(module: ModuleType) -> Iterator[ModuleType]:
    for value in list(vars(module).values()):
        if inspect.ismodule(value):
            yield value
        elif (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ in sys.modules:
            yield sys.modules[value.__module__]


def _is_beside(module: ModuleType, other: ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    if package != "rxadk" and module.__package__ and other.__name__.partition(".")[0] == package:
        return True
    return Path(file_of(module)).parent == Path(file_of(other)).parent


def in_use(
    plugin: Plugin,
    modules: Mapping[ModuleType, ast.Module],
    lines: Iterable[SourceLine],
    ran: set[tuple[str, int]],
) -> list[SourceLine]:
    """Those of `lines` that are in the hooks, in what they ran, or in the functions that those name."""
    nodes = [(module.__file__, node) for module, tree in modules.items() for node in ast.walk(tree)]
    rest = [(file, node) for file, node in nodes if isinstance(node, _Function)]
    methods, names = {POINTS[hook].method for hook in HOOKS}, {kind.__name__ for kind in classes_of(plugin)}
    classes = [node for _, node in nodes if isinstance(node, ast.ClassDef) and node.name in names]
    hooks = [node for kind in classes for node in kind.body if getattr(node, "name", "") in methods]
    wanted: set[str] = set()
    used: set[tuple[str | None, int]] = set()
    while found := [
        (file, node)
        for file, node in rest
        if node in hooks or node.name in wanted or any((file, number) in ran for number in _body(node))
    ]:
        used |= {(file, number) for file, node in found for number in _body(node)}
        rest = [each for each in rest if each not in found]
        wanted |= names_in(node for _, node in found) - {"__init__", *methods}
    return [line._replace(file=Path(line.file).name) for line in lines if line[:2] in used]


def _body(function: _Function) -> range:
    return range(function.body[0].lineno, (function.end_lineno or 0) + 1)


def names_in(trees: Iterable[ast.AST]) -> set[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def names_called_in(trees: Iterable[ast.AST]) -> set[str]:
    called = [node.func for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in called}
