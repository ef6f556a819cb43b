"""A package for AutoTracingPlugin to trace: ours, and ADK Python's."""
