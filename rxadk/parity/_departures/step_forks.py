"""The departures of `forks.py` that follow from the laws of a run: each step is a transaction with one outcome."""

from collections.abc import Iterator

from rxadk.java import to_string
from rxadk.parity._departures.divergence import (
    Divergence,
    delta,
    errors_in,
    event_parts,
    has,
    without,
)
from rxadk.parity._scenarios.scenario import AgentScript
from rxadk.parity._traces.normalise import TraceLine, same

_NOT_WHOLE = ("SAFETY", "MAX_TOKENS", "RECITATION")


def before_run_answer_stored(here: Divergence) -> bool:
    is_answer = has(here.previous, at="answer", hook="before_run") and has(here.java, at="emit")
    return is_answer and has(here.python, at="store") and here.differs_only_in("at")


def finished_calls_stored(here: Divergence) -> bool:
    """Java drops the results of a step in which another call, or an after-tool hook, failed."""
    results = event_parts(here.python, "result")
    called = {call["id"] for line in here.earlier() for call in event_parts(line, "call")}
    has_failed = bool(errors_in(here.java)) and here.java["at"] in ("ask", "end")
    stored = {each["id"] for line in here.java_trace for each in event_parts(line, "result")}
    is_lost_in_java = all(each["id"] in called - stored for each in results)
    fails_too = any(map(errors_in, here.rest_of_run(here.python_trace)))
    return has(here.python, at="store") and bool(results) and has_failed and fails_too and is_lost_in_java


def failed_attempt_leaves_nothing(here: Divergence) -> bool:
    """Where Java has a value, we have none, or the one from before the attempt."""
    failing = {tool.name for tool in here.tools() if tool.error or any(each.error for each in tool.outcomes)}
    has_failed = bool(errors_in(here.java)) or any(
        errors_in(line) or (line["at"] == "tool" and line["tool"] in failing) for line in here.earlier()
    )
    if here.java["at"] == "ask" and same(
        *(without(line, "state", "actions") for line in (here.java, here.python))
    ):
        java, python = here.java.get("state", {}), here.python.get("state", {})
    elif here.java["at"] == "store" and here.events_differ_only_in("state_delta"):
        java, python = delta(here.java), delta(here.python)
    else:
        steering = ("escalate", "skip_summarization", "confirmations")
        is_results = has(here.java, at="store") and bool(event_parts(here.java, "result"))
        is_unsteered = same(
            without(here.java.get("event", {}), *steering, "final", "state_delta"),
            without(here.python.get("event", {}), "state_delta"),
        )
        return has_failed and is_results and is_unsteered and here.differs_only_in("event")
    before = list(_earlier_states(here))
    changed = {key: value for key, value in python.items() if not same(value, java.get(key))}
    return has_failed and all(any(same(each.get(key), changed[key]) for each in before) for key in changed)


def _earlier_states(here: Divergence) -> Iterator[TraceLine]:
    yield here.scenario.state
    for line in here.java_trace[: here.index]:
        yield line.get("state", {}) | delta(line)
    for agent in here.scenario.agent.walk():
        yield from (step.state for steps in agent.callbacks.values() for step in steps)
    for plugin in here.scenario.scripted_plugins():
        yield from (step.state for step in plugin.hooks.values())


def state_printed_as_python(here: Divergence) -> bool:
    """The instructions are equal once each value in state is spelled as Java spells it."""
    agent = here.agent(here.java.get("agent"))
    if not (agent and "{" in agent.instruction and here.differs_only_in("instruction")):
        return False
    written = (*(each.state_delta for each in here.scenario.messages), *(tool.state for tool in here.tools()))
    values = [
        value
        for state in (*_earlier_states(here), *written)
        for key, value in state.items()
        if key in agent.instruction and not isinstance(value, str)
    ]
    theirs, ours = (str(line.get("instruction")) for line in (here.java, here.python))
    for value in sorted(values, key=lambda each: -len(str(each))):
        theirs, ours = (text.replace(str(value), to_string(value)) for text in (theirs, ours))
    return theirs == ours


def overtaken_write_dropped(here: Divergence) -> bool:
    """A branch's write is left out once another branch's later write to that key has been stored."""
    java = here.java.get("event", {})
    others = (line for line in here.earlier() if line["at"] == "store")
    overtaken = {
        key for line in others if line["event"].get("branch") != java.get("branch") for key in delta(line)
    }
    if here.java["at"] != "store" or "branch" not in java or not overtaken & delta(here.java).keys():
        return False
    if here.events_differ_only_in("state_delta"):
        theirs, ours = delta(here.java), delta(here.python)
        return same(without(theirs, *(overtaken - ours.keys())), ours)
    is_own_event = has(here.python, at="store") and here.python["event"]["author"] == java["author"]
    return "content" not in java and delta(here.java).keys() <= overtaken and not is_own_event


def clashing_writes_fail(here: Divergence) -> bool:
    errors = (error for line in here.rest_of_run(here.python_trace) for error in errors_in(line))
    return any(error.startswith("State ") and "changed after this step read it" in error for error in errors)


def workflow_stops_unless_done(here: Divergence) -> bool:
    """Java starts the next step. We end the workflow, or give the next message to the step that waits."""
    agents = list(here.scenario.agent.walk())
    if all(agent.kind == "llm" and not agent.sub_agents for agent in agents):
        return False
    waits = any("long_running" in line.get("event", {}) for line in here.same_session())
    if not waits and not any(_is_not_whole(line) for line in here.earlier()):
        return False
    java, python = here.java, here.python
    if _starts_step(java) and (python["at"] == "end" or python.get("hook") in ("after_agent", "after_run")):
        return True
    is_between_steps = (
        _starts_step(java) or java["at"] == "end" or java.get("hook") in ("after_agent", "after_run")
    )
    is_other_agent = here.agent(_speaker(python)) is not None and _speaker(java) != _speaker(python)
    return waits and is_between_steps and _starts_step(python) and is_other_agent


def _starts_step(line: TraceLine) -> bool:
    return line["at"] == "model" or (line["at"] == "ask" and line["hook"] in ("before_agent", "before_model"))


def _speaker(line: TraceLine) -> object:
    return line.get("agent") or line.get("event", {}).get("author")


def _is_not_whole(line: TraceLine) -> bool:
    event = line.get("event", {})
    return "error_code" in event or event.get("finish_reason") in _NOT_WHOLE


def only_done_is_output(here: Divergence) -> bool:
    keys = {agent.output_key for agent in here.scenario.agent.walk()}
    has_objected = here.last("fail", hook="after_agent") or here.last("throw", hook="after_agent")
    if has_objected and delta(here.python) and delta(here.python).keys() <= keys:
        return "content" not in here.python["event"]  # It puts the earlier output back.
    if has(here.python, at="store") and has(here.python["event"], error_code="EMPTY_RESPONSE"):
        silent = here.agent(_speaker(here.python))
        return bool(silent and silent.output_key and any(turn.makes_no_event() for turn in silent.turns))
    author = here.agent(_speaker(here.java))
    if not (author and author.output_key and has(here.java, at="store")):
        return False
    waits = any("long_running" in line.get("event", {}) for line in (here.java, *here.same_session()))
    return (
        (waits or _is_not_whole(here.java) or not str(delta(here.java).get(author.output_key)).strip())
        and here.events_differ_only_in("state_delta")
        and same(without(delta(here.java), author.output_key), delta(here.python))
    )


def escalation_ends_own_loop(here: Divergence) -> bool:
    """Java ends every loop and parallel agent round the step."""
    escalated = {_speaker(line) for line in here.earlier() if has(line.get("event", {}), escalate=True)}
    stoppable = [agent for agent in here.scenario.agent.walk() if agent.kind in ("loop", "parallel")]
    is_nested = any(
        inner is not outer and inner.kind == "loop" and escalated & _names(inner)
        for outer in stoppable
        for inner in outer.walk()
    )
    goes_on = _starts_step(here.python) or here.python.get("hook") == "after_agent"
    return (
        is_nested and goes_on and here.java["at"] != "emit" and _speaker(here.java) != _speaker(here.python)
    )


def branch_sees_own_steps(here: Divergence) -> bool:
    """In Java each step of a sequence in a parallel branch has a branch of its own, and so sees no other."""
    java, python = here.java.get("contents", []), here.python.get("contents", [])
    workflows = (
        inner
        for outer in here.scenario.agent.walk()
        if outer.kind == "parallel"
        for branch in outer.sub_agents
        for inner in branch.walk()
        if inner.sub_agents and here.java.get("agent") in _names(inner)
    )
    steps = tuple(f"[{name}] " for workflow in workflows for name in _names(workflow))

    def is_of_a_step(content: list[object]) -> bool:
        return content[1:2] == ["For context:"] and "".join(map(str, content[2:3])).startswith(steps)

    agent = here.agent(here.java.get("agent"))
    if not (agent and here.differs_only_in("contents") and any(map(is_of_a_step, python))):
        return False
    theirs, ours = ([each for each in contents if not is_of_a_step(each)] for contents in (java, python))
    if agent.include_contents == "none":  # Its turn then starts at that step's message.
        return same(theirs[len(theirs) - len(ours) :], ours)
    return len(python) > len(java) and same(theirs, ours)


def resent_turn_goes_on(here: Divergence) -> bool:
    """After a failed run, Java takes the same message for a new turn."""
    resent = here.resent_runs()
    if not resent:
        return False
    java, python = here.java, here.python
    if here.differs_only_in("contents"):
        stored = (line["event"] for run in resent.values() for line in run if line["at"] == "store")
        copies = [event.get("content") for event in stored if event["author"] == "user"]
        return _lacks_only(here, copies)
    if len(here.runs()) - 1 not in resent:
        return False
    if has(java, at="store") and _speaker(java) == "user":
        return here.events_differ_only_in("state_delta") and not delta(python)
    # Java starts from the first step, and we from the one that failed.
    has_worked = any(has(line, at="store") and _speaker(line) != "user" for line in here.same_session())
    places = [(line["at"], line.get("hook"), _speaker(line)) for line in (java, python)]
    is_between_steps = any(map(_starts_step, (java, python))) or has(java, hook="on_user_message")
    return has_worked and is_between_steps and places[0] != places[1]


def _lacks_only(here: Divergence, copies: list[object]) -> bool:
    """Our request lacks the copies of a message. If it holds only the current turn, that began in the failed run."""
    java, python = (line.get("contents", []) for line in (here.java, here.python))
    agent = here.agent(here.java.get("agent"))
    if agent and agent.include_contents == "none":
        return bool(python) and any(each in copies for each in java[:1])
    theirs, ours = ([each for each in side if each not in copies] for side in (java, python))
    return same(theirs, ours) and 0 < len(java) - len(python) <= len(copies)


def _names(agent: AgentScript) -> set[str]:
    return {each.name for each in agent.walk()}
