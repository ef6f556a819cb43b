"""SIZE runs, 30 at a time: a third complete, a third fail and a third are cancelled.

Each has a new user and session, deleted when it ends. Memory stays flat after the first fifth.
"""

import asyncio
import resource
from collections import Counter

from benchmarks.trials.common import OWNER, connected, counting_runner, live_blocks, require
from rxadk import BasePlugin
from rxadk.plugins import TokenBudgetPlugin

SIZE, STORES = 100_000, ("memory", "sqlite", "postgres")
AT_ONCE = 30
NOISE = 2_000  # Blocks that pools and caches may gain, however long the trial is.


class Tally(BasePlugin):
    def __init__(self):
        super().__init__("tally")
        self.outcomes = Counter()

    def on_run_end_callback(self, invocation_context, outcome):
        self.outcomes[outcome.value] += 1


def run(database, size):
    tally, in_tool = Tally(), {}

    async def count(tool_context):
        """Ends as the message says."""
        tool_context.state["seen"] = fate = tool_context.user_content.parts[0].text
        if fate == "fail":
            raise ConnectionError("injected")
        if fate == "cancel":
            in_tool.pop(tool_context.session_id).set()
            await asyncio.Event().wait()

    async def one(runner, number):
        key, fate = (
            {"user_id": f"u{number}", "session_id": f"s{number}"},
            ("pass", "fail", "cancel")[number % 3],
        )
        task = asyncio.ensure_future(runner.run_async(**key, new_message=fate).to_list())
        if fate == "cancel":
            await in_tool.setdefault(key["session_id"], asyncio.Event()).wait()
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        await runner.session_service.delete_session(**OWNER | key)

    async def measured(runner, numbers):
        async def lane():
            for number in numbers:
                await one(runner, number)

        await asyncio.gather(*(lane() for _ in range(AT_ONCE)))
        return live_blocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    async def both(runner):
        return [await measured(runner, iter(part)) for part in (range(size // 5), range(size // 5, size))]

    with connected(database.url) as service:
        runner = counting_runner(service, count, plugins=[tally, TokenBudgetPlugin(10_000)])
        runner.dispatch_records.subscribe(lambda _: None)
        (blocks_before, peak_before), (blocks, peak) = asyncio.run(both(runner))
    expected = Counter(("completed", "failed", "cancelled")[number % 3] for number in range(size))
    require(tally.outcomes == expected, f"each run ends as it was meant to, not {tally.outcomes}")
    require(blocks - blocks_before < NOISE, f"memory stays flat, not {blocks - blocks_before:+,} blocks")
    return {
        **tally.outcomes,
        "live blocks gained after the first fifth": blocks - blocks_before,
        "KiB of peak memory gained": peak - peak_before,
    }
