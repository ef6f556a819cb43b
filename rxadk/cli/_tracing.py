"""`--trace` and `--trace-svg`."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rxadk.cli._errors import CommandError
from rxadk.runner import Runner

TraceSvg = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the lanes as an SVG picture.")]


@contextmanager
def traced(runner: Runner, show: Callable[[str], object] | None, svg: Path | None) -> Iterator[None]:
    """Draw what `runner` does in the block, however that ends."""
    if show is None and svg is None:
        yield
        return
    from rxadk.testing import Trace

    if svg and (svg.is_dir() or not svg.parent.is_dir()):  # Found out now, and not after a paid run.
        raise CommandError(f"Cannot save the picture as {svg}: name a file in a folder that exists.")
    trace = Trace(runner)
    try:
        with trace:
            yield
    finally:
        if show:
            show(trace.to_text(width=shutil.get_terminal_size((100, 24)).columns))
        if svg:
            svg.write_text(trace.to_svg(), encoding="utf-8")
