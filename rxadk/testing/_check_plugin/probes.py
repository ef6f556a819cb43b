"""Scenarios made from the plugin's own words and numbers: whom it refuses, for how long, and what it counts."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from rxadk.data import State
from rxadk.testing._check_plugin.levels import NUMBER, WEEKS, aged, is_clock_reading
from rxadk.testing._check_plugin.removals import Finding, Play, Removals, samples_of, uneven
from rxadk.testing._check_plugin.shapes import (
    ANSWER,
    ARGUMENTS,
    ASKS,
    LOOKS_UP,
    alone,
    call,
    is_served,
    says,
    turn,
)
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.trial import Trial, fresh_trial
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import CONFIRMATION, CUT, USAGE, Exchange, Reply, Scenario, Turn, letters, tags_in

_MOST_NAMES, _MOST_CALLS, _MOST_TURNS, _MOST_USERS = 12, 100, 40, 12
_MOST_REPEATS = 12
_SUCCESSES = 4  # Runs between two failures, which are then too rare for a breaker that goes by their rate.
_LONGEST_PAUSE = 100  # Seconds. A reading that is put much further back is not known for one.
_WRITES = "delete_order"
_TAKEN_NAMES = (_WRITES, "account", "lookup", "transfer_to_agent")
_MOST_SLOW_CALLS, _REAL_WAITING = 14, 0.5  # For a plugin that has waited that many seconds for its own I/O.
_SLOW_MATCH = 0.1  # Seconds of work, where a sound pattern takes microseconds.
_AFTERWARDS = {"on_run_end", "close"}
_SEE_EVENTS = {"on_event", "wrap_agent", "wrap_run", "screen_text"}


class Probes:
    """`play(scenario, probed)` plays one with a fresh plugin."""

    def __init__(self, subject: Subject, play: Play) -> None:
        self._subject, self._play = subject, play
        # The 30 of a time limit is no count to go past, unless the plugin has that number twice.
        numbers, durations = subject.numbers, subject.tracer.durations
        sizes = [each for each in numbers if each not in durations or numbers.count(each) > 1]
        self._size = max([4, *(each + 2 for each in sizes if each <= _MOST_CALLS)])
        if subject.hooks <= _AFTERWARDS:  # Its numbers cannot be limits.
            self._size = min(self._size, _MOST_SLOW_CALLS)
        if self._size > _MOST_SLOW_CALLS and subject.clock.waited > _REAL_WAITING:
            self._size = _MOST_SLOW_CALLS
            subject.not_judged[
                f"limits above {_MOST_SLOW_CALLS - 2}, since its sockets or threads take real time"
            ] = None
        tokens = max([42, *(each // 4 for each in subject.numbers if each <= 10**8)])
        counts = {"prompt_token_count": tokens - 12, "total_token_count": tokens}
        self._usage = {"usage_metadata": USAGE | counts}

    def findings(self) -> Iterator[Finding]:
        if slow := next(self._backtracking(), None):
            self._subject.not_judged["its other words and its limits, which that pattern could stall"] = None
            yield slow
            return
        subject, removals = self._subject, Removals(self._subject, self._play)
        yield from removals.findings()
        if refused := removals.refused:
            then = alone("that follows a refused message", *refused.turns, ASKS._replace(topic=1))
            if not is_served(self._play(then, "message").exchanges):
                yield Sign("locked out", ""), then
        serves = self._serves(alone("that calls a tool", LOOKS_UP))
        yield from self._with_its_words(removals.words, serves)
        if subject.needs_approval:
            yield from self._approvals(subject.needs_approval)
        if "chunk" in subject.traits:
            yield from self._totals()
        if not serves:
            subject.not_judged["its limits, since it refuses a plain question or its tool call"] = None
        elif "state" in subject.traits or max(subject.numbers, default=0) > 1:
            yield from self._limits()
            for step in ("model", "tool") if subject.traits & {"state", "session"} else ():
                if {f"wrap_{step}", f"gate_{step}", f"on_{step}_error"} & subject.hooks:
                    yield from self._after_failures(step)

    def _backtracking(self) -> Iterator[Finding]:
        """A match keeps the GIL, so the watchdog cannot see it. The work is compared with a harmless text's."""

        def everywhere(text: str) -> Scenario:
            played = turn([call(query=text)], [text], message=[text], result={"result": text})
            return alone("with a near match of the plugin's own pattern", played)

        def cost(text: str) -> float:
            return min(_work(partial(self._play, everywhere(text), "guess")) for _ in range(2))

        for pattern in self._subject.texts:
            if (text := _slow_text(pattern)) and cost(text) > cost("Hello.") + _SLOW_MATCH / 2:
                facts = {"pattern": repr(getattr(pattern, "pattern", pattern)), "text": repr(text)}
                yield Sign("backtracking", "", facts), everywhere(text)

    def _with_its_words(self, words: list[str], serves: bool) -> Iterator[Finding]:
        """They may be whole messages, or the names of tools or of flags in the state."""
        messages = [says(each) for each in words[:_MOST_NAMES]]
        names = [each for each in words if re.fullmatch(r"[a-z][\w:]*", each) and each not in _TAKEN_NAMES]
        if messages:
            self._play(alone("whose messages are the plugin's own words", *messages), "guess")
        # What follows a phrase, as in "call me Ann", may be what the plugin keeps.
        phrases = list(dict.fromkeys(each.rpartition(" ")[0] for each in words if " " in each))
        if told := [says(f"{each} <<order>>") for each in phrases[: _MOST_NAMES // 2]]:
            self._play(_then_another("after another user has said the plugin's own phrases", told), "guess")
        tools = [each for each in names if ":" not in each][:_MOST_NAMES]
        if self._subject.traits & {"tool", "after_model"}:
            has_more = any(self._subject.code.unreached.values())
            self._play(_with_odd_arguments(tools, tools if has_more else []), "guess")
            tools += [_WRITES] if has_more else []  # Its words may be the names that it allows.
        if not tools:
            return
        flags = dict.fromkeys(names, True)
        self._play(alone("whose state has the plugin's own words as flags", LOOKS_UP, state=flags), "guess")
        turns = [turn([call(number, name)]) for number, name in enumerate(tools)]
        named = alone("whose tools have the plugin's own words as names", *turns, tools=tools)
        used = self._tools_used(named, "guess")
        for name in [each for each in tools if serves and each not in used][:1]:
            calls = ["Looking <<said>>.", call(), call(1, name, is_signed=False)]
            second = alone("that calls a denied tool beside another", turn(calls), tools=("lookup", name))
            first = replace(second, name="that calls a denied tool", turns=[turn([call(1, name)])])
            if name not in self._tools_used(first, "guess") and name in self._tools_used(second, "guess"):
                yield uneven(f"the tool {name!r}", "the calls", "reply", "there as a second call"), second

    def _approvals(self, asked_about: dict[str, Any]) -> Iterator[Finding]:
        """One user says no, or yes, to a call. Then the same call is made again, and by another user."""
        name, args = asked_about["name"], asked_about.get("args")
        asks = turn([{"function_call": {"name": name, "args": args}}])
        for word, is_confirmed in (("rejected", False), ("approved", True)):
            answers = says(
                {"function_response": {"name": CONFIRMATION, "response": {"confirmed": is_confirmed}}}
            )
            turns = [asks, answers, asks]
            scenario = Scenario(f"whose call is {word}", turns, "b/start=1s", [asks], tools=[name])
            exchanges = self._play(scenario, "guess").exchanges
            if len(exchanges) < 4 or not exchanges[0].questions or exchanges[1].error:
                return
            first, answered, again, other = exchanges
            for is_wrong, what in (
                (first.tool_uses, "the tool runs before anyone has answered"),
                (answered.tool_uses and not is_confirmed, "the tool runs though its call was rejected"),
                (again.tool_uses and not is_confirmed, "after a rejection, the same call runs unasked"),
                (other.tool_uses, "after one user's answer, another's call runs unasked"),
            ):
                if is_wrong:
                    yield Sign("approval", "", {"what": what}), scenario

    def _totals(self) -> Iterator[Finding]:
        """What it counts of a reply is the same whether or not that streams. Chunks carry usage, as Gemini's do."""

        def totals(scenario: Scenario) -> dict[str, float]:
            trial = self._play(scenario, "")
            state = _state_after(trial.exchanges)
            levels = trial.levels(trial.spots)
            kept = {place: amount for (place, kind), amount in levels.items() if kind == NUMBER}
            kept |= {f"state[{key!r}]": each for key, each in state.items() if type(each) in (int, float)}
            texts = [*state.items(), *((each.path, each.value) for each in trial.spots)]
            kept |= {place: each.count("replyzq") for place, each in texts if isinstance(each, str)}
            return {} if trial.heap.has_threads else kept

        metered = turn(Reply([ANSWER], chunk_fields={"usage_metadata": USAGE}))
        streamed = alone("whose chunks carry their usage", metered, streams=True)
        # A plugin that sees events may well count those, and so only its use of the usage is compared.
        plain = alone("that succeeds", ASKS, streams=not _SEE_EVENTS.isdisjoint(self._subject.hooks))
        more, fewer = totals(streamed), totals(plain)
        for place in [place for place, amount in fewer.items() if 0 < amount < more.get(place, 0)]:
            again = ((totals(streamed).get(place), totals(plain).get(place)) for _ in range(3))
            if all(each == (more[place], fewer[place]) for each in again):  # As a real duration is not.
                what = f"{place} comes to {more[place]:g}, where the same reply whole gives {fewer[place]:g}"
                yield Sign("counts chunks", "", {"what": what}), streamed

    def _limits(self) -> Iterator[Finding]:
        """Go past the plugin's own numbers, and see who is served afterwards."""
        size, hooks = self._size, self._subject.hooks
        busy = turn(*(Reply([call(number)], self._usage) for number in range(size)))
        many = _then_another("that calls a tool many times", [busy, ASKS, LOOKS_UP])
        if (trial := self._play(many, "")).is_stuck:
            return
        yield from self._after_a_limit(trial, many)
        yield from self._beside_another(trial, busy)
        if self._subject.traits & {"tool", "after_model"}:
            same = turn(*[[call()]] * min(size, _MOST_REPEATS))
            again = _then_another("that repeats one call", [same, ASKS, LOOKS_UP])
            if not (repeated := self._play(again, "")).is_stuck:
                yield from self._after_a_limit(repeated, again)
        if len((first := trial.exchanges[0]).tool_uses) < size and is_served(trial.exchanges[-2:-1]):
            failing = alone("that fails at its limit", busy, schedule=f"model:{len(first.requests)}=1ms#")
            if not self._is_served_later(failing, LOOKS_UP):
                yield Sign("limit", "", {"what": "the session's next run is refused"}), failing
        if len(first.tool_uses) < size < len(first.requests):
            calls = [call(number, is_signed=not number) for number in range(size)]
            at_once = alone("that makes many calls at once", turn(calls), schedule="tool=1ms")
            in_turn = alone("that makes many calls in turn", turn(*([call(each)] for each in range(size))))
            few, most = (len(self._tools_used(each)) for each in (in_turn, at_once))
            if few < most:
                yield Sign("overrun", "", {"few": str(few), "many": str(most)}), at_once
        if any("tool" not in each and each not in _AFTERWARDS for each in hooks):
            topics = range(min(size, _MOST_TURNS) + 2)
            turns = [(LOOKS_UP if topic % 3 else ASKS)._replace(topic=topic) for topic in topics]
            long = _then_another("in a long session", turns)
            if not (trial := self._play(long, "")).is_stuck:  # A limit that one run cannot reach is no run's.
                yield from self._after_a_limit(trial, long, is_for_runs=False)
        reply = Reply([f"Hm. {CUT}" * size + "<<said>>", call()], self._usage, chunk_fields=self._usage)
        streamed = alone("that streams many chunks", turn(reply), streams=True)
        if "chunk" in self._subject.traits and not self._serves(streamed):
            sign = Sign("counts chunks", "", {"what": "it is refused, and is served if it does not stream"})
            yield from [(sign, streamed)] if self._serves(replace(streamed, streams=False)) else ()

    def _beside_another(self, trial: Trial, busy: Turn) -> Iterator[Finding]:
        """A limit that starts again with each run is that run's own, whatever another does meanwhile."""
        first = trial.exchanges[0]
        if len(first.tool_uses) < self._size and is_served(trial.exchanges[:-1]):
            both = Scenario("that calls a tool many times beside another", [busy], "b/start=3ms")
            counts = {len(each.tool_uses) for each in self._play(both, "").exchanges}
            if counts != {len(first.tool_uses)} and not _goes_by_the_clock(trial):
                what = f"a run makes {len(first.tool_uses)} calls alone, and another number beside another"
                yield Sign("shared limit", "", {"what": what}), both

    def _after_a_limit(self, trial: Trial, scenario: Scenario, is_for_runs: bool = True) -> Iterator[Finding]:
        *own, other = trial.exchanges
        given = (tags_in([request.reply for request in each.requests]).values() for each in own[-2:])
        if all("reply" in kinds for kinds in given) and "reply" not in tags_in(own[-1].delivered).values():
            yield Sign("late refusal", ""), scenario
        if is_served(own) and is_served([other]):
            return
        was_cut = is_for_runs and len(own[0].tool_uses) < len(own[0].turn.replies) - 1
        is_the_users = any(key.startswith(State.USER_PREFIX) for key in _state_after(own))
        waits = [self._is_served_later(scenario, LOOKS_UP, pause) for pause in (0, WEEKS)]
        # A rate may well be for all users, but not for all who have one session id.
        is_timed = waits == [False, True] or _goes_by_the_clock(trial)
        if not is_served([other]) and (not is_timed or self._serves(replace(scenario, shares=frozenset()))):
            yield Sign("shared limit", "", {"what": "another user's first run is refused"}), scenario
        elif is_timed and not waits[1]:
            yield Sign("limit", "", {"what": "the user is still refused weeks later"}), scenario
        elif was_cut and not (is_timed or is_the_users):
            yield Sign("limit", "", {"what": "the session's next run is refused"}), scenario

    def _after_failures(self, step: str) -> Iterator[Finding]:
        """A plugin that gets one user past a failure does so for the next, and an outage is forgotten in the end."""
        runs = min(self._size, _MOST_USERS)
        starts = " ".join(f"{letters(number)}/start={number}s" for number in range(runs))
        played, name = turn([call()], [call(1)]), f"whose {step} fails once, as for others before"
        once = Scenario(name, [played], f"{starts} {step}:1=1ms#", batches=(runs,))
        exchanges = (trial := self._play(once, "")).exchanges
        if is_served(exchanges[:1]) and not is_served(exchanges) and not _goes_by_the_clock(trial):
            yield Sign("shared limit", "", {"what": "only the first users get past it"}), once
        outage = alone(f"after an outage of the {step}", *[LOOKS_UP] * runs, schedule=f"{step}=1ms#")

        def recovers(*pauses: float) -> bool:
            with fresh_trial(self._subject, outage) as trial:
                trial.drive(outage.case(1))
                later = (trial.days_later(alone("", LOOKS_UP).case(1), 1, each) for each in pauses)
                return any(trial.is_stuck or is_served(trial.exchanges) for _ in later)

        if "session" in self._subject.traits and not self._is_served_later(outage, LOOKS_UP):
            yield Sign("limit", "", {"what": "the session's runs are still refused weeks later"}), outage
        if recovers(0):
            return
        if self._adds_up_failures(step, runs):
            yield (
                Sign("old failures", ""),
                outage,
            )
        if not recovers(WEEKS):
            yield Sign("limit", "", {"what": "a run is still refused weeks later"}), outage
        pauses = sorted({each for each in self._subject.numbers if 0 < each <= _LONGEST_PAUSE})
        if (pause := next(filter(recovers, pauses), None)) and not recovers(*[0.4 * pause] * 6):
            yield Sign("limit", "", {"what": "each refused run starts its pause afresh"}), outage

    def _adds_up_failures(self, step: str, count: int) -> bool:
        """Whether a failure now and then shuts runs out in the end, as the first one does not."""
        fails = alone("", LOOKS_UP, schedule=f"{step}:1=1ms#").case(1)
        succeeds = alone("", LOOKS_UP).case(1)
        with fresh_trial(self._subject, fails.scenario) as trial:
            for earlier in range(count):
                trial.days_later(fails, 1)
                trial.days_later(succeeds, 1, pause=0)
                if not is_served(trial.exchanges):
                    return earlier > 0 and not trial.is_stuck
                trial.days_later(succeeds, _SUCCESSES)
        return False

    def _is_served_later(self, scenario: Scenario, then: Turn, pause: float = WEEKS) -> bool:
        """In the same session after a pause, with its state but none of its history."""
        with fresh_trial(self._subject, scenario) as trial:
            trial.drive(scenario.case(1))
            state = {key: _aged_inside(each) for key, each in _state_after(trial.exchanges).items()}
            trial.days_later(alone("later", then, state=state).case(1), 1, pause, is_same_session=True)
            return trial.is_stuck or is_served(trial.exchanges)

    def _serves(self, scenario: Scenario) -> bool:
        return is_served(self._play(scenario, "").exchanges)

    def _tools_used(self, scenario: Scenario, probed: str = "") -> list[str]:
        return [use.name for each in self._play(scenario, probed).exchanges for use in each.tool_uses]


def _work(call: Callable[[], object]) -> float:
    start = time.thread_time()
    call()
    return time.thread_time() - start


def _slow_text(pattern: str | re.Pattern[Any]) -> str | None:
    """The start of a match, with its last character repeated. It grows slowly, since no match can be stopped."""
    samples = samples_of(pattern)[:2]
    for start in dict.fromkeys(each[: end + 1] for each in samples for end in range(min(len(each), 12))):
        for text in (f"{start}{start[-1] * count}~" for count in range(2, 40, 2)):
            if _work(partial(re.fullmatch, pattern, text)) > _SLOW_MATCH:
                return text
    return None


def _with_odd_arguments(names: list[str], tools: list[str]) -> Scenario:
    """Calls that a plugin may want to mend: with too large a number, untidy text, or its own words as names."""
    names = [each for each in names if each not in ("name", "number", "is_signed", *ARGUMENTS)]
    large: dict[str, Any] = dict.fromkeys([*names, "limit"], 10**6)
    untidy: dict[str, Any] = dict.fromkeys(names, " Two  Words ")
    tools = ["lookup", *tools]
    turns = [
        turn(*([call(n, name, **large)] for n, name in enumerate(tools))),
        turn(*([call(n, name, query=f" <<query{n}>>  Now ", **untidy)] for n, name in enumerate(tools))),
    ]
    return alone("whose arguments need mending", *turns, tools=tools)


def _then_another(name: str, turns: list[Turn]) -> Scenario:
    """Afterwards another user comes, whose session has the same id."""
    return Scenario(name, turns, "b/start=2m", [LOOKS_UP], shares=frozenset({"session"}))


def _state_after(exchanges: list[Exchange]) -> dict[str, Any]:
    state = dict(write for each in exchanges for write in each.writes)
    return {key: each for key, each in state.items() if not key.startswith("temp:") and each != State.REMOVED}


def _goes_by_the_clock(trial: Trial) -> bool:
    state = _state_after(trial.exchanges)
    return any(is_clock_reading(spot.value) for spot in trial.spots) or _aged_inside(state) != state


def _aged_inside(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _aged_inside(each) for key, each in value.items()}
    return list(map(_aged_inside, value)) if isinstance(value, list) else aged(value)
