"""Models, and the adapters that reach them."""

from rxadk.models._base import BaseLlm
from rxadk.models._gemini import Gemini
from rxadk.models._names import register_provider, resolve_model
from rxadk.models._openai import OpenAICompatible
from rxadk.models._transient import is_transient, retry_after

__all__ = [
    "BaseLlm",
    "Gemini",
    "OpenAICompatible",
    "is_transient",
    "register_provider",
    "resolve_model",
    "retry_after",
]
