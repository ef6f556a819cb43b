"""Tools for testing plugins and agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from rxadk.testing._builders import make_context, make_invocation, make_request
from rxadk.testing._scripted import ScriptedLlm

if TYPE_CHECKING:
    from rxadk.testing import marbles
    from rxadk.testing._check_plugin import PluginReport, check_plugin
    from rxadk.testing._check_sessions import check_session_service
    from rxadk.tracing import Trace
else:
    # The instruments are 140 modules, which a program that only scripts a model should not wait for.
    _LOADED_ON_USE = {
        "PluginReport": "rxadk.testing._check_plugin",
        "Trace": "rxadk.tracing",
        "check_plugin": "rxadk.testing._check_plugin",
        "check_session_service": "rxadk.testing._check_sessions",
    }

    def __getattr__(name: str) -> object:
        if name == "marbles":
            return import_module("rxadk.testing.marbles")
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LOADED_ON_USE[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "PluginReport",
    "ScriptedLlm",
    "Trace",
    "check_plugin",
    "check_session_service",
    "make_context",
    "make_invocation",
    "make_request",
    "marbles",
]
