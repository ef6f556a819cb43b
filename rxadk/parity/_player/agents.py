"""A scenario's agents, models and tools. The Java twin is `java/Agents.java`."""

from copy import deepcopy
from typing import Any

from google.genai.types import GenerateContentConfig

from rxadk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from rxadk.context import Context
from rxadk.data import LlmRequest, LlmResponse
from rxadk.models import BaseLlm
from rxadk.parity._player.hooks import ScriptedHook
from rxadk.parity._scenarios.scenario import AgentScript, ToolScript
from rxadk.parity._traces.writer import TraceWriter, describe_request
from rxadk.rx import Flowable, Single
from rxadk.tools import AgentTool, BaseTool, FunctionTool, exit_loop


def scripted_agent(script: AgentScript, writer: TraceWriter) -> BaseAgent:
    common: dict[str, Any] = {
        f"{hook}_callback": [
            ScriptedHook(f"{script.name}[{index}]", hook, step, writer) for index, step in enumerate(steps)
        ]
        for hook, steps in script.callbacks.items()
    }
    common["description"] = script.description
    common["sub_agents"] = [scripted_agent(child, writer) for child in script.sub_agents]
    match script.kind:
        case "sequential":
            return SequentialAgent(script.name, **common)
        case "parallel":
            return ParallelAgent(script.name, **common)
        case "loop":
            return LoopAgent(script.name, max_iterations=script.max_iterations, **common)
    return LlmAgent(
        script.name,
        model=_Model(script, writer),
        instruction=script.instruction,
        generate_content_config=GenerateContentConfig(**script.config.model_dump(exclude_none=True)),
        output_key=script.output_key,
        include_contents=script.include_contents,
        disallow_transfer_to_parent=script.disallow_transfer_to_parent,
        disallow_transfer_to_peers=script.disallow_transfer_to_peers,
        tools=[scripted_tool(tool, writer) for tool in script.tools],
        **common,
    )


def scripted_tool(script: ToolScript, writer: TraceWriter) -> BaseTool:
    if script.agent:
        options = script.model_dump(include={"skip_summarization", "include_plugins"}, exclude_none=True)
        return AgentTool(scripted_agent(script.agent, writer), **options)
    if script.kind == "exit_loop":
        return FunctionTool(exit_loop)
    tool = ScriptedTool(script, writer)
    return FunctionTool(tool.function) if script.kind == "function" else tool


class ScriptedTool(BaseTool):
    def __init__(self, script: ToolScript, writer: TraceWriter) -> None:
        super().__init__(script.name, "A scripted tool.", is_long_running=script.long_running)
        self._script, self._writer = script, writer
        self.calls = 0

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Single[dict[str, Any]]:
        self._writer.add("tool", tool=self.name, args=args)
        act: Single[dict[str, Any]] = Single.from_callable(lambda: self._act(tool_context))
        delayed: Single[dict[str, Any]] = self._writer.after(self._script.delay).and_then(act)
        return delayed

    def function(self, tool_context: Context) -> dict[str, Any]:
        """The same tool as a plain function, for FunctionTool to wrap."""
        self._writer.add("tool", tool=self.name)
        return self._act(tool_context)

    def _act(self, context: Context) -> dict[str, Any]:
        script = self._script
        context.state.update(deepcopy(script.state))
        if script.escalate:
            context.actions.escalate = True
        if script.skip_summarization:
            context.actions.skip_summarization = True
        if script.confirm:
            context.request_confirmation("Go ahead?")
        if script.artifact is not None:
            context.actions.artifact_delta[script.artifact] = 0
        self.calls += 1
        is_listed = self.calls <= len(script.outcomes)
        outcome = script.outcomes[self.calls - 1] if is_listed else script
        if outcome.error is not None and (is_listed or self.calls <= script.failures):
            raise self._writer.errors.scripted(outcome)
        return deepcopy(outcome.result)


class _Model(BaseLlm):
    def __init__(self, script: AgentScript, writer: TraceWriter) -> None:
        super().__init__("scripted")
        self._agent, self._turns, self._writer = script.name, iter(script.turns), writer

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        self._writer.add("model", agent=self._agent, stream=stream, **describe_request(llm_request))
        if (turn := next(self._turns, None)) is None:
            return Flowable.just(LlmResponse.from_text("done"))
        responses = (
            Flowable.from_iterable(turn.responses)
            .map(LlmResponse.model_validate)
            .filter(lambda response: stream or not response.partial)
        )
        if turn.error is not None:
            responses = responses.concat_with(Flowable.error(self._writer.errors.scripted(turn)))
        return self._writer.after(turn.delay).and_then(responses)
