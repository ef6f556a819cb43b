"""What the other packages use of `rxadk.context`. It is outside the compatibility promise."""

from rxadk.context._invocation import RunState
from rxadk.context._model_call import model_source
from rxadk.context._progress import ProgressChannel

__all__ = ["ProgressChannel", "RunState", "model_source"]
