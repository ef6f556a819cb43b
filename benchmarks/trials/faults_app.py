"""The multi-agent app of the `faults` trial. Every hook, chunk, tool and store call is a numbered step."""

import asyncio
import inspect
import itertools
import threading
from contextlib import contextmanager

from benchmarks.trials.common import require_paired
from rxadk import (
    AgentTool,
    BaseLlm,
    BasePlugin,
    Completable,
    LlmAgent,
    LlmResponse,
    LoopAgent,
    ParallelAgent,
    Plugin,
    Runner,
    SequentialAgent,
    exit_loop,
)
from rxadk.services import BaseSessionService
from rxadk.testing import ScriptedLlm


class Injected(Exception):
    pass


class Steps:
    """Calls `fault` at step number `target`. With `stalls`, that step then waits to be cancelled."""

    def __init__(self, target=None, fault=None, stalls=False):
        self._target, self._fault, self._stalls = target, fault, stalls
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self.names, self.open, self.hit = [], [], None

    @contextmanager
    def doing(self, name):
        with self._lock:
            self.names.append(name)
            self.open.append(name)
            is_target = next(self._numbers) == self._target
        try:
            if is_target:
                self.hit = name
                self._fault()
            yield is_target
        finally:
            self.open.remove(name)

    async def step(self, name):
        with self.doing(name) as is_target:
            if is_target and self._stalls:
                await asyncio.sleep(
                    0.01 if name.endswith("on_run_end_callback") else 600
                )  # That one is waited for.


class Stepping(BasePlugin):
    def __init__(self, name, steps):
        super().__init__(name)
        self.steps, self.outcomes = steps, []


def _hook(name):
    async def hook(self, *arguments):
        if name == "on_run_end_callback":
            self.outcomes.append(arguments[1].value)
        await self.steps.step(f"{self.name}.{name}")

    hook.__signature__ = inspect.signature(getattr(Plugin, name))
    return hook


for _name in vars(Plugin):
    if _name.endswith("_callback"):
        setattr(Stepping, _name, _hook(_name))


class Model(BaseLlm):
    """Streams a chunk; then makes its calls, or answers if their results came last."""

    def __init__(self, steps, *calls):
        super().__init__("stepping")
        self._steps, self._calls = steps, calls

    async def generate_content(self, llm_request, stream=False):
        require_paired(llm_request)
        with self._steps.doing("model request"):
            await self._steps.step("model chunk")
            yield LlmResponse.from_text("...", partial=True)
            await self._steps.step("model response")
            response = LlmResponse.from_text("done")
            if self._calls and not llm_request.contents[-1].parts[0].function_response:
                response.content.parts = [ScriptedLlm.call(*call).content.parts[0] for call in self._calls]
            yield response


class SteppingStore(BaseSessionService):
    def __init__(self, store, steps):
        self._store, self._steps = store, steps

    def _after_step(self, method, *arguments, **options):
        step = Completable.from_async(lambda: self._steps.step(f"store.{method}"))
        return step.and_then(getattr(self._store, method)(*arguments, **options))

    def create_session(self, **options):
        return self._after_step("create_session", **options)

    def get_session(self, **options):
        return self._after_step("get_session", **options)

    def list_sessions(self, **options):
        return self._store.list_sessions(**options)

    def delete_session(self, **options):
        return self._store.delete_session(**options)

    def append_event(self, session, event):
        return self._after_step("append_event", session, event)

    def hold_session(self, **key):
        return self._store.hold_session(**key)


def build(store, steps):
    async def fetch(tool_context):
        """An async tool."""
        tool_context.state["fetched"] = True
        await steps.step("async tool")

    def compute():
        """A blocking tool."""
        with steps.doing("blocking tool"):
            return 1

    def agent(name, *calls, **options):
        return LlmAgent(name=name, model=Model(steps, *calls), **options)

    stages = [
        agent(
            "planner",
            ("fetch",),
            ("compute",),
            ("expert", {"request": "help"}),
            tools=[fetch, compute, AgentTool(agent("expert"))],
        ),
        ParallelAgent(
            "both", sub_agents=[agent("left", ("fetch",), tools=[fetch]), agent("right", output_key="r")]
        ),
        agent("router", ("transfer_to_agent", {"agent_name": "clerk"}), sub_agents=[agent("clerk")]),
        LoopAgent("again", sub_agents=[agent("critic", ("exit_loop",), tools=[exit_loop])], max_iterations=2),
    ]
    return Runner(
        agent=SequentialAgent("trial", sub_agents=stages),
        plugins=[Stepping("first", steps), Stepping("second", steps)],
        session_service=SteppingStore(store, steps),
        auto_create_session=True,
    )
