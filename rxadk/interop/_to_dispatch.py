"""What the bridge does round each of ADK's dispatches. ADK's own `PluginManager` does the asking."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from google.genai.types import Content

from rxadk.hooks import PluginManager
from rxadk.hooks.internal import POINTS, Chain, registry_of
from rxadk.interop import _adk as adk
from rxadk.interop._from_plugin import overrides
from rxadk.interop._to_agents import callback_names, watch
from rxadk.interop._to_occasion import Occasion
from rxadk.interop._to_run import Run
from rxadk.interop._to_steps import ModelCall
from rxadk.interop._values import overlaid
from rxadk.records.internal import record_moment
from rxadk.text.internal import refused_reply, screened_message

ADK_HOOKS = [
    name for name, point in POINTS.items() if hasattr(adk.BasePlugin, point.method) and name != "close"
]
ADKS_DISPATCH = {hook: getattr(adk.PluginManager, f"run_{POINTS[hook].method}") for hook in ADK_HOOKS}

_NO_HOOKS = Chain()
_AROUND_THE_CALL = ("wrap_model", "gate_model", "screen_text")


class Converted(adk.BasePlugin):
    converted: PluginManager

    def chain_in_place(self, run: Run, hook: str) -> Chain:
        """Its hooks that are asked at its own place in ADK's list. The run asks the others."""
        is_the_runs = "invocation_context" in POINTS[hook].parameters
        if POINTS[hook].answer is None or hook == "on_event" or (is_the_runs and run.is_nested):
            return _NO_HOOKS
        return registry_of(self.converted).chains[hook]


class Dispatch(Occasion):
    """Each method that is named after a hook takes the place of ADK's `run_..._callback`."""

    def __init__(self, run: Run, hook: str, theirs: dict[str, Any], plugins: Sequence[Any]) -> None:
        super().__init__(run, hook, theirs)
        run.occasions[self.context] = self
        self._scope = run.scope
        self._chains = registry_of(run.scope.plugins).chains
        self._plugins = [each for each in plugins if self._names_in(each)]
        self._asked = 0

    def _names_in(self, plugin: Any) -> list[str]:
        if isinstance(plugin, Converted):
            return [each.name for each in plugin.chain_in_place(self.run, self.point.name).hooks]
        return [plugin.name] if overrides(plugin, self.point.method) else []

    async def ask(self) -> Any:
        """The plugins' answer."""
        manager, method, answer = adk.PluginManager(), self.point.method, None
        places: Any = [
            SimpleNamespace(name=each.name, **{method: partial(self._ask_one, each)})
            for each in self._plugins
        ]
        manager.plugins = places
        callbacks = callback_names(self.context.agent, self.point.name) if self.context else []
        try:
            answer = await ADKS_DISPATCH[self.point.name](manager, **self.theirs)
        except Exception:
            self._record_the_rest(callbacks)
            raise
        # An empty answer hides the later plugins, and at some hooks ADK then goes on as if there were none.
        is_answer = self.is_answer(answer, is_plugin=False)
        if answer is not None:
            self._record_the_rest(callbacks if is_answer else [])
        if is_answer or not (callbacks and self._scope.recorder.observers):
            await self.done(answer if is_answer else None)
        return answer

    async def _ask_one(self, plugin: Any, **_: object) -> Any:
        self._asked += 1
        if isinstance(plugin, Converted):
            return await self.ask_converted(plugin.chain_in_place(self.run, self.point.name))
        call = partial(getattr(plugin, self.point.method), **self.theirs)
        return await (self.ask_recorded(plugin.name, call) if self._scope.recorder.observers else call())

    def _record_the_rest(self, callbacks: list[str]) -> None:
        by = (self.context and self.context._step.answered_by) or self._plugins[self._asked - 1].name
        later = [name for each in self._plugins[self._asked :] for name in self._names_in(each)]
        self.record_hidden(later, by, is_plugin=True)
        self.record_hidden(callbacks, by, is_plugin=False)

    async def on_user_message(self) -> Content | None:
        run, theirs, exit = self.run, self.theirs, self._scope.exit
        given = theirs["user_message"]
        if not run.is_nested:
            record_moment("message", self._scope, (given, run.state_delta))
        try:
            theirs["user_message"], run.refusal = await screened_message(exit, given)
            if theirs["user_message"] is not given:
                theirs["invocation_context"].user_content = theirs["user_message"]
            answer = await self.ask()
            message = theirs["user_message"] if answer is None else answer
            if run.refusal is None:
                message, run.refusal = await screened_message(exit, message)
        except BaseException as ending:
            await run.fail_early(ending)
            raise
        return None if answer is None and message is given else message

    async def before_run(self) -> Any:
        answer, refusal = await self.ask(), self.run.refusal
        return refused_reply(refusal).content if refusal and not isinstance(answer, Content) else answer

    async def before_agent(self) -> Any:
        async def skip(answer: object) -> None:
            if answer is not None:
                self.run.skip_agent(self.context)

        if self.run.is_watched:  # It may have been made during the run.
            watch(self.theirs["agent"], self.run)
        self.run.begin_agent(self.context)
        self.on_done = skip
        return await self.ask()

    async def after_agent(self) -> Any:
        async def end(answer: object) -> None:
            self.run.end_agent(self.context, ending)

        if ending := self.run.cancellation():  # ADK asks its own plugins even then.
            self._plugins = [each for each in self._plugins if not isinstance(each, Converted)]
        self.on_done = end
        return await self.ask()

    async def on_agent_error(self) -> None:
        error = self.theirs["error"]
        await self.ask()
        await self._scope.plugins.on_agent_error_callback(self.context.agent, self.context, error)
        self.run.end_agent(self.context, error)

    async def before_model(self) -> Any:
        run, chains = self.run, self._chains
        if any(chains[hook].hooks for hook in ("before_model", "after_model", *_AROUND_THE_CALL)):
            run.stored_deltas.setdefault(self.context, {})
        if run.is_watched or any(chains[hook].hooks for hook in _AROUND_THE_CALL):
            call = run.calls[self.context] = ModelCall(self.context, self.theirs["llm_request"])
            await call.expect()
            self.on_done = lambda _: call.expect()
        return await self.ask()

    async def after_model(self) -> Any:
        hooks = [hook for name in _AROUND_THE_CALL for hook in self._chains[name].hooks]
        if hooks and not getattr(self.run.calls.get(self.context), "was_made", False):
            raise RuntimeError(
                f"This model call went around {hooks[0].point.method} of plugin {hooks[0].name!r}, so its "
                "response is withheld. "
                "The agent's canonical_model_async must give the same model each time it is asked in one step."
            )
        return await self.ask()

    async def before_tool(self) -> Any:
        self.run.tool_call(self.context, self.theirs["tool"], self.theirs["tool_args"])
        return await self.ask()

    async def after_tool(self) -> Any:
        theirs, given = self.theirs, self.theirs["result"]
        self.run.tool_call(self.context, theirs["tool"], theirs["tool_args"]).settle()
        answer = await self.ask()
        return theirs["result"] if answer is None and theirs["result"] is not given else answer

    async def on_event(self) -> Any:
        run, event, answer = self.run, self.theirs["event"], await self.ask()
        if run.is_nested or run.is_over:
            return answer
        event = event if answer is None else overlaid(event, answer)
        if event.partial:
            event = await run.events.deliver(event)
        # An answer makes ADK go on with a copy, which the run can edit without changing the agent's tool calls.
        return event if run.events.may_change else answer

    async def after_run(self) -> None:
        run = self.run
        ending = run.cancellation() or (
            GeneratorExit() if self.theirs["invocation_context"].is_aborted else None
        )
        try:
            await self.ask()
        except BaseException as failure:
            if not isinstance(failure, Exception):  # Else on_run_error follows.
                await run.end(failure)
            raise
        await (run.end(ending) if ending else run.complete())

    async def on_run_error(self) -> None:
        try:
            self.theirs["error"] = await self.run.screened(self.theirs["error"])
            await self.ask()
        finally:
            await self.run.fail(self.theirs["error"])
