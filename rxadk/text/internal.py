"""What the other packages use of `rxadk.text`. It is outside the compatibility promise."""

from rxadk.text._delivery import Delivery, screened_replies
from rxadk.text._doors import (
    SecretKeyError,
    log_error,
    refused_reply,
    screen_event,
    screen_questions,
    screen_request,
    screened_artifact,
    screened_error,
    screened_history,
    screened_message,
    screened_reply,
    screened_result,
    screened_state,
)
from rxadk.text._exit import UNGUARDED
from rxadk.text._holdback import Holdback
from rxadk.text._progress import last_of
from rxadk.text._screens import NO_SCREENS, Screen, Screens
