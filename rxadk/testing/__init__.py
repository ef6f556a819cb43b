"""Tools for testing plugins and agents."""

from rxadk.testing._scripted import ScriptedLlm

__all__ = ["ScriptedLlm"]
