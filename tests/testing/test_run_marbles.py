import asyncio
import re
import textwrap

import pytest
from google.genai.types import Part
from hypothesis import given, settings
from hypothesis import strategies as st

from rxadk import App, BasePlugin, FunctionTool, InMemoryRunner, LlmAgent, LlmResponse, Maybe, SequentialAgent
from rxadk.rx import now
from rxadk.testing import ScriptedLlm
from rxadk.testing.marbles import DiagramError, model, plugin, run, store, tool

CACHED = """
    policy.before_model  ^--|
    cache.before_model       ^-a
    audit.before_model          x
    model                        x
    events                        a|
"""


def cached(policy="--|"):
    scripts = {"policy": policy, "cache": "-a|", "audit": "|"}
    return run(plugins=[plugin(name, before_model=script) for name, script in scripts.items()])


def failure(done, diagram, **options):
    with pytest.raises(AssertionError) as caught:
        done.expect(diagram, **options)
    return str(caught.value)


def actual_in(report):
    return report.partition("ready to paste:\n")[2].partition("\nThe run")[0]


def test_a_failure_shows_both_diagrams_and_marks_the_first_difference():
    assert failure(cached(policy="--p|"), CACHED) == textwrap.dedent("""\
        The run differs from its diagram.
            expected: policy.before_model ends (|) at 2ms
            actual:   policy.before_model gives (p) at 2ms

        Expected:
            policy.before_model  ^--|
            cache.before_model       ^-a
            audit.before_model          x
            model                        x
            events                        a|
            //                      ^ first difference

        Actual, ready to paste:
            policy.before_model  ^--p
            cache.before_model       x      // hidden by policy
            audit.before_model        x     // hidden by policy
            model                      x    // hidden by policy
            events                      p|
            //                      ^ first difference""")


def test_order_within_one_instant_is_asserted():
    done = run(plugins=[plugin("a", before_run="|"), plugin("b", before_run="|")])
    done.expect("a.before_run ^|\nb.before_run   ^|")
    assert "actual:   a.before_run starts" in failure(done, "a.before_run   ^|\nb.before_run ^|")


def test_marks_in_one_column_come_in_any_order_but_at_one_time():
    cached().expect("""
        policy.before_model   ^--|
        cache.before_model       ^-a
        audit.before_model         x      // never asked
        model
        events                     a|
    """)
    assert "at 2ms" in failure(cached(), "policy.before_model ^|\ncache.before_model  ^a")


def test_no_change_to_a_right_diagram_passes():
    done, lines = cached(), CACHED.strip("\n").splitlines()
    done.expect(CACHED)
    for row, line in enumerate(lines):
        for place in (place for place in range(25, len(line)) if line[place] != " "):
            for other in set(" -^|#!xab") - {line[place]}:
                if (line[place], other) == ("x", " "):
                    continue  # An empty lane also says that it never ran.
                changed = [*lines[:row], line[:place] + other + line[place + 1 :], *lines[row + 1 :]]
                with pytest.raises((AssertionError, DiagramError)):
                    done.expect("\n".join(changed))


def test_an_empty_lane_fails_if_it_ran():
    assert "expected: nothing more" in failure(run(), "model")


WAITS = st.sampled_from(["", "-", "---", "0.25ms ", "30ms ", "1h "])
SCRIPTS = st.tuples(WAITS, st.sampled_from(["|", "|", "a|", "#", ""])).map("".join)
HOOKS = st.dictionaries(
    st.sampled_from(["before_model", "wrap_model", "after_model", "before_tool", "wrap_tool", "on_event"]),
    SCRIPTS,
)


@settings(max_examples=60)
@given(HOOKS, HOOKS, SCRIPTS, SCRIPTS, st.none() | WAITS.map(lambda wait: wait + "!"))
def test_whatever_happened_can_be_pasted(first, second, one, two, cancel):
    done = run(
        plugins=[plugin("p", **first), plugin("q r", **second)],
        model=model("-C|", "a-b|"),
        tools=[tool("one", one), tool("two", two)],
        cancel=cancel,
    )
    done.expect(str(done))
    done.expect(actual_in(failure(done, "events z\ntool\ntool.one\nmodel\nstore\nrun")))


@pytest.mark.parametrize(
    "saved",
    [
        CACHED.replace("\n", "\r\n"),
        "\ufeff" + CACHED,
        CACHED.replace("\n", "  \n\n"),
        CACHED.replace("    policy", "    // A note.\n    policy"),
        re.sub(r"(?m)^    ", "\t", CACHED),
        "\n".join(reversed(CACHED.splitlines())),
    ],
)
def test_a_diagram_as_editors_save_it(saved):
    cached().expect(saved)


@pytest.mark.parametrize(
    ("diagram", "column", "problem"),
    [
        ("model ^(a|)", 8, "need no group"),
        ("model ^10 a", 8, "needs its unit"),
        ("model ^*", 8, "means nothing"),
        ("model\t^a|", 6, "tab"),
        ("model ^a|\nmodel ^a|", 1, "twice"),
        ("model  ^---a|\nevents   a", 10, "time or marks"),
        ("model  ^ 10ms a|\nevents    a", 11, "10ms across"),
        ("model  ^ 10ms a|\nevents   20ms", 10, "10ms across"),
        ("model 999999h", 7, "ten years"),
    ],
)
def test_a_bad_diagram_names_its_column(diagram, column, problem):
    with pytest.raises(DiagramError, match=f"column {column}: .*{problem}"):
        run().expect(diagram)


def test_a_diagram_with_no_lane_is_refused():
    with pytest.raises(ValueError, match="checks nothing"):
        run().expect("\n // nothing\n")


@pytest.mark.parametrize(
    ("lane", "meant"),
    [
        ("cahce.before_model", "cache.before_model"),
        ("cache.after_model", "cache.before_model"),
        ("cache.before_model_callback", "cache.before_model"),
        ("Model", "model"),
        ("model@agnet", "model@agent"),
    ],
)
def test_a_misspelt_lane_cannot_pass_by_being_empty(lane, meant):
    with pytest.raises(ValueError, match=f"no lane '{lane}'. Did you mean '{meant}'"):
        cached().expect(lane)


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda: plugin("p", before_model="ab|"), "ends with its answer"),
        (lambda: plugin("p", before_model="a--|"), "ends with its answer"),
        (lambda: plugin("p", after_run="a|"), "cannot answer"),
        (lambda: plugin("p", before_modle="|"), "Did you mean 'before_model'"),
        (lambda: plugin("p", before_model=None), "A diagram is a str"),
        (lambda: model("^a|"), "for the diagram"),
        (lambda: model("a|b"), "nothing can follow"),
        (lambda: model(), "needs a script"),
        (lambda: model("a|", values={"x": 1}), "cannot name a value"),
        (lambda: model("#", error="boom"), "error is an exception"),
        (lambda: run(cancel="---"), "cancel is a wait"),
        (lambda: run(after="1h a"), "only a wait"),
        (lambda: run([plugin("p")]), "goes by name"),
        (lambda: run(App(name="a", root_agent=LlmAgent("a")), plugins=[]), "its own plugins"),
    ],
)
def test_a_mistake_in_the_set_up_is_explained(build, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        build()


def test_a_crash_outside_the_named_lanes_fails_the_test():
    done = run(plugins=[plugin("p", before_run="|")], model=model("#", error=KeyError("k")))
    assert "The run failed with KeyError('k')" in failure(done, "p.before_run ^|")
    done.expect("p.before_run ^|", error=KeyError)
    assert "not with <class 'ValueError'>" in failure(done, "events #", error=ValueError)
    assert "did not fail" in failure(run(), "events a|", error=ValueError)


def test_a_hang_shows_who_holds_the_run():
    done = run(plugins=[plugin("p", before_run="|", before_model="--", on_run_end="|")])
    assert "never ended" in failure(done, "p.before_run ^|")
    done.expect("p.before_model ^--\np.on_run_end\nevents")


def test_a_run_that_polls_for_ever_is_stopped_with_advice(monkeypatch):
    async def poll():
        while True:
            await asyncio.sleep(1)

    monkeypatch.setattr("rxadk.testing.harness._clock.MAX_STEPS", 500)
    with pytest.raises(AssertionError, match="cancel it"):
        run(model="C|", tools=[poll])
    run(model="C|", tools=[poll], cancel="1m !").expect("tool.poll ^ 1m !")


async def test_it_works_inside_an_async_test_and_async_code_obeys_the_clock():
    async def nap():
        await asyncio.sleep(3600)
        return "rested"

    run(model=model("C|", "a|"), tools=[nap]).expect("tool.nap ^ 1h R\nevents  C      Ra|")


def test_values_name_texts_results_calls_and_conditions():
    values = {"c": ScriptedLlm.call("t", {"n": 1}), "r": {"sum": 3}, "h": "hello"}
    done = run(model=model("c|", "h|", values=values), tools=[tool("t", "r|", values=values)])
    done.expect("events CRT|")
    done.expect("events c  rh|\ntool    ^r", values)
    done.expect("events CRf|", {"f": lambda event: event.is_final_response()})
    assert "'hello'" in failure(done, "events CRh|", values={"h": "goodbye"})
    assert "gives (C)" in failure(done, "events cRT|", values={"c": ScriptedLlm.call("t", {"n": 2})})


def test_a_letter_with_another_meaning_does_not_match_itself():
    done = run(model="a|")
    done.expect(actual_in(failure(done, "events a|", values={"a": "hello"})), {"a": "hello"})


def test_a_value_is_read_when_it_happens():
    class Editor(BasePlugin):
        async def after_model_callback(self, *, callback_context, llm_response):
            llm_response.content.parts[0].text = "b"

    run(plugins=[Editor("p")], model="a|").expect("model  ^a |\nevents   b |")


def test_a_runner_keeps_its_session_and_its_clock():
    class Hourly(BasePlugin):
        last = None

        def before_model_callback(self, callback_context, llm_request):
            if self.last is not None and now() - self.last < 3600:
                return Maybe.just(LlmResponse.from_text("n"))
            self.last = now()
            return Maybe.empty()

    first = run(plugins=[Hourly("hourly")], model="--a|")
    run(first.runner, after="59m").expect("events n|")
    third = run(first.runner, after="1m")
    third.expect("events --a|")
    assert [event.text for event in third.session.events] == ["hi", "a", "hi", "n", "hi", "a"]


def test_a_cancel_after_the_end_does_not_reach_the_next_run():
    first = run(model="--a|", cancel="---!")
    first.expect("events --a|")
    run(first.runner).expect("events --a|")


def test_an_app_or_a_runner_can_be_played():
    app = App(
        name="shop", root_agent=LlmAgent("a", model=model("-a|")), plugins=[plugin("p", before_run="|")]
    )
    for target in (app, InMemoryRunner(app=app)):
        done = run(target, message="m", state_delta={"k": 1})
        done.expect("p.before_run   ^|\nstore        ^m   -^a")
        assert done.session.state == {"k": 1}


def test_a_store_can_fail():
    done = run(store=store("|", "-#", error=OSError("disk")))
    done.expect("store  ^U^-#\nevents      #", error=OSError)
    assert len(done.session.events) == 1


def test_names_from_outside_stay_text_and_can_be_pasted():
    made_up = {"C": ScriptedLlm.call("a\x1b[2J\nb")}
    done = run(model=model("C|", "a|", values=made_up, name="http://m@1"))
    assert "tool.a\\x1b[2J\\nb" in str(done)
    done.expect(str(done))
    done.expect("model.http://m@1 ^C|^a|")


def test_scripts_may_come_as_a_list():
    run(model=["C|", "a|"], tools=[tool("t", ["r|"])]).expect("events CRa|")


def test_a_script_copied_into_its_lane_gets_a_hint():
    assert "no | follows it" in failure(cached(), "cache.before_model --^-a|")


def test_real_io_is_explained():
    async def connect():
        asyncio.get_running_loop().add_reader(0, print)

    assert "no sockets" in failure(run(model="C|", tools=[connect]), "model ^C|")


@pytest.mark.parametrize("is_workflow", [False, True])
@pytest.mark.parametrize("option", ["require_confirmation", "is_long_running"])
def test_the_outcome_is_the_one_that_plugins_are_told(option, is_workflow):
    told = []

    class Closed(BasePlugin):
        def before_run_callback(self, invocation_context):
            is_asked = invocation_context.user_content.parts[0].text == "Open?"
            return LlmResponse.from_text("No.").content if is_asked else None

        def on_run_end_callback(self, invocation_context, outcome):
            told.append(outcome)

    pay = FunctionTool(lambda: None, name="pay", **{option: True})
    agent = LlmAgent("clerk", model=model("C|", "a|", "C|", "b|"), tools=[pay])
    runs = [run(SequentialAgent("all", sub_agents=[agent]) if is_workflow else agent, plugins=[Closed("c")])]
    runs += [run(runs[0].runner, message=text) for text in ("Open?", "Any news?", "Pay now.")]
    (call,) = runs[-1].events[-1].get_function_calls()
    answer = Part(function_response={"id": call.id, "name": call.name, "response": {"confirmed": True}})
    runs.append(run(runs[0].runner, message=answer))
    assert [each.outcome for each in runs] == told
    assert {"waiting", "completed"} == set(told)
