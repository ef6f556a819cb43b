"""A custom agent's session state acts as a dict, and what its code reads is stored with care."""

import json

from pydantic import BaseModel

from rxadk import BaseAgent, Event
from tests.support.core import Chat, plugin
from tests.support.steps import said, step


def test_state_that_the_code_holds_is_dumped_and_compared_as_it_is_now(new_chat):
    class Post(BaseModel):
        draft: str = ""

    class Own(BaseAgent):
        async def run_async_impl(self, ctx):
            state = ctx.session.state
            async for event in self.sub_agents[0].run_async(ctx):
                yield event
            seen.extend([Post.model_validate(state).draft, json.dumps(state), state == {"draft": "Dear Ann"}])

    seen = []
    new_chat(Own("own", sub_agents=[step("write", "Dear Ann", output_key="draft")])).ask()
    assert seen == ["Dear Ann", '{"draft": "Dear Ann"}', True]


def test_an_update_by_operator_reaches_the_next_step_and_the_store(new_chat):
    class Own(BaseAgent):
        async def run_async_impl(self, ctx):
            ctx.session.state |= {"topic": "billing"}
            async for event in self.sub_agents[0].run_async(ctx):
                yield event

    chat = new_chat(Own("own", sub_agents=[desk := step("desk", "Here.", instruction="About {topic}.")]))
    assert (said(chat.ask()), chat.session.state) == (["Here."], {"topic": "billing"})
    assert desk.model.requests[-1].config.system_instruction.startswith("About billing.")


def test_a_value_that_before_persist_masks_is_not_stored_because_the_code_read_it():
    class Router(BaseAgent):
        def run_async_impl(self, ctx):
            staff, public = self.sub_agents
            return (staff if ctx.state["email"].endswith("@example.com") else public).run_async(ctx)

    def log_in(context):
        context.state["email"] = "ann@example.com"

    def mask(_, event):
        return Event.model_validate_json(event.model_dump_json().replace("ann@example.com", "[EMAIL]"))

    router = Router("router", sub_agents=[step("staff", "Hi."), step("public", "Hello.")])
    chat = Chat(router, plugin("login", before_run=log_in), plugin("mask", before_persist=mask))
    assert (said(chat.ask()), chat.session.state) == (["Hi."], {"email": "[EMAIL]"})
    assert "ann@example.com" not in chat.session.model_dump_json()


def test_a_value_that_is_read_before_each_step_is_noted_once(new_chat):
    class Rounds(BaseAgent):
        async def run_async_impl(self, ctx):
            for _ in range(10):
                if ctx.session.state.get("document"):
                    async for event in self.sub_agents[0].run_async(ctx):
                        yield event

    chat, document = new_chat(Rounds("rounds", sub_agents=[step("read", "Read.")])), "A long contract."
    assert said(chat.ask(state_delta={"document": document})) == ["Read."] * 10
    _, *after_the_message = chat.session.events
    assert sum(event.model_dump_json().count(document) for event in after_the_message) == 1
