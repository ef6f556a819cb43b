"""What the other packages use of `rxadk.services`. It is outside the compatibility promise."""

from rxadk.services._codec import encode_model
from rxadk.services._sessions import Summary

__all__ = ["Summary", "encode_model"]
