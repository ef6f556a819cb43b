import dataclasses
import itertools
import threading

import pytest
from pydantic import BaseModel, computed_field

from rxadk import InMemoryRunner, InMemorySessionService, LlmAgent
from rxadk.data import State
from rxadk.data._json import json_safe
from rxadk.data._limits import MAX_DEPTH, MAX_DIGITS, MAX_ITEMS, MAX_NAME, MAX_SIZE, excess
from rxadk.data._state import storable
from rxadk.testing import ScriptedLlm
from tests.support.gemini_server import GeminiServer, call, text


@dataclasses.dataclass(slots=True)
class Box:
    item: object


class Model(BaseModel):
    item: object


def nested(levels, wrap=lambda inner: {"a": inner}):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("make", "limit", "reason"),
    [
        (nested, MAX_DEPTH, "levels deep"),
        (lambda n: nested(n, Box), MAX_DEPTH, "levels deep"),
        (lambda n: nested(n, lambda inner: Model(item=inner)), MAX_DEPTH, "levels deep"),
        (lambda n: [None] * n, MAX_ITEMS, "items"),
        (
            lambda n: ["x" * (MAX_SIZE // 100)] * 99 + [b"x" * (n - 99 * MAX_SIZE // 100)],
            MAX_SIZE,
            "and bytes",
        ),
        (lambda n: {1 - 10**n: 0}, MAX_DIGITS, "digits"),
    ],
)
def test_each_limit_is_exact(make, limit, reason):
    assert excess(make(limit)) is None
    assert reason in excess(make(limit + 1))


def test_a_lone_surrogate_is_refused_wherever_it_is_and_other_text_is_not():
    assert all("'\\udc80'" in excess(value) for value in ("\udc80", {"\udc80": 1}, [Box({"é\udc80"})]))
    assert excess({"é\x00🙂": b"\xff"}) is None


def test_a_tool_result_that_never_ends_is_refused():
    assert json_safe(iter([1, 2])) == [1, 2]
    with pytest.raises(ValueError, match="items"):
        json_safe(itertools.repeat(None))


def test_what_converting_adds_to_a_tool_result_counts():
    class Grows(BaseModel):
        @computed_field
        def number(self) -> int:
            return 10**MAX_DIGITS

    with pytest.raises(ValueError, match="digits"):
        json_safe({"a": Grows()})


def test_a_refused_write_changes_nothing_and_temp_keys_have_no_limits():
    values, delta, deep = {}, {}, nested(MAX_DEPTH + 1)
    state = State(values, lambda: delta)
    with pytest.raises(ValueError, match="State key 'tree' cannot be stored: it is nested"):
        state["tree"] = deep
    state["temp:tree"] = deep
    assert list(values) == list(delta) == ["temp:tree"]


@pytest.mark.parametrize(
    ("state", "message"),
    [({"lock": threading.Lock()}, r"'lock'.*cannot be copied"), ({1: 2}, "keys are strings")],
)
def test_state_that_cannot_be_kept_is_named(state, message):
    with pytest.raises(TypeError, match=message):
        storable(state)


@pytest.mark.parametrize(
    ("user_id", "error"), [("x" * (MAX_NAME + 1), ValueError), (42, TypeError)], ids=["long", "int"]
)
async def test_a_name_is_a_short_string(user_id, error):
    with pytest.raises(error, match="user_id"):
        await InMemorySessionService().create_session(app_name="x" * MAX_NAME, user_id=user_id)


def ask(model, *tools):
    runner = InMemoryRunner(LlmAgent(name="a", model=model, tools=list(tools)), auto_create_session=True)
    return runner, runner.run_async(user_id="u", session_id="s", new_message="go").to_list()


async def test_arguments_from_a_model_have_the_same_limits():
    response = ScriptedLlm.call("f")
    response.content.parts[0].function_call.args = nested(MAX_DEPTH + 1)
    with pytest.raises(ValueError, match=r"'f'.*levels deep"):
        await ask(ScriptedLlm([response]))[1]


async def test_the_deepest_tool_result_reaches_gemini_whole():
    def tree():
        """Gives a tree."""
        return nested(MAX_DEPTH)

    with GeminiServer([call("tree", {}), text("done")]) as server:
        runner, events = ask(server.model(), tree)
        async with runner:
            await events
    assert server.bodies[1]["contents"][-1]["parts"][0]["functionResponse"]["response"] == tree()
