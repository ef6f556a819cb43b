"""Plugins and models that cross between rxadk and Google's ADK Python, which is imported on first use."""

from rxadk.interop._convert import from_adk, to_adk

__all__ = ["from_adk", "to_adk"]
