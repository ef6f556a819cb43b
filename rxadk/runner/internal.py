"""What the other packages use of `rxadk.runner`. It is outside the compatibility promise."""

from rxadk.runner._messages import user_content
