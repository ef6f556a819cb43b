"""What the `mixed` trial does to one runner. Each function does it once, and adds the events it got to `seen`."""

import asyncio
import os
import signal
import threading
import time
import traceback
from contextlib import suppress

from benchmarks.trials import common
from benchmarks.trials.common import require, turn

HANG = 3.0  # Seconds for which a hung tool outlives its run.


def count(tool_context):
    """Counts, or hangs if the message says so."""
    if tool_context.user_content.parts[0].text == "hang":
        return time.sleep(HANG)
    return common.count(tool_context)


def block(runner, session_id, seen, chance):
    seen += turn(runner, session_id).blocking_iterable()
    require(seen[-1].text == "done", "an untroubled run completes")


def await_several(runner, session_id, seen, chance):
    async def several():
        for events in await asyncio.gather(*(turn(runner, session_id).to_list() for _ in range(3))):
            require(events[-1].text == "done", "an untroubled run completes")
            seen.extend(events)

    asyncio.run(several())


def interrupt(runner, session_id, seen, chance):
    """On the main thread, a KeyboardInterrupt at a random moment of a blocking run."""
    began = time.perf_counter()
    block(runner, session_id, seen, chance)
    span = min(time.perf_counter() - began, 0.05)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, span))
        for event in turn(runner, session_id).blocking_iterable():
            seen.append(event)
        time.sleep(2 * span)


def hang_a_tool(runner, session_id, seen, chance):
    async def give_up():
        with suppress(TimeoutError):
            await turn(runner, session_id, "hang").do_on_next(seen.append).timeout(0.1).ignore_elements()

    asyncio.run(give_up())


def end_a_loop(runner, session_id, seen, chance):
    """Leaves runs behind on a loop that `asyncio.run` shuts down, or that is just closed, or just stopped."""
    events = turn(runner, session_id).do_on_next(seen.append)

    async def leave_behind():
        events.subscribe(on_error=lambda _: None)
        task = asyncio.ensure_future(events.ignore_elements().on_error_complete())
        await asyncio.wait([task], timeout=chance.uniform(0, 0.01))

    if (how := chance.choices(["shut down", "closed", "stopped"], [4, 4, 1])[0]) == "shut down":
        asyncio.run(leave_behind())
    else:
        loop = asyncio.new_event_loop()
        loop.run_until_complete(leave_behind())
        if how == "closed":
            loop.close()
        else:
            closing = threading.Timer(5, loop.close)
            closing.daemon = True
            closing.start()


def fork(runner, session_id, seen, chance):
    """The child makes a run on a session that its parent's other threads are using."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(90)  # A child that is stuck must not outlive the trial.
            block(runner, session_id, seen, chance)
            seen.report_from_child()
            status = 0
        except BaseException:
            os.write(
                2, traceback.format_exc().encode()
            )  # Another thread may have held the lock of sys.stderr.
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    require(status == 0, f"a forked child's run completes, but one ended with status {status}")
