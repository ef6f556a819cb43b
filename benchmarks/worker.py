"""One side in a process of its own, so that no side pays for another's heap. One JSON line in, one out."""

import asyncio
import importlib
import json
import logging
import sys


async def serve(module):
    for line in sys.stdin:
        request = json.loads(line)
        measure = await getattr(module.Side(**request["side"]), request["row"])(**request["options"])
        print(json.dumps(measure and {"value": measure.seconds, "work": measure.work}), flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(serve(importlib.import_module(f"benchmarks.sides.{sys.argv[1]}")))
