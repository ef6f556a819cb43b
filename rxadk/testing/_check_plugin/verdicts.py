"""Deciding whether a sign is a fault, by playing its case again, and finding the smallest case that shows it."""

import math
import textwrap
import time
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import replace

from rxadk.testing._check_plugin.closing import have_ended
from rxadk.testing._check_plugin.lifetimes import Lifetimes
from rxadk.testing._check_plugin.scenarios import SMOOTH
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.trial import Signs, Trial, fresh_trial
from rxadk.testing._check_plugin.wording import LAWS, Sign, describe, excuse_for
from rxadk.testing.harness import Case, Schedule

SLOWING = ("hang", "blocking", "flood")
_NEED_A_PLUGIN = ("open call", "crash", "unclosed", "mixed entry", "undeclared answer", "wrong type")
_NEED_REAL_INPUT = ("crash", "broken run", "loss")
_REPEATS = 3
_CERTAIN_STALL = 1.0
_CASES_KEPT = 3  # For each sign, from smooth runs and again from the others.
_MOST_REPLAYED_RUNS = 60  # To make one case small.


class Verdicts:
    """`faults` has the text of each. Past `deadline`, nothing more is worth playing."""

    def __init__(self, subject: Subject, max_kept: int) -> None:
        self.faults: dict[Hashable, str] = {}
        self.lifetimes, self.deadline = Lifetimes(subject, max_kept), math.inf
        self._subject = subject
        self._chance_stalls: dict[Hashable, list[float]] = {}  # By function, those that did not come back.
        self._seen: dict[Hashable, list[tuple[Sign, Case, str]]] = {}

    def keep(self, signs: Signs, case: Case, probed: str) -> None:
        for key, sign in signs.items():
            # A guess may be no message, tool or state that the plugin was written for.
            if probed == "guess" and sign.law in _NEED_REAL_INPUT and sign.topic not in ("results", "parts"):
                continue
            seen = self._seen.setdefault(key, [])
            alike = [other.detail for other, each, _ in seen if each.is_smooth == case.is_smooth]
            # A table by user grows in every case, so a leak in it shows as another amount of growth.
            if len(alike) < _CASES_KEPT and not (sign.law == "leak" and sign.detail in alike):
                seen.append((sign, case, probed))

    def has_news(self, signs: Signs) -> bool:
        return any(key not in self._seen and sign.law != "blocking" for key, sign in signs.items())

    def forget_signs(self) -> None:
        self._seen.clear()

    def conclude(self, laws: Collection[str] = LAWS) -> None:
        """Turn the signs of those laws into faults. Leaks come first, since they explain levels."""
        keys = [key for key, seen in self._seen.items() if seen[0][0].law in laws]
        for key in sorted(keys, key=lambda key: self._seen[key][0][0].law != "leak"):
            plainest_first = sorted(self._seen.pop(key), key=lambda each: each[1].scenario.agents != "one")
            for sign, case, probed in plainest_first:
                if self._is_new(sign) and self._is_fault(sign, case, probed):
                    if sign.law in SLOWING:
                        self.deadline = min(self.deadline, time.monotonic() + self._subject.timeout)
                        self._subject.clock.gives_up = True
                    self.tell(sign, case, self._smallest(sign, case, probed))
        for sign in self.lifetimes.signs:
            self.tell(sign, None)

    def tell(self, sign: Sign, case: Case | None, smallest: tuple[Case, str] | None = None) -> None:
        """Without a case, it is what all of them show."""
        if not self._is_new(sign):
            return
        scenario, name = case and case.scenario, getattr(self._subject.factory, "__name__", "")
        if case and case.scenario in SMOOTH and not case.is_smooth:
            scenario = replace(case.scenario, name=f"{case.scenario.name} until it fails or is cancelled")
        shown, diagram = smallest or (case, "")
        call = f'check_plugin({name if name.isidentifier() else "factory"}, case="{shown}")'
        text = describe(sign, scenario, self._subject.runtime) + (
            f"\nThe smallest case: {call}" if shown else ""
        )
        self.faults[sign[:2]] = f"{text}\n{textwrap.indent(diagram, '  ')}".rstrip()

    def _is_new(self, sign: Sign) -> bool:
        return sign[:2] not in self.faults and excuse_for(sign) not in self._subject.on_purpose

    def _is_fault(self, sign: Sign, case: Case, probed: str) -> bool:
        def comes_back(is_bare: bool = False) -> bool:
            return sign[:2] in self._replay(case, probed, is_bare=is_bare).signs

        match sign.law:
            case "leak" | "level" | "left":
                with self._subject.clock.impatient():
                    return self.lifetimes.stays(sign, case)
            case "blocking":
                return sign.detail >= _CERTAIN_STALL or self._always_stalls(sign, case, probed)
            case "hang":  # A busy machine can hold any run up once.
                return comes_back()
            case "thread":  # One that only the first plugin starts is the process's.
                again = self._replay(case, probed).signs.get(sign[:2])
                return again is not None and not have_ended(again.detail, self._subject.timeout / 2)
            case "echo":  # An answer that is edited in some runs is meant.
                return sign.detail or ("edit", sign.topic) not in self._seen
        return sign.law in _NEED_A_PLUGIN or not comes_back(is_bare=True)

    def _always_stalls(self, sign: Sign, case: Case, probed: str) -> bool:
        """A busy machine can stall any call, but not the same one each time. Tracing would slow it too."""
        subject, moments = self._subject, Counter[int]()
        earlier = self._chance_stalls.setdefault(sign.topic, [])
        if len(earlier) >= _REPEATS and sign.detail <= 2 * max(earlier):
            return False
        earlier.append(sign.detail)
        subject.tracer.is_off = True
        replays = 0
        # It can also keep the watchdog from seeing a real one, so one miss is allowed.
        while (most := max(moments.values(), default=0)) < _REPEATS and replays - most < 2:
            self._replay(case, probed)
            moments.update({each.moment for each in subject.watchdog.stalls if each.function == sign.topic})
            replays += 1
        subject.tracer.is_off = False
        return most == _REPEATS

    def _replay(self, case: Case, probed: str, *, is_bare: bool = False, draws: bool = False) -> Trial:
        plugins = self._subject.no_plugins if is_bare else None
        with self._subject.tracer.resting(), fresh_trial(self._subject, case.scenario, plugins) as trial:
            trial.draws = draws
            trial.judge(case, probed)
        return trial

    def _smallest(self, sign: Sign, case: Case, probed: str) -> tuple[Case, str] | None:
        """With its diagram. None if a fresh plugin does not show the fault again."""
        clock = self._subject.clock
        if sign.law in ("blocking", "flood", "leak") or (sign.law == "hang" and clock.takes_real_time):
            return None
        needs_judging = sign.law in ("level", "left")

        def shows(candidate: Case) -> bool:
            signs = self._replay(candidate, probed).signs if time.monotonic() < self.deadline else {}
            alike = (each for each in signs.values() if each[:2] == sign[:2])
            return any(not needs_judging or self._is_fault(each, candidate, probed) for each in alike)

        fewer = [case._replace(runs=runs) for runs in sorted({1, 2, 4, case.runs}) if runs <= case.runs]
        # The scenarios start with a run alone, which may be what leaves something for the others.
        in_turn = Case(case.scenario, 2, Schedule(case.schedule | Schedule.parse("b/start:1=1s", "b")))
        with clock.impatient():
            if (found := next(filter(shows, [*fewer, in_turn]), None)) is None:
                return None
            director = self._replay(found, probed).director
            if director and 0 < len(director.used) <= _MOST_REPLAYED_RUNS:
                runs, tries = found[:2], _MOST_REPLAYED_RUNS // (found.runs * len(found.scenario.turns))
                found = Case(*runs, director.used.shrunk(lambda each: shows(Case(*runs, each)), tries))
            return found, self._replay(found, probed, draws=True).diagram()
