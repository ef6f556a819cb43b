"""Searches for scenarios that reach a plugin's branches, and shrinks one that shows a difference."""
