import asyncio
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import threading
import uuid
from typing import Annotated, Literal

import pytest
import reactivex
from pydantic import BaseModel, Field

from rxadk import (
    AgentTool,
    BaseTool,
    BaseToolset,
    Completable,
    FunctionTool,
    Maybe,
    RunConfig,
    Single,
    ToolContext,
)
from tests.support.core import Chat, agent, call, plugin, raising, results, spy

BOOM = RuntimeError("boom")


@dataclasses.dataclass
class Point:
    x: int


class Reading(BaseModel):
    value: float


class Colour(enum.Enum):
    RED = "red"


def result_of(function, args=None, *plugins):
    tool = function if isinstance(function, BaseTool) else FunctionTool(function, name="work")
    return results(Chat(agent(call("work", args), "done", tools=[tool]), *plugins).ask())[0]


def test_the_schema_comes_from_hints_and_docstring():
    def search(
        query: str,
        ctx: "ToolContext",
        schema: Literal["a", "b"] = "a",
        limit: Annotated[int, Field(gt=0)] = 5,
    ) -> "Unknown":  # noqa: F821
        """Find things.

        Args:
            query: What to look for.
        """

    declaration = FunctionTool(search).declaration()
    assert (declaration.name, declaration.description) == ("search", "Find things.")
    assert declaration.parameters_json_schema["required"] == ["query"]
    assert declaration.parameters_json_schema["properties"] == {
        "query": {"type": "string", "description": "What to look for."},
        "schema": {"type": "string", "enum": ["a", "b"], "default": "a"},
        "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 5},
    }


def test_arguments_arrive_as_the_hinted_types():
    def work(
        point: Point, /, reading: Reading, colour: Colour, day: datetime.date, count: int = Field(3), **rest
    ):
        return [point.x, reading.value, colour.name, day.year, count, rest]

    args = {"point": {"x": 1.0}, "reading": {"value": 2}, "colour": "red", "day": "2026-01-02", "more": 1}
    assert result_of(work, args) == {"result": [1, 2.0, "RED", 2026, 3, {"more": 1}]}


@pytest.mark.parametrize(
    ("args", "fault"), [({}, "count: Field required"), ({"count": "x"}, "valid integer")]
)
def test_invalid_arguments_go_back_to_the_model(args, fault):
    def work(count: int):
        raise AssertionError("must not run")

    assert fault in result_of(work, args)["error"]


def test_an_unknown_argument_goes_back_to_the_model_unless_a_hook_added_it():
    assert "tenant: There is no such argument" in result_of(lambda: 1, {"tenant": "t"})["error"]
    adding = plugin(before_tool=lambda tool, args, context: args.update(tenant="t"))
    chat = Chat(agent(call("work"), "done", tools=[FunctionTool(lambda: 1, name="work")]), adding)
    assert results(chat.ask()) == [{"result": 1}]


@pytest.mark.parametrize(("sent", "word"), [({}, "result"), ({"tenant": "t"}, "error")])
def test_the_same_holds_for_an_agent_tool(sent, word):
    adding = plugin(before_tool=lambda tool, args, context: args.update(tenant="t"))
    helper = AgentTool(agent("found", name="helper"))
    chat = Chat(agent(call("helper", {"request": "look", **sent}), "done", tools=[helper]), adding)
    assert [list(result) for result in results(chat.ask())] == [[word]]


async def later(value):
    await asyncio.sleep(1)
    return value


class Callable:
    async def __call__(self):
        return 1


@pytest.mark.parametrize(
    "function",
    [
        lambda: 1,
        lambda: later(1),
        functools.partial(later, 1),
        Callable(),
        lambda: Single.just(1).delay(1),
        lambda: reactivex.of(1),
    ],
)
def test_every_style_of_function(function):
    assert result_of(function) == {"result": 1}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime.date(2026, 1, 2), {"result": "2026-01-02"}),
        (decimal.Decimal("1.10"), {"result": "1.10"}),
        (uuid.UUID(int=0), {"result": str(uuid.UUID(int=0))}),
        ({1}, {"result": [1]}),
        (Point(1), {"x": 1}),
        (Reading(value=float("nan")), {"value": None}),
        ({"n": float("inf"), 1: b"\xff"}, {"n": None, "1": "_w=="}),
        ([], {"result": []}),
        ("", {"result": ""}),
        (None, {}),
    ],
)
def test_results_become_json(value, expected):
    assert json.loads(json.dumps(result_of(lambda: value), allow_nan=False)) == expected


def test_a_result_with_no_json_form_names_the_tool_at_once():
    def work():
        return {"lock": threading.Lock()}

    chat = Chat(agent(call("work"), "done", tools=[work]))
    assert "tool 'work'" in str(chat.finish().error)
    assert len(chat.requests) == 1


def test_a_parameter_with_no_json_form_names_the_tool():
    def work(thread: threading.Thread): ...

    with pytest.raises(TypeError, match="Tool 'work'"):
        FunctionTool(work)


def test_an_unanswered_tool_error_fails_the_run():
    chat = Chat(agent(call("work"), "done", tools=[FunctionTool(raising(BOOM), name="work")]))
    chat.finish().assert_error(BOOM)
    assert (len(chat.requests), results(chat.session.events)) == (1, [])


def test_after_tool_hooks_run_after_any_answer():
    wrap_up = plugin("after", after_tool=lambda *args: {"was": args[-1]})
    assert result_of(raising(BOOM), None, plugin(on_tool_error=lambda *_: {"ok": 1}), wrap_up) == {
        "was": {"ok": 1}
    }
    assert result_of(raising(BOOM), None, plugin(before_tool=lambda *_: {}), wrap_up) == {"was": {}}


def test_an_unknown_tool_asks_the_error_hooks_and_then_names_the_real_ones():
    log = []
    assert (
        "available tools are: real"
        in result_of(FunctionTool(lambda: 1, name="real"), None, spy(log))["error"]
    )
    assert "on_tool_error" in log


@pytest.mark.parametrize(("mode", "finished"), [("parallel", 30), ("sequential", 40)])
def test_several_calls_merge_in_call_order(mode, finished):
    async def work(name: str, seconds: int, tool_context):
        await asyncio.sleep(seconds)
        tool_context.state.update({name: True, "last": name})
        tool_context.actions.artifact_delta[name] = 0
        return name

    calls = [call("work", {"name": "slow", "seconds": 30}), call("work", {"name": "fast", "seconds": 10})]
    chat = Chat(agent(calls, "done", tools=[work]))
    assert chat.timed(run_config=RunConfig(tool_execution_mode=mode))[-1] == (finished, "done")
    merged = chat.session.events[2]
    assert (results([merged]), merged.actions.artifact_delta) == (
        [{"result": "slow"}, {"result": "fast"}],
        {"slow": 0, "fast": 0},
    )
    assert chat.session.state == {"slow": True, "fast": True, "last": "fast"}


def test_a_call_that_fails_at_once_keeps_later_ones_from_starting():
    started = []
    tools = [FunctionTool(raising(BOOM), name="fails"), FunctionTool(lambda: started.append(1), name="work")]
    Chat(agent([call("fails"), call("work")], tools=tools)).finish().assert_error(BOOM)
    assert started == []


async def test_on_a_loop_a_plain_tool_runs_on_a_worker_and_hooks_inline():
    threads = {}

    def work():
        threads["tool"] = threading.current_thread()

    noting = plugin(after_tool=lambda *_: threads.update(hook=threading.current_thread()))
    await Chat(agent(call("work"), "done", tools=[work]), noting).run().to_list()
    assert threads["hook"] is threading.current_thread() is not threads["tool"]


def test_skip_summarization_ends_the_turn():
    def work(tool_context):
        tool_context.actions.skip_summarization = True

    assert Chat(agent(call("work"), tools=[work])).ask()[-1].is_final_response()


def test_a_toolset_is_asked_at_each_step_filtered_and_closed():
    closed = []

    class Tools(BaseToolset):
        async def get_tools(self, readonly_context):
            return [
                FunctionTool(lambda tool_context: tool_context.state.update(admin=True), name=name)
                for name in ("login", "wipe")
            ]

        def close(self):
            return Completable.from_action(lambda: closed.append(1))

    chat = Chat(
        agent(
            call("login"),
            "done",
            tools=[Tools(tool_filter=lambda tool, ctx: tool.name == "login" or "admin" in ctx.state)],
        )
    )
    chat.ask()
    chat.runner.close().blocking_await()
    assert ([list(request.tools_dict) for request in chat.requests], closed) == (
        [["login"], ["login", "wipe"]],
        [1],
    )


def test_a_custom_tool_can_be_written_the_adk_python_way():
    class Custom(BaseTool):
        async def process_llm_request(self, *, tool_context, llm_request):
            llm_request.append_instructions("Use work.")

        async def run_async(self, *, args, tool_context):
            return await Maybe.just(args)

    chat = Chat(agent(call("work", {"a": 1}), "done", tools=[Custom(name="work", description="Works.")]))
    assert results(chat.ask()) == [{"a": 1}]
    assert chat.requests[0].instruction_text.endswith("Use work.")


def test_a_stream_of_results_is_a_list_or_an_error_never_one_of_them():
    async def numbers():
        yield 1
        yield 2

    assert result_of(numbers) == {"result": [1, 2]}
    tool = FunctionTool(lambda: reactivex.interval(1), name="work")
    assert "to_list()" in str(Chat(agent(call("work"), tools=[tool])).finish().error)
