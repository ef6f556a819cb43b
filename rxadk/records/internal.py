"""What the other packages use of `rxadk.records`. It is outside the compatibility promise."""

from rxadk.records._origin import has_origin, note_origin
from rxadk.records._recorder import Recorder, Span, fields_for, record_never_asked, recorded

__all__ = ["Recorder", "Span", "fields_for", "has_origin", "note_origin", "record_never_asked", "recorded"]
