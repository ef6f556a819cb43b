import textwrap
from xml.etree import ElementTree

import pytest
from rich.cells import cell_len

from rxadk import InMemoryRunner, LlmAgent, ParallelAgent
from rxadk.testing import ScriptedLlm, Trace
from rxadk.testing.marbles import callbacks, model, plugin, run, tool
from tests.support import demo_picture

SVG = "{http://www.w3.org/2000/svg}"


def traced(agent, *plugins, **options):
    runner = InMemoryRunner(agent, app_name="shop", plugins=plugins)
    with Trace(runner) as trace:
        run(runner, **options)
    return trace


def cached():
    agent = LlmAgent("clerk", model=model("a|", name="m"), **callbacks(before_model="|"))
    return traced(agent, plugin("policy", before_model="20ms |"), plugin("cache", before_model="a|"))


def long_run(rounds):
    agent = LlmAgent("clerk", model=model(*["40ms C|"] * rounds, "a|"), tools=[tool("look", "5ms a|")])
    return traced(agent, plugin("policy", before_model="|", before_tool="|", wrap_model="|"))


def tooltips(trace):
    return [title.text for title in ElementTree.fromstring(trace.to_svg()).iter(f"{SVG}title")][1:]


def test_the_text_shows_who_answered_and_who_was_never_asked():
    assert cached().to_text() == textwrap.dedent("""\
        Run 1 of shop completed in 20ms
        cache answered in before_model, so clerk callback and model m were never asked.

        agent.clerk          ·├───────────○
        policy.before_model  ··├─────○·····
        cache.before_model   ·········●····
        clerk.before_model   ··········x···
        model.m              ···········x··
        store                ○···········○·
                                20ms

        ○ passed  ● answered  x never asked  # failed  ! cancelled""")


def test_the_svg_has_every_step_and_notebooks_get_it():
    trace = cached()
    assert trace._repr_svg_() == trace.to_svg()
    assert tooltips(trace) == [
        "agent.clerk: passed, 20ms, in clerk",
        "policy.before_model: passed, 20ms, in clerk",
        "cache.before_model: answered, 0ms, in clerk",
        "clerk.before_model: never asked, hidden by cache, in clerk",
        "model.m: never asked, hidden by cache, in clerk",
        "store: passed, 0ms, in clerk",
        "store: passed, 0ms, in clerk",
    ]


@pytest.mark.parametrize("width", [40, 80, 200])
def test_a_long_run_wraps_and_loses_no_step(width):
    lines = long_run(30).to_text(width).splitlines()
    assert max(map(cell_len, lines)) <= width
    assert sum(line.count("●") for line in lines if line.startswith("tool.look")) == 30
    assert sum(line.count("○") for line in lines if line.startswith("policy.")) == 31 + 31 + 30


def test_a_long_picture_grows_down_and_stays_on_its_page():
    picture = ElementTree.fromstring(long_run(200).to_svg())
    width, height = float(picture.get("width")), float(picture.get("height"))
    marbles = [(float(each.get("cx")), float(each.get("cy"))) for each in picture.iter(f"{SVG}circle")]
    assert width <= 1040
    assert len(set(marbles)) == len(marbles) > 1000
    assert all(0 < x < width and 0 < y < height for x, y in marbles)


def test_overlapping_calls_get_a_row_each():
    branches = [LlmAgent(name, model=model("10ms a|", name="m")) for name in "ab"]
    text = traced(ParallelAgent("both", sub_agents=branches)).to_text()
    assert [line.count("●") for line in text.splitlines() if line.startswith("model.m")] == [1, 1]


def test_chunks_with_nothing_between_them_are_one_dot():
    text = traced(LlmAgent("a", model=model("a" * 500 + "|", name="m"))).to_text()
    assert "model.m  ··├•●··" in text


def test_failures_cancellations_and_closing_are_told():
    failed = traced(LlmAgent("a", model=model("2s #", name="m", error=KeyError("secret"))))
    assert "Run 1 of shop failed with KeyError after 2s\nmodel m failed with KeyError." in failed.to_text()
    left = traced(LlmAgent("a", model=model("1h a|")), plugin("p", close="|"), cancel="90s !", close=True)
    assert "Run 1 of shop was cancelled after 90s" in left.to_text()
    assert "Closing\n\np.close  ○" in left.to_text()


def test_an_answer_for_an_agent_is_told():
    text = traced(LlmAgent("a", model=model("a|")), plugin("p", before_agent="a|")).to_text()
    assert "p answered in before_agent, so agent a was never asked." in text


def test_no_message_or_value_is_drawn():
    values = {"s": "secret"}
    agent = LlmAgent("a", model=model("C|", "s#", values=values, error=KeyError("secret")))
    agent.tools = [tool("t", "s|", values=values)]
    trace = traced(agent, message="secret")
    assert "secret" not in trace.to_text() + trace.to_svg()


@pytest.mark.parametrize(
    "name", ["</text><script>a()</script>", "a\x1b[2J\x00\n\u202e", "工具" * 500, "&amp;"]
)
def test_a_made_up_name_stays_text(name):
    trace = traced(LlmAgent("a", model=ScriptedLlm([ScriptedLlm.call(name), "ok"])))
    tags = {each.tag.removeprefix(SVG) for each in ElementTree.fromstring(trace.to_svg()).iter()}
    assert tags <= {"svg", "title", "rect", "g", "text", "path", "circle"}
    assert any(each.startswith(f"tool.{name[0]}") for each in tooltips(trace))
    assert all(line.isprintable() and cell_len(line) <= 60 for line in trace.to_text(60).split("\n"))


def test_it_records_only_inside_its_block_and_in_real_time_too():
    runner = InMemoryRunner(LlmAgent("a", model=ScriptedLlm(["ok"], repeat=True)), auto_create_session=True)
    trace = Trace(runner)
    assert "Nothing was recorded" in trace.to_text()
    assert "Nothing was recorded" in trace.to_svg()
    with trace:
        for _ in range(2):
            list(runner.run(user_id="u", session_id="s", new_message="hi"))
    list(runner.run(user_id="u", session_id="s", new_message="hi"))
    assert [line[:5] for line in str(trace).splitlines() if line.startswith("Run")] == ["Run 1", "Run 2"]


def test_past_its_limit_it_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr("rxadk.tracing._trace.MAX_STEPS", 3)
    text = cached().to_text()
    assert "Run 1, in part" in text
    assert "Only the first 3 steps are drawn; 5 more followed." in text


def test_the_picture_in_the_docs_is_what_the_demo_draws():
    assert demo_picture.PICTURE.read_text() == demo_picture.draw(), demo_picture.__doc__


def test_a_picture_can_be_narrowed_to_some_lanes():
    plugins = [plugin("faq", before_model="a|"), plugin("wraps", wrap_run="|", wrap_agent="|")]
    runner = InMemoryRunner(LlmAgent("agent", model=model("b|")), plugins=plugins)
    with Trace(runner) as trace:
        run(runner)
    text = trace.to_text(lanes=["model", "wraps"])
    assert [line.split()[0] for line in text.split("\n\n")[1].splitlines()] == [
        "wraps.wrap_run",
        "wraps.wrap_agent",
        "model.stand_in",
    ]
    assert "faq answered in before_model, so model stand_in was never asked." in text
    assert ">store<" in trace.to_svg()
    assert ">store<" not in trace.to_svg(lanes=["faq.before_model@agent"])
    with pytest.raises(ValueError, match=r"no lane 'modle'.*model\.stand_in"):
        trace.to_text(lanes=["modle"])
