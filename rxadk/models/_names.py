"""From a model's name to its adapter."""

import inspect
from collections.abc import Callable

from rxadk.models._base import BaseLlm
from rxadk.models._gemini import DEFAULT_MODEL, Gemini
from rxadk.models._openai import OpenAICompatible

_providers: dict[str, Callable[..., BaseLlm]] = {}


def register_provider(prefix: str, build: Callable[..., BaseLlm]) -> None:
    """Let every model name that starts with `prefix` stand for `build(name)`, in the whole process.

    `build` may be a `BaseLlm` subclass. It gets the whole name, and `base_url=` too when one is asked for.
    The longest prefix that matches wins, and registering a prefix again replaces its provider.
    """
    if not (isinstance(prefix, str) and prefix and callable(build)):
        raise TypeError(
            "register_provider takes the start of a name, then a class or function that builds the model: "
            'write register_provider("acme/", AcmeLlm).'
        )
    _providers[prefix] = build


def resolve_model(model: str | BaseLlm, *, base_url: str | None = None) -> BaseLlm:
    """The model that a name stands for. Building one is cheap, and needs no key until it is called."""
    if isinstance(model, BaseLlm):
        return model
    if not isinstance(model, str):
        raise TypeError(
            f"A model is a name or an rxadk BaseLlm, not a {type(model).__name__}. "
            "For one of ADK Python's, write rxadk.interop.from_adk(model)."
        )
    prefix = max(filter(model.startswith, list(_providers)), key=len, default=None)
    if prefix is None:
        raise ValueError(
            f"No adapter knows the model {model!r}. Write a name such as {DEFAULT_MODEL!r}, or "
            f"{'openai/' + model!r} for an OpenAI-compatible server, or give a BaseLlm. For a name of your "
            "own, call rxadk.models.register_provider before you build the agent."
        )
    build = _providers[prefix]
    if base_url and not _takes_base_url(build):
        raise ValueError(
            f"The provider of {prefix!r} takes no base URL. Leave it out, or give the provider a base_url parameter."
        )
    built = build(model, base_url=base_url) if base_url else build(model)
    if not isinstance(built, BaseLlm):
        raise TypeError(f"The provider of {prefix!r} gave a {type(built).__name__}, not an rxadk BaseLlm.")
    return built


def _takes_base_url(build: Callable[..., BaseLlm]) -> bool:
    parameters = inspect.signature(build).parameters.values()
    return any(each.name == "base_url" or each.kind is each.VAR_KEYWORD for each in parameters)


def _openai_compatible(name: str, base_url: str | None = None) -> BaseLlm:
    return OpenAICompatible(name.removeprefix("openai/"), base_url=base_url)


register_provider("openai/", _openai_compatible)
for _prefix in ("gemini-", "gemma-", "models/", "tunedModels/", "projects/", "publishers/"):
    register_provider(_prefix, Gemini)
