"""Draws docs/trace.svg again: `python -m tests.support.demo_picture`. Virtual time makes it the same each time."""

from pathlib import Path

from rxadk import InMemoryRunner
from rxadk.examples import reconciliation
from rxadk.testing import Trace, marbles

PICTURE = Path(__file__).parents[2] / "docs" / "trace.svg"


def draw():
    with InMemoryRunner(app=reconciliation.app, close_plugins=False) as runner, Trace(runner) as trace:
        marbles.run(runner, message=reconciliation.QUESTION)
    return trace.to_svg()


if __name__ == "__main__":
    PICTURE.write_text(draw())
