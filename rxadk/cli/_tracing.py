"""`--trace` and `--trace-svg`."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rxadk.cli._errors import CommandError
from rxadk.runner import Runner
from rxadk.tracing import Trace

TraceSvg = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the lanes as an SVG picture.")]


@contextmanager
def traced(runner: Runner, show: Callable[[str], object] | None, svg: Path | None) -> Iterator[None]:
    """Draw what `runner` does in the block, however that ends."""
    if show is None and svg is None:
        yield
        return
    check_picture_path(svg)  # Now, and not after a paid run.
    trace = Trace(runner)
    try:
        with trace:
            yield
    finally:
        draw(trace, show, svg)


def check_picture_path(svg: Path | None) -> None:
    if svg and (svg.is_dir() or not svg.parent.is_dir()):
        raise CommandError(f"Cannot save the picture as {svg}: name a file in a folder that exists.")


def draw(trace: Trace, show: Callable[[str], object] | None, svg: Path | None) -> None:
    if show:
        show(trace.to_text(width=shutil.get_terminal_size((100, 24)).columns))
    if svg:
        svg.write_text(trace.to_svg(), encoding="utf-8")
