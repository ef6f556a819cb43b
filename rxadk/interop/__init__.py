"""Crossing to and from ADK Python."""
