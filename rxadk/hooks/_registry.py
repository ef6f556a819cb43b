"""The plugins of one manager, and the chain that they make at each hook."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakSet

from reactivex import Observable

from rxadk.hooks._chain import Chain
from rxadk.hooks._gate import Gate
from rxadk.hooks._hook import Hook
from rxadk.hooks._plugin import Plugin
from rxadk.hooks._registration import hooks_of, name_of
from rxadk.hooks._table import POINTS
from rxadk.records import Record
from rxadk.records.internal import Recorder
from rxadk.rx import Completable, Flowable
from rxadk.text.internal import NO_SCREENS, Screen, Screens

_NO_HOOKS = Chain()


class Member(NamedTuple):
    plugin: Plugin
    hooks: dict[str, Hook]
    close_timeout: float


class Entry(NamedTuple):
    plugin: Plugin
    hooks: dict[str, Hook]
    bundle: Registry | None
    is_spliced: bool  # A plain bundle's members are asked in its place, in the same order.


class Registry:
    def __init__(self, close_timeout: float) -> None:
        self.close_timeout = close_timeout
        self.recorder = Recorder()
        self.entries: dict[str, Entry] = {}
        self.chains: dict[str, Chain] = {}
        self.gate = Gate((), (), NO_SCREENS)
        self.outer: WeakSet[Registry] = WeakSet()
        self.is_nested = False
        self._closed: set[int] = set()
        self._observed: tuple[Observable[Record], set[int]] | None = None

    def add(self, plugin: Plugin, bundle: Registry | None, is_spliced: bool) -> None:
        if (name := name_of(plugin)) in self.entries:
            raise ValueError(f"Plugin with name {name!r} already registered. Give one of them another name=.")
        if bundle is not None and bundle.contains(self):
            raise ValueError(f"The bundle {name!r} cannot be registered inside itself.")
        self.entries[name] = Entry(plugin, hooks_of(plugin), bundle, is_spliced)
        if bundle is not None:
            bundle.outer.add(self)
            bundle.is_nested = True

    def contains(self, other: Registry) -> bool:
        return self is other or any(self.contains(outer) for outer in other.outer)

    def members(self) -> Iterator[Member]:
        for plugin, hooks, bundle, is_spliced in self.entries.values():
            if bundle is not None and is_spliced:
                yield from bundle.members()
            else:
                yield Member(plugin, hooks, max(self.close_timeout, plugin.close_timeout or 0))

    def rebuild(self) -> None:
        members = list(self.members())
        found = {name: [each.hooks[name] for each in members if name in each.hooks] for name in POINTS}
        self.chains = {name: Chain(hooks) if hooks else _NO_HOOKS for name, hooks in found.items()}
        self.gate = self._gate()
        if self._observed:
            self.observe(self._observed[0])
        for outer in self.outer:
            outer.rebuild()

    def _gate(self) -> Gate:
        """The members of every bundle stand at it themselves, so that no subclass can leave one out."""
        model, tool, screens = [], [], []
        for entry in self.entries.values():
            model += [hook] if (hook := entry.hooks.get("gate_model")) else []
            tool += [hook] if (hook := entry.hooks.get("gate_tool")) else []
            if hook := entry.hooks.get("screen_text"):
                plugin = entry.plugin
                screens.append(
                    Screen(
                        hook.name, hook.call, plugin.hold_back, hook.may_answer, plugin.screens_history_once
                    )
                )
            if entry.bundle is not None:
                model += entry.bundle.gate.model_hooks
                tool += entry.bundle.gate.tool_hooks
                screens += entry.bundle.gate.screens.all
        for hooks in (
            model,
            tool,
        ):  # So that no cache hides a guard's stream, and no timeout counts its wait.
            hooks.sort(key=lambda hook: not hook.is_guard)
        return Gate(model, tool, Screens(screens) if screens else NO_SCREENS)

    def observe(self, records: Observable[Record]) -> None:
        if self._observed is None or self._observed[0] is not records:
            self._observed = (records, set())
        for plugin, _, _ in self.members():
            if id(plugin) not in self._observed[1]:
                self._observed[1].add(id(plugin))
                plugin.observe_dispatch(records)

    def close(self) -> Completable:
        return Flowable.from_iterable(list(self.members())).concat_map_completable_delay_error(self._close)

    def _close(self, member: Member) -> Completable:
        hook = member.hooks.get("close")
        if hook is None or id(member.plugin) in self._closed:
            return Completable.complete()
        self._closed.add(id(member.plugin))
        too_slow = TimeoutError(
            f"Plugin {hook.name!r} did not close within {member.close_timeout:g} s (close_timeout)."
        )

        def limited() -> Completable:
            return Completable.defer(hook.call).timeout(member.close_timeout, Completable.error(too_slow))

        return Chain([replace(hook, call=limited)]).in_order(self.recorder, ())
