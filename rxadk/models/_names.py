"""From a model's name to its adapter."""

from rxadk.models._base import BaseLlm
from rxadk.models._gemini import DEFAULT_MODEL, Gemini
from rxadk.models._openai import OpenAICompatible

_GOOGLE_NAMES = ("gemini-", "gemma-", "models/", "tunedModels/", "projects/", "publishers/")


def resolve_model(model: str | BaseLlm, *, base_url: str | None = None) -> BaseLlm:
    """The model that a name stands for. Building one is cheap, and needs no key until it is called."""
    if isinstance(model, BaseLlm):
        return model
    if not isinstance(model, str):
        raise TypeError(
            f"A model is a name or an rxadk BaseLlm, not a {type(model).__name__}. "
            "For one of ADK Python's, write rxadk.interop.from_adk(model)."
        )
    if model.startswith("openai/"):
        return OpenAICompatible(model.removeprefix("openai/"), base_url=base_url)
    if model.startswith(_GOOGLE_NAMES):
        return Gemini(model, base_url=base_url)
    raise ValueError(
        f"No adapter knows the model {model!r}. Write a name such as {DEFAULT_MODEL!r}, or "
        f"{'openai/' + model!r} for an OpenAI-compatible server, or give a BaseLlm."
    )
