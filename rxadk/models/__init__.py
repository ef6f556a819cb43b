"""Models, and the adapters that reach them."""

from rxadk.models._base import BaseLlm, LiveConnection
from rxadk.models._failures import is_too_long, is_transient, retry_after
from rxadk.models._gemini import Gemini
from rxadk.models._names import register_provider, resolve_model
from rxadk.models._openai import OpenAICompatible

__all__ = [
    "BaseLlm",
    "Gemini",
    "LiveConnection",
    "OpenAICompatible",
    "is_too_long",
    "is_transient",
    "register_provider",
    "resolve_model",
    "retry_after",
]
