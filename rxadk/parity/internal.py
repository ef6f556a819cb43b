"""What the other packages use of `rxadk.parity`. It is outside the compatibility promise."""

from rxadk.parity._jvm.build import ADK_JAVA_VERSION, is_downloaded
from rxadk.parity._report import plain
