"""The order of hooks, and what each answer does, as marbles."""

import asyncio

import pytest

from rxadk import (
    AgentTool,
    BasePlugin,
    Completable,
    LlmAgent,
    LoopAgent,
    Maybe,
    ParallelAgent,
    PluginManager,
    RunOutcome,
    SequentialAgent,
)
from rxadk.testing import ScriptedLlm
from rxadk.testing.marbles import callbacks, model, plugin, run, store, tool

BOOM = ValueError("boom")


def texts(events):
    return [event.text for event in events]


def result_sent(llm):
    return llm.requests[-1].contents[-1].parts[0].function_response.response


def test_every_hook_of_a_run_with_one_tool_round():
    hooks = (
        "on_user_message before_run before_agent before_model after_model before_tool after_tool after_agent "
        "before_persist on_event after_run on_run_end on_model_error on_tool_error on_agent_error on_run_error close"
    )
    every = plugin("p", **dict.fromkeys(hooks.split(), "|"))
    run(plugins=[every], model=model("-C|", "-b|"), tools=[tool("t", "-a|")], close=True).expect("""
        p.on_user_message  ^|
        p.before_run             ^|
        p.before_agent             ^|
        p.before_model               ^|                          ^|
        model                          ^-C         |               ^-b         |
        p.after_model                     ^|                          ^|
        p.before_tool                               ^|
        tool                                          ^-a
        p.after_tool                                     ^|
        p.before_persist     ^|             ^|             ^|           ^|
        store                  ^U             ^C             ^R           ^b
        p.on_event                              ^|             ^|           ^|
        events                                    C              R            b       |
        p.after_agent                                                           ^|
        p.after_run                                                               ^|
        p.on_run_end                                                                ^|
        p.close                                                                        ^|
        p.on_model_error
        p.on_tool_error
        p.on_agent_error
        p.on_run_error
    """)


def test_a_hook_starts_when_the_last_has_ended_and_sees_its_edits():
    seen = []

    class Slow(BasePlugin):
        async def before_model_callback(self, *, callback_context, llm_request):
            await asyncio.sleep(0.030)
            llm_request.append_instructions("Be brief.")

    class Quick(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            seen.append(llm_request.instruction_text)
            return Completable.timer(0.010).to_maybe()

    run(plugins=[Slow("a"), Quick("b")]).expect("""
        a.before_model  ^ 30ms |
        b.before_model          ^ 10ms |
        model                           ^a|
    """)
    assert [text.endswith("Be brief.") for text in seen] == [True]


def test_after_an_answer_the_next_method_is_not_even_called():
    calls = []

    class Later(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            calls.append(llm_request)
            return Maybe.empty()

    run(plugins=[plugin("a", before_model="30ms a|"), Later("b")]).expect("""
        a.before_model  ^ 30ms a
        b.before_model          x
    """)
    assert calls == []


def agent_reaching(hook, **own):
    turns = ("C|", "b|") if "tool" in hook else ("#",) if hook == "on_model_error" else ("b|",)
    tools = [tool("t", "#" if hook == "on_tool_error" else "t|")]
    return LlmAgent("own", model=model(*turns), tools=tools, **own)


AGENT_HOOKS = [
    "before_agent",
    "after_agent",
    "before_model",
    "after_model",
    "on_model_error",
    "before_tool",
    "after_tool",
    "on_tool_error",
]


@pytest.mark.parametrize("hook", ["on_user_message", "before_run", "on_event", *AGENT_HOOKS])
def test_the_first_answer_wins(hook):
    plugins = [plugin(name, **{hook: script}) for name, script in (("a", "--|"), ("b", "-a|"), ("c", "c|"))]
    run(agent_reaching(hook), plugins=plugins).expect(f"""
        a.{hook}  ^--|
        b.{hook}      ^-a
        c.{hook}         x
    """)


@pytest.mark.parametrize("hook", AGENT_HOOKS)
def test_an_agents_callback_comes_after_the_plugins(hook):
    agent = agent_reaching(hook, **callbacks(**{hook: "-a|"}))
    run(agent, plugins=[plugin("one", **{hook: "-|"})]).expect(f"""
        one.{hook}  ^-|
        own.{hook}     ^-a
    """)


@pytest.mark.parametrize("hook", AGENT_HOOKS)
def test_a_plugins_answer_hides_the_agents_callback(hook):
    agent = agent_reaching(hook, **callbacks(**{hook: "|"}))
    run(agent, plugins=[plugin("one", **{hook: "a|"})]).expect(f"""
        one.{hook}  ^a
        own.{hook}    x
    """)


@pytest.mark.parametrize(
    "hook", ["on_user_message", "before_run", "on_event", "before_persist", *AGENT_HOOKS]
)
def test_a_failing_hook_hides_the_rest_and_fails_the_run(hook):
    plugins = [plugin("a", **{hook: "-#"}, error=BOOM), plugin("b", **{hook: "|"})]
    failed = run(agent_reaching(hook), plugins=plugins)
    failed.expect(
        f"""
        a.{hook}  ^-#
        b.{hook}     x
        """,
        error=BOOM,
    )
    assert failed.error is BOOM


def test_a_list_of_callbacks_stops_at_its_first_answer():
    own = [callbacks(before_model=script)["before_model_callback"] for script in ("-|", "a|", "b|")]
    run(LlmAgent("own", model=model("m|"), before_model_callback=own)).expect("""
        own[0].before_model  ^-|
        own[1].before_model     ^a
        own[2].before_model       x
        model                      x
        events                      a|
    """)


def test_a_bundle_is_asked_in_its_place():
    bundle = PluginManager([plugin("b", before_model="-|"), plugin("c", before_model="a|")], name="bundle")
    run(plugins=[plugin("a", before_model="|"), bundle, plugin("d", before_model="|")]).expect("""
        a.before_model  ^|
        b.before_model    ^-|
        c.before_model       ^a
        d.before_model         x
    """)


def test_on_user_message_replaces_the_message_in_the_session_too():
    llm = model("b|")
    done = run(plugins=[plugin("p", on_user_message="-a|", before_run="|")], model=llm)
    done.expect("""
        p.on_user_message  ^-a
        store                 ^a    ^b
        p.before_run            ^|
        model                     ^b  |
    """)
    assert [(event.author, event.text) for event in done.session.events] == [("user", "a"), ("agent", "b")]
    assert [message.parts[0].text for message in llm.requests[0].contents] == ["a"]


@pytest.mark.parametrize("kind", [None, SequentialAgent, ParallelAgent, LoopAgent])
def test_before_run_answers_with_the_only_event(kind):
    leaf = LlmAgent("leaf", model=model("b|"))
    root = kind("root", sub_agents=[leaf]) if kind else leaf
    run(root, plugins=[plugin("p", before_run="-a|", before_agent="|", after_run="|")]).expect("""
        p.before_run    ^-a
        p.before_agent
        agent
        model
        events             a  |
        p.after_run         ^|
    """)


def test_on_event_reaches_the_caller_only():
    done = run(plugins=[plugin("p", on_event="-a|")], model="b|")
    done.expect("""
        store       ^U^b
        p.on_event      ^-a
        events             a|
    """)
    assert texts(done.session.events) == ["hi", "b"]


def test_an_edit_in_on_event_does_not_reach_the_store():
    class Editor(BasePlugin):
        async def on_event_callback(self, *, invocation_context, event):
            event.content.parts[0].text = "a"

    done = run(plugins=[Editor("p")], model="b|")
    done.expect("""
        store       ^U^b
        p.on_event      ^|
        events            a|
    """)
    assert texts(done.session.events) == ["hi", "b"]


def test_after_run_goes_in_order_and_the_first_failure_stops_the_rest():
    plugins = [
        plugin("a", after_run="--|"),
        plugin("b", after_run="-#", error=BOOM),
        plugin("c", after_run="|"),
    ]
    run(plugins=plugins).expect(
        """
        a.after_run   ^--|
        b.after_run       ^-#
        c.after_run          x
        events       a        #
        """,
        error=BOOM,
    )


def test_on_run_error_is_waited_for_and_the_caller_gets_the_original_error():
    plugins = [
        plugin("a", on_run_error="--|", after_run="|"),
        plugin("b", on_run_error="-#", error=KeyError("exporter")),
        plugin("c", on_run_error="|"),
    ]
    failed = run(plugins=plugins, model=model("#", error=BOOM))
    failed.expect("""
        model           ^#
        a.on_run_error    ^--|
        b.on_run_error        ^-#
        c.on_run_error           x
        a.after_run
        events                    #
    """)
    assert failed.error is BOOM


def test_before_agent_skips_the_agent_and_its_after_hooks():
    agent = LlmAgent("own", model=model("b|"), **callbacks(after_agent="|"))
    run(agent, plugins=[plugin("p", before_agent="-a|", after_agent="|")]).expect("""
        p.before_agent   ^-a
        model
        p.after_agent
        own.after_agent
        events              a |
        agent.own            x
    """)


def test_after_agent_is_one_more_event():
    run(plugins=[plugin("p", after_agent="-a|")], model="b|").expect("""
        p.after_agent       ^-a
        store          ^U^b    ^a
        events             b     a|
    """)


def test_before_model_skips_the_model_and_the_after_model_hooks():
    run(plugins=[plugin("p", before_model="-a|", wrap_model="|", after_model="|")]).expect("""
        p.before_model  ^-a
        p.wrap_model
        model              x
        p.after_model
        events              a|
    """)


def test_after_model_replaces_each_chunk_and_only_the_whole_is_stored():
    done = run(plugins=[plugin("p", after_model=["p|", "|", "r|"])], model="-a-b-c|")
    done.expect("""
        model            ^-a   -b   -c     |
        p.after_model       ^p   ^|   ^r
        store          ^U               ^r
        events                p    b      r |
    """)
    assert [event.partial for event in done.events] == [True, True, None]


def test_on_model_error_replaces_the_error_and_after_model_then_runs():
    run(plugins=[plugin("p", on_model_error="-a|", after_model="|")], model="--#").expect("""
        model             ^--#
        p.on_model_error      ^-a
        p.after_model            ^|
        events                     a|
    """)


@pytest.mark.parametrize("answer", [{"cached": True}, {}])
def test_before_tool_skips_the_tool_and_after_tool_still_runs(answer):
    llm = model("C|", "b|")
    guard = plugin("p", before_tool="-a|", wrap_tool="|", after_tool="|", values={"a": answer})
    run(plugins=[guard], model=llm, tools=[tool("t", "t|")]).expect("""
        p.before_tool   ^-R
        p.wrap_tool
        tool               x
        p.after_tool        ^|
        events         C      Rb|
    """)
    assert result_sent(llm) == answer


def test_after_tool_replaces_the_result():
    llm = model("C|", "b|")
    run(plugins=[plugin("p", after_tool="-a|")], model=llm, tools=[tool("t", "--t|")]).expect("""
        tool          ^--t
        p.after_tool      ^-a
    """)
    assert result_sent(llm) == {"result": "a"}


def test_on_tool_error_replaces_the_error_and_after_tool_then_runs():
    llm = model("C|", "b|")
    run(
        plugins=[plugin("p", on_tool_error="-a|", after_tool="|")], model=llm, tools=[tool("t", "-#")]
    ).expect("""
        tool             ^-#
        p.on_tool_error     ^-a
        p.after_tool           ^|
    """)
    assert result_sent(llm) == {"result": "a"}


def test_every_plugin_closes_within_its_time_limit():
    plugins = [plugin("a", close="-#", error=BOOM), plugin("b", close="1h |"), plugin("c", close="-|")]
    closed = run(plugins=plugins, close=True)
    closed.expect("""
        a.close  ^-#
        b.close     ^ 5s #
        c.close           ^-|
    """)
    assert [type(error) for error in closed.error.exceptions] == [ValueError, TimeoutError]


def test_one_failing_close_is_raised_as_itself_and_none_closes_twice():
    closed = run(plugins=[plugin("a", close="#", error=BOOM), plugin("b", close="|")], close=True)
    closed.expect("""
        a.close  ^#
        b.close    ^|
    """)
    assert closed.error is BOOM
    closed.runner.close().test().assert_result()


def test_on_agent_error_tells_every_plugin_at_every_level():
    root = SequentialAgent("root", sub_agents=[LlmAgent("leaf", model=model("#", error=BOOM))])
    plugins = [plugin("a", on_agent_error="-#", after_agent="|"), plugin("b", on_agent_error="|")]
    run(root, plugins=plugins).expect(
        """
        a.on_agent_error@leaf  ^-#
        b.on_agent_error@leaf     ^|
        a.on_agent_error@root       ^-#
        b.on_agent_error@root          ^|
        a.after_agent
        events                           #
        """,
        error=BOOM,
    )


class Ending(BasePlugin):
    def __init__(self):
        super().__init__("b")
        self.outcomes = []

    async def on_run_end_callback(self, *, invocation_context, outcome):
        await asyncio.sleep(0.002)
        self.outcomes.append(outcome)


def test_on_run_end_comes_last_whatever_other_plugins_did():
    run(plugins=[plugin("a", after_run="|", on_run_end="-#"), ending := Ending()]).expect("""
        a.after_run    ^|
        a.on_run_end     ^-#
        b.on_run_end        ^--|
        events        a         |
    """)
    assert ending.outcomes == [RunOutcome.COMPLETED]


def test_on_run_end_follows_a_failure_whose_error_hook_fails_too():
    run(plugins=[plugin("a", on_run_error="#"), ending := Ending()], model="#").expect("""
        a.on_run_error  ^#
        b.on_run_end      ^--|
        events                #
    """)
    assert ending.outcomes == [RunOutcome.FAILED]


def test_cancelling_stops_the_model_and_only_on_run_end_follows():
    others = plugin("a", on_model_error="|", on_agent_error="|", on_run_error="|", after_run="|")
    run(
        plugins=[others, ending := Ending()], model="1h C|", tools=[tool("t", "t|")], cancel="---!"
    ).expect("""
        model             ^--- !
        events                !
        b.on_run_end            ^--|
        tool
        a.on_model_error
        a.on_agent_error
        a.on_run_error
        a.after_run
    """)
    assert ending.outcomes == [RunOutcome.CANCELLED]


def test_cancelling_stops_the_hook_in_flight():
    run(plugins=[plugin("a", before_model="1s |"), plugin("b", before_model="|")], cancel="--!").expect("""
        a.before_model  ^--!
        b.before_model      x
        model
    """)


def test_cancelling_stops_every_parallel_tool():
    run(
        model="C|", tools=[tool("a", "1s a|"), tool("b", "-b|"), tool("c", "1s c|")], cancel="---!"
    ).expect("""
        tool.a  ^  - --!
        tool.b   ^ -b
        tool.c    ^- --!
    """)


def test_before_persist_is_what_the_store_and_the_caller_get():
    done = run(
        plugins=[plugin("p", before_persist=["u|", "a|"]), plugin("q", before_persist="|")], model="b|"
    )
    done.expect("""
        p.before_persist  ^u   ^a
        q.before_persist    x    x
        store                ^u   ^a
        events                      a|
    """)
    assert texts(done.session.events) == ["u", "a"]


class Retry(BasePlugin):
    def wrap_model(self, callback_context, llm_request, source):
        return source.retry(1)

    def wrap_tool(self, tool, tool_args, tool_context, source):
        return source.retry(1)


def test_the_first_wrap_model_is_outermost_and_subscribing_again_calls_again():
    others = plugin("inner", before_model="|", wrap_model="-|", on_model_error="|", after_model="|")
    run(plugins=[Retry("outer"), others], model=model("--#", "--a|")).expect("""
        inner.before_model    ^|
        outer.wrap_model        ^                  |
        inner.wrap_model         ^-    #^-        |
        model                      ^--#   ^--a   |
        inner.on_model_error
        inner.after_model                     ^|
    """)


def test_the_error_hooks_see_what_comes_out_of_wrap_model():
    run(plugins=[Retry("retry"), plugin("p", on_model_error="a|")], model="-#").expect("""
        retry.wrap_model  ^      #
        model              ^-#^-#
        p.on_model_error          ^a
        events                      a|
    """)


def test_a_wrap_model_that_answers_hides_the_inner_ones_and_after_model_still_runs():
    run(plugins=[plugin("a", wrap_model="-a|"), plugin("b", wrap_model="|", after_model="|")]).expect("""
        a.wrap_model   ^-  a
        b.after_model    ^|
        b.wrap_model        x
        model                x
    """)


def test_the_first_wrap_tool_is_outermost_and_subscribing_again_calls_again():
    others = plugin("inner", before_tool="|", wrap_tool="-|", on_tool_error="|", after_tool="|")
    run(
        plugins=[Retry("outer"), others], model=model("C|", "b|"), tools=[tool("t", "--#", "--a|")]
    ).expect("""
        inner.before_tool    ^|
        outer.wrap_tool        ^              |
        inner.wrap_tool         ^-    #^-    |
        tool                      ^--#   ^--a
        inner.on_tool_error
        inner.after_tool                       ^|
    """)


def test_the_next_step_waits_for_a_slow_store():
    run(model=model("C|", "b|"), tools=[tool("t", "t|")], store=store("10ms |")).expect("""
        store   ^ 10ms U  ^ 10ms C    ^ 10ms R   ^ 10ms b
        model           ^C         |           ^b         |
        tool                        ^t
        events                    C           R          b |
    """)


def test_a_slow_store_holds_back_a_loop():
    loop = LoopAgent("loop", sub_agents=[LlmAgent("leaf", model=model("a|", "b|", "c|"))], max_iterations=3)
    run(loop, store=store("--|")).expect("""
        store  ^--U  ^--a   ^--b   ^--c
        model      ^a    |^b    |^c    |
    """)


def test_two_tool_rounds_give_three_pairs_of_model_hooks():
    pairs = plugin("p", before_model="|", after_model="|")
    run(plugins=[pairs], model=model("C|", "C|", "a|"), tools=[tool("t", "t|")]).expect("""
        p.before_model  ^|    ^|    ^|
        p.after_model     ^|    ^|    ^|
        tool                ^t    ^t
    """)


def test_parallel_branches_overlap():
    branches = [LlmAgent("a", model=model("100ms a|")), LlmAgent("b", model=model("100ms b|"))]
    run(ParallelAgent("both", sub_agents=branches)).expect("""
        events@a  100ms a
        events@b  100ms b
    """)


def test_an_agent_tools_child_has_hooks_but_no_second_run():
    child = AgentTool(LlmAgent("child", model=model("-c|")))
    ask = {"C": ScriptedLlm.call("child", {"request": "go"})}
    parent = LlmAgent("parent", model=model("C|", "b|", values=ask), tools=[child])
    run(parent, plugins=[plugin("p", before_run="|", before_model="|", after_run="|")]).expect("""
        p.before_run           ^|
        p.before_model@parent    ^|        ^|
        tool.child                 ^      c
        p.before_model@child        ^|
        model@child                   ^-c|
        p.after_run                          ^|
    """)
