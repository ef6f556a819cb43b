"""One conversation under one plugin, played on rxadk or on ADK Python, with results that compare."""

import importlib
import json
import re
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from google.genai import types

import rxadk
import rxadk.plugins

_ADK_MODULES = {
    "ContextFilterPlugin": "context_filter_plugin",
    "DebugLoggingPlugin": "debug_logging_plugin",
    "GlobalInstructionPlugin": "global_instruction_plugin",
    "LoggingPlugin": "logging_plugin",
    "MultimodalToolResultsPlugin": "multimodal_tool_results_plugin",
    "ReflectAndRetryToolPlugin": "reflect_retry_tool_plugin",
    "SaveFilesAsArtifactsPlugin": "save_files_as_artifacts_plugin",
}


def call(name, /, **args):
    return types.Part.from_function_call(name=name, args=args)


def user(*parts):
    return types.Content(role="user", parts=[types.Part(text=p) if isinstance(p, str) else p for p in parts])


def file(name=None, data=b"1,2", mime_type="text/csv"):
    return types.Part(inline_data=types.Blob(data=data, mime_type=mime_type, display_name=name))


def plain(value):
    """As JSON, without the ids that each runtime makes up."""
    text = value.model_dump_json(exclude_none=True)
    text = re.sub(r'"id":"adk-[\w-]+",', "", text)
    return json.loads(re.sub(r"artifact_e-[\w-]+_(\d)", r"artifact_RUN_\1", text))


@dataclass
class Played:
    requests: list = field(default_factory=list)  # The contents of each.
    instructions: list = field(default_factory=list)
    stored: list = field(default_factory=list)  # The content of each event that has some.
    artifact_deltas: list = field(default_factory=list)
    emitted_deltas: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)
    errors: list = field(default_factory=list)


class Runtime:
    def __init__(self, is_adk):
        self.is_adk, self.api = is_adk, rxadk
        if is_adk:
            pytest.importorskip("google.adk")
            from google.adk import agents, apps, models, runners

            self.api = SimpleNamespace(
                App=apps.App,
                BaseLlm=models.BaseLlm,
                LlmResponse=models.LlmResponse,
                LlmAgent=agents.LlmAgent,
                InMemoryRunner=runners.InMemoryRunner,
            )

    def __getattr__(self, name):
        """A plugin's class."""
        module = f"google.adk.plugins.{_ADK_MODULES[name]}" if self.is_adk else "rxadk.plugins"
        return getattr(importlib.import_module(module), name)

    async def play(self, plugins, turns, messages=("hi",), *, state=None, **options):
        """A turn is text, a Part or a list of Parts."""
        api, played, script = self.api, Played(), iter(turns)

        class Model(api.BaseLlm):
            async def generate_content_async(self, llm_request, stream=False):
                played.requests.append([plain(each) for each in llm_request.contents])
                played.instructions.append(llm_request.config.system_instruction)
                turn = next(script)
                parts = user(*turn if isinstance(turn, list) else [turn]).model_copy(deep=True).parts
                yield api.LlmResponse(content=types.Content(role="model", parts=parts))

            generate_content = generate_content_async

        agent = api.LlmAgent(name="agent", model=Model(model="scripted"), **options)
        runner = api.InMemoryRunner(app=api.App(name="app", root_agent=agent, plugins=plugins))
        owner = {"app_name": "app", "user_id": "u", "session_id": "s"}
        await runner.session_service.create_session(**owner, state=state)
        for message in messages:
            message = user(message) if isinstance(message, str) else message.model_copy(deep=True)
            try:
                async for event in runner.run_async(user_id="u", session_id="s", new_message=message):
                    played.emitted_deltas += event.actions.artifact_delta.values()
            except Exception as error:
                played.errors.append(error.__cause__ or error)  # ADK wraps what a plugin raises.
        events = (await runner.session_service.get_session(**owner)).events
        played.stored = [plain(event.content) for event in events if event.content]
        played.artifact_deltas = [delta for event in events if (delta := plain(event.actions)[_DELTA])]
        for name in await runner.artifact_service.list_artifact_keys(**owner):
            played.artifacts.append(
                plain(await runner.artifact_service.load_artifact(**owner, filename=name))
            )
        await runner.close()
        return played


_DELTA = "artifact_delta"


async def on_both(conversation):
    """What `conversation(runtime)` gives on rxadk, and on ADK Python."""
    return await conversation(Runtime(is_adk=False)), await conversation(Runtime(is_adk=True))
