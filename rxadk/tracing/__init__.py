"""Pictures of a run."""

from rxadk.tracing._trace import Trace

__all__ = ["Trace"]
