"""An ADK plugin on rxadk's runner."""

from typing import Any

from google.genai.types import Content, Part

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.context import Context, InvocationContext
from rxadk.data import Event, LlmRequest, LlmResponse, RunOutcome
from rxadk.data.internal import replace
from rxadk.hooks import Plugin
from rxadk.hooks.internal import POINTS
from rxadk.interop import _adk as adk
from rxadk.interop._from_run import as_on_adk, drop_spans_left, stored_as_whole, was_made_whole
from rxadk.interop._mirrors import their_context, their_invocation, their_request, their_tool, update_request
from rxadk.interop._values import (
    our_response,
    overlaid,
    their_event,
    their_response,
    update_event,
    update_response,
)
from rxadk.text.internal import log_error
from rxadk.tools import BaseTool

Args = dict[str, Any]

_OPEN_SPANS = ["on_user_message_callback", "before_run_callback", "before_agent_callback"]
# Each of our hooks serves ADK's hook of the same name, if there is one. These serve others too.
_ALSO_SERVED = {
    "before_persist": ["on_event_callback"],
    "on_agent_error": ["on_event_callback"],
    "after_run": _OPEN_SPANS,
    "on_run_error": _OPEN_SPANS,
    "on_run_end": ["after_run_callback", "on_run_error_callback"],
}
_ROLES = ("acts_as", "answers_in", "in_replay", "is_guard")  # An ADK plugin may declare these as ours do.
_OBSERVER = {"answers_in": (), "in_replay": "skipped"}
_ADKS_OWN: dict[str, dict[str, Any]] = {
    "AutoTracingPlugin": _OBSERVER,
    "BigQueryAgentAnalyticsPlugin": _OBSERVER,
    "ContextFilterPlugin": {"answers_in": ()},
    "DebugLoggingPlugin": _OBSERVER,
    "GlobalInstructionPlugin": {"answers_in": ()},
    "GroundingPlugin": {"in_replay": "recorded"},
    "LoggingPlugin": _OBSERVER,
    "ModelArmorPlugin": {"in_replay": "recorded", "is_guard": True},
    "MultimodalToolResultsPlugin": {"answers_in": ()},
    "ReflectAndRetryModelPlugin": {"answers_in": ("after_model",)},
    "ReflectAndRetryToolPlugin": {"answers_in": ("on_tool_error",)},
    "SaveFilesAsArtifactsPlugin": {"answers_in": ("on_user_message",)},
    "ToolCallIntegrityPlugin": {"answers_in": ()},
}


class PluginFromAdk(Plugin):
    """It has only the hooks that the original needs, so that marbles and checks show no others.

    One that `stays_on_adk` is for an instrument to read, and has exactly the original's hooks.
    """

    def __init__(self, original: adk.BasePlugin, stays_on_adk: bool = False) -> None:
        if not getattr(original, "name", None):
            raise ValueError(
                f"The plugin {type(original).__name__} has no name. In its __init__, write "
                'super().__init__("my_plugin").'
            )
        self.name, self.original, self.stays_on_adk = original.name, original, stays_on_adk
        self._told = f"{__name__}:told:{id(self)}"
        if type(original).__module__.startswith("google.adk."):
            vars(self).update(_ADKS_OWN.get(type(original).__name__, {}))
        vars(self).update({role: getattr(original, role) for role in _ROLES if hasattr(original, role)})
        if "on_event" in (self.answers_in or ()) and not stays_on_adk:
            self.answers_in = (*(self.answers_in or ()), "before_persist")
        for point in POINTS.values():
            served = [point.method, *(() if stays_on_adk else _ALSO_SERVED.get(point.name, ()))]
            if any(overrides(original, method) for method in served):
                setattr(self, point.method, getattr(self, f"_{point.name}"))

    def __repr__(self) -> str:
        return f"from_adk({type(self.original).__name__}(name={self.name!r}))"

    async def _ask_run(self, hook: str, invocation: InvocationContext, **arguments: Any) -> Any:
        with as_on_adk(invocation), their_invocation(invocation) as theirs:
            return await getattr(self.original, hook)(invocation_context=theirs, **arguments)

    async def _ask_step(self, hook: str, context: Context, **arguments: Any) -> Any:
        with (
            as_on_adk(context.invocation_context),
            their_context(context) as theirs,
            adk._callback_scope(adk._CALLBACK_TYPE_BY_NAME[hook], theirs),
        ):
            arguments["tool_context" if "tool" in hook else "callback_context"] = theirs
            if "agent" in hook:
                arguments["agent"] = theirs._invocation_context.agent
            return await getattr(self.original, hook)(**arguments)

    async def _on_user_message(self, invocation: InvocationContext, message: Content) -> Any:
        return await self._ask_run("on_user_message_callback", invocation, user_message=message)

    async def _before_run(self, invocation: InvocationContext) -> Content | None:
        answer = await self._ask_run("before_run_callback", invocation)
        return answer if isinstance(answer, Content) else None

    async def _before_persist(self, invocation: InvocationContext, event: Event) -> Any:
        if event.author == "user" or was_made_whole(invocation, event):
            return None
        return await self._ask_event(invocation, event)

    async def _on_event(self, invocation: InvocationContext, event: Event) -> Any:
        if not event.partial:
            return None
        answer = await self._ask_event(invocation, event)
        if isinstance(whole := answer or event, Event) and not whole.partial:
            return await stored_as_whole(invocation, whole)
        return answer

    async def _ask_event(self, invocation: InvocationContext, event: Event) -> Any:
        theirs = their_event(event)
        answer = await self._ask_run("on_event_callback", invocation, event=theirs)
        update_event(event, theirs)
        if answer is theirs or not isinstance(answer, adk.Event):
            return event if answer is theirs else answer
        # From a copy of ours, so that what ADK's events lack, such as `progress`, is kept.
        update_event(ours := replace(event, actions=replace(event.actions)), overlaid(theirs, answer))
        return ours

    async def _after_run(self, invocation: InvocationContext) -> None:
        await self._ask_run("after_run_callback", invocation)
        self._drop_spans_if_last("after_run_callback", invocation)

    def _drop_spans_if_last(self, method: str, invocation: InvocationContext) -> None:
        """Not in on_run_end, which has its own context variables."""
        adks = [each for each in invocation.plugin_manager.walk() if isinstance(each, PluginFromAdk)]
        if [each for each in adks if method in vars(each)][-1:] == [self]:
            drop_spans_left(invocation)

    async def _on_run_end(self, invocation: InvocationContext, outcome: RunOutcome) -> None:
        # ADK calls after_run when a caller leaves early, and its plugins release their state there.
        if outcome is RunOutcome.CANCELLED:
            await self._after_run(invocation)
        # It also tells every plugin of a failure, where here an earlier plugin's own failure hides it.
        elif (error := invocation._scope.run.error) and self._told not in invocation.callback_context_data:
            await self._on_run_error(invocation, error)

    async def _on_run_error(self, invocation: InvocationContext, error: Exception) -> None:
        invocation.callback_context_data[self._told] = True
        try:
            await self._ask_run("on_run_error_callback", invocation, error=error)
        except Exception as failure:  # In ADK this must not keep the news from later plugins.
            log_error(
                invocation.exit, f"[{self.name}] Error during callback 'on_run_error_callback'", failure
            )
        self._drop_spans_if_last("on_run_error_callback", invocation)

    async def _before_agent(self, agent: BaseAgent, context: Context) -> Any:
        return await self._ask_step("before_agent_callback", context)

    async def _after_agent(self, agent: BaseAgent, context: Context) -> Any:
        return await self._ask_step("after_agent_callback", context)

    async def _on_agent_error(self, agent: BaseAgent, context: Context, error: Exception) -> None:
        try:
            await self._ask_step("on_agent_error_callback", context, error=error)
        finally:
            await self._tell_with_an_event(context, error)

    async def _tell_with_an_event(self, context: Context, error: Exception) -> None:
        """As ADK does of a failure under a root that is an `LlmAgent`."""
        scope = context._scope
        told = scope.run.hook_data.setdefault(f"{self._told}:errors", set())
        is_under_a_tool = scope.conversation.session is not scope.run.session
        if isinstance(scope.agent.root_agent, LlmAgent) and not is_under_a_tool and id(error) not in told:
            told.add(id(error))
            status = getattr(error, "status", None)
            code = status if isinstance(status, str) else type(error).__name__
            await self._ask_event(scope.context, scope.new_event(error_code=code, error_message=str(error)))

    async def _before_model(self, context: Context, request: LlmRequest) -> Any:
        return await self._ask_model("before_model_callback", context, request)

    async def _on_model_error(self, context: Context, request: LlmRequest, error: Exception) -> Any:
        return await self._ask_model("on_model_error_callback", context, request, error=error)

    async def _ask_model(self, hook: str, context: Context, request: LlmRequest, **arguments: Any) -> Any:
        theirs = their_request(request)
        answer = await self._ask_step(hook, context, llm_request=theirs, **arguments)
        update_request(request, theirs)
        return our_response(answer) if isinstance(answer, adk.LlmResponse) else answer

    async def _after_model(self, context: Context, response: LlmResponse) -> Any:
        theirs = their_response(response)
        answer = await self._ask_step("after_model_callback", context, llm_response=theirs)
        update_response(response, theirs)
        if answer is theirs or not isinstance(answer, adk.LlmResponse):
            return response if answer is theirs else answer
        unset = [name for name in ("turn_complete", "usage_metadata") if getattr(answer, name) is None]
        return replace(our_response(answer), **{name: getattr(response, name) for name in unset})

    async def _before_tool(self, tool: BaseTool, args: Args, context: Context) -> Args | None:
        try:
            answer = await self._ask_tool("before_tool_callback", tool, args, context)
        except Exception as error:
            vars(context)["_adk_hook_error"] = error
            raise
        vars(context)["_adk_answered"] = answer is not None
        return answer

    async def _after_tool(self, tool: BaseTool, args: Args, context: Context, result: Args) -> Args | None:
        if _is_made_up(tool) and not vars(context).get("_adk_answered"):
            return None
        return await self._ask_tool("after_tool_callback", tool, args, context, result=_parts_or_all(result))

    async def _on_tool_error(
        self, tool: BaseTool, args: Args, context: Context, error: Exception
    ) -> Args | None:
        # In ADK a failing hook fails the run, so no plugin written for it expects to recover from one.
        if vars(context).get("_adk_hook_error") is error:
            return None
        if _is_made_up(tool):
            error = vars(error).setdefault("_adk", ValueError(str(error)))  # The type that ADK raises.
        return await self._ask_tool("on_tool_error_callback", tool, args, context, error=error)

    async def _ask_tool(
        self, hook: str, tool: BaseTool, args: Args, context: Context, **more: Any
    ) -> Args | None:
        answer = await self._ask_step(hook, context, tool=their_tool(tool), tool_args=args, **more)
        return answer if isinstance(answer, dict | None) else {"result": answer}

    async def _close(self) -> None:
        await self.original.close()


def overrides(original: adk.BasePlugin, method: str) -> bool:
    default = getattr(adk.BasePlugin, method, None)
    return default is not None and getattr(getattr(original, method), "__func__", None) is not default


def _is_made_up(tool: BaseTool) -> bool:
    """Whether it stands for a name that the model made up."""
    return type(tool).__module__.startswith("rxadk.agents.")


def _parts_or_all(result: Args) -> Any:
    """ADK's plugins expect a tool's parts bare."""
    value = result.get("result") if len(result) == 1 else None
    return value if isinstance(value[0] if isinstance(value, list) and value else value, Part) else result
