"""`MarbleRun`."""

from collections.abc import Iterable, Sequence
from typing import cast

from rxadk.context import step_outcomes
from rxadk.data import RunOutcome, Session, StepOutcome
from rxadk.testing.harness import Caller, Mark, Player, known_lanes, narrowings
from rxadk.testing.marbles import _update
from rxadk.testing.marbles._notation import Failure, Values, checked_values, did_you_mean
from rxadk.testing.marbles._run_notation import RESERVED, Diagram, read_diagram
from rxadk.testing.marbles._run_view import View, difference
from rxadk.testing.marbles._streams import is_expected


class MarbleRun:
    """What has been played: one run, or several together. Print it to see every lane.

    `events` is what the callers got, `error` the first failure, and `records` the dispatch record. Of several
    runs, `result["a"]` is the one named `a`, with its own `outcome` and its `session` as stored at the end.
    """

    def __init__(self, player: Player, session: Session | None = None, *, only: Caller | None = None) -> None:
        self._player, self._callers = player, [only] if only else list(player.callers.values())
        self.runner = player.runner
        self.events, self.records = (only or player).events, (only or player).records
        self.error = (only or player).error
        self.outcome = _outcome(self._callers[0])
        self.session = cast(Session, session or self._callers[0].session)
        self.schedule = str(player.director.used) if player.director else ""
        own = (mark._replace(run="") for mark in player.marks if only and mark.run == only.name)
        self.marks = list(own) if only else player.marks
        self._names = [] if only else [name for name in player.callers if name]

    @property
    def runs(self) -> dict[str, "MarbleRun"]:
        """Each of the runs that were played together, by name."""
        return {name: self[name] for name in self._names}

    def __getitem__(self, name: str) -> "MarbleRun":
        if name not in self._names:
            raise KeyError(
                f"There is no run {name!r}. The named runs are: {', '.join(self._names) or 'none'}."
            )
        return MarbleRun(self._player, only=self._player.callers[name])

    def expect(
        self, diagram: str, values: Values = None, error: Failure = None, *, times: bool = True
    ) -> None:
        """Assert that the lanes named in `diagram` did just what it shows, in that order and at those times.

        With `times=False` only the order counts.
        """
        __tracebackhide__ = True
        expected = read_diagram(diagram, times)
        self._check_lanes(expected.lines)
        report = difference(expected, self._timed(times), checked_values(values, RESERVED))
        if not report:
            _update.keep(diagram)
        elif drawn := _update.replace(diagram, self.diagram(*expected.lines, values=values, times=times)):
            expected = read_diagram(drawn, times)
        else:
            raise AssertionError(report + self._ending()) from self.error
        self._check_ending(expected, error)

    def diagram(self, *lanes: str, values: Values = None, times: bool = True) -> str:
        """What happened in `lanes`, or in all, as `expect` takes it."""
        self._check_lanes(lanes)
        view = View(self._timed(times), lanes or self.lanes, checked_values(values, RESERVED))
        return "\n".join(view.lines())

    def __str__(self) -> str:
        return self.diagram()

    __repr__ = __str__

    def _timed(self, times: bool) -> Sequence[Mark]:
        return self.marks if times else [mark._replace(time=0) for mark in self.marks]

    def _check_ending(self, expected: Diagram, error: Failure) -> None:
        __tracebackhide__ = True
        if self.error is None and error is not None:
            raise AssertionError(f"The run did not fail, but the test expects {error!r}.")
        if self.error is not None and not is_expected(self.error, error):
            raise AssertionError(f"The run failed with {self.error!r}, not with {error!r}.") from self.error
        # Else a test of a few early lanes would pass over a crash or a hang.
        failing = {
            lane for each in expected.columns for lane, symbol in each.symbols.items() if symbol == "#"
        }
        shown = {mark.run for mark in self.marks if mark.symbol == "#" and any(map(mark.is_in, failing))}
        failed = [(self._prefix(each), each.error) for each in self._callers if each.error]
        for prefix, failure in failed or ([("", self.error)] if self.error else []):
            is_shown = prefix[:-1] in shown if prefix else bool(failing)
            if error is None and not is_shown:
                advice = (
                    f"If that is meant, add the `{prefix}events` lane, or error={type(failure).__name__}."
                )
                raise AssertionError(f"The lanes match.{self._ending()}\n{advice}\n\n{self}") from failure
        for caller in self._callers:
            lane = f"{self._prefix(caller)}events"
            if not caller.is_over and not {"events", lane} & expected.lines.keys():
                advice = f"If that is meant, add the `{lane}` lane."
                raise AssertionError(f"The lanes match.{self._ending()}\n{advice}\n\n{self}")

    def _prefix(self, caller: Caller) -> str:
        return f"{caller.name}/" if self._names else ""

    @property
    def lanes(self) -> list[str]:
        """The names of the lanes that `print` shows."""
        lanes: list[str] = []
        for run in (*self._names, ""):
            own = {m.lane: m.group for m in self.marks if m.run == run and m.lane not in ("run", "events")}
            only_model = list(own.values()).count("model") == 1
            names = ["model" if group == "model" and only_model else lane for lane, group in own.items()]
            lanes += [f"{run}/{name}" for name in (*names, "events")] if run else names
        return lanes if self._names else [*lanes, "events"]

    def _ending(self) -> str:
        lines = []
        for caller in self._callers:
            who = f"Run {caller.name}" if self._names else "The run"
            if not caller.is_over:
                lines.append(f"{who} never ended: it waits for something that is not on the virtual clock.")
            elif (error := caller.error if self._names else self.error) is not None:
                lines.append(f"{who} failed with {error!r}.")
                if isinstance(error, NotImplementedError):
                    lines[-1] += " Virtual time has no sockets or subprocesses."
        return "".join(f"\n{line}" for line in lines)

    def _check_lanes(self, lanes: Iterable[str]) -> None:
        __tracebackhide__ = True
        plain = known_lanes(self._player.host, self.marks)
        for lane in lanes:
            run, _, rest = lane.partition("/")
            name = rest if run in self._names and lane not in plain else lane
            if name in plain or any(mark.is_in(lane) for mark in self.marks):
                continue
            known = plain | narrowings(name.partition("@")[0], plain, self.marks)
            if name not in known:
                runs = f" Its runs are: {', '.join(self._names)}." if self._names else ""
                raise ValueError(
                    f"This run has no lane {lane!r}.{did_you_mean(name, known)} "
                    f"Its lanes are: {', '.join(sorted(plain))}.{runs}"
                )


def _outcome(caller: Caller) -> RunOutcome | None:
    """To its caller, a run that waits ends like any other. The stored session tells them apart."""
    session = caller.session
    if caller.outcome is not RunOutcome.COMPLETED or session is None or not session.events:
        return caller.outcome
    turn = (session.events[-1].step or "").partition("/")[0]
    is_waiting = any(
        outcome is StepOutcome.WAITING and address.partition("/")[0] == turn
        for address, outcome in step_outcomes(session).items()
    )
    return RunOutcome.WAITING if is_waiting else RunOutcome.COMPLETED
