"""Models, and the adapters that reach them."""

from rxadk.models._base import BaseLlm
from rxadk.models._names import resolve_model

__all__ = ["BaseLlm", "resolve_model"]
