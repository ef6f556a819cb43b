"""Contexts and requests for calling one hook by itself."""

from collections.abc import Iterable, Mapping
from typing import Any

from google.genai.types import Content

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.context import Context, InvocationContext
from rxadk.data import Event, LlmRequest, RunConfig, Session
from rxadk.data.internal import content, new_id, text_part
from rxadk.services import InMemoryArtifactService, InMemoryMemoryService, InMemorySessionService
from rxadk.testing._scripted import ScriptedLlm


def make_invocation(
    message: str | Content = "hi",
    *,
    state: Mapping[str, Any] | None = None,
    events: Iterable[Event] = (),
    agent: BaseAgent | None = None,
    user_id: str = "user",
    run_config: RunConfig | None = None,
) -> InvocationContext:
    """What the run-level hooks get: a new invocation, with a real session and stores in memory."""
    sessions = InMemorySessionService()
    session: Session = sessions.create_session(app_name="app", user_id=user_id, state=state).blocking_get()
    # The store keeps no `temp:` key, but the run that wrote one still has it.
    session.state.update((key, value) for key, value in (state or {}).items() if key.startswith("temp:"))
    for event in events:
        sessions.append_event(session, event).blocking_get()
    return InvocationContext(
        session=session,
        agent=agent or LlmAgent("agent", model=ScriptedLlm()),
        user_content=_message(message, "user"),
        run_config=run_config,
        session_service=sessions,
        artifact_service=InMemoryArtifactService(),
        memory_service=InMemoryMemoryService(),
    )


def make_context(of: str | Content | InvocationContext = "hi", **options: Any) -> Context:
    """What the agent, model and tool hooks get: one step of an invocation, or of `make_invocation(of, ...)`."""
    if not isinstance(of, InvocationContext):
        of = make_invocation(of, **options)
    elif options:
        raise TypeError(
            f"The invocation is already built: give {', '.join(options)} to make_invocation(...)."
        )
    return Context(of, function_call_id=new_id())


def make_request(*messages: str | Content, instruction: str = "", model: str = "scripted") -> LlmRequest:
    """A request whose texts are the user's and the model's in turn."""
    roles = ("user", "model")
    request = LlmRequest(
        model=model,
        contents=[_message(each, roles[index % 2]) for index, each in enumerate(messages or ["hi"])],
    )
    request.append_instructions(instruction)
    return request


def _message(message: str | Content, role: str) -> Content:
    if not isinstance(message, str | Content):
        raise TypeError(f"A message is a str or a Content, not {type(message).__name__}.")
    return content(role, [text_part(message)]) if isinstance(message, str) else message
