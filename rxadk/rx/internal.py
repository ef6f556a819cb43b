"""What the other packages use of `rxadk.rx`. It is outside the compatibility promise."""

from rxadk.rx._completable import COMPLETE
from rxadk.rx._concurrency import interleaved, off_loop, shielded
from rxadk.rx._engine.clock import is_virtual
from rxadk.rx._engine.fiber import (
    Signal,
    current_execution,
    enter_loop,
    stepping,
    stop_if_disposed,
    subscription_scheduler,
    take_turns,
)
from rxadk.rx._engine.loops import library_loop, running_loop
from rxadk.rx._engine.virtual import VirtualLoop
from rxadk.rx._flowable import as_flowable, opened
from rxadk.rx._in_turn import concat_map_to_the_end
from rxadk.rx._maybe import EMPTY
from rxadk.rx._one_shot import OneShot, as_one_shot, settled
from rxadk.rx._stream import Stream

here = current_execution

__all__ = [
    "COMPLETE",
    "EMPTY",
    "OneShot",
    "Signal",
    "Stream",
    "VirtualLoop",
    "as_flowable",
    "as_one_shot",
    "concat_map_to_the_end",
    "current_execution",
    "enter_loop",
    "here",
    "interleaved",
    "is_virtual",
    "library_loop",
    "off_loop",
    "opened",
    "running_loop",
    "settled",
    "shielded",
    "stepping",
    "stop_if_disposed",
    "subscription_scheduler",
    "take_turns",
]
