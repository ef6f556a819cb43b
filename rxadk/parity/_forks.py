"""Departures after which the two runs do different things, so that comparing ends there.

Each checks both the cause, in the lines that agree, and the form of the first line that does not.
"""

from collections.abc import Callable

from rxadk.parity._point import Point, delta, event_parts, has, is_agent_work, parts, without
from rxadk.parity._scenario import SUBJECT
from rxadk.parity._trace import Line, same

_INTERNAL_ERROR = {"message": "An internal error occurred.", "status": "error"}
_NOTHING_SAID: tuple[Line, ...] = ({}, {"result": ""})
_STEERING = {"transfer_to_agent", "exit_loop"}


def every_close_runs(point: Point) -> bool:
    return has(point.previous, at="throw", hook="close") and has(point.python, at="ask", hook="close")


def unknown_tool_answered(point: Point) -> bool:
    java, python = point.java, point.python
    agent = point.agent(python.get("agent") or python.get("event", {}).get("author"))
    if agent is None or not (request := point.last("model", agent=agent.name)):
        return False
    unknown = {call.name for turn in agent.turns for call in turn.calls} - set(request.get("tools", ()))
    results = [*event_parts(python, "result"), *parts(python.get("contents", [None])[-1], "result")]
    in_java = {java.get("tool"), *_names(event_parts(java, "call") + event_parts(java, "result"))}
    return bool(unknown & {python.get("tool"), *_names(results)}) and not unknown & in_java


def _names(calls_or_results: list[Line]) -> set[str]:
    return {each["name"] for each in calls_or_results}


def agent_tool_shares_the_run(point: Point) -> bool:
    python = point.python
    if tool := point.tool_around(python.get("agent")):
        if has(python, at="ask") and not python["by"].endswith("]"):  # A plugin, not the child's callback.
            return tool.include_plugins is None and tool.name not in _names(event_parts(point.java, "call"))
        if same(without(point.java, "run", "stream"), without(python, "run", "stream")):
            return True
    child_ran = any(line["at"] == "model" and point.tool_around(line["agent"]) for line in point.earlier())
    over_limit = any(error.startswith("Max number of llm calls") for error in _errors(python))
    return (child_ran and over_limit) or (point.scenario.tools_in_turn and _child_is_between_calls(point))


def calls_overlap(point: Point) -> bool:
    """Scripted tools never block, so the overlap shows only where a child's calls give way to other work."""
    return not point.scenario.tools_in_turn and _child_is_between_calls(point)


def _child_is_between_calls(point: Point) -> bool:
    child = point.agent(point.last("model").get("agent"))
    return (
        child is not None
        and point.tool_around(child.name) is not None
        and any(len(turn.calls) > 1 for turn in child.turns)
        and has(point.java, at="tool")
        and point.java["tool"] in {tool.name for tool in child.tools}
        and is_agent_work(point.python)
    )


def agent_tool_without_text(point: Point) -> bool:
    """Java reports nothing when the child's very last event has no text."""
    names = {tool.name for tool in point.tools() if tool.agent}
    java, python = point.java, point.python
    if java.get("tool") in names:
        return java.get("result") in _NOTHING_SAID and "result" in python and point.differs_only_in("result")
    ours = event_parts(python, "result")
    theirs = [
        mine if result["name"] in names and result["response"] in _NOTHING_SAID else result
        for result, mine in zip(event_parts(java, "result"), ours, strict=False)
    ]
    return (
        not same(event_parts(java, "result"), ours)
        and same(theirs, ours)
        and bool(ours)
        and point.events_differ_only_in("content")
    )


def _errors(line: Line) -> list[str]:
    return [line["error"]] if "error" in line else list(line.get("errors", ()))


def function_tool_error_reaches_hooks(point: Point) -> bool:
    errors = {tool.error for tool in point.tools() if tool.kind == "function"} - {None}
    java_results = [point.java.get("result"), *(r["response"] for r in event_parts(point.java, "result"))]
    return bool(point.last("tool", tool="function") and errors) and (
        _INTERNAL_ERROR in java_results or not errors.isdisjoint(_errors(point.python))
    )


def every_result_is_editable(point: Point) -> bool:
    """Java's own tools return an immutable map, as does `Map.of` in a plugin. Its refusal has no message."""
    if not has(point.java, at="fail", hook="after_tool", error=""):
        return False
    editor = point.java["by"]
    built_in = {"transfer_to_agent", *(t.name for t in point.tools() if t.kind in ("exit_loop", "agent"))}
    is_immutable = any(
        point.last("ask", hook="after_tool", by=editor, tool=name) for name in built_in
    ) or any(point.last("answer", by=SUBJECT, hook=hook) for hook in ("before_tool", "on_tool_error"))
    return is_immutable and has(point.python, at="pass", hook="after_tool", by=editor)


def before_agent_answer_saved(point: Point) -> bool:
    answer = point.previous
    agent = point.agent(point.python.get("event", {}).get("author"))
    if not (has(answer, at="answer", hook="before_agent") and agent and agent.output_key):
        return False
    text = "".join(part for part in answer["value"][1:] if isinstance(part, str))
    return point.events_differ_only_in("state_delta") and same(
        delta(point.java) | {agent.output_key: text}, delta(point.python)
    )


def replaced_chunk_stays_partial(point: Point) -> bool:
    answer = point.previous
    if answer["at"] != "answer" or answer["hook"] not in ("after_model", "on_event"):
        return False
    speaker = {"agent": point.java.get("event", {}).get("author")} if answer["hook"] == "after_model" else {}
    asked = point.last("ask", hook=answer["hook"], by=answer["by"], **speaker)
    said = answer["value"].get("content")
    return (
        has(asked.get("response") or asked.get("event", {}), partial=True)
        and has(point.java.get("event", {}), partial=None, content=said)
        and has(point.python.get("event", {}), partial=True, content=said)
    )


def later_call_wins(point: Point) -> bool:
    java, python = delta(point.java), delta(point.python)
    return (
        len(event_parts(point.java, "result")) > 1
        and point.events_differ_only_in("state_delta")
        and java.keys() == python.keys()
        and all(_is_inside(python[key], java[key]) for key in java)
    )


def _is_inside(later: object, merged: object) -> bool:
    if isinstance(later, dict) and isinstance(merged, dict):
        return all(key in merged and _is_inside(value, merged[key]) for key, value in later.items())
    return same(later, merged)


def state_without_event_stored(point: Point) -> bool:
    unsaid = [
        agent
        for agent in point.scenario.agent.walk()
        if point.last("model", agent=agent.name)
        and (any(turn.makes_no_event() for turn in agent.turns) or any(t.long_running for t in agent.tools))
    ]
    python = point.python
    own_event = point.java["at"] == "end" and set(python.get("event", ())) == {"author", "state_delta"}
    return bool(unsaid) and has(python, at="store") and (own_event or _stores_more(point))


def state_after_transfer_stored(point: Point) -> bool:
    names = _names(event_parts(point.java, "result"))
    after_hook = any(point.last("ask", hook="after_tool", tool=name) for name in names & _STEERING)
    return (
        after_hook
        and has(point.java, at="store")
        and point.events_differ_only_in("state_delta")
        and (delta(point.java).keys() <= delta(point.python).keys())
    )


def _stores_more(point: Point) -> bool:
    java, python = delta(point.java), delta(point.python)
    return point.events_differ_only_in("state_delta") and same(python | java, python)


def last_chunk_ends_turn(point: Point) -> bool:
    said = point.last("emit").get("event", {})
    return has(said, partial=True) and _only_one_calls_model(point.java, point.python, said["author"])


def event_edit_reaches_caller_only(point: Point) -> bool:
    """Java decides whether to ask the model again after `on_event`, from the edited event."""
    stored = point.last("store")
    emitted = next((line for line in point.earlier() if line["at"] in ("store", "emit")), {})
    if not event_parts(stored, "result") or event_parts(emitted, "result"):
        return False
    # A hook that answers with another event, and edits none, leaves Java's decision alone.
    was_edited = any(step.do == "edit" for step in point.steps("on_event").values())
    was_edited = was_edited or not has(point.last("answer", hook="on_event"), value=emitted["event"])
    return was_edited and _only_one_calls_model(point.python, point.java, stored["event"]["author"])


def _only_one_calls_model(calls: Line, other: Line, agent: str) -> bool:
    def is_call(line: Line) -> bool:
        return has(line, at="model", agent=agent) or has(line, at="ask", hook="before_model", agent=agent)

    return is_call(calls) and not is_call(other)


def confirmation_pauses(point: Point) -> bool:
    if not any(tool.confirm for tool in point.tools()) and not point.last("ask", by=SUBJECT):
        return False
    if any(error.startswith("A tool call inside AgentTool(") for error in _errors(point.python)):
        return True
    # Java asks before the results, or not at all for a call that has none yet. We ask last.
    asked = {call["name"] for line in (point.java, point.python) for call in event_parts(line, "call")}
    return asked == {"adk_request_confirmation"} and "confirmations" in point.python.get("event", {})


def transfers_are_limited(point: Point) -> bool:
    transfers = sum(line["at"] == "store" and "transfer" in line["event"] for line in point.earlier())
    too_many = any(error.startswith("Agents have handed this run on") for error in _errors(point.python))
    return transfers >= 100 and too_many and is_agent_work(point.java)


def no_parts_no_event(point: Point) -> bool:
    java, python = point.java.get("event", {}), point.python.get("event", {})
    is_empty = has(point.java, at="store") and has(java, content=["model"], error_code=None)
    return is_empty and not has(python, content=["model"])


def turn_starts_at_visible_message(point: Point) -> bool:
    agent = point.agent(point.java.get("agent"))
    java, python = point.java.get("contents", []), point.python.get("contents", [])
    return (
        agent is not None
        and agent.include_contents == "none"
        and point.differs_only_in("contents")
        and len(python) > len(java)
        and same(python[len(python) - len(java) :], java)
    )


def nothing_runs_ahead(point: Point) -> bool:
    """Java goes on with the agent while `on_event` is busy, and reads the model while `after_model` is."""
    java, python = point.java, point.python
    is_ahead = is_agent_work(java) or bool(_errors(java))
    delivering = python["at"] in ("store", "emit") or python.get("hook") == "on_event"
    if point.was_delayed("on_event") and is_ahead and (delivering or point.is_waiting_for("on_event")):
        return True
    # Java's chunks share their actions with the whole response, which by now has written to them.
    is_chunk = has(java.get("event", {}), partial=True)
    if point.was_delayed("on_event") and is_chunk and point.events_differ_only_in("state_delta"):
        return delta(python).keys() <= delta(java).keys()
    stream_errors = {turn.error for a in point.scenario.agent.walk() for turn in a.turns if turn.responses}
    return (
        point.was_delayed("after_model")
        and not stream_errors.isdisjoint(_errors(java))
        and (python.get("hook") == "after_model" or point.is_waiting_for("after_model"))
    )


def cancelled_work_stops(point: Point) -> bool:
    """Java finishes a step that nobody is listening to any more."""
    java, python = point.java, point.python
    if point.last("end") or point.last("ask", hook="on_run_error"):
        return is_agent_work(java) and not is_agent_work(python)
    escalated = any(has(line.get("event", {}), escalate=True) for line in point.earlier())
    can_stop = any(agent.kind in ("parallel", "loop") for agent in point.scenario.agent.walk())
    return escalated and can_stop and _is_mid_step(java) and not _is_mid_step(python)


def _is_mid_step(line: Line) -> bool:
    return is_agent_work(line) and line.get("hook") != "after_agent"


FORKS: tuple[Callable[[Point], bool], ...] = (
    every_close_runs,
    unknown_tool_answered,
    agent_tool_shares_the_run,
    agent_tool_without_text,
    calls_overlap,
    function_tool_error_reaches_hooks,
    every_result_is_editable,
    before_agent_answer_saved,
    replaced_chunk_stays_partial,
    later_call_wins,
    state_after_transfer_stored,
    state_without_event_stored,
    last_chunk_ends_turn,
    event_edit_reaches_caller_only,
    confirmation_pauses,
    transfers_are_limited,
    no_parts_no_event,
    turn_starts_at_visible_message,
    nothing_runs_ahead,
    cancelled_work_stops,
)
