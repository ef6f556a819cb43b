"""Tools for testing plugins and agents."""

from rxadk.testing import marbles
from rxadk.testing._builders import make_context, make_invocation, make_request
from rxadk.testing._scripted import ScriptedLlm

__all__ = ["ScriptedLlm", "make_context", "make_invocation", "make_request", "marbles"]
