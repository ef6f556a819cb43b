"""What the other packages use of `rxadk.models`. It is outside the compatibility promise."""

from rxadk.models._base import LiveMessage
from rxadk.models._failures import EMPTY_RESPONSE, INCOMPLETE_RESPONSE
from rxadk.models._gemini import DEFAULT_MODEL
