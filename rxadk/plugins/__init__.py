"""Shipped plugins. Each is written with public names alone, so each is also an example."""

from rxadk.plugins._token_budget import TokenBudgetPlugin

__all__ = ["TokenBudgetPlugin"]
