"""An rxadk plugin on ADK's runner.

Each converted plugin is asked at its own place in ADK's list. What ADK has no hook for (wrapping, storing,
the dispatch record, the run's end) the first of them does for all, so that they compose as they do here.
"""

from __future__ import annotations

import threading
from typing import Any

from google.adk.agents.context import Context as AdkContext
from google.adk.agents.invocation_context import InvocationContext as AdkInvocation
from google.adk.events.event import Event as AdkEvent
from google.adk.models.llm_request import LlmRequest as AdkRequest
from google.adk.models.llm_response import LlmResponse as AdkResponse
from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin
from google.adk.plugins.plugin_manager import PluginManager as AdkPluginManager
from google.adk.tools.base_tool import BaseTool as AdkTool
from google.genai.types import Content

from rxadk.data.internal import clone, peek, with_role
from rxadk.hooks import Plugin, PluginManager
from rxadk.hooks.internal import name_of, registry_of
from rxadk.interop._hosted import HostedContext
from rxadk.interop._mirrors import our_request, update_request
from rxadk.interop._to_group import Group, refuse_hooks_that_cannot_cross
from rxadk.interop._to_run import Run
from rxadk.interop._to_steps import ModelCall, our_result
from rxadk.interop._values import our_response, their_response
from rxadk.text.internal import refused_reply, screened_message

Args = dict[str, Any]

_lock = threading.RLock()


class PluginInAdk(AdkPlugin):
    def __init__(self, original: Plugin) -> None:
        super().__init__(name_of(original))
        self.original = original
        self._own = PluginManager([original], name=self.name)
        self._groups: dict[tuple[PluginInAdk, ...], Group] = {}
        refuse_hooks_that_cannot_cross(self._own)

    def __repr__(self) -> str:
        return f"to_adk({type(self.original).__name__}(name={self.name!r}))"

    def _group(self, theirs: AdkInvocation) -> Group:
        members = tuple(each for each in theirs.plugin_manager.plugins if isinstance(each, PluginInAdk))
        members = members if self in members else (self,)
        with _lock:
            if members not in self._groups:
                group = Group(members)
                for member in members:
                    member._groups[members] = group
            return self._groups[members]

    def _leads(self, theirs: AdkInvocation) -> bool:
        return self._group(theirs).members[0] is self

    def _run(self, theirs: AdkInvocation) -> Run:
        return self._group(theirs).run(theirs)

    def _step(self, theirs: AdkContext) -> tuple[Run, HostedContext]:
        run = self._run(theirs._invocation_context)
        return run, run.context(theirs)

    def _has(self, hook: str) -> bool:
        return bool(registry_of(self._own).chains[hook].hooks)

    async def _ask(self, hook: str, run: Run, *args: object) -> Any:
        return clone(
            await registry_of(self._own).chains[hook].first_answer(registry_of(run.plugins).recorder, args)
        )

    def _later(self, theirs: AdkInvocation) -> AdkPluginManager:
        """The plugins that an answer would hide, to be asked first where ADK takes an edit only as an answer."""
        later, everyone = AdkPluginManager(), theirs.plugin_manager.plugins
        later.plugins = everyone[everyone.index(self) + 1 :] if self in everyone else []
        return later

    async def on_user_message_callback(
        self, *, invocation_context: AdkInvocation, user_message: Content
    ) -> Content | None:
        if (run := self._group(invocation_context).run(invocation_context, at_message=True)).is_nested:
            return None
        try:
            ours, refusal = await screened_message(run.exit, clone(user_message))
            answer = await self._ask("on_user_message", run, run.invocation, ours)
            if answer is not None and refusal is None:
                answer, refusal = await screened_message(run.exit, answer)
            run.refusal = run.refusal or refusal
            if answer is None and ours != user_message:  # ADK's is the caller's own, which must not change.
                invocation_context.user_content = ours
                later = self._later(invocation_context).run_on_user_message_callback
                answer = await later(invocation_context=invocation_context, user_message=ours) or ours
        except BaseException as ending:
            # Under some root agents, ADK tells no plugin of a run that ends this early.
            await run.fail(ending)
            raise
        return answer and with_role(answer, "user")

    async def before_run_callback(self, *, invocation_context: AdkInvocation) -> Content | None:
        if (run := self._run(invocation_context)).is_nested:
            return None
        answer = await self._ask("before_run", run, run.invocation)
        return answer and with_role(answer, "model")

    async def on_event_callback(
        self, *, invocation_context: AdkInvocation, event: AdkEvent
    ) -> AdkEvent | None:
        run = self._run(invocation_context)
        if run.is_nested or run.is_over or not self._leads(invocation_context):
            return None
        # An answer makes ADK go on with a copy, which `Run` can edit without changing the agent's tool calls.
        later = self._later(invocation_context)
        event = await later.run_on_event_callback(invocation_context=invocation_context, event=event) or event
        return await run.shown(event) if event.partial else event

    async def after_run_callback(self, *, invocation_context: AdkInvocation) -> None:
        if self._leads(invocation_context):
            run = self._run(invocation_context)
            ending = run.cancellation() or (GeneratorExit() if invocation_context.is_aborted else None)
            await (run.end(ending) if ending else run.complete())

    async def on_run_error_callback(self, *, invocation_context: AdkInvocation, error: Exception) -> None:
        if self._leads(invocation_context):
            await self._run(invocation_context).fail(error)

    async def before_agent_callback(self, *, agent: object, callback_context: AdkContext) -> Content | None:
        run, context = self._step(callback_context)
        if self._leads(callback_context._invocation_context):
            run.begin_agent(context)
        if run.is_nested and run.refusal is None and (request := callback_context.user_content):
            _, run.refusal = await screened_message(run.exit, request)
        refused = run.refusal and refused_reply(run.refusal).content
        if answer := refused or await self._ask("before_agent", run, context.agent, context):
            run.skip_agent(context)
        return answer and with_role(answer, "model")

    async def after_agent_callback(self, *, agent: object, callback_context: AdkContext) -> Content | None:
        run, context = self._step(callback_context)
        if ending := run.cancellation():
            run.end_agent(context, ending)
            return None
        answer = await self._ask("after_agent", run, context.agent, context)
        if answer or self._group(callback_context._invocation_context).members[-1] is self:
            run.end_agent(context)
        return answer and with_role(answer, "model")

    async def on_agent_error_callback(
        self, *, agent: object, callback_context: AdkContext, error: Exception
    ) -> None:
        if self._leads(callback_context._invocation_context):
            run, context = self._step(callback_context)
            await run.plugins.on_agent_error_callback(context.agent, context, error)
            run.end_agent(context, error)

    async def before_model_callback(
        self, *, callback_context: AdkContext, llm_request: AdkRequest
    ) -> AdkResponse | None:
        run, context = self._step(callback_context)
        run.stored_deltas.setdefault(context, {})
        gate = registry_of(run.plugins).gate
        if context not in run.calls and (
            gate.model_hooks
            or gate.screens.all
            or registry_of(run.plugins).chains["wrap_model"].hooks
            or registry_of(run.plugins).recorder.observers
        ):
            model = await context.agent.canonical_model_async(callback_context)  # type: ignore[attr-defined]
            run.calls[context] = ModelCall(context, model, llm_request)
        return await self._ask_model("before_model", run, context, llm_request)

    async def on_model_error_callback(
        self, *, callback_context: AdkContext, llm_request: AdkRequest, error: Exception
    ) -> AdkResponse | None:
        if not isinstance(error, Exception):  # ADK reports a cancellation here too.
            return None
        return await self._ask_model("on_model_error", *self._step(callback_context), llm_request, error)

    async def _ask_model(
        self, hook: str, run: Run, context: HostedContext, theirs: AdkRequest, *more: object
    ) -> AdkResponse | None:
        if not self._has(hook):
            return None
        answer = await self._ask(hook, run, context, ours := our_request(theirs), *more)
        update_request(theirs, ours)
        theirs.contents = peek(theirs.contents)
        return answer and their_response(answer)

    async def after_model_callback(
        self, *, callback_context: AdkContext, llm_response: AdkResponse
    ) -> AdkResponse | None:
        run, context = self._step(callback_context)
        hook = next(filter(self._has, ("wrap_model", "gate_model", "screen_text")), None)
        if hook and not getattr(run.calls.get(context), "was_wrapped", False):
            raise RuntimeError(
                f"This model call went around {hook} of plugin {self.name!r}, so its response is withheld. "
                "The agent's canonical_model_async must give the same model each time it is asked in one step."
            )
        if not self._has("after_model"):
            return None
        answer = await self._ask("after_model", run, context, ours := clone(our_response(llm_response)))
        vars(llm_response).update(vars(their_response(ours, llm_response)))
        return answer and their_response(answer, llm_response)

    async def before_tool_callback(self, *, tool: AdkTool, tool_args: Args, tool_context: AdkContext) -> Any:
        run, context = self._step(tool_context)
        return await self._ask(
            "before_tool", run, run.tool_call(context, tool, tool_args).tool, tool_args, context
        )

    async def on_tool_error_callback(
        self, *, tool: AdkTool, tool_args: Args, tool_context: AdkContext, error: Exception
    ) -> Any:
        if not isinstance(error, Exception):
            return None
        run, context = self._step(tool_context)
        call = run.tool_call(context, tool, tool_args)
        return await self._ask("on_tool_error", run, call.tool, tool_args, context, error)

    async def after_tool_callback(
        self, *, tool: AdkTool, tool_args: Args, tool_context: AdkContext, result: Any
    ) -> Any:
        run, context = self._step(tool_context)
        (call := run.tool_call(context, tool, tool_args)).settle()
        if not self._has("after_tool"):
            return None
        answer = await self._ask("after_tool", run, call.tool, tool_args, context, ours := our_result(result))
        if answer is not None or ours == our_result(result):
            return answer
        if isinstance(result, dict):
            result.clear()
            return result.update(ours)
        later = self._later(tool_context._invocation_context)
        answer = await later.run_after_tool_callback(
            tool=tool, tool_args=tool_args, tool_context=tool_context, result=ours
        )
        return ours if answer is None else answer

    async def close(self) -> None:
        groups, self._groups = list(self._groups.values()), {}
        try:
            for group in groups:
                await group.end_runs()
            await self._own.close()
        finally:
            for group in groups:
                if group.members[-1] is self:
                    registry_of(group.plugins).recorder.complete()
