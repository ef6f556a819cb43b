"""Plugins key on the objects that their hooks get, so what is one object on ADK's runner must be one here."""

import itertools
import operator

import pytest
from google.adk.events import Event as AdkEvent
from google.adk.plugins import BasePlugin as AdkPlugin
from google.adk.tools import FunctionTool as AdkFunctionTool
from google.genai import types

from rxadk import FunctionTool, LlmResponse
from rxadk.testing import ScriptedLlm
from tests.support.adk import OnAdk, broken, lookup, on_rxadk

IN_A_CONTEXT = ["actions", "state", "session", "_invocation_context", "_invocation_context.agent"]


class Collector(AdkPlugin):
    def __init__(self, name, seen):
        super().__init__(name)
        self.seen = seen

    def note(self, hook, tool, tool_args, tool_context, **more):
        found = {"tool": tool, "tool_args": tool_args, "tool_context": tool_context, **more}
        found |= {path: operator.attrgetter(path)(tool_context) for path in IN_A_CONTEXT}
        self.seen.update(
            {(tool_context.function_call_id, self.name, hook, what): found[what] for what in found}
        )

    async def before_model_callback(self, *, callback_context, llm_request):
        self.seen.update(
            {(None, self.name, "request", name): tool for name, tool in llm_request.tools_dict.items()}
        )

    async def before_tool_callback(self, **arguments):
        self.note("before", **arguments)

    async def after_tool_callback(self, **arguments):
        self.note("after", **arguments)

    async def on_tool_error_callback(self, **arguments):
        self.note("error", **arguments)
        return {"error": "mended"} if self.name == "second" else None


async def sameness(host, as_tool, names):
    """For each two things that hooks got, whether they were one object."""
    calls = [{"id": str(index), "name": name, "args": {"order": "7"}} for index, name in enumerate(names)]
    turn = LlmResponse(content=types.ModelContent([types.Part(function_call=call) for call in calls]))
    seen = {}
    plugins = [Collector("first", seen), Collector("second", seen)]
    await host(plugins, [turn, "done"], tools=[as_tool(lookup), as_tool(broken)]).ask()
    return {(a, b): seen[a] is seen[b] for a, b in itertools.permutations(seen, 2)}


@pytest.mark.parametrize("names", [["lookup"], ["broken"], ["invented"], ["lookup", "lookup", "broken"]])
async def test_what_is_one_object_on_adk_is_one_here(names):
    theirs, ours = (
        await sameness(OnAdk, AdkFunctionTool, names),
        await sameness(on_rxadk, FunctionTool, names),
    )
    assert any(theirs.values())
    assert [pair for pair, is_same in theirs.items() if is_same and not ours[pair]] == []
    contexts = [pair for pair in theirs if pair[0][-1] == pair[1][-1] == "tool_context"]
    assert [ours[pair] for pair in contexts] == [theirs[pair] for pair in contexts]


async def test_an_answer_to_an_event_keeps_what_only_our_events_have():
    class Stamp(AdkPlugin):
        async def on_event_callback(self, *, invocation_context, event):
            return AdkEvent(author=event.author, custom_metadata={"seen": True})

    def count():
        yield from (1, 2)

    app = on_rxadk(
        [Stamp("stamp")], [ScriptedLlm.call("count"), "done"], tools=[FunctionTool(count, streaming=True)]
    )
    progress = [(event.progress.value, event.custom_metadata) for event in await app.ask() if event.partial]
    assert progress == [(1, {"seen": True}), (2, {"seen": True})]
