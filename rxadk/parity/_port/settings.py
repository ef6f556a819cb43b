from dataclasses import dataclass, field
from typing import Any

from rxadk.parity._port.values import Shape
from rxadk.parity._traces.masks import Masks


@dataclass(frozen=True)
class Settings:
    """How the two sides are traced. The JVM gets these with each request, and a recording keeps them."""

    start: int  # Of the scripted clock, in seconds since the epoch.
    hooks: tuple[str, ...] = ()  # Those that the plugin or its port has.
    scripted_clock: bool = False
    logs: bool = False
    ignore: tuple[str, ...] = ()
    played_at: int = 0  # By the system's clock. In a recording of version 1, `start` is that time.
    waits: bool = False  # Whether the delays of a hook's timers are traced.
    real_waits: bool = False  # Whether those delays really pass.
    run_data: bool = False  # Whether Java uses callbackContextData. If not, the port may keep anything there.
    getters: dict[str, bool] = field(default_factory=dict)  # Whether each takes a string.
    shapes: dict[str, dict[str, Shape]] = field(default_factory=dict)  # Of each stand-in's results.
    arguments: tuple[tuple[Any, Shape], ...] = ()  # Java's, and its injected fields.
    # The classes that both plugins have: whether each error is unchecked, and each other class's shape.
    errors: dict[str, bool] = field(default_factory=dict)
    objects: dict[str, Shape] = field(default_factory=dict)
    # Of the errors that take other arguments than a message, as `ErrorMaker.describe` has them.
    constructors: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def masks(self) -> Masks:
        objects = tuple(frozenset(shape.get("fields", ())) for shape in self.objects.values())
        return Masks(self.played_at or self.start, self.ignore, objects)
