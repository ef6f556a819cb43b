"""From a model's name to its adapter."""

from rxadk.models._base import BaseLlm


def resolve_model(model: str | BaseLlm) -> BaseLlm:
    """The model that a name stands for. Building one is cheap, and needs no key until it is called."""
    if isinstance(model, BaseLlm):
        return model
    raise ValueError(f"No adapter knows the model {model!r}.")
