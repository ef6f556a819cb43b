"""The departures of `_departures/forks.py` that concern tools."""

from rxadk.parity._departures.divergence import (
    Divergence,
    errors_in,
    event_parts,
    has,
    is_agent_work,
    names_of,
    parts,
    without,
)
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.normalise import TraceLine, same

_INTERNAL_ERROR = {"message": "An internal error occurred.", "status": "error"}
_NOTHING_SAID: tuple[TraceLine, ...] = ({}, {"result": ""})


def unknown_tool_answered(here: Divergence) -> bool:
    java, python = here.java, here.python
    agent = here.agent(python.get("agent") or python.get("event", {}).get("author"))
    if agent is None:
        return False
    # A plugin's answer can hold a call too, and then no model was asked.
    offered = here.last("model", agent=agent.name) or here.last(
        "ask", by=SUBJECT, agent=agent.name, hook="before_model"
    )
    known = offered["callable"]["names"] if "callable" in offered else offered.get("tools", ())
    said = (line for line in here.earlier() if has(line.get("event", {}), author=agent.name))
    unknown = {call["name"] for line in said for call in event_parts(line, "call")} - set(known)
    unknown -= set() if offered else {"transfer_to_agent", *(tool.name for tool in agent.tools)}
    results = [*event_parts(python, "result"), *parts(python.get("contents", [None])[-1], "result")]
    in_java = {java.get("tool"), *names_of(event_parts(java, "call") + event_parts(java, "result"))}
    return bool(unknown & {python.get("tool"), *names_of(results)}) and not unknown & in_java


def agent_tool_shares_the_run(here: Divergence) -> bool:
    python = here.python
    if tool := here.tool_around(python.get("agent")):
        if has(python, at="ask") and not python["by"].endswith("]"):  # A plugin, not the child's callback.
            return tool.include_plugins is None and tool.name not in names_of(event_parts(here.java, "call"))
        if same(without(here.java, "run", "stream"), without(python, "run", "stream")):
            return True
    child_ran = any(line["at"] == "model" and here.tool_around(line["agent"]) for line in here.earlier())
    over_limit = any(error.startswith("Max number of llm calls") for error in errors_in(python))
    return (child_ran and over_limit) or (here.scenario.tools_in_turn and _child_is_between_calls(here))


def calls_overlap(here: Divergence) -> bool:
    """Scripted tools never block, so the overlap shows only where a child's calls give way to other work."""
    return not here.scenario.tools_in_turn and _child_is_between_calls(here)


def _child_is_between_calls(here: Divergence) -> bool:
    child = here.agent(here.last("model").get("agent"))
    return (
        child is not None
        and here.tool_around(child.name) is not None
        and any(len(turn.calls) > 1 for turn in child.turns)
        and has(here.java, at="tool")
        and here.java["tool"] in {tool.name for tool in child.tools}
        and is_agent_work(here.python)
    )


def agent_tool_without_text(here: Divergence) -> bool:
    """Java reports nothing when the child's very last event has no text."""
    names = {tool.name for tool in here.tools() if tool.agent}
    java, python = here.java, here.python
    if java.get("tool") in names:
        return java.get("result") in _NOTHING_SAID and "result" in python and here.differs_only_in("result")
    ours = event_parts(python, "result")
    theirs = [
        mine if result["name"] in names and result["response"] in _NOTHING_SAID else result
        for result, mine in zip(event_parts(java, "result"), ours, strict=False)
    ]
    return (
        not same(event_parts(java, "result"), ours)
        and same(theirs, ours)
        and bool(ours)
        and here.events_differ_only_in("content")
    )


def function_tool_error_reaches_hooks(here: Divergence) -> bool:
    errors = {tool.error for tool in here.tools() if tool.kind == "function"} - {None}
    java_results = [here.java.get("result"), *(r["response"] for r in event_parts(here.java, "result"))]
    return bool(here.last("tool", tool="function") and errors) and (
        _INTERNAL_ERROR in java_results or not errors.isdisjoint(errors_in(here.python))
    )


def tool_error_not_wrapped(here: Divergence) -> bool:
    """Java wraps a tool's checked exception."""
    wrapped = {f"Failed to call tool: {line['tool']}" for line in here.earlier() if line["at"] == "tool"}
    return not wrapped.isdisjoint(errors_in(here.java)) and bool(errors_in(here.python))


def bad_transfer_reaches_hooks(here: Divergence) -> bool:
    """Java's tool takes any name, and fails inside if it gets none. Ours raises, or asks for a name."""
    java, python = here.java, here.python
    if has(python, at="ask", hook="on_tool_error", tool="transfer_to_agent"):
        return java["at"] != "emit" and here.agent(python["args"].get("agent_name")) is None
    results = [java.get("result"), *(each["response"] for each in event_parts(java, "result"))]
    calls = [call for line in here.earlier() for call in event_parts(line, "call")]
    nameless = any(call["name"] == "transfer_to_agent" and "agent_name" not in call["args"] for call in calls)
    return nameless and _INTERNAL_ERROR in results


def forbidden_transfer_refused(here: Divergence) -> bool:
    """Java follows a transfer to any agent of the tree, whatever the agent's settings."""
    calls = [call for line in here.earlier() for call in event_parts(line, "call")]
    targets = [call["args"].get("agent_name") for call in calls if call["name"] == "transfer_to_agent"]
    refusals = tuple(f"You may not transfer to {name}." for name in targets)
    return (
        here.java["at"] == here.python["at"]
        and _gets_error(here.python, refusals)
        and {} in _results(here.java)
    )


def unknown_argument_refused(here: Divergence) -> bool:
    """Java's FunctionTool passes over an argument that the function lacks."""
    functions = {tool.name for tool in here.tools() if tool.kind != "scripted"}
    calls = (call for line in here.earlier() for call in event_parts(line, "call"))
    said = [*errors_in(here.python), *(str(each.get("error")) for each in _results(here.python))]
    is_called = here.java["at"] != "emit" and not functions.isdisjoint(names_of([*calls]))
    return is_called and any("no such argument" in text for text in said)


def _results(line: TraceLine) -> list[TraceLine]:
    return [
        *([line["result"]] if "result" in line else []),
        *(each["response"] for each in event_parts(line, "result")),
    ]


def _gets_error(line: TraceLine, openings: tuple[str, ...]) -> bool:
    return any(str(result.get("error")).startswith(openings) for result in _results(line))


def every_result_is_editable(here: Divergence) -> bool:
    """Java's own tools return an immutable map, as does `Map.of` in a plugin. Its refusal has no message."""
    if not has(here.java, at="fail", hook="after_tool", error=""):
        return False
    editor = here.java["by"]
    built_in = {"transfer_to_agent", *(t.name for t in here.tools() if t.kind in ("exit_loop", "agent"))}
    is_immutable = any(here.last("ask", hook="after_tool", by=editor, tool=name) for name in built_in) or any(
        here.last("answer", by=SUBJECT, hook=hook) for hook in ("before_tool", "on_tool_error")
    )
    return is_immutable and has(here.python, at="pass", hook="after_tool", by=editor)
