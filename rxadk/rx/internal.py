"""What the other packages use of `rxadk.rx`. It is outside the compatibility promise."""

from rxadk.rx._completable import COMPLETE
from rxadk.rx._engine.asyncio_waiters import waiting_for
from rxadk.rx._engine.callers import (
    Actor,
    BlockedThread,
    callers,
    current_actor,
    host_of,
    thread_actor,
)
from rxadk.rx._engine.clock import is_virtual
from rxadk.rx._engine.demand import Condition, until
from rxadk.rx._engine.fiber import (
    ExecutionContext,
    Fiber,
    Signal,
    current_execution,
    enter_loop,
    enter_own_loop,
    stepping,
    stop_if_disposed,
    subscription_scheduler,
    take_turns,
    would_deadlock,
)
from rxadk.rx._engine.forks import after_fork, fork_safe_lock
from rxadk.rx._engine.loops import library_loop, running_loop, workers
from rxadk.rx._engine.off_loop import may_block, off_loop, to_its_end
from rxadk.rx._engine.source import Opened
from rxadk.rx._engine.stacks import stack_of
from rxadk.rx._engine.virtual import VirtualLoop
from rxadk.rx._engine.watchdog import watch
from rxadk.rx._engine.workers import Job, Workers
from rxadk.rx._flowable import as_flowable, flowable_with_demand, on_own_stack, opened
from rxadk.rx._in_turn import concat_map_to_the_end
from rxadk.rx._maybe import EMPTY
from rxadk.rx._one_shot import OneShot, as_one_shot, settled
from rxadk.rx._operators.concurrency import interleaved
from rxadk.rx._operators.threads import shielded
from rxadk.rx._stream import Stream
