"""Departures after which the two runs do different things, so that comparing ends there.

Each checks both the cause, in the lines that agree, and the form of the first line that does not.
"""

from rxadk.parity._departures.divergence import (
    Divergence,
    delta,
    errors_in,
    event_parts,
    has,
    is_agent_work,
    names_of,
    without,
)
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.normalise import TraceLine, dump, same

ONE_INSTRUCTION = "At most one instruction is supported."
STEERING = {"transfer_to_agent", "exit_loop"}


def every_close_runs(here: Divergence) -> bool:
    return has(here.previous, at="throw", hook="close") and has(here.python, at="ask", hook="close")


def any_instruction_can_grow(here: Divergence) -> bool:
    """Java's appendInstructions refuses an instruction of several parts."""
    refused = has(here.java, at="fail", error=ONE_INSTRUCTION)
    return refused and here.python["at"] in ("pass", "answer") and here.python["by"] == here.java["by"]


def before_agent_answer_saved(here: Divergence) -> bool:
    answer = here.previous
    agent = here.agent(here.python.get("event", {}).get("author"))
    if not (has(answer, at="answer", hook="before_agent") and agent and agent.output_key):
        return False
    text = "".join(part for part in answer["value"][1:] if isinstance(part, str))
    return here.events_differ_only_in("state_delta") and same(
        delta(here.java) | {agent.output_key: text}, delta(here.python)
    )


def output_key_holds_own_answer(here: Divergence) -> bool:
    """Java saves the text of an agent that was transferred to, and not the result of an AgentTool."""
    java, python = delta(here.java), delta(here.python)
    author = here.agent(here.python.get("event", {}).get("author"))
    if author is None or not here.events_differ_only_in("state_delta"):
        return False
    passed_on = {line["event"]["author"] for line in here.earlier() if "transfer" in line.get("event", {})}
    theirs = {agent.output_key for agent in here.scenario.agent.walk() if agent.name in passed_on}
    final = {tool.name for tool in author.tools if tool.agent and tool.skip_summarization}
    ours = {author.output_key} if final & names_of(event_parts(here.python, "result")) else set()
    return same(
        without(java, *filter(None, theirs - {*python})), without(python, *filter(None, ours - {*java}))
    )


def replaced_chunk_stays_partial(here: Divergence) -> bool:
    answer = here.previous
    if answer["at"] != "answer" or answer["hook"] not in ("after_model", "on_event"):
        return False
    speaker = {"agent": here.java.get("event", {}).get("author")} if answer["hook"] == "after_model" else {}
    asked = here.last("ask", hook=answer["hook"], by=answer["by"], **speaker)
    said = answer["value"].get("content")
    return (
        has(asked.get("response") or asked.get("event", {}), partial=True)
        and has(here.java.get("event", {}), partial=None, content=said)
        and has(here.python.get("event", {}), partial=True, content=said)
    )


def later_call_wins(here: Divergence) -> bool:
    java, python = delta(here.java), delta(here.python)
    return (
        len(event_parts(here.java, "result")) > 1
        and here.events_differ_only_in("state_delta")
        and java.keys() == python.keys()
        and all(_is_inside(python[key], java[key]) for key in java)
    )


def null_in_a_map_is_kept(here: Divergence) -> bool:
    """Java fails, with no message, as it merges two calls' maps."""
    called = names_of(event_parts(here.python, "result"))
    maps = [item for tool in here.tools() if tool.name in called for item in tool.state.items()]
    maps += [item for line in here.earlier() for item in line.get("state", {}).items()] + [
        *delta(here.python).items()
    ]
    has_null = any(
        isinstance(value, dict) and key in delta(here.python) and "null" in dump(value) for key, value in maps
    )
    return errors_in(here.java) == [""] and len(event_parts(here.python, "result")) > 1 and has_null


def _is_inside(later: object, merged: object) -> bool:
    if isinstance(later, dict) and isinstance(merged, dict):
        return all(key in merged and _is_inside(value, merged[key]) for key, value in later.items())
    return same(later, merged)


def state_without_event_stored(here: Divergence) -> bool:
    unsaid = [
        agent
        for agent in here.scenario.agent.walk()
        if here.last("model", agent=agent.name)
        and (any(turn.makes_no_event() for turn in agent.turns) or any(t.long_running for t in agent.tools))
    ]
    python = here.python
    own_event = here.java["at"] == "end" and set(python.get("event", ())) == {"author", "state_delta"}
    return bool(unsaid) and has(python, at="store") and (own_event or _stores_more(here))


def state_after_transfer_stored(here: Divergence) -> bool:
    names = names_of(event_parts(here.java, "result"))
    after_hook = any(here.last("ask", hook="after_tool", tool=name) for name in names & STEERING)
    return (
        after_hook
        and has(here.java, at="store")
        and here.events_differ_only_in("state_delta")
        and (delta(here.java).keys() <= delta(here.python).keys())
    )


def _stores_more(here: Divergence) -> bool:
    java, python = delta(here.java), delta(here.python)
    return here.events_differ_only_in("state_delta") and same(python | java, python)


def last_chunk_ends_turn(here: Divergence) -> bool:
    said = here.last("emit").get("event", {})
    return has(said, partial=True) and _only_one_calls_model(here.java, here.python, said["author"])


def event_edit_reaches_caller_only(here: Divergence) -> bool:
    """Java decides whether to ask the model again after `on_event`, from the edited event."""
    stored = here.last("store")
    emitted = next((line for line in here.earlier() if line["at"] in ("store", "emit")), {})
    if not event_parts(stored, "result") or event_parts(emitted, "result"):
        return False
    # A hook that answers with another event, and edits none, leaves Java's decision alone.
    was_edited = any(step.do == "edit" for step in here.steps("on_event").values())
    was_edited = was_edited or not has(here.last("answer", hook="on_event"), value=emitted["event"])
    return was_edited and _only_one_calls_model(here.python, here.java, stored["event"]["author"])


def _only_one_calls_model(calls: TraceLine, other: TraceLine, agent: str) -> bool:
    def is_call(line: TraceLine) -> bool:
        return has(line, at="model", agent=agent) or has(line, at="ask", hook="before_model", agent=agent)

    return is_call(calls) and not is_call(other)


def confirmation_pauses(here: Divergence) -> bool:
    if not any(tool.confirm for tool in here.tools()) and not here.last("ask", by=SUBJECT):
        return False
    if any(error.startswith("A tool call inside AgentTool(") for error in errors_in(here.python)):
        return True
    # Java asks before the results, or not at all for a call that has none yet. We ask last.
    asked = {call["name"] for line in (here.java, here.python) for call in event_parts(line, "call")}
    return asked == {"adk_request_confirmation"} and "confirmations" in here.python.get("event", {})


def transfers_are_limited(here: Divergence) -> bool:
    transfers = sum(line["at"] == "store" and "transfer" in line["event"] for line in here.earlier())
    too_many = any(error.startswith("Agents have handed this run on") for error in errors_in(here.python))
    return transfers >= 100 and too_many and is_agent_work(here.java)


def no_parts_no_event(here: Divergence) -> bool:
    java, python = here.java.get("event", {}), here.python.get("event", {})
    is_empty = has(here.java, at="store") and has(java, content=["model"], error_code=None)
    return is_empty and not has(python, content=["model"])


def turn_starts_at_visible_message(here: Divergence) -> bool:
    agent = here.agent(here.java.get("agent"))
    java, python = here.java.get("contents", []), here.python.get("contents", [])
    return (
        agent is not None
        and agent.include_contents == "none"
        and here.differs_only_in("contents")
        and len(python) > len(java)
        and same(python[len(python) - len(java) :], java)
    )


def nothing_runs_ahead(here: Divergence) -> bool:
    """Java goes on with the agent while `on_event` is busy, and reads the model while `after_model` is."""
    java, python = here.java, here.python
    is_ahead = is_agent_work(java) or bool(errors_in(java))
    delivering = python["at"] in ("store", "emit") or python.get("hook") == "on_event"
    if here.was_delayed("on_event") and is_ahead and (delivering or here.is_waiting_for("on_event")):
        return True
    # Java's chunks share their actions with the whole response, which by now has written to them.
    is_chunk = has(java.get("event", {}), partial=True)
    if here.was_delayed("on_event") and is_chunk and here.events_differ_only_in("state_delta"):
        return delta(python).keys() <= delta(java).keys()
    stream_errors = {turn.error for a in here.scenario.agent.walk() for turn in a.turns if turn.responses}
    return (
        here.was_delayed("after_model")
        and not stream_errors.isdisjoint(errors_in(java))
        and (python.get("hook") == "after_model" or here.is_waiting_for("after_model"))
    )


def cancelled_work_stops(here: Divergence) -> bool:
    """Java finishes a step that nobody is listening to any more."""
    java, python = here.java, here.python
    if here.last("end") or here.last("ask", hook="on_run_error"):
        return is_agent_work(java) and not is_agent_work(python)
    escalated = any(has(line.get("event", {}), escalate=True) for line in here.earlier())
    can_stop = any(agent.kind in ("parallel", "loop") for agent in here.scenario.agent.walk())
    return escalated and can_stop and _is_mid_step(java) and not _is_mid_step(python)


def _is_mid_step(line: TraceLine) -> bool:
    return is_agent_work(line) and line.get("hook") != "after_agent"
