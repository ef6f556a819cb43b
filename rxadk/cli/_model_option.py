"""`--model` and `--base-url`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.cli._errors import CommandError
from rxadk.models import resolve_model
from rxadk.models.internal import DEFAULT_MODEL

Model = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"Use this model in every agent: {DEFAULT_MODEL}, or openai/NAME."),
]
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="Where the server of --model is.")]


@contextmanager
def using_model(root: BaseAgent, name: str | None, base_url: str | None) -> Iterator[None]:
    if name is None:
        if base_url:
            raise CommandError("--base-url needs --model, as in: --model openai/NAME --base-url URL")
        yield
        return
    model = resolve_model(name, base_url=base_url)
    for agent in root.walk(into_tools=True):
        if isinstance(agent, LlmAgent):
            agent.model = model
    try:
        yield
    finally:
        model.close().blocking_await()
