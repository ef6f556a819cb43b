"""One side in a process of its own, so that no side pays for another's heap. One JSON line in, one out."""

import asyncio
import importlib
import json
import logging
import sys
import time

from benchmarks.work import Measure


async def serve(module):
    for line in sys.stdin:
        request = json.loads(line)
        Measure.clock = time.process_time if request["cpu"] else time.perf_counter
        measure = await getattr(module.Side(**request["side"]), request["row"])(**request["options"])
        # A row with no measure of its own is timed from the start of the process.
        value = measure.seconds if measure else time.process_time() if request["cpu"] else None
        print(json.dumps({"value": value, "work": measure.work if measure else {}}), flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(serve(importlib.import_module(f"benchmarks.sides.{sys.argv[1]}")))
