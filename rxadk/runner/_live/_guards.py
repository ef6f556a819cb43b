"""What a live run must know of its app before it starts."""

from typing import NamedTuple

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.context.internal import AgentScope
from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.models import BaseLlm

_INPUT_HOOKS = ("on_user_message", "before_model")
_OUTPUT_HOOKS = ("after_model", "before_persist")


class Guards(NamedTuple):
    """Which sides of the conversation a guard may object to."""

    read_input: bool
    read_output: bool


def guards_of(scope: AgentScope) -> Guards:
    managers = [scope.plugins, *(each for each in scope.plugins.walk() if isinstance(each, PluginManager))]
    members = [member for each in managers for member in registry_of(each).members()]
    guards = [each for each in members if each.plugin.is_guard]
    answering = {name for each in guards for name, hook in each.hooks.items() if hook.may_answer}
    screens = [each.plugin for each in members if "screen_text" in each.hooks]
    origins = {origin for each in screens for origin in each.screens_origins}
    return Guards(
        "user" in origins or not answering.isdisjoint(_INPUT_HOOKS),
        "agent" in origins or not answering.isdisjoint(_OUTPUT_HOOKS),
    )


def refuse_what_cannot_apply(scope: AgentScope, guards: Guards) -> None:
    config = scope.run.config
    for plugin in scope.plugins.walk():
        if plugin.not_live_because:
            raise ValueError(
                f"Plugin {plugin.get_name()!r} cannot apply in a live run: {plugin.not_live_because}. "
                "Give live runs an App without it."
            )
    for agent in scope.agent.root_agent.walk():
        if reason := _unfit(agent):
            raise ValueError(
                f"Agent {agent.name!r} cannot take part in a live run: {reason}. Change that, or give it to "
                f"a live agent as AgentTool({agent.name})."
            )
    speaks = config.response_modalities != ["TEXT"]
    for setting, is_needed in (("input", guards.read_input), ("output", guards.read_output and speaks)):
        if is_needed and getattr(config, f"{setting}_audio_transcription") is None:
            raise ValueError(f"This app's guards read transcripts. Leave {setting}_audio_transcription on.")
    compaction = scope.run.app and scope.run.app.events_compaction_config
    if compaction and not (compaction.summarizer and compaction.summarizer.llm):
        raise ValueError(
            "A live model cannot write the summaries that events_compaction_config asks for. Name one that "
            'can: EventsCompactionConfig(..., summarizer=LlmEventSummarizer(llm="gemini-3.5-flash")).'
        )
    if config.save_live_blob and scope.run.artifact_service is None:
        raise ValueError(
            "save_live_blob keeps sound as artifacts. Build the runner with an artifact_service."
        )


def _unfit(agent: BaseAgent) -> str | None:
    if not isinstance(agent, LlmAgent):
        return f"it is a {type(agent).__name__}, and only an LlmAgent can hold a live connection"
    if agent.output_schema is not None:
        return "it has an output_schema, which speech cannot follow"
    if type(model := agent.canonical_model).connect is BaseLlm.connect:
        return f"its model {model!r} has no live connection"
    return None
