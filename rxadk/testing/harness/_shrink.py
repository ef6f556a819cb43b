"""Making a failing case as small as it can be."""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from typing import Any, TypeVar

T = TypeVar("T")


def shrink(
    case: T,
    still_fails: Callable[[T], bool],
    *,
    simpler: Callable[[Any], Iterable[Any]] = lambda _: (),
    keep: Collection[str] = (),
    tries: int = 400,
) -> T:
    """The smallest form of `case`, which is made of lists, dicts and texts, for which `still_fails` is true.

    Items are cut from lists and dicts first, and then from texts, except those under a key in `keep`.
    `simpler` gives other values to try in place of any one. `still_fails` gets a copy, and no case twice.
    """
    root, known = [deepcopy(case)], {repr(case): True}

    def holds() -> bool:
        if (key := repr(root[0])) not in known and len(known) <= tries:
            known[key] = still_fails(deepcopy(root[0]))
        return known.get(key, False)

    def reduce(holder: Any, field: Any, cuts_texts: bool) -> None:
        _replace(holder, field, simpler, holds)
        value = holder[field]
        if isinstance(value, dict):
            _cut(holder, field, list(value.items()), dict, holds)
            for key in list(holder[field]):
                reduce(holder[field], key, cuts_texts)
        elif isinstance(value, list):
            _cut(holder, field, value, list, holds)
            for index in range(len(holder[field])):
                reduce(holder[field], index, cuts_texts)
        elif cuts_texts and isinstance(value, str) and field not in keep:
            _cut(holder, field, list(value), "".join, holds, least=len(value) // 32 + 1)

    for cuts_texts in (False, True):
        before = None
        while before != repr(root):
            before = repr(root)
            reduce(root, 0, cuts_texts)
    return root[0]


def _replace(
    holder: Any, field: Any, simpler: Callable[[Any], Iterable[Any]], holds: Callable[[], bool]
) -> None:
    value = holder[field]
    for other in simpler(value):
        holder[field] = other
        if holds():
            return
    holder[field] = value


def _cut(
    holder: Any,
    field: Any,
    items: list[Any],
    join: Callable[[Any], Any],
    holds: Callable[[], bool],
    least: int = 1,
) -> None:
    """Take out runs of items, from the end, in ever shorter runs down to `least`."""
    run = len(items)
    while run >= least:
        for end in range(len(items), 0, -run):
            rest = items[: max(0, end - run)] + items[end:]
            holder[field] = join(rest)
            items = rest if holds() else items
        run //= 2
    holder[field] = join(items)
