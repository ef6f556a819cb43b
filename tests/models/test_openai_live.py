"""Against a real server, if RXADK_OPENAI_URL names one. RXADK_OPENAI_MODEL names its model."""

import os
from typing import Literal

import pytest
from pydantic import BaseModel

from rxadk import LlmAgent, LoopAgent, Runner
from rxadk.models import OpenAICompatible
from rxadk.plugins import TokenBudgetPlugin
from tests.support.models import ask, request, runner_for, turn

URL = os.getenv("RXADK_OPENAI_URL")
pytestmark = pytest.mark.skipif(not URL, reason="Set RXADK_OPENAI_URL to a running server's base URL.")
BRIEF = {"temperature": 0, "max_output_tokens": 40}


@pytest.fixture
async def model():
    yield (model := OpenAICompatible(os.getenv("RXADK_OPENAI_MODEL", "local"), base_url=URL))
    await model.close()


async def test_a_stream_and_a_unary_call_report_the_same_prompt_tokens(model):
    question = request("What is the capital of France?", **BRIEF)
    *chunks, whole = await ask(model, question, stream=True)
    [unary] = await ask(model, question)
    assert "Paris" in whole.text == "".join(chunk.text for chunk in chunks)
    assert len(chunks) > 1
    assert whole.usage_metadata.prompt_token_count == unary.usage_metadata.prompt_token_count > 0


async def test_a_budget_of_real_tokens_ends_a_loop(model):
    writer = LlmAgent("writer", model=model, instruction="Name a colour.", generate_content_config=BRIEF)
    loop = LoopAgent("loop", sub_agents=[writer], max_iterations=20)
    runner = Runner(agent=loop, plugins=[TokenBudgetPlugin(300, message="spent")], auto_create_session=True)
    *calls, last = [event for event in await turn(runner, stream=True).to_list() if not event.partial]
    costs = [event.usage_metadata.total_token_count for event in calls]
    assert last.text == "spent"
    assert sum(costs[:-1]) < 300 <= sum(costs)


async def test_the_server_keeps_to_an_output_schema(model):
    class Verdict(BaseModel):
        answer: Literal["yes", "no"]

    runner = runner_for(model, output_schema=Verdict, output_key="verdict", generate_content_config=BRIEF)
    [event] = await turn(runner, "Is snow white? Answer in JSON.").to_list()
    assert event.actions.state_delta["verdict"] in ({"answer": "yes"}, {"answer": "no"})
