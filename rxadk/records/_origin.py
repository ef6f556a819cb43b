"""Notes on an error that say which hook, model or tool raised it."""

from contextlib import suppress

_NOTE = "rxadk: raised by "


def note_origin(error: Exception, origin: str) -> None:
    """Say where `error` came from, without changing what it is."""
    if _NOTE + origin not in getattr(error, "__notes__", ()):
        with suppress(AttributeError):  # A frozen dataclass takes no notes.
            error.add_note(_NOTE + origin)


def has_origin(error: Exception) -> bool:
    return any(str(note).startswith(_NOTE) for note in getattr(error, "__notes__", ()))
