"""Plugins that repeat, replace or spare a call."""
