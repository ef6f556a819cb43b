"""What the other packages use of `rxadk.context`. It is outside the compatibility promise."""

from rxadk.context._invocation import RunState
from rxadk.context._model_call import model_source

__all__ = ["RunState", "model_source"]
