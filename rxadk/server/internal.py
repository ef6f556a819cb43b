"""What the other packages use of `rxadk.server`. It is outside the compatibility promise."""

from rxadk.server._access import is_loopback
from rxadk.server._listening import listen
