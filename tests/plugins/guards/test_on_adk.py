"""A user's own guard holds on ADK's runner too."""

import pytest
from google.genai import types

from rxadk import BasePlugin, Refusal

pytestmark = pytest.mark.slow
BAD = "bluebird"


class Guard(BasePlugin):
    def gate_tool(self, tool, tool_args, tool_context, source):
        if tool_args.get("account") == 1:
            raise Refusal("no")
        return source

    def screen_text(self, invocation_context, text, origin):
        return text.replace(BAD, "#")

    def hold_back(self, text, origin):
        return len(BAD)


async def test_it_holds_for_calls_chunks_state_and_artifacts():
    pytest.importorskip("google.adk")
    from google.adk.agents import LlmAgent, RunConfig
    from google.adk.apps import App
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner

    from rxadk.interop import to_adk

    closed, requests = [], []

    async def close(account: int, tool_context) -> str:
        closed.append(account)
        tool_context.state["note"] = BAD
        await tool_context.save_artifact("a", types.Part(text=BAD))
        return BAD

    class Model(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            requests.append(
                llm_request.model_dump_json(include={"contents"}) + llm_request.config.system_instruction
            )
            if len(requests) == 1:
                calls = [
                    types.Part.from_function_call(name="close", args={"account": each}) for each in ("1", 2)
                ]
                yield LlmResponse(content=types.ModelContent(calls))
                return
            for each in ("It is a blue", "bird, as you know."):
                yield LlmResponse(content=types.ModelContent(each), partial=True)
            yield LlmResponse(content=types.ModelContent(f"It is a {BAD}, as you know."))

    agent = LlmAgent(name="a", model=Model(model="m"), instruction=BAD, tools=[close])
    runner = InMemoryRunner(app=App(name="app", root_agent=agent, plugins=[to_adk(Guard("guard"))]))
    where = {"user_id": "u", "session_id": "s"}
    await runner.session_service.create_session(app_name="app", **where)
    run = runner.run_async(
        **where, new_message=types.UserContent(BAD), run_config=RunConfig(streaming_mode="sse")
    )
    events = [event async for event in run]
    session = await runner.session_service.get_session(app_name="app", **where)
    artifact = await runner.artifact_service.load_artifact(app_name="app", **where, filename="a")
    await runner.close()
    assert closed == [2]
    assert (
        "".join(event.content.parts[0].text for event in events if event.partial) == "It is a #, as you know."
    )
    assert BAD not in "".join([*requests, *(each.model_dump_json() for each in (*events, session, artifact))])
