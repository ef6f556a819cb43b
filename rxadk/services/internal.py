"""What the other packages use of `rxadk.services`. It is outside the compatibility promise."""

from rxadk.services._codec import encode_model, is_encodable
from rxadk.services._errors import UnstorableStateError
from rxadk.services._holding.hold import DEFAULT_TIMEOUT, Hold
from rxadk.services._holding.reading import read_run
from rxadk.services._sessions import hold_for_run
from rxadk.services._shared_keys import holding_keys
