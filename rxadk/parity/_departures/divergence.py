"""The place where two traces first differ, and the questions that a recogniser asks of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile

from rxadk.parity._scenarios.scenario import AgentScript, Scenario, ToolScript
from rxadk.parity._scenarios.script import AGENT_HOOKS, Hook, HookScript
from rxadk.parity._traces.normalise import Trace, TraceLine, same


@dataclass
class Divergence:
    """Both traces are equal before `index`."""

    scenario: Scenario
    java_trace: Trace
    python_trace: Trace
    index: int = 0

    @property
    def java(self) -> TraceLine:
        return self.java_trace[self.index]

    @property
    def python(self) -> TraceLine:
        return self.python_trace[self.index]

    @property
    def previous(self) -> TraceLine:
        return self.java_trace[self.index - 1]

    def earlier(self) -> Iterator[TraceLine]:
        """The lines of the current run so far, latest first."""
        for index in reversed(range(self.index)):
            if self.java_trace[index]["at"] == "session":
                return
            yield self.java_trace[index]

    def rest_of_run(self, trace: Trace) -> Iterator[TraceLine]:
        """One side's lines, from here to the end of the current run."""
        return takewhile(lambda line: line["at"] != "session", trace[self.index :])

    def runs(self) -> list[Trace]:
        """The lines so far, for each message. Those of closing come after the last."""
        runs: list[Trace] = [[]]
        for line in self.java_trace[: self.index]:
            runs[-1].append(line)
            if line["at"] == "session":
                runs.append([])
        return runs

    def _session_runs(self) -> dict[int, Trace]:
        sessions, runs = [(message.user, message.session) for message in self.scenario.messages], self.runs()
        current = sessions[min(len(runs), len(sessions)) - 1]
        return {number: run for number, run in enumerate(runs) if [*sessions, current][number] == current}

    def same_session(self) -> Trace:
        """The lines so far of the current session's runs, in order."""
        return [line for run in self._session_runs().values() for line in run]

    def resent_runs(self) -> dict[int, Trace]:
        """By number, the current session's runs that got the message and state of the one before, which failed."""
        runs, sent = (
            self._session_runs(),
            [(each.content, each.state_delta) for each in self.scenario.messages],
        )
        return {
            number: runs[number]
            for before, number in pairwise(runs)
            if sent[before:][:1] == sent[number:][:1] and any(line.get("errors") for line in runs[before])
        }

    def last(self, at: str, **fields: object) -> TraceLine:
        """The latest such line of the current run, or an empty one."""
        return next((line for line in self.earlier() if has(line, at=at, **fields)), {})

    def is_waiting_for(self, hook: str) -> bool:
        """Whether a call of `hook` has no outcome yet."""
        calls = [line["at"] for line in self.earlier() if line.get("hook") == hook]
        return calls.count("ask") * 2 > len(calls)

    def was_delayed(self, hook: Hook) -> bool:
        return any(step.delay and self.last("ask", hook=hook, by=by) for by, step in self.steps(hook).items())

    def steps(self, hook: Hook) -> dict[str, HookScript]:
        """The scripted plugins and callbacks at `hook`, by their names in a trace."""
        steps = {p.name: p.hooks[hook] for p in self.scenario.scripted_plugins() if hook in p.hooks}
        for agent in self.scenario.agent.walk():
            own = next((found for name, found in agent.callbacks.items() if name == hook), [])
            steps |= {f"{agent.name}[{index}]": step for index, step in enumerate(own)}
        return steps

    def agent(self, name: object) -> AgentScript | None:
        return next((agent for agent in self.scenario.agent.walk() if agent.name == name), None)

    def tools(self) -> list[ToolScript]:
        return [tool for agent in self.scenario.agent.walk() for tool in agent.tools]

    def tool_around(self, agent: object) -> ToolScript | None:
        """The AgentTool that `agent` runs in."""
        return next(
            (t for t in self.tools() if t.agent and any(a.name == agent for a in t.agent.walk())), None
        )

    def differs_only_in(self, field: str) -> bool:
        return same(without(self.java, field), without(self.python, field))

    def events_differ_only_in(self, field: str) -> bool:
        java, python = self.java.get("event", {}), self.python.get("event", {})
        return self.differs_only_in("event") and same(without(java, field), without(python, field))


def has(line: TraceLine, **fields: object) -> bool:
    return all(line.get(name) == value for name, value in fields.items())


def is_agent_work(line: TraceLine) -> bool:
    """Whether an agent did this, rather than the runner."""
    return line["at"] in ("model", "tool") or line.get("hook") in AGENT_HOOKS


def without(line: TraceLine, *fields: str) -> TraceLine:
    return {name: value for name, value in line.items() if name not in fields}


def parts(content: list[object] | None, kind: str) -> list[TraceLine]:
    """The calls or the results in a content."""
    return [part[kind] for part in content or () if isinstance(part, dict) and kind in part]


def event_parts(line: TraceLine, kind: str) -> list[TraceLine]:
    return parts(line.get("event", {}).get("content"), kind)


def delta(line: TraceLine) -> TraceLine:
    return dict(line.get("event", {}).get("state_delta", {}))


def changed_inside(before: TraceLine, after: TraceLine) -> list[str]:
    """The state keys whose list, map or object differs after a hook's call."""
    old, new = (line.get("state") or {} for line in (before, after))
    return [key for key in old if isinstance(old[key], dict | list) and new.get(key, old[key]) != old[key]]


def changed_in_place(before: TraceLine, after: TraceLine) -> list[str]:
    """Those of them that Java does not take for a write."""
    written = (after.get("actions") or {}).get("state_delta", ())
    return [key for key in changed_inside(before, after) if key not in written]


def names_of(calls_or_results: list[TraceLine]) -> set[str]:
    return {each["name"] for each in calls_or_results}


def errors_in(line: TraceLine) -> list[str]:
    return [line["error"]] if "error" in line else list(line.get("errors", ()))
