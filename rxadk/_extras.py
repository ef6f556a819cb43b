"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one names its extra."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{feature} needs rxadk's '{extra}' extra ({error}). "
            f'In a clone of rxadk, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
