"""The comparison can fail: broken runtimes and altered traces are caught."""

from itertools import zip_longest

import pytest

from rxadk import Flowable, Maybe, PluginManager
from rxadk.parity._scenarios.script import HOOKS, NOTIFICATIONS
from rxadk.parity._traces.normalise import same
from rxadk.runner._writer import Writer
from tests.support.parity import SCENARIOS, compared, our_trace, recorded


def differing(names):
    results = (compared(SCENARIOS[name], recorded()[name], our_trace(SCENARIOS[name])) for name in names)
    return {result.scenario.name: result.difference for result in results if result.difference}


def test_asking_every_plugin_after_an_answer_is_caught(monkeypatch):
    answers = type(Flowable.empty().concat_map_maybe(Maybe.just))
    monkeypatch.setattr(answers, "first_element", Flowable.last_element)
    names = {f"{hook}_answer" for hook in HOOKS if hook not in NOTIFICATIONS}
    caught = differing(names)
    assert set(caught) == names
    java, python = caught["before_model_answer"]
    assert (java["at"], python["at"], python["by"]) == ("store", "ask", "q")


def test_calling_on_event_before_the_store_is_caught(monkeypatch):
    commit, on_event = Writer.commit, PluginManager.on_event_callback

    async def on_event_then_commit(writer, event):
        if event.author != "user":
            await on_event(writer._scope.plugins, writer._scope.context, event)
        return await commit(writer, event)

    monkeypatch.setattr(Writer, "commit", on_event_then_commit)
    monkeypatch.setattr(PluginManager, "on_event_callback", lambda *_: Maybe.empty())
    java, python = differing(["every_hook_in_order"])["every_hook_in_order"]
    assert (java["at"], python["at"], python["hook"]) == ("store", "ask", "on_event")


def test_stopping_at_the_first_failed_close_is_caught(monkeypatch):
    monkeypatch.setattr(Flowable, "concat_map_completable_delay_error", Flowable.concat_map_completable)
    caught = differing(name for name in SCENARIOS if "close" in name)
    assert set(caught) == {"close_fail", "several_closes_fail", "nested_closes_all_run"}
    assert caught["close_fail"] == (
        {"at": "ask", "by": "q", "hook": "close"},
        {"at": "closed", "errors": ["p failed in close"]},
    )


def alterations(line):
    """The line with each of its values, however deep, changed in turn."""
    for key, value in line.items() if isinstance(line, dict) else enumerate(line):
        for changed in alterations(value) if isinstance(value, dict | list) else ["altered"]:
            copy = line.copy()
            copy[key] = changed
            yield copy


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_no_departure_excuses_a_lost_or_altered_line(name):
    scenario, java = SCENARIOS[name], recorded()[name]
    # A line that is the very same object compares at once.
    lines = zip_longest(java, our_trace(scenario))
    python = [theirs if same(theirs, ours) else ours for theirs, ours in lines if ours]
    for index, line in enumerate(compared(scenario, java, python).agreed):
        for instead in [[], *([changed] for changed in alterations(line))]:
            result = compared(scenario, java, [*python[:index], *instead, *python[index + 1 :]])
            assert result.difference, (index, instead, result.cut_short_by)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("message_sent_again", {"instruction": "Be rude."}),
        ("message_sent_again", {"contents": [["user", "other"]]}),
        ("message_sent_again", {"contents": [["user", "hi"]] * 3}),
        ("message_sent_again", {"at": "end"}),
        ("message_sent_again_to_a_sequence", {"agent": "a"}),
        ("instruction_prints_state", {"instruction": "False {'a': 1}"}),
    ],
)
def test_a_departure_does_not_excuse_another_difference_in_its_place(name, change):
    scenario, java = SCENARIOS[name], recorded()[name]
    python = our_trace(scenario)
    python[len(compared(scenario, java, python).agreed)] |= change
    assert compared(scenario, java, python).difference


def test_true_is_not_one():
    assert not same({"n": True}, {"n": 1})
