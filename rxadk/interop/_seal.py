"""What keeps an app that an instrument plays from its real models, tools and servers."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rxadk.interop import _adk as adk
from rxadk.tools import BaseTool


@dataclass
class Seal:
    """An app whose models are all classes of the user's is a test's own, and `is_open`: it runs as it was built."""

    watcher: Any  # The converted plugin for a runner that has none, such as one that a hook makes.
    is_open: bool
    allowed: set[str] = field(default_factory=set)  # The names that `tools=` lets run.
    listed: list[BaseTool] = field(default_factory=list)  # What takes the place of a server's tools.
    refusal: Exception | None = None  # Kept, since the app may well recover from it.


# A variable, so that it also reaches the runners of `AgentTool`s and hooks.
sealed: ContextVar[Seal | None] = ContextVar("rxadk_sealed", default=None)


def is_shut_out(name: str) -> bool:
    return bool((seal := sealed.get()) and not seal.is_open and name not in seal.allowed)


def refuse_if_shut_out(kind: str, name: str, *, takes_stand_in: bool = True) -> None:
    if (seal := sealed.get()) and is_shut_out(name):
        stand_in = f'Give it one with tools=[marbles.tool("{name}", "r|")]. ' if takes_stand_in else ""
        seal.refusal = seal.refusal or NotImplementedError(
            f"The run reached {kind} {name!r}, which has no stand-in, so it did not run. {stand_in}"
            f'In marbles, tools=["{name}"] lets the real one run.'
        )
        raise seal.refusal


def is_providers(model: object) -> bool:
    """Whether it is a model's name, or one of ADK's adapters."""
    adapters = (kind for kind in type(model).__mro__ if kind is not adk.BaseLlm)
    return isinstance(model, str) or any(kind.__module__.startswith("google.adk.") for kind in adapters)
