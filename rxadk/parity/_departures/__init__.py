"""Compares two traces, and recognises where rxadk leaves Java on purpose."""
