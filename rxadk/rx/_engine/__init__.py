"""Fibers, loops and clocks: what runs a subscription."""
