"""Telling from a tool's code whether it can report progress.

A call that can must run in a task or thread of its own, which would slow every other tool down and move it off
the caller's thread. Any doubt counts as `PASSES_ON`, so a wrong guess costs time and never loses a report.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable
from enum import Enum, auto
from types import CodeType
from typing import Any

_ATTRIBUTE_ACCESS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"})


class ContextUse(Enum):
    READS = auto()  # At most it uses other attributes, as in `tool_context.state`.
    PASSES_ON = auto()
    REPORTS = auto()


def context_use(function: Callable[..., Any], parameter: str) -> ContextUse:
    """What `function` does with the context that it is given as `parameter`."""
    if isinstance(function, functools.partial):
        return context_use(function.func, parameter)
    target = function if inspect.isroutine(function) else type(function).__call__
    outer, inner = (getattr(each, "__code__", None) for each in (target, inspect.unwrap(target)))
    if inner is not None and _names_reporting(inner):
        return ContextUse.REPORTS
    return ContextUse.READS if outer and _only_uses_attributes(outer, parameter) else ContextUse.PASSES_ON


def _names_reporting(code: CodeType) -> bool:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "report_progress" in code.co_names or any(map(_names_reporting, nested))


@functools.lru_cache(maxsize=512)
def _only_uses_attributes(code: CodeType, name: str) -> bool:
    if name not in code.co_varnames or name in code.co_cellvars or "report_progress" in code.co_names:
        return False
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        if instruction.opcode in dis.haslocal:
            # From Python 3.13 on, one instruction may load two variables.
            *others, last = instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
            if name in others or (last == name and following.opname not in _ATTRIBUTE_ACCESS):
                return False
    return True
