"""`MultimodalToolResultsPlugin`."""

from itertools import takewhile
from typing import Any, Literal

from google.genai.types import Part

from rxadk import BasePlugin, BaseTool, Context, LlmRequest, LlmResponse, Maybe

_Call = tuple[str | None, str, str | None]  # Its branch, agent and id.


class MultimodalToolResultsPlugin(BasePlugin):
    """Attaches the `Part`s that tools return to the next model request, where the model can see or hear them.

    In the tool's result, a note takes the place of a file's bytes. With `retention="session"`, the text and
    file references of the last run that had any are attached to every later request too.
    """

    answers_in = ()
    acts_as = ("attachment",)

    def __init__(
        self,
        name: str = "multimodal_tool_results_plugin",
        *,
        retention: Literal["next_model_call", "session"] = "next_model_call",
    ) -> None:
        super().__init__(name)
        if retention not in ("next_model_call", "session"):
            raise ValueError(
                f"MultimodalToolResultsPlugin's retention is 'next_model_call' or 'session', not {retention!r}."
            )
        self._retains = retention == "session"
        self._state_key = f"{name}:PARTS_RETURNED_BY_TOOLS_ID"

    def after_tool_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: dict[str, Any]
    ) -> Maybe[dict[str, Any]]:
        """Keeps the result's parts for the next request, and leaves a note in their place."""
        value = result.get("result")
        parts: list[Any] = value if isinstance(value, list) else [value]
        if parts and all(isinstance(part, Part) for part in parts):
            call = (tool_context.branch, tool_context.agent_name, tool_context.function_call_id)
            self._waiting(tool_context)[call] = parts
            result["result"] = list(map(_noted, parts)) if isinstance(value, list) else _noted(parts[0])
            if self._retains:
                self._retain(tool_context, parts)
        return Maybe.empty()

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        """Attaches the parts that tools have returned."""
        if callback_context.is_compaction or not llm_request.contents:
            return Maybe.empty()
        fresh = self._take(callback_context)
        stored = callback_context.state.get(self._state_key, ()) if self._retains else ()
        if parts := [part for part in map(Part.model_validate, stored) if part not in fresh] + fresh:
            last = llm_request.contents[-1]
            last.parts = [*(last.parts or ()), *parts]
        return Maybe.empty()

    def _waiting(self, context: Context) -> dict[_Call, list[Part]]:
        run_data = context.invocation_context.callback_context_data
        waiting: dict[_Call, list[Part]] = run_data.setdefault(f"{self.name}:waiting", {})
        return waiting

    def _take(self, context: Context) -> list[Part]:
        """Only for results in this agent's own history: not a parallel branch's, nor an `AgentTool`'s caller's."""
        if not (waiting := self._waiting(context)):
            return []
        latest = takewhile(
            lambda event: event.invocation_id == context.invocation_id, reversed(context.events)
        )
        return [
            part
            for event in reversed(list(latest))
            if not (context.branch and event.branch) or f"{context.branch}.".startswith(f"{event.branch}.")
            for response in event.get_function_responses()
            for part in waiting.pop((event.branch, event.author, response.id), ())
        ]

    def _retain(self, context: Context, parts: list[Part]) -> None:
        if lasting := [
            part.model_dump(mode="json", exclude_none=True) for part in parts if not part.inline_data
        ]:
            run = context.invocation_context
            so_far = run.callback_context_data.setdefault(self._state_key, [])
            so_far += lasting
            # On the run, not the call: of parallel calls that write one key, only the last is stored.
            run.state[self._state_key] = list(so_far)


def _noted(part: Part) -> dict[str, Any]:
    """As JSON, the bytes would reach the model as base64 text, in this request and in every later one."""
    if blob := part.inline_data:
        return {"attached": blob.display_name or blob.mime_type, "bytes": len(blob.data or b"")}
    return part.model_dump(mode="json", exclude_none=True)
