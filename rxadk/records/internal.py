"""What the other packages use of `rxadk.records`. It is outside the compatibility promise."""

from rxadk.records._edits import EditWatch, StreamWatch, differences, snapshot
from rxadk.records._origin import has_origin, note_origin
from rxadk.records._recorder import (
    Recorder,
    Span,
    fields_for,
    record_moment,
    record_never_asked,
    record_screening,
    recorded,
)
