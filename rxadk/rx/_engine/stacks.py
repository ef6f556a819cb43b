"""Reading the stack of a thread that is running."""

import gc
import sys
import threading
import traceback
from types import FrameType

from rxadk.rx._engine.forks import fork_safe_lock

_LOCK = fork_safe_lock()


def stack_of(thread: threading.Thread) -> list[FrameType]:
    """Its frames, from the innermost outwards. There are none if it has ended."""
    # Python 3.11 may collect garbage as it makes a frame's object. A finalizer then lets the thread go on and
    # free that frame, and the object points at freed memory.
    with _LOCK:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            innermost = sys._current_frames().get(thread.ident or 0)
            return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
        finally:
            if was_collecting:
                gc.enable()
