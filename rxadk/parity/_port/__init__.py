"""Runs and measures the Python plugin under test."""
