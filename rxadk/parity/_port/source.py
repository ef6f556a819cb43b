"""Which Python code is the port's own, and which of its lines the scenarios reached."""

import ast
import inspect
import sys
import tokenize
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import coverage

from rxadk.hooks import Plugin, PluginManager
from rxadk.hooks.internal import POINTS
from rxadk.parity._scenarios.script import HOOKS

Arc = tuple[str, int, int]  # A file, and a step from one of its lines to another.
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class SourceLine(NamedTuple):
    """A line of a plugin. It is `whole` if it ran, and took each of its branches."""

    file: str
    number: int
    ran: bool
    whole: bool


def classes_of(plugin: Plugin) -> list[type]:
    """The classes that hold the hooks of the plugin, and of its members if it is a bundle."""
    members = plugin.plugins if isinstance(plugin, PluginManager) else []
    own = [kind for kind in type(plugin).__mro__ if issubclass(kind, Plugin)]
    own = [kind for kind in own if not kind.__module__.startswith("rxadk.hooks")]
    return [*own, *(kind for member in members for kind in classes_of(member))]


def own_modules(plugin: Plugin) -> dict[ModuleType, ast.Module]:
    """The modules of those classes, and the modules that they import from their package or folder."""
    waiting = [sys.modules.get(kind.__module__) for kind in classes_of(plugin)]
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


class LineMeter:
    """coverage.py, on the port's own files."""

    def __init__(self, plugin: Plugin, modules: dict[ModuleType, ast.Module]) -> None:
        self._classes = {kind.__name__ for kind in classes_of(plugin)}
        self._trees = {file_of(module): tree for module, tree in modules.items()}
        # Its patterns have no escape for these characters, but `?` matches any one.
        patterns = [file.translate(str.maketrans("[]*", "???")) for file in self._trees]
        self.coverage = coverage.Coverage(
            data_file=None, config_file=False, branch=True, include=patterns or ["-"]
        )
        self.coverage.set_option("run:core", "ctrace")  # The other core reports a line only the first time.
        self.coverage.set_option("run:disable_warnings", ["no-data-collected", "no-ctracer"])
        for excused in ("exclude", "partial"):
            self.coverage.clear_exclude(excused)

    def take_arcs(self) -> set[Arc]:
        """The steps that were taken since the last call."""
        data = self.coverage.get_data()
        files = data.measured_files()
        arcs = {(file, *arc) for file in files for arc in data.arcs(file) or ()}
        data.purge_files(files)
        return arcs

    def lines(self, arcs: Collection[Arc]) -> list[SourceLine]:
        """The lines of the hooks, of what they ran, and of the functions that those name."""
        self.take_arcs()
        by_file = {file: [arc[1:] for arc in arcs if arc[0] == file] for file in self._trees}
        self.coverage.get_data().add_arcs(by_file)
        counted = list(self._counted({(file, line) for file, _, line in arcs}))
        lines = []
        for file in self._trees:
            _, statements, _, missing, _ = self.coverage.analysis2(file)
            partial = {
                line for line, (exits, taken) in self.coverage.branch_stats(file).items() if taken < exits
            }
            # A function written on one line seems to branch there: the other way is its definition, at import.
            partial -= {function.lineno for own, function in counted if own == file}
            inside = {number for own, function in counted if own == file for number in _body(function)}
            lines += [
                SourceLine(Path(file).name, number, number not in missing, number not in {*missing, *partial})
                for number in statements
                if number in inside
            ]
        return lines

    def _counted(self, ran: Collection[tuple[str, int]]) -> Iterator[tuple[str, _Function]]:
        rest = [
            (file, node)
            for file, tree in self._trees.items()
            for node in ast.walk(tree)
            if isinstance(node, _Function)
        ]
        methods = {POINTS[hook].method for hook in HOOKS}
        classes = [
            node for tree in self._trees.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
        ]
        hooks = [
            node
            for kind in classes
            if kind.name in self._classes
            for node in kind.body
            if isinstance(node, _Function) and node.name in methods
        ]
        wanted: set[str] = set()
        while found := [
            (file, node)
            for file, node in rest
            if node in hooks or node.name in wanted or any((file, n) in ran for n in _body(node))
        ]:
            yield from found
            rest = [each for each in rest if each not in found]
            wanted |= names_in(node for _, node in found) - {"__init__", *methods}


def _body(function: _Function) -> range:
    return range(function.body[0].lineno, (function.end_lineno or 0) + 1)


def names_in(trees: Iterable[ast.AST]) -> set[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
