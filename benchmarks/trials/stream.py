"""SIZE chunks from a model that never waits, to a reader that does.

They pass a ParallelAgent and a timeout, with the dispatch record on. The model is never more than a few
chunks ahead, memory stays flat, and only the whole message is stored.
"""

import asyncio
import resource

from benchmarks.trials.common import OWNER, connected, live_blocks, require, turn
from rxadk import BaseLlm, BasePlugin, LlmAgent, LlmResponse, ParallelAgent, RunConfig, Runner, StreamingMode

SIZE, STORES = 1_000_000, ("sqlite",)
NOISE = 2_000  # Blocks.


class Flood(BaseLlm):
    def __init__(self, size):
        super().__init__("flood")
        self.size, self.sent = size, 0

    async def generate_content(self, llm_request, stream=False):
        while self.sent < self.size:
            self.sent += 1
            yield LlmResponse.from_text(f"{self.sent:0100}", partial=True)
        yield LlmResponse.from_text("done")


class Patience(BasePlugin):
    def wrap_model(self, callback_context, llm_request, source):
        return source.timeout(600)


def run(database, size):
    model, marks, furthest_ahead = Flood(size), [], 0

    async def read(runner):
        nonlocal furthest_ahead
        number = 0
        async for event in turn(runner, "s", run_config=RunConfig(streaming_mode=StreamingMode.SSE)):
            if event.partial:
                require(int(event.text) == (number := number + 1), "chunks arrive once each, in order")
                await asyncio.sleep(0 if number % 500 else 0.005)
                furthest_ahead = max(furthest_ahead, model.sent - number)
                if number in (size // 10, size):
                    marks.append((live_blocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))

    agent = ParallelAgent("trial", sub_agents=[LlmAgent(name="talker", model=model)])
    with connected(database.url) as service:
        runner = Runner(
            agent=agent, plugins=[Patience("patience")], session_service=service, auto_create_session=True
        )
        runner.dispatch_records.subscribe(lambda _: None)
        asyncio.run(read(runner))
        stored = service.get_session(**OWNER, session_id="s").blocking_get().events
    (blocks_before, peak_before), (blocks, peak) = marks
    require([event.text for event in stored] == ["count", "done"], "no chunk is stored")
    require(
        furthest_ahead <= 2, f"the model waits for the reader, and is not {furthest_ahead:,} chunks ahead"
    )
    require(blocks - blocks_before < NOISE, f"memory stays flat, not {blocks - blocks_before:+,} blocks")
    return {
        "chunks": size,
        "most chunks that the model was ahead": furthest_ahead,
        "live blocks gained after the first tenth": blocks - blocks_before,
        "KiB of peak memory gained": peak - peak_before,
    }
