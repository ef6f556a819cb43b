"""State is a transaction."""

import asyncio
import threading

import pytest

from rxadk import (
    DatabaseSessionService,
    Flowable,
    FunctionTool,
    InMemorySessionService,
    LlmAgent,
    LlmResponse,
    ParallelAgent,
    Runner,
    Single,
    StateConflictError,
)
from rxadk.testing import ScriptedLlm
from tests.support.core import Chat, agent, call, plugin, results

TWO_CALLS = [call("add", {"item": "tea"}), call("add", {"item": "jam"})]


def test_a_change_inside_a_value_is_a_write():
    def add(item: str, tool_context):
        tool_context.state.setdefault("cart", {"items": []})["items"].append(item)

    noting = plugin(after_model=lambda context, _: context.state["calls"].append(1))
    chat = Chat(agent(*TWO_CALLS, "ok", tools=[add]), noting)
    chat.ask(state_delta={"calls": []})
    assert chat.session.state == {"cart": {"items": ["tea", "jam"]}, "calls": [1, 1, 1]}


def test_putting_a_dict_in_another_order_is_a_write():
    def touch(tool_context):
        recent = tool_context.state["recent"]
        recent["a"] = recent.pop("a")

    chat = Chat(agent(call("touch"), "ok", tools=[touch]))
    chat.ask(state_delta={"recent": {"a": 1, "b": 2}})
    assert list(chat.session.state["recent"]) == ["b", "a"]


def test_a_value_that_is_only_read_is_not_written():
    chat = Chat(agent("ok"), plugin(before_model=lambda context, _: context.state.to_dict() and None))
    assert chat.ask(state_delta={"rows": [float("nan"), object]})[0].actions.state_delta == {}


@pytest.mark.parametrize("rescue", ["retry", "error hook"])
def test_a_failed_attempt_leaves_nothing(rescue):
    failures = [OSError()]

    def buy(tool_context):
        tool_context.state["balance"] -= 30
        if failures:
            tool_context.state["temp:half"] = tool_context.actions.escalate = True
            raise failures.pop()
        return "temp:half" in tool_context.state

    hooks = (
        {"wrap_tool": lambda *args: args[-1].retry(1)}
        if rescue == "retry"
        else {"on_tool_error": lambda *_: {}}
    )
    chat = Chat(agent(call("buy"), "ok", tools=[buy]), plugin(**hooks))
    _, result, _ = chat.ask(state_delta={"balance": 100})
    expected = (70, [{"result": False}]) if rescue == "retry" else (100, [{}])
    assert (chat.session.state["balance"], results([result]), result.actions.escalate) == (*expected, None)


def test_a_failed_model_call_leaves_nothing_of_its_hooks():
    chat = Chat(agent(OSError()), plugin(before_model=lambda context, _: context.state.update(began=True)))
    chat.finish().assert_error(OSError)
    assert chat.session.state == {}


@pytest.mark.parametrize(
    "write",
    [
        lambda state: state.update(late=1),
        lambda state: state["cart"].append(1),
        lambda state: state.modify("n", abs, 0),
    ],
)
@pytest.mark.parametrize("hook", ["before_run", "before_agent", "before_model", "before_tool", None])
def test_a_late_write_raises(hook, write):
    kept = []

    def keep(*args, tool_context=None):
        kept.append(tool_context or next(each for each in args if hasattr(each, "state")))

    chat = Chat(agent(call("keep"), "ok", tools=[keep]), plugin(**{hook: keep} if hook else {}))
    chat.ask(state_delta={"cart": []})
    with pytest.raises(RuntimeError, match="had ended"):
        write(kept[0].state)


async def test_a_timed_out_thread_writes_nothing():
    go_on, refusals = threading.Event(), asyncio.Queue()
    loop = asyncio.get_running_loop()

    def quote(tool_context):
        tool_context.state["early"] = 1
        go_on.wait(20)
        try:
            tool_context.state["late"] = 1
        except RuntimeError as error:
            loop.call_soon_threadsafe(refusals.put_nowait, error)

    limit = plugin(wrap_tool=lambda *args: args[-1].timeout(0.02), on_tool_error=lambda *_: {})
    chat = Chat(agent(call("quote"), "ok", tools=[quote]), limit)
    await chat.run().to_list()
    go_on.set()
    assert ("'late'" in str(await refusals.get()), chat.session.state) == (True, {})


async def slowly_add(item: str, tool_context):
    cart = tool_context.state.get("cart", [])
    await asyncio.sleep(1)
    tool_context.state.update({"cart": [*cart, item], item: True})
    return item


async def safely_add(item: str, tool_context):
    await asyncio.sleep(1)
    tool_context.state.modify("cart", lambda cart: [*cart, item], [])
    return item


def in_one_response(tool):
    return agent([call(tool.__name__, {"item": item}) for item in ("tea", "jam")], "ok", tools=[tool])


def in_two_branches(tool):
    branches = [
        agent(call(tool.__name__, {"item": item}), "ok", name=item, tools=[tool]) for item in ("tea", "jam")
    ]
    return ParallelAgent("both", sub_agents=branches)


@pytest.mark.parametrize("side_by_side", [in_one_response, in_two_branches])
def test_a_clash_is_an_error_and_the_results_are_stored(side_by_side):
    chat = Chat(side_by_side(slowly_add))
    error = chat.finish().assert_error(StateConflictError).error
    assert "'cart'" in str(error) and "state.modify" in str(error)
    assert results(chat.session.events) == [{"result": "tea"}, {"result": "jam"}]
    assert chat.session.state == {"cart": ["tea"], "tea": True}


@pytest.mark.parametrize("side_by_side", [in_one_response, in_two_branches])
def test_modify_never_clashes(side_by_side):
    chat = Chat(side_by_side(safely_add))
    chat.ask()
    assert chat.session.state == {"cart": ["tea", "jam"]}


def test_hooks_that_count_in_parallel_branches_lose_nothing():
    def count(context, _):
        context.state["calls"] = context.state.get("calls", 0) + 1

    replies = [Flowable.just(LlmResponse.from_text("ok")).delay_subscription(wait) for wait in (3, 1, 2)]
    branches = [agent(each, name=f"b{number}") for number, each in enumerate(replies)]
    chat = Chat(ParallelAgent("all", sub_agents=branches), plugin(before_model=count))
    chat.ask()
    assert chat.session.state == {"calls": 3}


def test_a_write_in_on_run_error_is_stored():
    chat = Chat(agent(OSError()), plugin(on_run_error=lambda context, _: context.state.update(failed=True)))
    chat.finish().assert_error(OSError)
    assert chat.session.state == {"failed": True}


@pytest.mark.parametrize("store", ["memory", "sqlite"])
@pytest.mark.parametrize("modifies", [True, False])
async def test_sessions_that_share_a_key_lose_no_update(store, modifies, tmp_path):
    all_have_read = asyncio.Barrier(5)

    async def spend(tool_context):
        credits = tool_context.state["user:credits"]
        await all_have_read.wait()
        if modifies:
            tool_context.state.modify("user:credits", lambda credits: credits - 1)
        else:
            tool_context.state["user:credits"] = credits - 1
        return "spent"

    model = ScriptedLlm([lambda request: "ok" if len(request.contents) > 1 else call("spend")], repeat=True)
    sessions = InMemorySessionService() if store == "memory" else DatabaseSessionService(tmp_path / "chat.db")
    runner = Runner(
        agent=LlmAgent("a", model=model, tools=[spend]), session_service=sessions, auto_create_session=True
    )
    await sessions.create_session(app_name="a", user_id="u", state={"user:credits": 10})
    runs = [
        runner.run_async(user_id="u", session_id=str(number), new_message="hi").to_list()
        for number in range(5)
    ]
    endings = await asyncio.gather(*runs, return_exceptions=True)
    stored = [
        await sessions.get_session(app_name="a", user_id="u", session_id=str(number)) for number in range(5)
    ]
    await sessions.close()
    clashes = sum(isinstance(each, StateConflictError) for each in endings)
    assert (clashes, stored[0].state["user:credits"]) == ((0, 5) if modifies else (4, 9))
    assert [results(each.events) for each in stored] == [[{"result": "spent"}]] * 5


def test_a_modify_is_worked_out_anew_for_an_event_that_is_offered_to_the_store_again():
    class Flaky(InMemorySessionService):
        has_failed = False

        def append_event_if(self, session, event, expected):
            if self.has_failed:
                return super().append_event_if(session, event, expected)
            self.has_failed = True
            another = self.create_session(app_name="a", user_id="u", state={"user:calls": 10})
            return another.flat_map(lambda _: Single.error(OSError()))

    counting = plugin(
        before_model=lambda context, _: context.state.modify("user:calls", lambda count: count + 1, 0),
        wrap_agent=lambda _, __, source: source.to_list().flat_map_publisher(Flowable.from_iterable),
    )
    chat = Chat(
        agent(call("look"), "ok", tools=[FunctionTool(lambda: 1, name="look")]),
        counting,
        session_service=Flaky(),
    )
    chat.finish().assert_error(OSError)
    assert chat.session.state["user:calls"] == 12
