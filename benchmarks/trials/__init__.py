"""Attempts to break the runtime. `python -m benchmarks.trials --help` lists them."""
