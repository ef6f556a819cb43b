"""The strings, numbers and patterns in both sides' code and arguments."""

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from rxadk.parity._port.source import names_in
from rxadk.testing.internal import Pattern, parse_pattern

_LOOKUPS = {"get", "pop", "setdefault"}
_LONGEST_WORD = 200
_LONGEST_PATTERN = 2_000  # A longer one is generated, mostly by `java.pattern` from a text of the code.
_TOKEN = re.compile(r"[\w:.-]*\w")
_PLACEHOLDER = re.compile(r"\{\s*([\w:.-]+)\??\s*\}")


class Constant(NamedTuple):
    """`use` is a guess: a `key` that is looked up, `output`, a Java `class`, a `member`, an `argument` or a `value`."""

    value: Any
    use: str = "value"


class Vocabulary:
    """What a search draws from. Words stay in the order of the code, since neighbours tend to go together."""

    def __init__(
        self, java: Iterable[Constant], python: Iterable[Constant], arguments: Iterable[Constant]
    ) -> None:
        java, python = list(java), list(python)
        every = [*arguments, *java, *python]
        # What only one side has is where a port is most likely to be wrong.
        one_sided = {each.value for each in java if each.use != "member"} ^ {
            each.value for each in python if each.use != "member"
        }
        self.classes = {each.value for each in every if each.use == "class"}
        self.members = {to_snake(each.value) for each in every if each.use == "member"}
        self.words: dict[str, float] = {}
        self.texts = {each.value for each in every if isinstance(each.value, str)}  # Of any length.
        self.keys: list[str] = []
        self.looked_up: set[str] = set()  # The keys that Java's plugin has been seen to use.
        self.numbers: dict[float, float] = {}
        self.patterns: dict[str, Pattern] = {}
        self.compiled: list[re.Pattern[str]] = []  # The port's, with their flags.
        for value, use in every:
            weight = 3 if use == "argument" else 2 if value in one_sided else 1
            if isinstance(value, re.Pattern):
                self._add_compiled(value, use, weight)
            elif isinstance(value, str):
                self._add_text(value, use, weight)
            elif math.isfinite(value) and abs(value) < 2**62:
                self.numbers[value] = max(
                    self.numbers.get(value, 0), weight * (3 if use == "argument" else 1)
                )

    def _add_compiled(self, pattern: re.Pattern[str], use: str, weight: float) -> None:
        self.compiled += [] if pattern in self.compiled else [pattern]
        if len(pattern.pattern) <= _LONGEST_PATTERN:
            self._add_text(("(?x)" if pattern.flags & re.VERBOSE else "") + pattern.pattern, use, weight)

    def _add_text(self, text: str, use: str, weight: float) -> None:
        if use in ("class", "member") or not text:
            return
        if use != "output" and text not in self.patterns and (pattern := parse_pattern(text)):
            self.patterns[text] = pattern
        names = _PLACEHOLDER.findall(text) if text not in self.patterns or use == "argument" else []
        self.keys += [key for key in [*names, *[text] * (use == "key")] if key not in self.keys]
        if len(text) <= _LONGEST_WORD:
            is_said = use == "output" or text in self.patterns or text.count(" ") > 10
            self.words[text] = max(self.words.get(text, 0), 0.1 if is_said else weight)
        for token in _TOKEN.findall(text)[:50] if use == "argument" else ():
            self.words.setdefault(token, 0.3)


def in_values(value: object, use: str, seen: set[int] | None = None) -> Iterator[Constant]:
    """The constants in an argument, a module's variable or a plugin's field, at any depth."""
    seen = set() if seen is None else seen
    if (isinstance(value, re.Pattern) and isinstance(value.pattern, str)) or type(value) in (str, int, float):
        yield Constant(value, use)
    elif id(value) not in seen:
        seen.add(id(value))  # A value may hold itself.
        for item in _members(value)[:400]:
            yield from in_values(item, use, seen)


def _members(value: object) -> list[Any]:
    if isinstance(value, Mapping):
        return [each for item in value.items() for each in item]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if is_dataclass(type(value)) or isinstance(value, BaseModel):
        return list(getattr(value, "__dict__", {}).values())
    return list(value) if isinstance(value, list | tuple) else []


def in_port(plugin: object, modules: Mapping[ModuleType, ast.Module]) -> Iterator[Constant]:
    for module, tree in modules.items():
        yield from _in_code(tree, "value", vars(module))
    yield from (Constant(name, "member") for name in names_in(modules.values()))
    yield from in_values(list(getattr(plugin, "__dict__", {}).values()), "value")


def _in_code(node: ast.AST, use: str, variables: Mapping[str, Any]) -> Iterator[Constant]:
    match node:
        case ast.Expr(value=ast.Constant()):
            return  # A docstring.
        case ast.Constant(value=value):
            yield from in_values(value, use)
        case ast.Name(id=name) if not name.startswith("__"):
            yield from in_values(variables.get(name), use)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _in_code(child, _use(node, child, use), variables)


def _use(parent: ast.AST, child: ast.AST, inherited: str) -> str:
    match parent:
        case ast.Call(func=ast.Attribute(attr=method), args=[first, *_]) if (
            method in _LOOKUPS and child is first
        ):
            return "key"
        case ast.Subscript(slice=index) if child is index:
            return "key"
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn()]) if child is left:
            return "key"
        case ast.JoinedStr() | ast.Raise():
            return "output"
    return "value" if inherited == "key" else inherited
