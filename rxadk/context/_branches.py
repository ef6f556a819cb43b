"""Which parallel branches are kept from each other's messages."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent


def are_apart(one: str | None, other: str | None, root: BaseAgent) -> bool:
    """Whether two branches part at a `ParallelAgent`. Steps that follow one another in a branch do not."""
    if not one or not other:
        return False
    paths = [one.split("."), other.split(".")]
    shared = [name for name, _ in takewhile(lambda pair: pair[0] == pair[1], zip(*paths, strict=False))]
    if not shared or shared in paths:
        return False
    fork = root.find_agent(shared[-1])
    return fork is None or fork.keeps_branches_apart
