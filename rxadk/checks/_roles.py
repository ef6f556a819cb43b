"""What each plugin of an app does at each hook: as it declares, or else as its source reads."""

import ast
import difflib
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rxadk.agents import BaseAgent
from rxadk.checks._jobs import JOBS
from rxadk.checks._tree import agents_under
from rxadk.hooks import Plugin, PluginManager
from rxadk.hooks.internal import POINTS, Combine, declared_answers, overrides

_METHODS = {name: point.method for name, point in POINTS.items()} | {"dispatch record": "observe_dispatch"}
HOOKS = tuple(_METHODS)
WRAPS = frozenset(name for name, point in POINTS.items() if point.source)
# Every plugin is asked at these, whatever the others do.
_ALWAYS_ASKED = frozenset(
    name for name, point in POINTS.items() if point.combine in (Combine.GATE, Combine.EXIT)
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_EMPTY_SOURCES = re.compile(
    r"(\w+\.)*(Maybe\.(empty|from_action|from_runnable)|(reactivex|rx)\.empty|Completable\..*\.to_maybe)"
)


class CheckError(ValueError):
    """The app cannot be checked as asked. The message says it all."""


@dataclass(frozen=True)
class Role:
    """One plugin's part in an app."""

    plugin: Plugin
    name: str  # With the bundles that it is in, as `bundle/plugin`.
    hooks: frozenset[str]
    answers: frozenset[str]
    is_declared: bool
    is_guard: bool
    jobs: frozenset[str]

    @property
    def wraps(self) -> frozenset[str]:
        """Its wrap hooks."""
        return self.hooks & WRAPS

    @property
    def kind(self) -> str:
        """A word for the list of plugins."""
        if self.is_guard or not self.is_declared:
            return "guard" if self.is_guard else "undeclared"
        return "answers" if self.answers else "never answers"

    def edits_in_place(self, hook: str) -> bool:
        """Whether the hook's source assigns to an attribute of anything but the plugin."""
        function = _source(self.plugin, hook)
        return function is not None and any(
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and not ast.unparse(node).startswith("self.")
            for node in ast.walk(function)
        )


def roles_of(plugins: Iterable[Plugin], prefix: str = "", in_guard: bool = False) -> list[Role]:
    """In the order in which they are asked, with bundles spliced in."""
    roles = []
    for plugin in plugins:
        name, is_guard = prefix + plugin.get_name(), in_guard or plugin.is_guard
        hooks = frozenset(hook for hook, method in _METHODS.items() if _implements(plugin, method))
        if hooks or not isinstance(plugin, PluginManager):
            declared = declared_answers(plugin)
            answers = {hook for hook in hooks if _may_answer(plugin, hook)} if declared is None else declared
            answers = (hooks & answers) - _ALWAYS_ASKED
            is_guard = is_guard and bool(answers or hooks.isdisjoint(_ALWAYS_ASKED))
            roles.append(Role(plugin, name, hooks, answers, declared is not None, is_guard, _jobs(plugin)))
        if isinstance(plugin, PluginManager):
            roles += roles_of(plugin.plugins, f"{name}/", is_guard)
    return roles


def callbacks_of(root: BaseAgent) -> dict[str, list[str]]:
    """By hook, the agents that have callbacks of their own there."""
    agents = agents_under(root, through=lambda tool: tool.include_plugins)
    found = {
        hook: [agent.name for agent in agents if getattr(agent, point.method, None)]
        for hook, point in POINTS.items()
        if point.answer
    }
    return {hook: names for hook, names in found.items() if names}


def _jobs(plugin: Plugin) -> frozenset[str]:
    declared = getattr(plugin, "acts_as", None) or ()
    jobs = frozenset([declared] if isinstance(declared, str) else map(str, declared))
    for unknown in sorted(jobs.difference(JOBS)):
        similar = "".join(
            f" Did you mean {each!r}?" for each in difflib.get_close_matches(unknown, JOBS, n=1)
        )
        raise CheckError(
            f"Plugin {plugin.get_name()!r}: acts_as lists {unknown!r}, which is not a job.{similar} "
            f"Choose from: {', '.join(JOBS)}."
        )
    return jobs


def _implements(plugin: Plugin, method: str) -> bool:
    if isinstance(plugin, PluginManager):
        return getattr(type(plugin), method) is not getattr(PluginManager, method)
    return overrides(plugin, method)


def _may_answer(plugin: Plugin, hook: str) -> bool:
    """False only if every `return` plainly carries on."""
    if hook not in POINTS or POINTS[hook].answer is None:
        return False
    if (function := _source(plugin, hook)) is None:
        return True
    nodes = list(_own_nodes(function))
    returned = [each for node in nodes if isinstance(node, ast.Return) for each in _branches(node.value)]
    if any(isinstance(node, ast.Yield) for node in nodes):
        return True
    if hook in WRAPS:
        last = [*function.args.args, *function.args.kwonlyargs][-1].arg
        return not all(re.match(rf"({last}|source)\b", ast.unparse(each)) for each in returned)
    return not all(_carries_on(plugin, hook, each) for each in returned)


def _carries_on(plugin: Plugin, hook: str, returned: ast.expr) -> bool:
    if not isinstance(returned, ast.Call):
        return ast.unparse(returned) == "None"
    if (callee := ast.unparse(returned.func)) == f"super().{_METHODS[hook]}":
        # Unless a class between this one and `Plugin` has the hook too.
        return sum(_METHODS[hook] in vars(kind) for kind in type(plugin).__mro__) <= 2
    return bool(_EMPTY_SOURCES.fullmatch(callee))


def _source(plugin: Plugin, hook: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(getattr(plugin, _METHODS[hook])))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    # A decorator may answer in the function's place.
    is_plain = isinstance(node, _FUNCTIONS) and all(
        "override" in ast.unparse(each) for each in node.decorator_list
    )
    return node if is_plain and isinstance(node, _FUNCTIONS) else None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*_FUNCTIONS, ast.Lambda)):
            yield child
            yield from _own_nodes(child)


def _branches(value: ast.expr | None) -> list[ast.expr]:
    if isinstance(value, ast.IfExp):
        return _branches(value.body) + _branches(value.orelse)
    return [] if value is None else [value.value if isinstance(value, ast.Await) else value]
