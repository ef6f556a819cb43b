"""The one place where an error becomes a one-line cause and an exit status."""


class CommandError(Exception):
    """A failure whose message says it all."""
