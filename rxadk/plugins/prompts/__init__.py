"""Plugins that shape what the model reads."""
