"""Tools for testing plugins and agents."""

from rxadk.testing import marbles
from rxadk.testing._builders import make_context, make_invocation, make_request
from rxadk.testing._check_plugin import PluginReport, check_plugin
from rxadk.testing._check_sessions import check_session_service
from rxadk.testing._scripted import ScriptedLlm
from rxadk.tracing import Trace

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
