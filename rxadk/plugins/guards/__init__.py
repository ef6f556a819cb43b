"""Plugins that refuse, limit or redact."""
