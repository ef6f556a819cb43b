"""Departures with a local effect. Each edits Java's trace to what rxadk promises, and comparing goes on.

A rewrite never copies from Python's trace what it could get wrong: the edited line must still be equal.
"""

import re
from collections.abc import Callable, Iterator

from rxadk.parity._departures.divergence import Divergence, event_parts, has, parts
from rxadk.parity._traces.normalise import TraceLine

_JAVA_TRANSFER = re.compile(
    r"\nYou have a list of other agents to transfer to:(?P<agents>.*?)If you are the best .*?"
    r"function are [^\n]*\n(?:\nIf neither you [^\n]* parent agent (?P<parent>\w+)\.\n)?",
    re.DOTALL,
)
_JAVA_TARGET = re.compile(
    r"\nAgent name: (\w+)\nAgent description: (.*?)\n\n(?=\nAgent name: |\n?\Z)", re.DOTALL
)
_INTERRUPTED = {"error": "This call was interrupted, and whether it took effect is not known."}
_PENDING = {"status": "This call is still running. Its result will come later."}
_SAME_ERROR = (  # Java's whole message, and how ours starts.
    (r"Max number of llm calls limit of (\d+) exceeded", "Max number of llm calls limit of {} exceeded,"),
    (r"Agent not found: (.*)", "Agent not found: '{}',"),
    (r"Context variable not found: `(.*)`\.", r".The instruction for agent '\w+' uses \{{{}\}},"),
)


def run_error_awaited(here: Divergence) -> None:
    if here.java["at"] == "end" and here.is_waiting_for("on_run_error"):
        trace, index = here.java_trace, here.index
        run_end = next(i for i in range(index, len(trace)) if trace[i]["at"] == "session")
        heard = [i for i in range(index, run_end) if trace[i].get("hook") == "on_run_error"]
        trace.insert(max(heard, default=index), trace.pop(index))


def run_error_names_current_agent(here: Divergence) -> None:
    """Two of Java's hooks get the context from before the message, which a trailing tool result misroutes."""
    earlier_runs = here.same_session()[: -sum(1 for _ in here.earlier()) or None]
    last_stored = next((line for line in reversed(earlier_runs) if line["at"] == "store"), {})
    caller = last_stored["event"]["author"] if event_parts(last_stored, "result") else None
    if caller and has(here.java, at="ask", hook="on_run_error", agent=caller):
        witness = here.last("ask", hook="before_run") or here.last("ask", hook="on_event")
        here.java["agent"] = witness.get("agent", here.scenario.agent.name)
    elif caller and has(here.java, at="ask", hook="on_user_message", agent=caller):
        later = here.rest_of_run(here.java_trace)
        witness = next((line for line in later if line.get("hook") in ("before_run", "on_event")), {})
        here.java["agent"] = witness.get("agent", here.scenario.agent.name)


def state_only_event_not_final(here: Divergence) -> None:
    for event in _events(here.java):
        if "content" not in event and "error_code" not in event:
            event.pop("final", None)


def _events(line: TraceLine) -> Iterator[TraceLine]:
    yield from line.get("events", ())
    if "event" in line:
        yield line["event"]
    if has(line, at="answer", hook="on_event"):
        yield line["value"]


def temp_not_stored(here: Divergence) -> None:
    line, earlier = here.java, here.same_session()
    if line["at"] == "session":
        _drop(line, "state", _is_temp)
        events = [dict(each["event"]) for each in earlier if each["at"] == "store"]
        if "events" not in line and any(_is_temp(key) for e in events for key in e.get("state_delta", ())):
            line["events"] = events
            for event in events:
                _drop(event, "state_delta", _is_temp)
    elif line["at"] == "emit":
        _drop(line["event"], "state_delta", _is_temp)
    elif line["at"] == "ask":
        # Only a key that outlived an earlier run may be missing, and only until this run stores it again.
        stored_now = {key for e in here.earlier() for key in e.get("event", {}).get("state_delta", ())}
        stored = {key for e in earlier for key in e.get("event", {}).get("state_delta", ())}
        stale = {*stored, *here.scenario.state} - stored_now - set(here.python.get("state", ()))
        _drop(line, "state", lambda key: _is_temp(key) and key in stale)


def _is_temp(key: str) -> bool:
    return key.startswith("temp:")


def _drop(holder: TraceLine, field: str, unwanted: Callable[[str], bool]) -> None:
    if kept := {key: value for key, value in holder.pop(field, {}).items() if not unwanted(key)}:
        holder[field] = kept


def empty_text_not_sent(here: Divergence) -> None:
    def says_nothing(content: list[object]) -> bool:
        return "" in content and all(
            part == "" or (isinstance(part, dict) and part.get("thought")) for part in content[1:]
        )

    if kept := [content for content in here.java.pop("contents", ()) if not says_nothing(content)]:
        here.java["contents"] = kept


def stand_in_result(here: Divergence) -> None:
    agent, contents = here.agent(here.java.get("agent")), here.java.get("contents", [])
    long_running = {tool.name for tool in agent.tools if tool.long_running} if agent else set()
    for index in reversed(range(len(contents))):
        calls = parts(contents[index], "call")
        following = contents[index + 1] if index + 1 < len(contents) else None
        given = {result["id"]: result for result in parts(following, "result")}
        if all(call["id"] in given for call in calls):
            continue
        results = [given.get(call["id"]) or _stand_in(call, call["name"] in long_running) for call in calls]
        contents[index + 1 : index + 1 + bool(given)] = [["user", *({"result": each} for each in results)]]


def _stand_in(call: TraceLine, is_running: bool) -> TraceLine:
    return {"id": call["id"], "name": call["name"], "response": _PENDING if is_running else _INTERRUPTED}


def whole_branch_segments(here: Divergence) -> None:
    if "contents" not in here.java:
        return
    branches = {
        line["event"]["author"]: line["event"].get("branch", "")
        for line in here.java_trace
        if "event" in line
    }
    own = branches.get(here.java["agent"], "")
    strangers = tuple(
        f"[{author}] "
        for author, branch in branches.items()
        if branch and own.startswith(branch) and not f"{own}.".startswith(f"{branch}.")
    )
    here.java["contents"] = [
        content
        for content in here.java["contents"]
        if not (content[1:2] == ["For context:"] and "".join(map(str, content[2:3])).startswith(strangers))
    ]


def transfer_wording(here: Divergence) -> None:
    def ours(java: re.Match[str]) -> str:
        targets = dict(_JAVA_TARGET.findall(java["agents"]))
        lines = [
            "You can hand this conversation to one of these agents:",
            *(f"- {name}: {description or 'no description'}" for name, description in targets.items()),
            "Answer yourself if your own description fits best. Otherwise call transfer_to_agent with the "
            "name of the agent that does, and write nothing else.",
        ]
        if java["parent"] in targets:
            lines.append(f"If none fits, hand it back to {java['parent']}.")
        return "\n".join(lines)

    if "instruction" in here.java:
        here.java["instruction"] = _JAVA_TRANSFER.sub(ours, here.java["instruction"])


def error_advice(here: Divergence) -> None:
    def advised(java: str, python: str) -> str:
        for pattern, opening in _SAME_ERROR:
            if (match := re.fullmatch(pattern, java)) and re.match(
                opening.format(re.escape(match[1])), python
            ):
                return python
        return java

    java, python = here.java, here.python
    if "error" in java and "error" in python:
        java["error"] = advised(java["error"], python["error"])
    elif len(java.get("errors", ())) == len(python.get("errors", ())) == 1:
        java["errors"] = [advised(java["errors"][0], python["errors"][0])]
