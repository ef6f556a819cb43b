"""Plugins that write down what happened."""
