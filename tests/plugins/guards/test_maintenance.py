import asyncio

import pytest

from rxadk import Flowable, Single
from rxadk.plugins import MaintenancePlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat


def test_the_switch_stops_new_runs_and_lets_begun_ones_finish():
    slow = Flowable.just(ScriptedLlm.say("slow")).delay_subscription(5)
    chat = Chat([slow, "back"], switch := MaintenancePlugin(message="closed"))
    begun = chat.run(session="other", seconds=1)
    switch.active = True
    assert [event.text for event in chat.events()] == ["closed"]
    assert begun.assert_complete().values[0].text == "slow"
    switch.active = False
    assert chat.say() == "back"


async def looked_up(context):
    return await asyncio.sleep(1, context.state["suspended"])


@pytest.mark.parametrize(
    "when",
    [
        lambda context: context.state["suspended"],
        looked_up,
        lambda context: Single.just(context.state["suspended"]),
    ],
)
def test_a_predicate_closes_it_for_some(when):
    chat = Chat(["open"], MaintenancePlugin(when=when, message="closed"))
    assert [chat.say(state={"suspended": flag}) for flag in (True, False)] == ["closed", "open"]


def test_a_predicate_that_raises_fails_closed():
    chat = Chat(["open"], MaintenancePlugin(when=looked_up))
    chat.run().assert_error(KeyError)
    assert chat.model.requests == []


@pytest.mark.parametrize(
    "options", [{"active": "false"}, {"active": looked_up}, {"when": True}, {"message": " "}]
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"MaintenancePlugin's {next(iter(options))}"):
        MaintenancePlugin(**options)
