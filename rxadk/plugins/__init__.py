"""Shipped plugins. Each is written with public names alone, so each is also an example."""
