"""Reading a plugin's hooks, and catching its mistakes before any run."""

import difflib
import functools
import inspect
from typing import Any

from rxadk.hooks._hook import Hook
from rxadk.hooks._plugin import Plugin
from rxadk.hooks._signatures import positional
from rxadk.hooks._table import POINTS, HookPoint


def name_of(plugin: object) -> str:
    if isinstance(plugin, type):
        raise TypeError(f"Register an instance, not the class: write {plugin.__name__}().")
    if not isinstance(plugin, Plugin):
        is_adk = any(base.__module__.startswith("google.adk") for base in type(plugin).__mro__)
        fix = "Wrap it: rxadk.interop.from_adk(plugin)" if is_adk else "Subclass rxadk.BasePlugin"
        raise TypeError(f"A {type(plugin).__name__} is not an rxadk plugin. {fix}.")
    try:
        name: Any = plugin.get_name()
    except AttributeError:
        name = None
    if not name or not isinstance(name, str):
        raise ValueError(
            f'The plugin {type(plugin).__name__} has no name. In its __init__, write super().__init__("my_plugin"); '
            'or in its class, name = "my_plugin".'
        )
    return name


def hooks_of(plugin: Plugin) -> dict[str, Hook]:
    """The hooks that `plugin` overrides, by short name."""
    name, declared = name_of(plugin), declared_answers(plugin)
    hooks = {
        short: Hook(
            name,
            point,
            positional(getattr(plugin, point.method), point, f"Plugin {name!r}", is_method=True),
            may_answer=declared is None or short in declared,
            is_guard=plugin.is_guard,
        )
        for short, point in POINTS.items()
        if overrides(plugin, point.method)
    }
    for attribute in dir(plugin):
        point = _meant(attribute)
        if point and point.name not in hooks and inspect.isroutine(inspect.getattr_static(plugin, attribute)):
            raise TypeError(
                f"Plugin {name!r}: {attribute} is not a hook, so it would never be called. Write:\n"
                f"    def {point.method}({', '.join(('self', *point.parameters))}):\n"
                f"If it is a helper, name it _{attribute}."
            )
    return hooks


def overrides(plugin: Plugin, method: str) -> bool:
    return getattr(getattr(plugin, method), "__func__", None) is not getattr(Plugin, method)


def declared_answers(plugin: Plugin) -> frozenset[str] | None:
    """`answers_in` as short names."""
    if (declared := plugin.answers_in) is None:
        return None
    names = frozenset(
        name.removesuffix("_callback") for name in ([declared] if isinstance(declared, str) else declared)
    )
    can_answer = [name for name, point in POINTS.items() if point.answer]
    if unknown := sorted(names.difference(can_answer)):
        raise ValueError(
            f"Plugin {plugin.get_name()!r}: answers_in lists {unknown[0]!r}, which is not a hook that answers. "
            f"Choose from: {', '.join(can_answer)}."
        )
    return names


def _stem(name: str) -> str:
    return name.lower().replace("_", "").removesuffix("callback").removesuffix("hook").removeprefix("on")


_BY_STEM = {_stem(name): point for name, point in POINTS.items() if name != "close"}
_BY_METHOD = {point.method: point for point in POINTS.values()}


@functools.lru_cache(maxsize=4096)
def _meant(attribute: str) -> HookPoint | None:
    """The hook that `attribute` is a misspelling of."""
    if attribute.startswith("_") or attribute in _BY_METHOD:
        return None
    point = _BY_STEM.get(_stem(attribute))
    # A bare noun, such as `event`, is more likely a helper than a misspelt `on_event_callback`.
    if point and (
        attribute.lower().startswith(("on", "before", "after", "wrap")) or "callback" in attribute.lower()
    ):
        return point
    similar = difflib.get_close_matches(attribute, _BY_METHOD, n=1, cutoff=0.9)
    return _BY_METHOD[similar[0]] if similar and similar[0] != "close" else None
