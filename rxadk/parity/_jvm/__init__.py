"""Builds and runs the Java side."""
