"""The simulation with compaction. Its summaries lose nothing, so every law must hold as it does without them."""

import itertools
import json
import random
import re

import pytest
from google.genai import types

from rxadk import EventsCompactionConfig, LlmEventSummarizer, LlmResponse
from rxadk.data import EventCompaction
from tests.simulation.apps import Builder, is_good_reply
from tests.simulation.cases import case_for
from tests.simulation.laws import broken_laws
from tests.simulation.world import World

CALL = re.compile(r"(\w+) called (\w+) #(\d+): (.*)")
RESULT = re.compile(r"(\w+) #(\d+) returned: (.*)")


class Compacting(Builder):
    """A summary is a ticket, for which the agent's model gets back the lines that the summarizer was shown."""

    def app(self, *more_plugins):
        app = super().app(*more_plugins)
        summarizer = LlmEventSummarizer(prompt_template="{conversation_history}")
        app.events_compaction_config = EventsCompactionConfig(
            **self.case["compaction"], summarizer=summarizer
        )
        self.calls = itertools.count(1)
        return app

    def decide(self, request):
        tickets = self.ledgers["tickets"].replies
        if not request.instruction_text:
            text = re.sub(
                r"^Summary so far: (\w+)", lambda old: tickets[old[1]], request.contents[0].parts[0].text
            )
            tickets[ticket := f"ticket{len(tickets)}"] = text
            return [LlmResponse.from_text(ticket)]
        name, session = request.instruction_text.split()[:2]
        if len(request.contents) > 3 and next(self.calls) % self.case["refuses_every"] == 0:
            raise RuntimeError("The prompt is too long, as simulated.")
        if not _pairs(request.contents):
            self.ledgers[session].broken.append(f"Compaction: {name} got a call apart from its result.")
        whole = request.clone()
        whole.contents = [each for message in request.contents for each in _expanded(message, name, tickets)]
        return super().decide(whole)


def _pairs(messages):
    def ids(kind):
        return [[each.id for part in message.parts if (each := getattr(part, kind))] for message in messages]

    return [[], *ids("function_call")] == [*ids("function_response"), []]


def _expanded(message, name, tickets):
    before, preface, ticket = (message.parts[0].text or "").partition(EventCompaction.PREFACE)
    if before or not preface:
        yield message
        return
    own = {}
    for place, line in enumerate(re.split(r"\n(?! )", tickets[ticket])):
        if call := CALL.fullmatch(line):
            own[call[3]] = f"covered-{place}" if call[1] == name else None
            if own[call[3]]:
                yield types.ModelContent(
                    [
                        types.Part(
                            function_call={"id": own[call[3]], "name": call[2], "args": json.loads(call[4])}
                        )
                    ]
                )
        elif (result := RESULT.fullmatch(line)) and own.get(result[2]):
            yield types.UserContent(
                [
                    types.Part(
                        function_response={
                            "id": own[result[2]],
                            "name": result[1],
                            "response": json.loads(result[3]),
                        }
                    )
                ]
            )
        elif line.startswith(f"{name}: "):
            yield types.ModelContent(line.removeprefix(f"{name}: ").replace("\n  ", "\n"))


def compacting_case(seed):
    chance = random.Random(-seed)
    by_size = {"token_threshold": chance.choice([1, 40, 100]), "event_retention_size": chance.randrange(4)}
    by_turns = {"compaction_interval": 1, "overlap_size": 0}
    settings = chance.choice([by_size, by_size, by_turns, by_size | by_turns])
    return case_for(seed) | {"compaction": settings, "refuses_every": chance.choice([4, 1000])}


def broken_summaries(world):
    for caller in world.callers.values():
        covered, earlier = {None: set()}, {}
        for event in caller.session.events:
            if made := event.actions.compaction:
                if not set(made.event_ids) <= earlier.keys() or covered[made.builds_on] & set(made.event_ids):
                    yield "Compaction: a summary covers an event twice, or one that is not stored."
                if event.actions.state_delta or event.outcomes or is_good_reply(event.text):
                    yield "Compaction: a summary did more than summarize."
                covered[event.id] = covered[made.builds_on] | set(made.event_ids)
            earlier[event.id] = event


def play(seed):
    """What the seed breaks, and how many summaries it stored."""
    world = World(compacting_case(seed), Compacting).run()
    events = [event for caller in world.callers.values() for event in caller.session.events]
    return [*broken_laws(world), *broken_summaries(world)], sum(
        bool(each.actions.compaction) for each in events
    )


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 70), marks=pytest.mark.slow)], ids=str)
def test_the_laws_hold_with_compaction(seeds):
    played = {seed: play(seed) for seed in seeds}
    assert {seed: broken for seed, (broken, _) in played.items() if broken} == {}
    assert sum(count for _, count in played.values()) > len(seeds)
